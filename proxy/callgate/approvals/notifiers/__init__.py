"""The channels that tell approvers about approval requests."""

from dataclasses import dataclass
from typing import Protocol

from callgate.approvals.models import ApprovalRequest, RequestOrigin
from callgate.approvals.state_machine import ApprovalState


@dataclass(frozen=True, slots=True)
class Resolution:
    """The event that a request is no longer pending."""

    approval_id: str
    state: ApprovalState
    origin: RequestOrigin | None
    """None if the store could not supply it."""

    @property
    def status(self) -> str:
        """`approved`, `denied`, `expired` or `cancelled`."""
        return self.state.status.value if self.state.is_terminated else self.state.outcome


class Notifier(Protocol):
    """Is called on the replica that made the change. The `notify_*` methods must neither block nor raise."""

    def notify_requested(self, request: ApprovalRequest) -> None: ...

    def notify_resolved(self, resolution: Resolution) -> None: ...

    async def aclose(self) -> None: ...
