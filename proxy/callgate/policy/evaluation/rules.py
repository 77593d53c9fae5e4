"""A compiled policy and its rules."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from callgate.calls import ToolCall
from callgate.policy.evaluation.approvers import bind_approvers
from callgate.policy.evaluation.clauses import build_after_clause, build_who_clause
from callgate.policy.evaluation.conditions import ArgumentCondition, Condition, ExpressionCondition
from callgate.policy.evaluation.context import Evaluation, RuleSettings
from callgate.policy.evaluation.decision import ClauseResult
from callgate.policy.evaluation.rate_limits import RateLimit
from callgate.policy.evaluation.requirements import Requirement
from callgate.policy.evaluation.truth import YES, Truth
from callgate.policy.expressions import Namespace
from callgate.policy.lookups import Lookup
from callgate.policy.matching.tool_names import MAX_NAME_LENGTH, NameIndex
from callgate.policy.schema.errors import RuleError
from callgate.policy.schema.fields import Mode, OnDeny, OnPending, Verdict
from callgate.policy.schema.policy_file import PolicyFile, RequirementEntry, RuleEntry
from callgate.policy.schema.selectors import Who
from callgate.redaction import SecretPattern

DEFAULT = "default"
MAX_INLINE_CHARACTERS = 1024
MAX_INLINE_STEPS = 32
"""A step is one rule, one value that a rule may check, or `CHARACTERS_PER_STEP` characters of those values."""
CHARACTERS_PER_STEP = 64

Clause = Callable[[Evaluation], ClauseResult]


@dataclass(frozen=True, slots=True)
class RuleScope:
    """The settings that a rule inherits from its file and from the chain of includes."""

    settings: RuleSettings
    namespace: Namespace
    callers: tuple[Who, ...] = ()
    is_watched: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    id: str
    file: str
    line: int
    entry: RuleEntry
    """The rule as written, after variable expansion."""
    scope: RuleScope
    verdict: Verdict
    tools: tuple[str, ...]
    applicability_clauses: tuple[Clause, ...]
    """`who`, `if`, `unless` and `after`, cheapest first, since evaluation stops at the first NO."""
    conditions: Mapping[str, Condition]
    """The rule's `if`, `unless` and `only_if` clauses by key, and its requirements as `require[0]` and so on."""
    requirements: tuple[Requirement, ...]
    otherwise: Verdict
    limit: RateLimit | None
    """The `limit` of an `allow` rule, or the `over_limit` of another."""
    on_deny: OnDeny | None
    reason: str | None
    approvers: Who | None
    match_arguments: tuple[str, ...]
    on_pending: OnPending | None
    is_grantable: bool
    is_watched: bool
    reads_annotations: bool
    argument_conditions: tuple[ArgumentCondition, ...]
    expressions_read_arguments: bool
    is_always_slow: bool
    """True if it reads the history or has a slow expression."""
    settings: RuleSettings
    variables: Mapping[str, Any]
    """The definition of each `vars.NAME`, `let.NAME` and `lookups.NAME` that its expressions read."""

    @property
    def only_if(self) -> Condition | None:
        return self.conditions.get("only_if")

    @property
    def can_withhold(self) -> bool:
        return self.verdict != "allow" or bool(self.only_if or self.requirements or self.limit)

    def estimate_steps(self, call: ToolCall) -> float:
        """Returns the number of steps in which the rule evaluates `call`, or infinity if it may be slow."""
        if self.is_always_slow:
            return math.inf
        if not (self.argument_conditions or self.expressions_read_arguments):
            return 1
        if len(call.text) > MAX_INLINE_CHARACTERS or (call.arguments and not call.text):
            return math.inf
        conditions = [condition for condition in self.argument_conditions if condition.may_select(call.arguments)]
        if any(condition.is_slow_for(call.text) for condition in conditions):
            return math.inf
        if not (conditions or self.expressions_read_arguments):
            return 1
        return 1 + call.text.count(",") + len(call.text) // CHARACTERS_PER_STEP


@dataclass(frozen=True)
class Policy:
    hash: str
    """SHA-256 of the policy's semantics. It covers includes and variables, and ignores comments, layout and tests."""
    rules: tuple[Rule, ...] = ()
    default: Verdict = "deny"
    mode: Mode = "enforce"
    on_deny: OnDeny = "error"
    on_pending: OnPending = "error"
    undeclared: Literal["allow", "deny"] = "deny"
    settings: RuleSettings = field(default_factory=RuleSettings)
    vars: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The variable values in the root file's scope."""
    redact: tuple[SecretPattern, ...] = ()
    """The `redact` entries of every file, in an order that does not depend on that of the includes."""
    lookups: tuple[Lookup, ...] = ()
    """The lookups of every file."""
    files: tuple[Path, ...] = ()
    """Every file that was read, with symbolic links unresolved."""
    expanded_files: tuple[PolicyFile, ...] = field(default=(), repr=False)
    """Each file's content after variable expansion. The root file is first."""
    tests: int = 0
    """The number of inline tests that passed at load."""
    unmatched: str | None = None
    """Replaces the reason for the default verdict."""
    can_retry: bool = field(init=False)
    _index: NameIndex = field(init=False, repr=False)

    def __post_init__(self) -> None:
        retry = self.on_deny == "retry" or any(rule.on_deny == "retry" for rule in self.rules)
        object.__setattr__(self, "can_retry", retry)
        object.__setattr__(self, "_index", NameIndex(rule.tools for rule in self.rules))

    @property
    def approvers(self) -> tuple[Who, ...]:
        """The `approvers` of all enforced rules."""
        return tuple(rule.approvers for rule in self.rules if rule.approvers and not rule.is_watched)

    def find_rules(self, name: str) -> list[tuple[Rule, Truth]]:
        """Returns the rules whose patterns match the tool `name` or might, with each match result."""
        return [(self.rules[index], name_match) for index, name_match in self._index.find_matches(name)]

    def needs_annotations(self, name: str) -> bool:
        """Returns whether a rule for the tool `name` can read `annotations`."""
        return any(rule.reads_annotations for rule, _ in self.find_rules(name))

    def can_evaluate_inline(self, call: ToolCall) -> bool:
        """Returns whether evaluating `call` takes only microseconds: no parser, no history, and few small values."""
        if len(call.name) > MAX_NAME_LENGTH:
            return False
        steps = accumulate(rule.estimate_steps(call) for rule, _ in self.find_rules(call.name))
        return all(total <= MAX_INLINE_STEPS for total in steps)


