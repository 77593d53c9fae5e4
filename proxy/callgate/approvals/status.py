"""The status of a durable approval request, as its caller sees it."""

from typing import Any

from callgate.approvals.notifiers import Resolution
from callgate.approvals.repository import ApprovalRepository
from callgate.approvals.state_machine import Status


async def get_caller_status(
    repository: ApprovalRepository, approval_id: str, user: str | None, session_id: str | None, agent: str | None
) -> dict[str, Any] | None:
    """Returns None unless `user` of `agent` raised the request. Without a `user`, `session_id` must match."""
    origin = await repository.get_origin(approval_id)
    is_own = origin and (origin.user, origin.agent) == (user, agent) and (user or origin.session_id == session_id)
    if not (origin and origin.is_durable and is_own):
        return None
    state = await repository.get_state(approval_id)
    if not state.is_resolved:
        status = "expired" if origin.has_expired else "pending"
    elif state.status is Status.CONSUMED and state.outcome == "approved" and not state.is_unconsumed_approval:
        status = "consumed"
    else:
        status = Resolution(approval_id, state, origin).status
    return {"id": approval_id, "status": status, **origin.to_summary()}
