"""Lists the changes in meaning between two policies, each with its effect on enforcement."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from callgate.policy import VERDICTS, Policy, load_policy
from callgate.policy.loading.sources import read_sources
from callgate.policy.schema.fields import ON_DENY
from callgate.policy_tools.diff.formatting import format_differences, format_rule
from callgate.policy_tools.diff.proofs import RuleSet, could_loosen
from callgate.policy_tools.normal_form import (
    Fields,
    NormalRule,
    dump_model,
    dump_settings,
    is_same_value,
    to_canonical_json,
)

type Effect = Literal["loosens", "tightens", "neutral"]
type RulePair = tuple[NormalRule | None, NormalRule | None]

EFFECTS: tuple[Effect, ...] = ("loosens", "tightens", "neutral")
STRICTNESS_ORDERS: dict[str, tuple[str, ...]] = {
    "mode": ("watch", "enforce"),
    "default": VERDICTS,
    "undeclared": ("allow", "deny"),
    "on_deny": ON_DENY,
}
ANALYZED_FILE_KEYS = frozenset(
    {*STRICTNESS_ORDERS, "version", "include", "vars", "let", "lookups", "workdir", "home", "trust", "redact"}
    | {"rules", "tests"}
)
ANALYZED_INCLUDE_KEYS = frozenset({"file", "who", "mode"})
PAIRING_KEYS: tuple[Callable[[Fields], Hashable], ...] = (
    lambda fields: to_canonical_json(fields | {"reason": None, "mode": None}),
    lambda fields: fields.get("id"),
    lambda fields: (fields["verdict"], *fields["tools"]),
    lambda fields: tuple(fields["tools"]),
)
"""Each identifies a rule across versions, if no earlier one does. The proofs do not depend on a correct pairing."""


@dataclass(frozen=True, slots=True)
class Change:
    effect: Effect
    """`loosens` unless the change is proven not to."""
    subject: str
    """A top-level key, or `rule ID`."""
    details: tuple[str, ...]
    location: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {"effect": self.effect, "subject": self.subject, "details": self.details, "location": self.location}


def load_policy_pair(old_source: str, new_source: str, cwd: Path) -> tuple[Policy, Policy]:
    """Loads both policies with one value of `$callgate_files`, so that their own paths are not a difference."""
    roots = [read_sources(source, cwd) for source in (old_source, new_source)]
    files = [source.document.path for root in roots for source in root.walk_includes()]
    return load_policy(old_source, cwd=cwd, own_files=files), load_policy(new_source, cwd=cwd, own_files=files)


def compare_policies(old: Policy, new: Policy) -> list[Change]:
    """Returns the changes from `old` to `new`, with those that could loosen enforcement first."""
    old_rules, new_rules = RuleSet(old), RuleSet(new)
    changes = [
        *_compare_settings(old, new),
        *(_compare_rules(*pair, old_rules, new_rules) for pair in _pair_changed_rules(old_rules, new_rules)),
    ]
    return sorted(dict.fromkeys(changes), key=lambda change: EFFECTS.index(change.effect))


def _compare_settings(old: Policy, new: Policy) -> Iterator[Change]:
    old_settings, new_settings = _collect_settings(old), _collect_settings(new)
    for key in old_settings | new_settings:
        before, after = old_settings.get(key), new_settings.get(key)
        if is_same_value(before, after):
            continue
        if order := STRICTNESS_ORDERS.get(key):
            is_stricter = order.index(new_settings[key]) > order.index(old_settings[key])
        else:
            is_stricter = key == "redact" and set(old_settings[key]) <= set(new_settings[key])
        yield Change("tightens" if is_stricter else "loosens", key, tuple(format_differences(before, after)))


def _collect_settings(policy: Policy) -> Fields:
    """Returns all that is not part of a rule, including the keys that this module does not analyze."""
    settings = {key: getattr(policy, key) for key in STRICTNESS_ORDERS} | dump_settings(policy.settings)
    settings["redact"] = [f"{entry.kind}: {entry.pattern}" for entry in policy.redact]
    for index, file in enumerate(policy.expanded_files):
        for key, value in dump_model(file.model_copy(update={"rules": [], "tests": []})).items():
            if key not in ANALYZED_FILE_KEYS:
                settings[f"{key} (included file {index})" if index else key] = value
        for entry in map(dump_model, file.include):
            if entry.keys() - ANALYZED_INCLUDE_KEYS:
                settings.setdefault("include", []).append(entry)
    return settings


def _pair_changed_rules(old: RuleSet, new: RuleSet) -> Iterator[RulePair]:
    old_by_text, new_by_text = ({_get_fingerprint(each): each for each in rules.rules} for rules in (old, new))
    removed = [each for text, each in old_by_text.items() if text not in new_by_text]
    added = [each for text, each in new_by_text.items() if text not in old_by_text]
    for get_key in PAIRING_KEYS:
        candidates: defaultdict[Hashable, list[NormalRule]] = defaultdict(list)
        for each in reversed(removed):
            candidates[get_key(each.fields)].append(each)
        pairs = {each: candidates[key].pop() for each in added if (key := get_key(each.fields)) and candidates.get(key)}
        yield from ((old_rule, new_rule) for new_rule, old_rule in pairs.items())
        paired = {*pairs, *pairs.values()}
        removed, added = ([each for each in rules if each not in paired] for rules in (removed, added))
    yield from ((each, None) for each in removed)
    yield from ((None, each) for each in added)


def _get_fingerprint(rule: NormalRule) -> str:
    # `rule.id` has the suffix that separates the counters of a file's copies.
    return to_canonical_json([rule.fields, "id" in rule.fields and rule.rule.id])


def _compare_rules(old_rule: NormalRule | None, new_rule: NormalRule | None, old: RuleSet, new: RuleSet) -> Change:
    before, after = (each if each and not each.rule.is_watched else None for each in (old_rule, new_rule))
    labels = {"id": None, "reason": None}
    effect: Effect = "tightens"
    if could_loosen(before, after, old, new):
        effect = "loosens"
    elif is_same_value(before and before.fields | labels, after and after.fields | labels):
        effect = "neutral"
    if old_rule and new_rule:
        details = [*format_differences(old_rule.fields, new_rule.fields)] or [f"was {old_rule.rule.id}"]
    else:
        details = [
            f"{action}: {format_rule(each.fields)}"
            for action, each in (("removed", old_rule), ("added", new_rule))
            if each
        ]
    rule = next(each.rule for each in (new_rule, old_rule) if each)
    return Change(effect, f"rule {rule.id}", tuple(details), f"{rule.file}:{rule.line}")