def build_rule(entry: RuleEntry, name: str, file: str, line: int, rule_scope: RuleScope) -> Rule:
    if len(entry.verdicts) != 1:
        raise RuleError((), "a rule needs exactly one of `allow`, `ask` and `deny`")
    ((verdict, tools),) = entry.verdicts.items()
    _reject_ineffective_keys(entry, verdict)

    # A key that selects no value evaluates to the result that releases the call.
    releasing_result = Truth.from_bool(verdict == "allow")
    clauses = (
        ("if", entry.if_, releasing_result),
        ("unless", entry.unless, ~releasing_result),
        ("only_if", entry.only_if, YES),
    )
    conditions = {
        key: Condition((key,), entries, neutral_result, rule_scope.settings.workdir, rule_scope.namespace)
        for key, entries, neutral_result in clauses
        if entries
    }
    is_watched = rule_scope.is_watched or entry.mode == "watch"
    requirements = tuple(_build_requirement(each, index, rule_scope) for index, each in enumerate(entry.require or ()))
    conditions |= {f"require[{index}]": each.condition for index, each in enumerate(requirements)}
    limit = None
    if entry.rate_limit:
        limit_key = "limit" if entry.limit else "over_limit"
        limit = RateLimit(name, limit_key, entry.rate_limit, rule_scope.namespace, is_watched=is_watched)
    scope = (
        *(build_who_clause(callers) for callers in (*rule_scope.callers, entry.who) if callers),
        conditions.get("if"),
        conditions.get("unless"),
        None if entry.after is None else build_after_clause(entry.after),
    )
    parts = [part for condition in conditions.values() for part in condition.parts]
    other_expressions = [one for each in (*requirements, limit) if each for one in each.expressions]
    expressions = [part.expression for part in parts if isinstance(part, ExpressionCondition)] + other_expressions
    return Rule(
        id=name,
        file=file,
        line=line,
        entry=entry,
        scope=rule_scope,
        verdict=verdict,
        tools=tuple(tools),
        applicability_clauses=tuple(clause for clause in scope if clause),
        conditions=conditions,
        requirements=requirements,
        otherwise=entry.otherwise,
        limit=limit,
        on_deny=entry.on_deny,
        reason=entry.reason and " ".join(entry.reason.split()),
        approvers=_compile_approvers(entry, rule_scope.namespace),
        match_arguments=tuple(entry.match_arguments or ()),
        on_pending=entry.on_pending,
        is_grantable=entry.remember and not (limit or entry.approvers),
        is_watched=is_watched,
        reads_annotations=any(expression.reads_annotations for expression in expressions),
        argument_conditions=tuple(part for part in parts if isinstance(part, ArgumentCondition)),
        expressions_read_arguments=any(expression.reads_arguments for expression in expressions),
        is_always_slow=entry.after is not None or any(expression.is_slow for expression in expressions),
        settings=rule_scope.settings,
        variables={key: value for expression in expressions for key, value in expression.variables.items()},
    )


def _compile_approvers(entry: RuleEntry, namespace: Namespace) -> Who | None:
    try:
        return entry.approvers and bind_approvers(entry.approvers, namespace.get_variable)
    except ValueError as error:
        raise RuleError(("approvers", "if"), f"invalid expression: {error}") from None


def _build_requirement(entry: RequirementEntry, index: int, rule_scope: RuleScope) -> Requirement:
    namespace = rule_scope.namespace
    condition = Condition(("require", index, "condition"), entry.condition, YES, rule_scope.settings.workdir, namespace)
    return Requirement(condition, entry.message, namespace, ("require", index, "message"))


def _reject_ineffective_keys(entry: RuleEntry, verdict: Verdict) -> None:
    def reject_keys(keys: tuple[str, ...], where: str) -> None:
        for key in keys:
            if key in entry.model_fields_set:
                raise RuleError((key,), f"`{key}` has no effect {where}")

    if verdict == "allow":
        reject_keys(("over_limit",), "on `allow`; it is for `deny` and `ask` (an `allow` rule has `limit`)")
    if verdict != "allow":
        reject_keys(
            ("only_if", "require", "otherwise", "limit"), f"on `{verdict}`; it is for `allow` (`if` narrows any rule)"
        )
    elif not (entry.only_if or entry.require or entry.limit):
        reject_keys(("otherwise", "on_deny"), "on an `allow` without `only_if` or `limit`")
    if "ask" not in (verdict, entry.otherwise):
        reject_keys(
            ("approvers", "remember", "match_arguments", "on_pending"),
            "on a rule that never asks; it is for `ask` and `otherwise: ask`",
        )
