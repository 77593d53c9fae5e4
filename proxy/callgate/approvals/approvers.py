"""Access control for approval requests."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from callgate.approvals.models import ApprovalRequest, ApproverResponse
from callgate.calls import Identity, ToolCall
from callgate.policy import Context, Who, is_selected_approver


@dataclass(frozen=True, slots=True)
class AccessTarget:
    """A call, as far as access to it depends on it."""

    approvers: Sequence[dict[str, Any]]
    """The selectors that an approver must all match. An empty list matches no key or JWT."""
    caller: Identity | None = None
    call: ToolCall | None = None
    """If it is None, a selector with `if` matches nobody."""

    @classmethod
    def from_request(cls, request: ApprovalRequest) -> Self:
        return cls(request.approvers, request.caller, ToolCall(request.tool_name, request.arguments))


@dataclass(frozen=True, slots=True)
class Approver:
    """A user of the admin API or of the `callgate run` terminal prompt."""

    name: str
    identity: Identity | None = None
    """The identity from a key or JWT. None for the admin token, in which case `name` is unverified."""

    def get_refusal_reason(self, target: AccessTarget, *, is_approval: bool = True) -> str | None:
        """Returns why this user may not approve `target` or, if not `is_approval`, deny it. None means permitted."""
        if self.identity is None:
            is_refused = is_approval and target.approvers
            return "Only a named approver may approve this call. Use your own key or JWT." if is_refused else None
        if target.caller and _get_names(target.caller) & _get_names(self.identity):
            return "Nobody may approve or deny their own call."
        context = Context(target.caller, now=time.time(), approver=self.identity)
        if target.approvers and all(is_selected_approver(each, target.call, context) for each in target.approvers):
            return None
        return "You are not one of this call's approvers."

    def can_view(self, target: AccessTarget) -> bool:
        return self.get_refusal_reason(target, is_approval=False) is None

    def build_response(self, *, is_approved: bool, reason: str, digest: str | None = None) -> ApproverResponse:
        return ApproverResponse(is_approved, self.name, reason, digest, is_verified=self.identity is not None)


def _get_names(identity: Identity) -> set[str]:
    """Returns the user, actor and `email` claim of `identity`. Slack and a JWT can name one person differently."""
    names = (identity.user, identity.actor, identity.claims.get("email"))
    return {name.casefold() for name in names if name and isinstance(name, str)}


def resolve_approvers(rule_approvers: Sequence[Who], default_approvers: Who | None) -> list[dict[str, Any]]:
    """Returns a call's approvers as JSON values. Those of its rules override those of the config."""
    approvers = rule_approvers or ([default_approvers] if default_approvers else [])
    return [who.model_dump(mode="json", by_alias=True, exclude_unset=True) for who in approvers]
