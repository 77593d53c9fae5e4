"""Evaluates a policy for one call. The strictest verdict wins, and indeterminate results fail closed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from callgate.calls import ToolCall
from callgate.policy.evaluation import reasons
from callgate.policy.evaluation.builtin_denials import find_builtin_denial
from callgate.policy.evaluation.context import Context, Evaluation
from callgate.policy.evaluation.decision import Decision, RuleExplanation
from callgate.policy.evaluation.rule_result import RuleResult, evaluate_rule
from callgate.policy.evaluation.rules import DEFAULT, Policy, Rule
from callgate.policy.evaluation.truth import NO
from callgate.policy.schema.fields import ON_DENY, VERDICTS, OnDeny, Verdict


def evaluate_policy(policy: Policy, call: ToolCall, context: Context) -> Decision:
    evaluation = Evaluation(call, context, policy.settings)
    matches = policy.find_rules(call.name)
    if policy.lookups:  # Watched rules come last, so that they cannot exhaust MAX_LOOKUPS for enforced ones.
        matches.sort(key=lambda match: match[0].is_watched)
    rule_results = [
        evaluate_rule(rule, name_match, evaluation.with_settings(rule.settings)) for rule, name_match in matches
    ]
    if evaluation.inputs.lookups and any(map(_is_final_denial, rule_results)):
        rule_results = [rule_result for rule_result in rule_results if not rule_result.missing_lookups]
    decision = _build_decision(policy, evaluation, rule_results)
    enforced = [rule_result for rule_result in rule_results if not rule_result.rule.is_watched]
    if len(enforced) == len(rule_results):
        return decision
    actual = _build_decision(policy, evaluation, enforced)
    differs = (decision.verdict, decision.rules) != (actual.verdict, actual.rules)
    # Watched rate limits are counted too, so that their exhaustion is reported. A duplicate counts as enforced.
    limits = tuple(dict.fromkeys((*actual.limits, *decision.limits)))
    return replace(
        actual, limits=limits, watched=decision if differs else None, watched_missing_lookups=decision.missing_lookups
    )


def _is_final_denial(rule_result: RuleResult) -> bool:
    """Returns whether `rule_result` denies the call whatever other rules' lookups return, so that none is needed."""
    return rule_result.explanation.verdict == "deny" and not (
        rule_result.rule.is_watched or rule_result.missing_lookups or rule_result.fails_only_requirements
    )


def combine_verdicts(findings: Sequence[RuleExplanation], default: Verdict) -> Verdict:
    """Returns the strictest verdict in `findings`, including `default` unless some rule definitely applies."""
    verdicts = [explanation.verdict for explanation in findings if explanation.verdict]
    if not any(explanation.definitely_applies for explanation in findings):
        verdicts.append(default)
    return max(verdicts, key=VERDICTS.index)


def select_strictest_on_deny(modes: Iterable[OnDeny]) -> OnDeny:
    return max(modes, key=ON_DENY.index)


def _merge_match_arguments(rules: Sequence[Rule]) -> frozenset[str]:
    """Returns the names that any of `rules` matches on. It is empty if one of them matches on all arguments."""
    names = [rule.match_arguments for rule in rules]
    return frozenset().union(*names) if all(names) else frozenset()


def _build_decision(policy: Policy, evaluation: Evaluation, rule_results: list[RuleResult]) -> Decision:
    applicable = [rule_result for rule_result in rule_results if rule_result.applies is not NO]
    inapplicable = [rule_result for rule_result in rule_results if rule_result.applies is NO]
    verdict = combine_verdicts([rule_result.explanation for rule_result in applicable], policy.default)
    deciding = [rule_result for rule_result in applicable if rule_result.explanation.verdict == verdict]
    # The first rule supplies the reason. For `ask`, rules that cannot be granted sort first.
    deciding.sort(
        key=lambda rule_result: (
            verdict == "ask" and rule_result.rule.is_grantable,
            not rule_result.explanation.definitely_applies,
        )
    )
    others = [rule_result for rule_result in applicable if rule_result.explanation.verdict != verdict]

    on_deny = {rule_result.rule.id: rule_result.rule.on_deny or policy.on_deny for rule_result in deciding}
    if policy.default == verdict and not any(rule_result.explanation.definitely_applies for rule_result in applicable):
        on_deny[DEFAULT] = policy.on_deny
    reason_template = None
    # If the default denies the call anyway, a rule that only might apply is not the cause.
    if deciding and not (verdict == "deny" and DEFAULT in on_deny):
        may_interpolate = any(each.failed_requirements for each in deciding) and not find_builtin_denial(
            policy, evaluation.call, evaluation.context, verdict
        )
        reason, reason_template = reasons.format_reason(verdict, deciding, evaluation, may_interpolate=may_interpolate)
    else:
        nearest = [(rule_result.rule, rule_result.explanation) for rule_result in applicable + inapplicable]
        reason = policy.unmatched or reasons.format_default_reason(verdict, nearest)
    # A rule's denial takes precedence over a built-in denial, and keeps its reason and `on_deny`.
    denied_by_rule = verdict == "deny" and bool(deciding)
    if not denied_by_rule and (
        builtin_denial := find_builtin_denial(policy, evaluation.call, evaluation.context, verdict)
    ):
        verdict = "deny"
        name, reason = builtin_denial
        on_deny = {name: policy.on_deny}

    asking = [rule_result.rule for rule_result in deciding if verdict == "ask"]
    on_pending = [rule.on_pending or policy.on_pending for rule in asking] or [policy.on_pending]
    quotas = dict.fromkeys(rule_result.quota for rule_result in rule_results)
    missing_lookups = [request for rule_result in rule_results for request in rule_result.missing_lookups]
    missing_lookups += evaluation.inputs.pop_missing_lookups()  # Those of the interpolated messages.
    return Decision(
        verdict=verdict,
        rules=tuple(on_deny),
        reason=reason,
        on_deny=select_strictest_on_deny(on_deny.values()),
        limits=tuple(quota for quota in quotas if quota and quota.rule not in evaluation.context.exhausted),
        applicable_rules=tuple(rule_result.explanation for rule_result in deciding + others),
        inapplicable_rules=tuple(rule_result.explanation for rule_result in inapplicable),
        dependencies=evaluation.inputs.to_dependencies(),
        approvers=tuple(rule.approvers for rule in asking if rule.approvers),
        match_arguments=_merge_match_arguments(asking),
        on_pending="error" if "error" in on_pending else "notice",
        is_grantable=verdict == "ask" and all(rule.is_grantable for rule in asking),
        reason_template=reason_template,
        lookups=evaluation.inputs.lookups,
        missing_lookups=tuple(dict.fromkeys(missing_lookups)),
    )
