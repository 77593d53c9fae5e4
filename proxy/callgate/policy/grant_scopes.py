"""Stateless derivation and matching of grant scopes.

An approval request has one or more reasons. Each has the narrowest useful scope, or none if it always requires
approval. A call is released without approval only if a grant covers every reason.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, ConfigDict

from callgate.calls import ToolCall
from callgate.policy.evaluation.context import Context, Evaluation
from callgate.policy.evaluation.decision import Decision
from callgate.policy.evaluation.failed_conditions import (
    FailedCondition,
    find_failed_conditions,
    find_unconditional_failures,
    select_preferred_failures,
)
from callgate.policy.evaluation.rules import DEFAULT, Policy

MAX_REASONS = 200


class GrantScope(BaseModel):
    """The calls that one grant covers. With only `tool` and `rule`, it covers every call of the tool."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_min_length=1)

    tool: str
    rule: str
    command: str | None = None
    """A command prefix, or `exactly` and a whole command line."""
    access: Literal["read", "write"] | None = None
    """The access that a shell command has to `directory` or `file`."""
    directory: str | None = None
    file: str | None = None
    host: str | None = None
    recipient: str | None = None


@dataclass(frozen=True, slots=True)
class ApprovalReason:
    rule: str
    scope: GrantScope | None


def get_approval_reasons(
    policy: Policy, call: ToolCall, context: Context, decision: Decision
) -> tuple[ApprovalReason, ...]:
    """Returns the reasons why `policy` requires approval for `call`."""
    context = replace(context, lookups=decision.lookups.get)
    try:
        found = tuple(dict.fromkeys(_iter_approval_reasons(policy, Evaluation(call, context), decision)))
    except Exception:  # noqa: BLE001  (fail closed: approval is required, and no grant is proposed)
        found = ()
    if not found or len(found) > MAX_REASONS:
        return (ApprovalReason(DEFAULT, None),)
    directory_scopes = [reason.scope for reason in found if reason.scope and reason.scope.directory]
    return tuple(
        reason
        for reason in found
        if not any(scope != reason.scope and covers_reason(scope, reason) for scope in directory_scopes)
    )


def covers_reason(scope: GrantScope, reason: ApprovalReason) -> bool:
    required_scope = reason.scope
    if required_scope is None or scope.directory is None:
        return scope == required_scope
    path_fields = {"directory": None, "file": None}
    path = required_scope.directory or required_scope.file or ""
    is_under = bool(path) and f"{path}/".startswith(f"{scope.directory.rstrip('/')}/")
    return is_under and scope.model_copy(update=path_fields) == required_scope.model_copy(update=path_fields)


def describe_scopes(scopes: Iterable[GrantScope]) -> str:
    """Returns a description of `scopes` for the approver."""
    return " ".join(dict.fromkeys(map(_describe_scope, scopes)))


def _iter_approval_reasons(policy: Policy, evaluation: Evaluation, decision: Decision) -> Iterator[ApprovalReason]:
    if decision.verdict != "ask":
        return
    rules = {rule.id: rule for rule, _ in policy.find_rules(evaluation.call.name) if not rule.is_watched}
    for name in decision.rules:
        if name in rules and rules[name].is_grantable:
            yield from _build_scoped_reasons(name, find_failed_conditions(rules[name], evaluation), evaluation)
        elif name != DEFAULT:
            yield ApprovalReason(name, None)

    # A definite `ask` rule overrides the default, which applies again once a grant covers that rule.
    allowing = [rule for rule in rules.values() if rule.verdict == "allow"]
    is_allowed_by_rule = any(
        each.definitely_applies and rules[each.id].verdict == "allow"
        for each in decision.applicable_rules
        if each.id in rules
    )
    if DEFAULT in decision.rules or (allowing and not is_allowed_by_rule and policy.default != "allow"):
        failures_by_rule = [find_failed_conditions(rule, evaluation) for rule in allowing if rule.conditions]
        found = select_preferred_failures(failures_by_rule) if failures_by_rule else []
        yield from _build_scoped_reasons(DEFAULT, found or [FailedCondition(terms={})], evaluation)


def _build_scoped_reasons(rule: str, found: list[FailedCondition], evaluation: Evaluation) -> Iterator[ApprovalReason]:
    tool = evaluation.call.name
    for failed_condition in found:
        for each in find_unconditional_failures(evaluation) if failed_condition.terms == {} else [failed_condition]:
            yield ApprovalReason(
                rule,
                None if each.terms is None else GrantScope.model_validate({"tool": tool, "rule": rule, **each.terms}),
            )


def _describe_scope(scope: GrantScope) -> str:
    if scope.command:
        from callgate.policy.checks.shell.grants.command_scopes import EXACT, may_run_project_code

        reach = f" and reach {scope.host}" if scope.host else ""
        warning = " This can run the project's code, which the agent can change, outside any sandbox."
        start = f"Let {scope.tool} run `{scope.command}`{reach}, also with other options and files."
        if scope.command.startswith(EXACT):
            start = f"Let {scope.tool} run exactly `{scope.command.removeprefix(EXACT)}`."
        return start + (warning if may_run_project_code(scope.command) else "")
    if target := (f"everything in {scope.directory}" if scope.directory else scope.file):
        return f"Let {scope.tool} {scope.access or 'use'} {target}."
    if scope.host:
        return f"Let {scope.tool} reach {scope.host}, with any URL there."
    if scope.recipient:
        return f"Let {scope.tool} address {scope.recipient}."
    return f"Let {scope.tool} be used with any arguments."
