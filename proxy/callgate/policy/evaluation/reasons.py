"""Formats the reason for a verdict."""

from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.decision import ClauseResult, RuleExplanation
from callgate.policy.evaluation.failed_conditions import find_failing_token
from callgate.policy.evaluation.rule_result import RuleResult
from callgate.policy.evaluation.rules import Rule
from callgate.policy.evaluation.truth import INDETERMINATE, YES
from callgate.policy.schema.fields import VERDICTS, Verdict
from callgate.text import escape_unprintable

MAX_TOKEN_LENGTH = 80

BY_RULE = {"allow": "A rule allows this call", "ask": "This call needs approval", "deny": "The policy denies this call"}
BY_DEFAULT = {
    "allow": "The policy allows this call by default",
    "ask": "No rule allows this call, so it needs approval",
    "deny": "No rule allows this call",
}


def format_reason(
    verdict: Verdict, deciding: list[RuleResult], evaluation: Evaluation, *, may_interpolate: bool
) -> tuple[str, str | None]:
    """Returns the reason for `verdict` from the `deciding` rules and, if it has interpolated values, its template.

    An interpolated message could disclose a record, so it is shown only if every failure is such a message.
    """
    failures = [(each, requirement) for each in deciding for requirement in each.failed_requirements]
    others = [each for each in deciding if not each.fails_only_requirements]
    if others or not may_interpolate or not all(one.expressions and each.applies is YES for each, one in failures):
        failures = [(each, requirement) for each, requirement in failures if not requirement.expressions]
    first = (others or deciding)[0]
    start = []
    if others or first.rule.reason or not failures:
        start.append(
            substitute_token(format_rule_reason(verdict, first.rule, first.explanation), first.rule, evaluation)
        )
    messages = [one.render_message(evaluation.with_settings(each.rule.settings)) for each, one in failures]
    reason = " ".join(dict.fromkeys(start + messages))
    template = " ".join(dict.fromkeys(start + [requirement.message for _, requirement in failures]))
    return reason, None if template == reason else template


def format_rule_reason(verdict: Verdict, rule: Rule, explanation: RuleExplanation) -> str:
    if verdict == "allow":  # The `reason` of a rule that can withhold a call describes only that case.
        return rule.reason if rule.reason and not rule.can_withhold else _format_sentence(BY_RULE[verdict], [])
    clause_results = list(explanation.clause_results)
    if unchecked := [
        clause_result
        for clause_result in clause_results
        if not clause_result.has_value and clause_result.clause not in ("only_if", "require")
    ]:
        # `rule.reason` describes a value that the call does not have.
        return _format_sentence(BY_RULE[verdict], unchecked)
    if rule.verdict == "allow":
        clause_results = [
            clause_result
            for clause_result in clause_results
            if clause_result.clause in ("only_if", "limit") and clause_result.result is not YES
        ]
    return rule.reason or _format_sentence(BY_RULE[verdict], clause_results)


def substitute_token(reason: str, rule: Rule, evaluation: Evaluation) -> str:
    """Substitutes `{word}` in `reason`. No other argument content can appear in a reason."""
    if "{word}" not in reason:
        return reason
    word = find_failing_token(rule, evaluation)
    if len(word) > MAX_TOKEN_LENGTH:  # Keep the end, which is the more specific part of a path.
        word = "…" + word[-MAX_TOKEN_LENGTH:]
    named = f"`{escape_unprintable(word)}`" if word else "something that the call does not spell out"
    return (named[0].upper() + named[1:] if reason.startswith("{word}") else named).join(reason.split("{word}"))


def format_default_reason(verdict: Verdict, explanations: list[tuple[Rule, RuleExplanation]]) -> str:
    """Returns the reason for the default verdict, citing why the first less strict rule did not apply."""
    for rule, explanation in explanations:
        is_guard = rule.verdict == "ask" and "*" in rule.tools  # It was not written to permit this tool.
        if VERDICTS.index(rule.verdict) < VERDICTS.index(verdict) and not is_guard:
            indeterminate_results = [
                clause_result for clause_result in explanation.clause_results if clause_result.result is INDETERMINATE
            ]
            return _format_sentence(BY_DEFAULT[verdict], indeterminate_results or list(explanation.clause_results))
    return _format_sentence(BY_DEFAULT[verdict], [])


def _format_sentence(start: str, clause_results: list[ClauseResult]) -> str:
    return (
        f"{start}: {' and '.join(clause_result.text for clause_result in clause_results)}."
        if clause_results
        else f"{start}."
    )
