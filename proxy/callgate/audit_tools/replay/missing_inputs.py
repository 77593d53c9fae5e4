"""Evaluates a recorded call, and reports the policy inputs that the log lacks."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from callgate.audit.records import MASK, Record, is_truncated
from callgate.audit_tools.replay.contexts import RecordedContext
from callgate.calls import UNKNOWN_HISTORY, DeclaredTools, Identity, Message, ServerSideHistory, ToolCall, ToolResult
from callgate.policy import Context, Decision, LookupRequest, LookupResponse, Policy, evaluate_policy
from callgate.policy.evaluation import tool_results
from callgate.policy.evaluation.history import TrustedTools
from callgate.policy.evaluation.truth import Truth
from callgate.redaction.placeholder import build_placeholder

PLACEHOLDER_START = build_placeholder("").decode().removesuffix("]")


class RecordedCall:
    def __init__(self, record: Record, recorded: RecordedContext, exhausted: frozenset[str] = frozenset()) -> None:
        if record.get("execution"):
            recorded = dataclasses.replace(recorded, steps=list(UNKNOWN_HISTORY), has_schemas=True)
        self._record = record
        self._recorded = recorded
        self.call = ToolCall(record["tool_name"], _get_arguments(record), annotations=record.get("annotations"))
        self.caller = None
        if "user" in record:
            self.caller = Identity(record["user"], tuple(record.get("roles", ())), recorded.claims or {})
        # Without a context record, `rules` still shows whether the call was denied as undeclared.
        declared = recorded.declared or DeclaredTools(forbidden=record["rules"] == ["undeclared"])
        steps = recorded.steps or []
        lookups = {lookup["request_sha256"]: lookup for lookup in record.get("lookups", ())}

        def find_response(request: LookupRequest) -> LookupResponse | None:
            lookup = lookups.get(request.compute_digest(), {})
            is_recorded = "result" in lookup or lookup.get("status") == "not_found"
            return LookupResponse(lookup.get("result")) if is_recorded else None

        now = record["timestamp"] / 1000
        self._context = Context(self.caller, lambda: steps, exhausted, lambda: declared, now, lookups=find_response)

    def evaluate_policy(self, policy: Policy) -> Decision:
        return evaluate_policy(policy, self.call, self._context)

    def find_missing_inputs(self, policy: Policy, decision: Decision) -> Iterator[str]:
        """Yields a description of each missing input, phrased to follow "the policy needs"."""
        record = self._record
        consulted = decision.dependencies
        if "input" not in record or "masked" in record:
            cause = "which is masked" if "input" in record else "of which the log has only a digest"
            for name in consulted.arguments:
                if _is_masked(self.call.arguments, [] if name == "." else name.split(".")):
                    yield f"the whole of the arguments, {cause}" if name == "." else f"`{name}`, {cause}"
        if consulted.identity and any(map(is_truncated, [record.get("user", ""), *record.get("roles", ())])):
            yield "the caller's whole name and roles"
        if consulted.claims and self.caller and (self._recorded.claims is None or _is_masked(self._recorded.claims)):
            yield "the caller's claims"
        if consulted.declared and not self._recorded.has_schemas:
            yield "the schema that the request declared"
        if consulted.annotations and "annotations" not in record:
            yield "the tool's annotations"
        for request in decision.missing_lookups:
            yield f"a response to the lookup `{request.name}`"
        for request, response in decision.lookups.items():
            if response and _is_masked(response.value):
                yield f"a value that is masked in the response to the lookup `{request.name}`"
        if consulted.history:
            if self._recorded.steps is None:
                yield "the conversation's history"
            elif any(
                self._depends_on_masked_text(policy, decision, trust) for trust in self._get_trust_settings(policy)
            ):
                yield "text that is masked or redacted in the conversation"

    def _get_trust_settings(self, policy: Policy) -> set[TrustedTools]:
        return {rule.settings.trust for rule, _ in policy.find_rules(self.call.name)}

    def _depends_on_masked_text(self, policy: Policy, decision: Decision, trust: TrustedTools) -> bool:
        """Returns whether `decision` depends on masked or redacted history. Rules that read only tool names do not."""
        steps = self._context.history()
        trusted = [step for step in steps if isinstance(step, ToolResult) and trust.get_trusted_fields(step.call)]
        masked_results = [result for result in trusted if _has_masked_text(result.text)]
        if decision.dependencies.results:
            if any(result.call and _is_masked(result.call.arguments) for result in trusted):
                return True
            # A trusted field may be masked, or be absent because its parent is masked.
            if masked_results and (
                _is_indeterminate(decision)
                or any(_has_masked_trusted_field(trust, result) for result in masked_results)
            ):
                return True
        if decision.dependencies.messages and any(
            isinstance(step, Message) and step.role != "system" and _has_masked_text(step.text) for step in steps
        ):
            return True
        if decision.dependencies.origins:
            # A masked argument may contain the value, before any trusted tool returned it.
            if trusted and any(isinstance(step, ToolCall) and _is_masked(step.arguments) for step in steps):
                return True
            # Masking cannot invalidate a match, but a value without a match may be in the masked text.
            if masked_results or any(isinstance(step, Message) and _has_masked_text(step.text) for step in steps):
                context = dataclasses.replace(self._context, history=lambda: [*steps, ServerSideHistory("masked")])
                return _is_indeterminate(evaluate_policy(policy, self.call, context))
        return False


def _get_arguments(record: Record) -> dict[str, Any]:
    """Returns the record's arguments. With only a digest, each recorded argument name maps to `MASK`."""
    if "input" in record:
        return dict(record["input"])
    return {MASK if is_truncated(name) else name: MASK for name in record.get("argument_names", [MASK])}


def _is_masked(value: Any, steps: Sequence[str] = ()) -> bool:
    """Returns whether `value` is masked along the key path `steps`, or anywhere below it."""
    if isinstance(value, str):
        return MASK in value
    if isinstance(value, dict):
        if any(MASK in key for key in value):
            return True
        named = steps and steps[0] not in ("*", "**")
        value = [value.get(steps[0])] if named else list(value.values())
    return isinstance(value, list) and any(_is_masked(item, steps[1:]) for item in value)


def _has_masked_text(text: str) -> bool:
    return MASK in text or PLACEHOLDER_START in text


def _has_masked_trusted_field(trust: TrustedTools, result: ToolResult) -> bool:
    fields = trust.get_trusted_fields(result.call)
    if fields == "all":
        return True
    texts = list(tool_results.iter_field_leaves(fields, result.text))
    return not texts or any(map(_has_masked_text, texts))


def _is_indeterminate(decision: Decision) -> bool:
    findings = (*decision.applicable_rules, *decision.inapplicable_rules)
    return any(note.result is Truth.INDETERMINATE for finding in findings for note in finding.clause_results)
