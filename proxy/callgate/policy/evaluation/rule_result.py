"""Evaluates one rule for a call: whether it applies, and its verdict."""

from typing import NamedTuple

from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.decision import ClauseResult, Quota, RuleExplanation
from callgate.policy.evaluation.requirements import Requirement
from callgate.policy.evaluation.rules import Rule
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth
from callgate.policy.lookups import LookupRequest

LOOSE_NAME = ClauseResult("name", INDETERMINATE, "the tool's name matches only loosely")
WITHIN_LIMIT = ClauseResult("over_limit", NO, "the call is within the rule's `over_limit`")


class RuleResult(NamedTuple):
    """The outcome of evaluating one rule."""

    rule: Rule
    applies: Truth
    explanation: RuleExplanation
    quota: Quota | None = None
    failed_requirements: tuple[Requirement, ...] = ()
    missing_lookups: tuple[LookupRequest, ...] = ()

    @property
    def fails_only_requirements(self) -> bool:
        """True if the rule would not withhold the call without its `require` entries."""
        return bool(self.failed_requirements) and not any(
            each.clause in ("only_if", "limit") and each.result is not YES for each in self.explanation.clause_results
        )


def evaluate_rule(rule: Rule, name_match: Truth, evaluation: Evaluation) -> RuleResult:
    applies = name_match
    clause_results = [LOOSE_NAME] if name_match is INDETERMINATE else []
    for clause in rule.applicability_clauses:
        clause_result = clause(evaluation)
        holds = ~clause_result.result if clause_result.clause == "unless" else clause_result.result
        if holds is NO:
            evaluation.inputs.pop_missing_lookups()
            return RuleResult(
                rule, holds, RuleExplanation(rule.id, rule.file, rule.line, None, False, (clause_result,))
            )
        if holds is INDETERMINATE:
            applies = holds
        clause_results.append(clause_result)

    definitely_applies = applies is YES
    verdict = rule.verdict if definitely_applies or rule.verdict != "allow" else None
    if rule.only_if:
        clause_results.append(rule.only_if(evaluation))
        if clause_results[-1].result is not YES:
            verdict = rule.otherwise
    failed_requirements: tuple[Requirement, ...] = ()
    for requirement in rule.requirements:
        clause_results.append(requirement.condition(evaluation))
        if clause_results[-1].result is not YES:
            failed_requirements += (requirement,)
            verdict = rule.otherwise
    quota, limit_failure = rule.limit.compute_quota(evaluation) if rule.limit else (None, None)
    if limit_failure:
        clause_results.append(limit_failure)
        verdict = rule.otherwise if rule.verdict == "allow" else rule.verdict
        # A definite `ask` would override a `deny` default, and `over_limit` must not permit anything.
        definitely_applies &= rule.verdict != "ask"
    elif quota and rule.verdict != "allow":
        applies, verdict, definitely_applies, clause_results = NO, None, False, [WITHIN_LIMIT]
    return RuleResult(
        rule,
        applies,
        RuleExplanation(rule.id, rule.file, rule.line, verdict, definitely_applies, tuple(clause_results)),
        quota,
        failed_requirements,
        evaluation.inputs.pop_missing_lookups(),
    )
