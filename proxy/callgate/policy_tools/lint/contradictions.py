"""Finds conditions that no call satisfies."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from callgate.policy.evaluation.truth import YES
from callgate.policy_tools.implication import is_condition_within, is_selector_within, list_checks
from callgate.policy_tools.lint.finding import Finding
from callgate.policy_tools.normal_form import Conjunct, Fields, NormalRule

CLAUSE_GROUPS = (("if",), ("unless",), ("only_if",), ("if", "only_if"))


def find_contradictions(rules: Iterable[NormalRule]) -> Iterator[Finding]:
    for each in rules:
        if message := next(_iter_contradictions(each), None):
            yield Finding.from_rule(each.rule, "contradiction", message)


def _iter_contradictions(rule: NormalRule) -> Iterator[str]:
    for clauses in CLAUSE_GROUPS:
        conjuncts = [conjunct for clause in clauses for conjunct in rule.list_conjuncts(clause)]
        for cause in _iter_condition_conflicts(conjuncts):
            yield f"{' with '.join(f'`{clause}`' for clause in clauses)} can never hold: {cause}"
    if rule.has_empty_list:
        return
    exceptions = rule.list_conjuncts("unless")
    has_required_values = not any(conjunct.may_select_nothing for conjunct in exceptions)
    if exceptions and has_required_values and is_condition_within(rule.list_conjuncts("if"), exceptions, YES):
        yield "`unless` holds whenever `if` does, so the rule never applies"
    for key, selectors in (("who", rule.fields.get("who", ())), ("approvers", [rule.fields.get("approvers", {})])):
        if any("not" in selector and is_selector_within(selector, selector["not"]) for selector in selectors):
            yield f"`{key}` excludes with `not` every user that it selects"


def _iter_condition_conflicts(conjuncts: Sequence[Conjunct]) -> Iterator[str]:
    checks_by_key: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    for text, checks in conjuncts:
        if checks is not None:
            checks_by_key[text] += list_checks(checks)
        elif text.strip() == "false":
            yield "an expression is the constant `false`"
    for key, key_checks in checks_by_key.items():
        if cause := _find_check_conflict(key_checks):
            yield f"for `{key}`, {cause}"


def _find_check_conflict(checks: Sequence[tuple[str, Any]]) -> str | None:
    """Returns why no value passes all `checks`, or None. An empty list is no conflict: a variable may be unset."""
    low = max((setting for key, setting in checks if key == "at_least"), default=-math.inf)
    high = min((setting for key, setting in checks if key == "at_most"), default=math.inf)
    if low > high:
        return f"`at_least` ({low}) is greater than `at_most` ({high})"
    max_length = min((setting for key, setting in checks if key == "max_length"), default=math.inf)
    if lists := [setting for key, setting in checks if key == "one_of" and setting]:
        values = [value for value in lists[0] if all(value in other for other in lists)]
        if math.isfinite(low) or math.isfinite(high):
            values = [value for value in values if type(value) in (int, float) and low <= value <= high]
        if math.isfinite(max_length):
            values = [value for value in values if isinstance(value, str) and len(value) <= max_length]
        if not values:
            return "no listed value passes the other checks"
    for key, setting in checks:
        if key == "not" and _is_negation_of_checks(setting, checks):
            return "`not` excludes every value that passes the other checks"
        if key == "any_of" and all(causes := [_find_check_conflict(list_checks(option)) for option in setting]):
            return causes[0]
    return None


def _is_negation_of_checks(negated: Fields, checks: Sequence[tuple[str, Any]]) -> bool:
    nonempty_checks = {key: setting for key, setting in checks if setting != []}
    return is_condition_within([Conjunct("", nonempty_checks)], [Conjunct("", negated)], YES)
