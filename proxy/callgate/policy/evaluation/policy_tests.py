"""Runs one of a policy's `tests`: its earlier calls, its call and its assertions."""

import json
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from callgate.policy.evaluation.decision import Decision
from callgate.policy.evaluation.dry_run import MockLookupError, evaluate_dry_run
from callgate.policy.evaluation.rules import Policy
from callgate.policy.schema.cases import DryRun, PolicyTest
from callgate.policy.schema.selectors import Who
from callgate.strict_json import MalformedInputError


class PolicyTestResult(NamedTuple):
    decision: Decision
    totals: dict[str, Decimal]
    """The total after the call of each rate limit that counts it, by rule id."""


class _Counters:
    """The rate limit counters of one test."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._charges: defaultdict[tuple[object, ...], list[tuple[float | None, Decimal]]] = defaultdict(list)

    def evaluate_call(self, dry_run: DryRun) -> PolicyTestResult:
        """Evaluates `dry_run`, and counts it unless it is denied. An `ask` counts as approved."""
        now = dry_run.now.timestamp() if dry_run.now else None
        user = dry_run.as_ and dry_run.as_.user
        decision = evaluate_dry_run(self._policy, dry_run)
        charges = {
            quota: self._charges[quota.rule, quota.key, user if quota.key is None else None]
            for quota in decision.limits
        }
        totals = {
            quota.rule: sum(
                (amount for time, amount in earlier if now is None or time is None or now - time < quota.seconds),
                Decimal(0),
            )
            for quota, earlier in charges.items()
        }
        if exhausted := frozenset(
            quota.rule for quota in charges if totals[quota.rule] + (quota.amount or 0) > quota.at_most
        ):
            decision = evaluate_dry_run(self._policy, dry_run, exhausted=exhausted)
        decision = decision.watched or decision  # Tests ignore `mode`, so watched rules count as enforced.
        for quota, earlier in charges.items():
            if decision.verdict != "deny" and quota.amount is not None:
                earlier.append((now, quota.amount))
                totals[quota.rule] += quota.amount
        return PolicyTestResult(decision, totals)


def evaluate_test(policy: Policy, test: PolicyTest) -> PolicyTestResult:
    counters = _Counters(policy)
    for earlier_call in test.earlier:
        overrides = {key: getattr(earlier_call, key) for key in earlier_call.model_fields_set - {"times"}}
        dry_run = test.model_copy(update=overrides)
        for _ in range(earlier_call.times):
            counters.evaluate_call(dry_run)
    return counters.evaluate_call(test)


def find_test_failure(policy: Policy, test: PolicyTest) -> str | None:
    """Returns why `test` fails under `policy`, or None if it passes."""
    try:
        decision, totals = evaluate_test(policy, test)
    except MalformedInputError as error:
        return f"`with`: the proxy would refuse these arguments: {error}"
    except MockLookupError as error:
        return f"`lookups`: {error}"
    prefix = f"test failed: {test.name or test.call}: expected"
    actual = f"got {decision.verdict} from {', '.join(decision.rules)}: {decision.reason}"
    if decision.verdict != test.expect:
        return f"{prefix} {test.expect}, {actual}"
    if not set(test.decided_by) <= set(decision.rules):
        return f"{prefix} {test.expect} from {', '.join(test.decided_by)}, {actual}"
    if test.approvers is not None:
        expected, approvers = _format_approvers(test.approvers), _format_approvers(decision.approvers)
        if expected != approvers:
            return f"{prefix} the approvers {expected}, got {approvers}"
    for rule_id, total in test.totals.items():
        if totals.get(rule_id) != Decimal(str(total)):
            return f"{prefix} a total of {total} for {rule_id}, got {totals.get(rule_id, 'none for this call')}"
    return None


def _format_approvers(selectors: Iterable[Who]) -> str:
    """Returns a canonical text for `selectors`, without the variable values that a rule binds to them."""
    dumps = (selector.model_dump(by_alias=True, exclude_defaults=True, exclude={"vars"}) for selector in selectors)
    texts = {
        json.dumps({key: sorted(value) if isinstance(value, list) else value for key, value in dump.items()})
        for dump in dumps
    }
    return " and ".join(sorted(texts)) or "of the config"
