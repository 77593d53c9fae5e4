"""A verdict and its explanation. Only quotas, lookups and an interpolated reason can contain an argument's value.

The keys that `to_json` returns are external names, used by `check --json` and the admin API.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from callgate.policy.evaluation.truth import Truth
from callgate.policy.lookups import LookupRequest, LookupResponse
from callgate.policy.schema.fields import OnDeny, OnPending, Verdict
from callgate.policy.schema.selectors import Who


@dataclass(frozen=True, slots=True)
class ClauseResult:
    """The result of one clause of a rule."""

    clause: str
    """`name`, `who`, `if`, `unless`, `after`, `only_if`, `require`, `limit` or `over_limit`."""
    result: Truth
    text: str
    argument: str | None = None
    """The argument's key path, as written in the policy."""
    check: str | None = None
    has_value: bool = True
    """False if the check did not run because `argument` is missing or malformed."""

    def to_json(self) -> dict[str, Any]:
        return {
            "clause": self.clause,
            "answer": self.result.value,
            "text": self.text,
            "argument": self.argument,
            "check": self.check,
        }


@dataclass(frozen=True, slots=True)
class RuleExplanation:
    """One rule's verdict on a call, with its clause results."""

    id: str
    file: str
    line: int
    verdict: Verdict | None
    """None if the rule does not apply, or is an `allow` whose applicability is indeterminate."""
    definitely_applies: bool
    """True if the rule definitely applies."""
    clause_results: tuple[ClauseResult, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "file": self.file,
            "line": self.line,
            "verdict": self.verdict,
            "sure": self.definitely_applies,
            "notes": [clause_result.to_json() for clause_result in self.clause_results],
        }


@dataclass(frozen=True, slots=True)
class Quota:
    """The amount that one call consumes from a rule's rate limit."""

    rule: str
    at_most: Decimal
    seconds: float
    amount: Decimal | None = Decimal(1)
    """1 for a count. None if the amount is negative or unknown or `by` is unknown, which exceeds the limit."""
    key: str | None = None
    """The value of `by` as a string, or None for one counter per caller."""
    sum: str | None = None
    """The expression that gives the amount, or None for a count."""
    is_watched: bool = field(default=False, compare=False)
    """True if only watched rules have this rate limit, so that it never withholds a call."""

    def to_json(self) -> dict[str, Any]:
        at_most = int(self.at_most) if self.at_most == int(self.at_most) else float(self.at_most)
        size = {"count": at_most} if self.sum is None else {"sum": self.sum, "at_most": at_most}
        return {"rule": self.rule, **size, "seconds": self.seconds}


@dataclass(frozen=True, slots=True)
class InputDependencies:
    """The inputs that the verdict depends on, besides the tool name and the rate limits."""

    arguments: tuple[str, ...] = ()
    """Key paths as written in the policy, such as `path`, `items.*.price`, or `.` for all arguments."""
    identity: bool = False
    """The caller's name and roles."""
    history: bool = False
    """Any part of the conversation, including the names of earlier tools."""
    origins: bool = False
    """The conversation's text, searched for a value's provenance."""
    results: bool = False
    """The values of trusted results."""
    messages: bool = False
    """The user and assistant texts. In JSON, `history` covers it."""
    claims: bool = False
    time: bool = False
    declared: bool = False
    """The schema that the request declared for the tool."""
    annotations: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "arguments": list(self.arguments),
            "identity": self.identity,
            "history": self.history,
            "origins": self.origins,
            "results": self.results,
            "claims": self.claims,
            "time": self.time,
            "declared": self.declared,
            "annotations": self.annotations,
        }


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    rules: tuple[str, ...]
    """The ids of the deciding rules, or `default`."""
    reason: str
    on_deny: OnDeny
    limits: tuple[Quota, ...] = ()
    """The rate limits that this call counts against if it is released."""
    applicable_rules: tuple[RuleExplanation, ...] = ()
    """The enforced rules that apply or might apply, with the deciding rules first."""
    inapplicable_rules: tuple[RuleExplanation, ...] = ()
    """The rules that name the tool but do not apply."""
    dependencies: InputDependencies = InputDependencies()
    approvers: tuple[Who, ...] = ()
    """The `approvers` of each deciding `ask` rule. The approver must match all of them."""
    match_arguments: frozenset[str] = frozenset()
    """The arguments that identify a repeat of the call. It is empty if all do."""
    on_pending: OnPending = "error"
    is_grantable: bool = False
    """True if the verdict is `ask` and no deciding rule has `remember: false`, `limit` or `approvers`."""
    watched: Decision | None = None
    """The decision with watched rules enforced, if its verdict or deciding rules differ."""
    reason_template: str | None = None
    """If `reason` has interpolated values, the same text with each `{{ EXPRESSION }}` as written."""
    lookups: Mapping[LookupRequest, LookupResponse | None] = field(default_factory=dict, compare=False)
    """Every lookup that was read, with None if the context has no response."""
    missing_lookups: tuple[LookupRequest, ...] = ()
    """The lookups that enforced rules lack. Until it is empty, the verdict is provisional."""
    watched_missing_lookups: tuple[LookupRequest, ...] = ()
    """The lookups that `watched` lacks."""

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "rules": list(self.rules),
            "reason": self.reason,
            "on_deny": self.on_deny,
            "limits": [quota.to_json() for quota in self.limits],
            "findings": [explanation.to_json() for explanation in self.applicable_rules],
            "silent": [explanation.to_json() for explanation in self.inapplicable_rules],
            "consulted": self.dependencies.to_json(),
            "approvers": [who.model_dump(by_alias=True, exclude_unset=True) for who in self.approvers],
            "watched": self.watched and self.watched.to_json(),
        }
