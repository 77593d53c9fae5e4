"""Evaluates a simulated call for a policy's tests, `callgate check` and the console."""

import functools
import json

from callgate import strict_json
from callgate.calls import DeclaredTools, Identity, ToolCall
from callgate.policy.evaluation.context import Context
from callgate.policy.evaluation.decision import Decision
from callgate.policy.evaluation.engine import evaluate_policy
from callgate.policy.evaluation.rules import Policy
from callgate.policy.lookups import LookupRequest, LookupResponse
from callgate.policy.schema.cases import DryRun
from callgate.policy.schema.lookups import MockLookup
from callgate.text import escape_unprintable


class MockLookupError(ValueError):
    """The verdict depends on a lookup that has no mock response."""


def build_dry_run_inputs(
    dry_run: DryRun, *, now: float | None = None, exhausted: frozenset[str] = frozenset()
) -> tuple[ToolCall, Context]:
    """Returns the call and the context that `dry_run` describes, with `now` as the default time."""
    text = json.dumps(dry_run.with_)
    arguments = strict_json.parse_object(text.encode(), exact=False)
    annotations = dry_run.annotations.model_dump(by_alias=True) if dry_run.annotations else None
    call = ToolCall(dry_run.call, arguments, text=text, annotations=annotations)
    caller = dry_run.as_
    steps = [step for entry in dry_run.history for step in entry.to_steps()]
    declared = DeclaredTools(dry_run.tools or {}, complete=bool(dry_run.tools))
    return call, Context(
        identity=Identity(caller.user, tuple(caller.roles), caller.claims) if caller else None,
        history=lambda: steps,
        exhausted=exhausted,
        declared=lambda: declared,
        now=dry_run.now.timestamp() if dry_run.now else now,
        lookups=functools.partial(_find_mock_response, dry_run.lookups),
    )


def evaluate_dry_run(
    policy: Policy, dry_run: DryRun, *, now: float | None = None, exhausted: frozenset[str] = frozenset()
) -> Decision:
    """Evaluates `dry_run`, with `now` as the default time. Raises on arguments that the proxy would reject as
    malformed, and MockLookupError if a mock response is missing.
    """
    decision = evaluate_policy(policy, *build_dry_run_inputs(dry_run, now=now, exhausted=exhausted))
    if missing_lookups := decision.missing_lookups + decision.watched_missing_lookups:
        request = missing_lookups[0]
        example = f'{{"lookup": "{request.name}", "with": {json.dumps(request.arguments)}, "result": …}}'
        raise MockLookupError(escape_unprintable(f"the verdict needs a mock response, such as {example}", 500))
    return decision


def _find_mock_response(mocks: list[MockLookup], request: LookupRequest) -> LookupResponse | None:
    matches = (mock for mock in mocks if mock.lookup == request.name and _has_same_arguments(mock, request))
    return next((LookupResponse(mock.result) for mock in matches), None)


def _has_same_arguments(mock: MockLookup, request: LookupRequest) -> bool:
    if mock.with_ is None or request.body is not None:
        return mock.with_ in (None, request.arguments)
    return {name: str(value) for name, value in mock.with_.items()} == request.arguments
