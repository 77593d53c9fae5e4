"""The authorizer's input and output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from callgate.audit import RequestLog
from callgate.calls import ToolCall
from callgate.policy import Context, Decision, Policy

if TYPE_CHECKING:
    from callgate.approvals import ApprovalResult
    from callgate.approvals.scope import ResponseScope


@dataclass(frozen=True, slots=True, kw_only=True)
class AuthorizationRequest:
    """Calls that are released or withheld together."""

    calls: Sequence[ToolCall]
    context: Context
    """The caller and the conversation. The authorizer sets `now` and `real_paths`."""
    policy: Policy
    """The caller's policy when the client's request began. It is resolved again after a wait for approval."""
    log: RequestLog
    incomplete_calls: Sequence[ToolCall] = ()
    """Calls that are recorded, but not evaluated."""
    is_execution: bool = False
    """Whether one call is about to run at its tool, rather than to be released in a model's response."""
    server: str | None = None
    """The MCP server that will run the call, if it is known."""
    receipt: Receipt | None = None
    """A receipt that the entry point has consumed itself, such as that of an MCP call that this one continues."""
    attempt: int = 0
    scope: ResponseScope | None = None
    """The approval state that the attempts of one response share."""
    get_held_ms: Callable[[], float | None] = lambda: None
    on_abort: Callable[[AuthorizationResult], None] = lambda _: None
    """Receives the partial result if authorization raises or is cancelled."""


class Receipt(NamedTuple):
    """The request that released a call earlier."""

    request_id: str
    session_id: str | None


@dataclass(frozen=True, slots=True, eq=False)
class CallResult:
    call: ToolCall
    decision: Decision
    approval: ApprovalResult | None = None
    receipt: Receipt | None = None

    @property
    def pending_approval_id(self) -> str | None:
        """The id of a durable approval request that is still pending."""
        return self.approval.approval_id if self.approval and self.approval.status == "pending" else None

    @property
    def approved_call(self) -> ToolCall:
        """The call with the arguments that its approver saw. It must be evaluated before it is released."""
        return (self.approval and self.approval.approved_call) or self.call

    @property
    def reason(self) -> str:
        if self.approval and self.decision.verdict == "ask":
            return f"{self.decision.reason} {self.approval.reason}"
        return self.decision.reason


@dataclass(frozen=True, slots=True)
class AuthorizationResult:
    policy: Policy
    """The policy that made the decisions."""
    calls: Sequence[CallResult]

    @property
    def is_allowed(self) -> bool:
        return not self.blocking_calls

    @property
    def blocking_calls(self) -> list[CallResult]:
        """The calls because of which all are withheld."""
        if self.policy.mode == "watch":
            return []
        if denied := self.select_calls("deny"):
            return list(denied.values())
        unapproved = [
            each for each in self.select_calls("ask").values() if not (each.approval and each.approval.is_approved)
        ]
        return [each for each in unapproved if each.approval and each.approval.is_blocking] or unapproved

    @property
    def pending_approval_ids(self) -> list[str]:
        return [each.pending_approval_id for each in self.calls if each.pending_approval_id]

    @property
    def awaited_approvals(self) -> frozenset[ApprovalResult]:
        """The approvals, and the grants that ended a wait for one."""
        return frozenset(
            each.approval
            for each in self.calls
            if each.approval and each.approval.is_approved and each.approval.approval_id
        )

    def select_calls(self, verdict: str) -> dict[int, CallResult]:
        """Returns the calls that have `verdict`, by index."""
        return {index: each for index, each in enumerate(self.calls) if each.decision.verdict == verdict}

    def merge_approvals(self, approvals: Mapping[int, ApprovalResult]) -> AuthorizationResult:
        if not approvals:
            return self
        return replace(
            self, calls=[replace(each, approval=approvals.get(index)) for index, each in enumerate(self.calls)]
        )
