"""Proves that the rules of a new policy release no call more easily than those of an old one.

A verdict is the strictest of the rules' verdicts, and of the default unless a rule definitely applies. So it cannot
fall if every old rule's restriction is retained, and no new rule displaces the default where no old rule did.
"""

import re
from collections.abc import Sequence
from functools import cached_property

from callgate.policy import VERDICTS, Policy
from callgate.policy.evaluation.truth import NO, YES, Truth
from callgate.policy.matching.tool_names import NameIndex
from callgate.policy.schema.fields import ON_DENY
from callgate.policy_tools.implication import (
    has_same_environment,
    is_condition_within,
    is_limit_within,
    is_scope_within,
    is_selector_within,
)
from callgate.policy_tools.normal_form import Fields, NormalRule, is_same_value, normalize_rules, to_canonical_json
from callgate.policy_tools.scope_index import ScopeIndex

ANALYZED_KEYS = frozenset(
    {"verdict", "tools", "who", "if", "unless", "after", "over_limit", "only_if", "require", "limit", "otherwise"}
    | {"approvers", "remember", "on_deny", "mode", "id", "reason", "uses", "settings"}
)
"""Any change to another key counts as loosening."""


class RuleSet:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rules = normalize_rules(policy)
        self.enforced_rules = [each for each in self.rules if not each.rule.is_watched]
        self.scopes = ScopeIndex(self.enforced_rules)

    @cached_property
    def _rules_with_globs(self) -> list[NormalRule]:
        return [each for each in self.enforced_rules if _has_glob(each)]

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(each.fields["tools"] for each in self.enforced_rules)

    def find_overlapping_rules(self, other: NormalRule) -> Sequence[NormalRule]:
        """Returns the enforced rules that could match a tool that `other` matches, or might match.

        Any glob could, since `get_*` matches `get_x.refund`, which is a loose match for `refund`.
        """
        if _has_glob(other):
            return self.enforced_rules
        indexes = {index for name in other.fields["tools"] for index, _ in self._index.find_matches(name)}
        return [*dict.fromkeys([*(self.enforced_rules[index] for index in sorted(indexes)), *self._rules_with_globs])]


def _has_glob(rule: NormalRule) -> bool:
    return any(re.search(r"[*?\[]", pattern) for pattern in rule.fields["tools"])


def could_loosen(old_rule: NormalRule | None, new_rule: NormalRule | None, old: RuleSet, new: RuleSet) -> bool:
    """Returns False only if replacing the enforced `old_rule` with the enforced `new_rule` provably loosens nothing."""
    if not is_same_value(_get_unanalyzed_fields(old_rule), _get_unanalyzed_fields(new_rule)):
        return True
    if old_rule and not _is_restriction_retained(old_rule, old, new):
        return True
    return new_rule is not None and (
        _could_displace_default(new_rule, old)
        or _could_displace_config_approvers(old_rule, new_rule, old)
        or not _list_templates(new_rule) <= _list_templates(old_rule)
    )


def _get_unanalyzed_fields(rule: NormalRule | None) -> Fields:
    return {key: value for key, value in rule.fields.items() if key not in ANALYZED_KEYS} if rule else {}


def _list_templates(rule: NormalRule | None) -> set[str]:
    """Returns the `require` entries of `rule` with an interpolated message, whose failure could disclose a record."""
    entries = rule.fields.get("require", ()) if rule else ()
    return {to_canonical_json(entry) for entry in entries if "{{" in entry["message"]}


def _is_restriction_retained(old_rule: NormalRule, old: RuleSet, new: RuleSet) -> bool:
    if old_rule.withholding_verdict is None:
        return True
    wider_rules = new.scopes.find_wider_rules(old_rule)
    if any(_is_within(old_rule, each, NO) and _is_as_strict(each, old_rule, old) for each in wider_rules):
        return True
    # Under default deny, a released call has a rule that definitely applies. Several would split a rate limit's count.
    releasing_rules = [each for each in new.find_overlapping_rules(old_rule) if each.rule.verdict != "deny"]
    return (
        new.policy.default == "deny"
        and old_rule.rule.verdict != "deny"  # It also guards against later `allow` rules and a later default.
        and not (old_rule.rule.limit and len(releasing_rules) > 1)
        and all(_is_as_strict(each, old_rule, old) for each in releasing_rules)
    )


