"""Finds rules that another rule makes ineffective."""

from collections.abc import Iterable, Iterator, Sequence

from callgate.policy.evaluation.truth import YES
from callgate.policy_tools.implication import is_scope_within
from callgate.policy_tools.lint.finding import Finding
from callgate.policy_tools.normal_form import NormalRule, is_same_value
from callgate.policy_tools.scope_index import ScopeIndex


def find_shadowed_rules(
    rules: Iterable[NormalRule], all_rules: Sequence[NormalRule], root_file: str
) -> Iterator[Finding]:
    """Compares each of `rules` with `all_rules`. A file may override its includes, so that is no finding."""
    enforced_rules = [each for each in all_rules if not each.rule.is_watched and "over_limit" not in each.fields]
    index = ScopeIndex(enforced_rules)
    for each in rules:
        if each.rule.is_watched or each.has_empty_list:
            continue
        is_in_root = each.rule.file == root_file
        for other in index.find_wider_rules(each):
            is_comparable = is_in_root or other.rule.file == each.rule.file
            if is_comparable and other.rule.id != each.rule.id and (cause := _explain_shadowing(each, other)):
                yield Finding.from_rule(each.rule, "shadowed", f"has no effect, since rule {other.rule.id} {cause}")
                break


def _explain_shadowing(rule: NormalRule, other: NormalRule) -> str | None:
    labels = {"id": None}
    if is_same_value(rule.fields | labels, other.fields | labels):
        return "is identical" if other.rule.line < rule.rule.line or other.rule.file != rule.rule.file else None
    conjuncts = [*other.list_conjuncts("if"), *other.list_conjuncts("unless")]
    if any(conjunct.may_select_nothing for conjunct in conjuncts) or not is_scope_within(rule, other, YES):
        return None
    is_plain_allow = rule.withholding_verdict is None
    match other.rule.verdict:
        case "deny" if rule.rule.verdict != "deny":
            return "denies every call that it applies to"
        case "ask" if is_plain_allow:
            return "asks about every call that it applies to"
        case "allow" if is_plain_allow and rule.fields.keys() & {"if", "unless", "who", "after"} and not conjuncts:
            if not other.fields.keys() & {"who", "after"}:
                return "allows these tools without this rule's conditions; `only_if` restricts a tool"
    return None
