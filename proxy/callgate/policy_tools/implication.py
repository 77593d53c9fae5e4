"""Proves that one condition or scope is narrower than another. False means only that no proof was found.

Results are three-valued, so there are two relations, which the parameter `result` selects. With YES, the wide operand
is YES wherever the narrow one is. With NO, the narrow operand is NO wherever the wide one is.
"""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

from callgate.policy.evaluation.truth import YES, Truth
from callgate.policy.matching import pathnames
from callgate.policy_tools.normal_form import Conjunct, Fields, NormalRule, is_same_value, to_canonical_json

LIST_CHECKS = frozenset(
    {"one_of", "matches", "contains", "inside", "path", "host", "email_domain", "mentions", "comes_from"}
)
"""The checks that are a disjunction over their entries. A longer `runs` list can reject more, so it is not one."""
NAMESPACED_NAME = re.compile(r"\.|__|^mcp_", re.IGNORECASE)


def is_scope_within(narrow: NormalRule, wide: NormalRule, result: Truth) -> bool:
    """With YES, proves that `wide` definitely applies wherever `narrow` does. With NO, that it might wherever `narrow`
    might. `over_limit` is ignored.
    """
    if not all(_is_pattern_covered(pattern, wide.fields["tools"]) for pattern in narrow.fields["tools"]):
        return False
    callers = narrow.fields.get("who", ())
    after, wide_after = narrow.fields.get("after"), wide.fields.get("after")
    exceptions, wide_exceptions = narrow.list_conjuncts("unless"), wide.list_conjuncts("unless")
    return (
        all(any(is_selector_within(own, who) for own in callers) for who in wide.fields.get("who", ()))
        and (wide_after is None or (after is not None and set(after) <= set(wide_after)))
        and is_condition_within(narrow.list_conjuncts("if"), wide.list_conjuncts("if"), result)
        and (not wide_exceptions or (bool(exceptions) and is_condition_within(wide_exceptions, exceptions, ~result)))
        and has_same_environment(narrow, wide)
    )


def has_same_environment(first: NormalRule, second: NormalRule) -> bool:
    """Returns whether a condition that both rules have means the same in both."""
    uses, other_uses = first.fields.get("uses", {}), second.fields.get("uses", {})
    return is_same_value(first.fields.get("settings"), second.fields.get("settings")) and all(
        is_same_value(uses[name], other_uses[name]) for name in uses.keys() & other_uses.keys()
    )


def _is_pattern_covered(pattern: str, patterns: Collection[str]) -> bool:
    if pattern in patterns or "*" in patterns:
        return True
    # A namespaced name also matches its aliases loosely, which a glob does not.
    return not (NAMESPACED_NAME.search(pattern) or "[" in pattern) and any(
        not re.search(r"[?\[]", glob) and fnmatchcase(pattern, glob) for glob in patterns
    )


def is_selector_within(narrow: Fields, wide: Fields) -> bool:
    """Compares two `who` or `approvers` selectors, under both relations."""
    for key in narrow.keys() | wide.keys():
        own, other = narrow.get(key), wide.get(key)
        if other is None:
            is_within = key in ("user", "role", "not", "if", "vars")
        elif own is None:
            is_within = False
        elif key in ("user", "role"):
            is_within = "*" in other or set(own) <= set(other)
        else:
            is_within = is_selector_within(other, own) if key == "not" else is_same_value(own, other)
        if not is_within:
            return False
    return True


def is_limit_within(narrow: Fields, wide: Fields) -> bool:
    """Returns whether every sequence of calls that `narrow` admits is within `wide`."""
    bounds = {"at_most": None, "per": None}
    is_lower = narrow["at_most"] <= wide["at_most"] and narrow["per"] >= wide["per"]
    return bool(is_lower) and is_same_value(narrow | bounds, wide | bounds)


def is_condition_within(narrow: Sequence[Conjunct], wide: Sequence[Conjunct], result: Truth) -> bool:
    return all(any(_is_conjunct_within(own, other, result) for own in narrow) for other in wide)


def _is_conjunct_within(narrow: Conjunct, wide: Conjunct, result: Truth) -> bool:
    if narrow.text != wide.text or narrow.checks is None or wide.checks is None:
        return narrow == wide
    is_optional, is_wide_optional = "optional" in narrow.checks, "optional" in wide.checks
    if is_optional != is_wide_optional and not (result is YES and is_wide_optional):
        return False
    return _are_checks_within(narrow.checks, wide.checks, result)


def _are_checks_within(narrow: Fields, wide: Fields, result: Truth) -> bool:
    own_checks = list_checks(narrow)
    return all(
        any(key == own_key and _is_setting_within(key, own, setting, result) for own_key, own in own_checks)
        for key, setting in list_checks(wide)
    )


def list_checks(checks: Fields) -> list[tuple[str, Any]]:
    """Returns the key and setting of each of `checks`, with `equals` rewritten as `one_of`."""
    return [
        ("one_of", [setting]) if key == "equals" else (key, setting)
        for key, setting in checks.items()
        if key != "optional"
    ]


def _is_setting_within(key: str, narrow: Any, wide: Any, result: Truth) -> bool:
    match key:
        case "at_most" | "max_length":
            return bool(narrow <= wide)
        case "at_least":
            return bool(narrow >= wide)
        case "not":
            return _are_checks_within(wide, narrow, ~result)
        case "surely":
            return _are_checks_within(narrow, wide, YES)
        case "any_of":
            return all(any(_are_checks_within(own, option, result) for option in wide) for own in narrow)
    if key not in LIST_CHECKS:
        return is_same_value(narrow, wide)
    if not set(map(to_canonical_json, narrow)) <= set(map(to_canonical_json, wide)):
        return False
    return result is YES or not narrow or _get_entry_types(key, narrow) == _get_entry_types(key, wide)


def _get_entry_types(key: str, entries: Sequence[Any]) -> set[object]:
    """Returns the types of `entries`. A value of another type is indeterminate, so adding a type can make it NO."""
    if key in ("inside", "path"):
        return {pathnames.is_windows(entry) for entry in entries if not entry.startswith("**")}
    return {float if type(entry) is int else str if isinstance(entry, str) else type(entry) for entry in entries}
