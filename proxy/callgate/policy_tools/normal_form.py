"""Converts a loaded rule to JSON values that do not depend on its file, its includes or its variables."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from callgate.policy import Policy, Verdict
from callgate.policy.evaluation.context import RuleSettings
from callgate.policy.evaluation.rules import Rule

type Fields = dict[str, Any]


class Conjunct(NamedTuple):
    """One argument key with its checks, or one expression with no checks."""

    text: str
    checks: Fields | None

    @property
    def may_select_nothing(self) -> bool:
        return self.checks is not None and ("*" in self.text or "optional" in self.checks)


@dataclass(frozen=True, eq=False)
class NormalRule:
    rule: Rule
    fields: Fields
    """The rule's keys, with `tools` and `verdict` for its first key, and a `who` that lists its includes' too.

    `uses` has the variables, `let` expressions and lookups that it reads. `settings` is that of a confined include.
    """

    @property
    def withholding_verdict(self) -> Verdict | None:
        """The verdict with which the rule can withhold a call."""
        if self.rule.verdict != "allow":
            return self.rule.verdict
        return self.rule.otherwise if self.fields.keys() & {"only_if", "require", "limit"} else None

    @property
    def has_empty_list(self) -> bool:
        """True if a selector or `if` has an empty list, as from an unset variable, which is within every other list."""
        return any(_contains_empty_list(self.fields.get(key)) for key in ("tools", "who", "if", "after", "approvers"))

    def list_conjuncts(self, clause: str) -> list[Conjunct]:
        """Returns the conjuncts of `clause`. Those of `only_if` include the conditions under `require`."""
        conditions = [*self.fields.get(clause, ())]
        if clause == "only_if":
            conditions += [part for entry in self.fields.get("require", ()) for part in entry["condition"]]
        return [
            Conjunct(text, checks)
            for condition in conditions
            for text, checks in ({condition: None} if isinstance(condition, str) else condition).items()
        ]


def _contains_empty_list(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == [] or any(map(_contains_empty_list, children))


def normalize_rules(policy: Policy) -> list[NormalRule]:
    return [_normalize_rule(rule, policy.settings) for rule in policy.rules]


def _normalize_rule(rule: Rule, root_settings: RuleSettings) -> NormalRule:
    fields = dump_model(rule.entry)
    settings = dump_settings(rule.settings)
    derived_fields = {
        "verdict": rule.verdict,
        "tools": sorted(set(fields.pop(rule.verdict))),
        "who": [dump_model(who) for who in (*rule.scope.callers, rule.entry.who) if who] or None,
        "approvers": rule.approvers and dump_model(rule.approvers),
        "mode": "watch" if rule.is_watched else None,
        "uses": dict(rule.variables) or None,
        "settings": None if settings == dump_settings(root_settings) else settings,
    }
    return NormalRule(
        rule, {key: value for key, value in (derived_fields | fields | derived_fields).items() if value is not None}
    )


def dump_model(model: BaseModel) -> Fields:
    return model.model_dump(by_alias=True, exclude_defaults=True)


def dump_settings(settings: RuleSettings) -> Fields:
    return {"trust": dict(settings.trust.entries), "workdir": settings.workdir, "home": settings.home}


def to_canonical_json(value: Any) -> str:
    """Returns a text for equality tests, in which true and 1 differ."""
    return json.dumps(value, sort_keys=True)


def is_same_value(first: Any, second: Any) -> bool:
    return bool(first == second) and to_canonical_json(first) == to_canonical_json(second)
