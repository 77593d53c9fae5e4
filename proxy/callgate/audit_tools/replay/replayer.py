"""Computes the verdicts that a policy could return for a recorded call."""

import dataclasses
import hashlib
from typing import NamedTuple

from callgate.audit.records import Record
from callgate.audit_tools.reader import LogLine
from callgate.audit_tools.replay.contexts import ContextCache, RecordedContext
from callgate.audit_tools.replay.missing_inputs import RecordedCall
from callgate.audit_tools.replay.rate_limits import RateLimitBounds
from callgate.calls import Identity
from callgate.policy import VERDICTS, Decision, Policy, Quota, RuleExplanation, combine_verdicts
from callgate.policy.evaluation.rules import Rule
from callgate.policy.schema.fields import Verdict

CACHE_KEY_FIELDS = (
    *("tool_name", "argument_names", "input", "masked", "user", "roles", "rules", "lookups"),
    *("annotations", "execution"),
)
MAX_CACHE_ENTRIES = 4096


class ReplayResult(NamedTuple):
    verdicts: tuple[Verdict, ...]
    """The possible verdicts under the new policy."""
    decision: Decision
    """The decision, which is valid if `missing_inputs` is empty."""
    missing_inputs: tuple[str, ...] = ()
    """The inputs that the log would need in order to determine a single verdict."""
    unevaluated_rules: tuple[Rule, ...] = ()
    """The rules with missing inputs, even if other rules determine the verdict."""