def _is_within(narrow: NormalRule, wide: NormalRule, result: Truth) -> bool:
    # A key that selects no value satisfies an `allow` rule's `if` and fails that of any other rule.
    if (narrow.rule.verdict == "allow") != (wide.rule.verdict == "allow") and any(
        conjunct.checks for clause in ("if", "unless") for conjunct in wide.list_conjuncts(clause)
    ):
        return False
    return is_scope_within(narrow, wide, result)


def _is_as_strict(new_rule: NormalRule, old_rule: NormalRule, old: RuleSet) -> bool:
    """Returns whether `new_rule` is at least as strict as `old_rule` on the calls that both apply to."""
    verdict, old_verdict = new_rule.withholding_verdict or "allow", old_rule.withholding_verdict or "allow"
    on_deny, old_on_deny = (each.rule.on_deny or old.policy.on_deny for each in (new_rule, old_rule))
    if (
        VERDICTS.index(verdict) < VERDICTS.index(old_verdict)
        or ON_DENY.index(on_deny) < ON_DENY.index(old_on_deny)
        or not has_same_environment(new_rule, old_rule)
        or not is_same_value(_get_unanalyzed_fields(new_rule), _get_unanalyzed_fields(old_rule))
        or (verdict == "ask" and not _is_approval_as_strict(new_rule, old_rule))
    ):
        return False
    if new_rule.rule.verdict != "allow":
        return "over_limit" not in new_rule.fields or _is_limit_retained(new_rule, old_rule, "over_limit")
    return (
        old_rule.rule.verdict == "allow"
        and is_condition_within(new_rule.list_conjuncts("only_if"), old_rule.list_conjuncts("only_if"), YES)
        and ("limit" not in old_rule.fields or _is_limit_retained(new_rule, old_rule, "limit"))
    )


def _is_limit_retained(new_rule: NormalRule, old_rule: NormalRule, key: str) -> bool:
    """Compares the rate limits under `key`. Counters are keyed by id, so a new id starts at zero."""
    return (
        key in new_rule.fields
        and key in old_rule.fields
        and ("id" not in old_rule.fields or old_rule.rule.id == new_rule.rule.id)
        and is_limit_within(new_rule.fields[key], old_rule.fields[key])
    )


def _is_approval_as_strict(new_rule: NormalRule, old_rule: NormalRule) -> bool:
    approvers, old_approvers = new_rule.fields.get("approvers"), old_rule.fields.get("approvers")
    if new_rule.rule.is_grantable and not old_rule.rule.is_grantable:
        return False
    return is_selector_within(approvers, old_approvers) if approvers and old_approvers else approvers == old_approvers


def _could_displace_default(new_rule: NormalRule, old: RuleSet) -> bool:
    if VERDICTS.index(new_rule.rule.verdict) >= VERDICTS.index(old.policy.default) or "over_limit" in new_rule.fields:
        return False
    return not any(
        "over_limit" not in each.fields and _is_within(new_rule, each, YES)
        for each in old.scopes.find_wider_rules(new_rule)
    )


def _could_displace_config_approvers(old_rule: NormalRule | None, new_rule: NormalRule, old: RuleSet) -> bool:
    """Returns whether `new_rule` could name approvers for a call that had the config's, which may be fewer."""
    ignored = dict.fromkeys(("approvers", "reason", "remember", "on_deny"))
    if "approvers" not in new_rule.fields or (
        old_rule and is_same_value(old_rule.fields | ignored, new_rule.fields | ignored)
    ):
        return False
    return old.policy.default == "ask" or any(
        each.withholding_verdict == "ask" and "approvers" not in each.fields
        for each in old.find_overlapping_rules(new_rule)
    )