class Replayer:
    def __init__(self, policy: Policy) -> None:
        enforced = tuple(rule for rule in policy.rules if not rule.is_watched)
        self._policy = dataclasses.replace(policy, rules=enforced)
        self._single_rule_policies = {id(rule): dataclasses.replace(policy, rules=(rule,)) for rule in enforced}
        self._no_rules = dataclasses.replace(policy, rules=(), default="allow")
        self._cache: dict[bytes, ReplayResult] = {}
        self._contexts = ContextCache()
        self._totals = RateLimitBounds()

    def replay_line(self, line: LogLine) -> ReplayResult | None:
        """Returns the result for a complete call's record, otherwise None. Must receive every record of the log in
        order.
        """
        record = line.record
        if record["type"] != "tool_use" or record["verdict"] == "incomplete" or "receipt" in record:
            self._contexts.observe_line(line)
            return None
        context = self._contexts.get_context(record)
        replayed = self._evaluate_ignoring_limits(record, context)
        quotas = replayed.decision.limits
        exhausted, possibly_exhausted = self._totals.check_quotas(
            quotas, _get_caller(record), record["timestamp"] / 1000
        )
        if exhausted or possibly_exhausted:
            replayed = self._evaluate_call(
                RecordedCall(record, context or RecordedContext(), exhausted), possibly_exhausted
            )
        if replayed.missing_inputs and record["policy"] == self._policy.hash and record["verdict"] in replayed.verdicts:
            # The same policy decided the call with complete inputs, so the recorded verdict applies.
            replayed = replayed._replace(verdicts=(record["verdict"],), missing_inputs=())
        if record["rules"] == ["redacted"]:
            # The call contained a redaction placeholder, which every policy denies.
            replayed = replayed._replace(verdicts=("deny",), missing_inputs=())
        self._charge_rate_limits(record, replayed, quotas)
        return replayed

    def _evaluate_ignoring_limits(self, record: Record, context: RecordedContext | None) -> ReplayResult:
        if context:
            return self._evaluate_call(RecordedCall(record, context))
        key = hashlib.sha256(repr([record.get(name) for name in CACHE_KEY_FIELDS]).encode()).digest()
        if key in self._cache:
            return self._cache[key]
        replayed = self._evaluate_call(RecordedCall(record, RecordedContext()))
        if len(self._cache) >= MAX_CACHE_ENTRIES:
            self._cache.clear()
        if not replayed.decision.dependencies.time:
            self._cache[key] = replayed
        return replayed

    def _evaluate_call(self, recorded: RecordedCall, possibly_exhausted: frozenset[str] = frozenset()) -> ReplayResult:
        decision = recorded.evaluate_policy(self._policy)
        if not possibly_exhausted and not any(recorded.find_missing_inputs(self._policy, decision)):
            return ReplayResult((decision.verdict,), decision)

        # A built-in denial, such as for an undeclared tool, does not depend on missing inputs.
        refused = recorded.evaluate_policy(self._no_rules)
        if refused.verdict == "deny":
            return ReplayResult(("deny",), refused)

        # Some rule is indeterminate, but the other rules may still determine the verdict.
        certain: list[RuleExplanation] = []
        indeterminate_rules: list[Rule] = []
        unjudged: list[Rule] = []
        needs: list[str] = []
        for rule, _ in self._policy.find_rules(recorded.call.name):
            policy = self._single_rule_policies[id(rule)]
            rule_decision = recorded.evaluate_policy(policy)
            rule_missing_inputs = list(recorded.find_missing_inputs(policy, rule_decision))
            if rule_missing_inputs:
                unjudged.append(rule)
            if rule.id in possibly_exhausted:
                rule_missing_inputs.append("the count for a `limit`")
            if rule_missing_inputs:
                indeterminate_rules.append(rule)
                needs += rule_missing_inputs
            else:
                certain += rule_decision.applicable_rules
        verdicts = _compute_possible_verdicts(certain, indeterminate_rules, self._policy.default)
        return ReplayResult(
            verdicts, decision, tuple(dict.fromkeys(needs)) if len(verdicts) > 1 else (), tuple(unjudged)
        )

    def _charge_rate_limits(self, record: Record, replayed: ReplayResult, quotas: tuple[Quota, ...]) -> None:
        """Counts a released call against its rate limits. An unchanged verdict keeps its recorded outcome."""
        is_unchanged = replayed.verdicts == (record["verdict"],)
        if replayed.verdicts == ("deny",) or (is_unchanged and not record["released"]):
            return
        was_approved = is_unchanged and record["mode"] == "enforce"
        sure = replayed.verdicts == ("allow",) or was_approved
        now = record["timestamp"] / 1000
        unjudged = {rule.id: rule.limit for rule in replayed.unevaluated_rules if rule.limit}
        for quota in quotas:
            if quota.rule not in unjudged:
                self._totals.add_charge(quota, _get_caller(record), now, sure=sure)
        for rule_id, limit in unjudged.items():
            if limit.expressions:
                self._totals.add_unknown_charge(rule_id, now + limit.seconds)
            else:
                self._totals.add_charge(
                    Quota(rule_id, limit.at_most, limit.seconds), _get_caller(record), now, sure=False
                )


def _get_caller(record: Record) -> Identity | None:
    return Identity(record["user"], agent=record.get("agent")) if "user" in record else None


def _compute_possible_verdicts(
    certain: list[RuleExplanation], indeterminate_rules: list[Rule], default: Verdict
) -> tuple[Verdict, ...]:
    """Returns the possible verdicts in order of strictness. Each indeterminate rule may return any of its verdicts, or
    none.
    """
    additions: list[list[RuleExplanation]] = [[]]
    for rule in indeterminate_rules:
        refusal = rule.otherwise if rule.verdict == "allow" and rule.can_withhold else rule.verdict
        additions.append(
            [RuleExplanation(rule.id, rule.file, rule.line, rule.verdict, definitely_applies=True, clause_results=())]
        )
        additions.append(
            [RuleExplanation(rule.id, rule.file, rule.line, refusal, definitely_applies=False, clause_results=())]
        )
    ranks = [VERDICTS.index(combine_verdicts(certain + added, default)) for added in additions]
    return VERDICTS[min(ranks) : max(ranks) + 1]
