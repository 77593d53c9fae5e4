"""The transitions that no approver's response causes: cancellation, expiry, and coverage by a grant.

Each one claims the state, writes the audit record and then takes effect, so that only one replica records it.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from callgate.approvals.errors import ConfirmationTimeoutError
from callgate.approvals.models import ApprovalRequest, ApproverResponse, generate_id
from callgate.approvals.repository import CLAIM_TTL_SECONDS, ApprovalRepository
from callgate.approvals.state_machine import CLOSER_PREFIX, ApprovalState, Event, Status
from callgate.audit import AuditLog, AuditUnavailableError
from callgate.store import StoreUnavailableError

RETRY_SECONDS = 0.05
MAX_ATTEMPTS = 100


@dataclass(frozen=True, slots=True)
class _Closure:
    audit_event: str
    event: Event
    claim_event: Event = Event.CLAIM
    rollback_event: Event = Event.RETRACT


EXPIRE_PENDING = _Closure("expired", Event.EXPIRE)
COVER_PENDING = _Closure("covered", Event.COVER)
CANCEL_PENDING = _Closure("cancelled", Event.CANCEL)
EXPIRE_UNCONSUMED = _Closure("expired", Event.LAPSE, Event.CONSUME, Event.RESTORE)
CANCEL_UNCONSUMED = _Closure("cancelled", Event.CANCEL, Event.CONSUME, Event.RESTORE)


class RequestCloser:
    """Every coroutine can raise StoreUnavailableError or AuditUnavailableError."""

    def __init__(self, repository: ApprovalRepository, audit: AuditLog) -> None:
        self._repository = repository
        self._audit = audit

    async def expire_request(self, request: ApprovalRequest) -> None:
        await self._close_request(request, EXPIRE_PENDING, None)

    async def cover_request(self, request: ApprovalRequest, response: ApproverResponse) -> None:
        await self._close_request(request, COVER_PENDING, response)

    async def expire_approval(self, request: ApprovalRequest) -> bool:
        """Returns whether the approval of `request` is now unusable. Otherwise the caller must retry."""
        state = await self._repository.get_state(request.id)
        if state.is_unconsumed_approval:
            return await self._close_request(request, EXPIRE_UNCONSUMED, None)
        return state.status is not Status.CONSUMED or await self._finalize_consumption(request, state)

    async def cancel_request(self, request: ApprovalRequest, response: ApproverResponse) -> bool:
        """Leaves `request` neither pending nor consumable. Returns False if it was neither already."""
        for _ in range(MAX_ATTEMPTS):
            state = await self._repository.get_state(request.id)
            if state.status is Status.PENDING or state.is_unconsumed_approval:
                closure = CANCEL_UNCONSUMED if state.is_resolved else CANCEL_PENDING
                if await self._close_request(request, closure, response):
                    return True
            elif state.is_resolved and (
                state.status is not Status.CONSUMED or await self._finalize_consumption(request, state)
            ):
                return False
            await asyncio.sleep(RETRY_SECONDS)
        raise ConfirmationTimeoutError(f"Another replica is still changing approval request {request.id}. Try again.")

    async def _finalize_consumption(self, request: ApprovalRequest, state: ApprovalState) -> bool:
        """Returns True once the consumed approval of `request` cannot be restored."""
        if state.actor:
            state = await self._repository.apply_event(request.id, Event.FINALIZE)
        return state.status is Status.CONSUMED and state.actor is None

    async def _close_request(
        self, request: ApprovalRequest, closure: _Closure, response: ApproverResponse | None
    ) -> bool:
        """Returns False if the state of `request` does not permit the claim."""
        if not self._audit.is_healthy:
            raise AuditUnavailableError
        actor: str | None = f"{CLOSER_PREFIX}{int(time.time()) + CLAIM_TTL_SECONDS}:{generate_id()}"
        try:
            state = await self._repository.apply_event(request.id, closure.claim_event, actor)
            if state.claim_deadline and state.claim_deadline < time.time():  # A crash or an outage interrupted it.
                actor = state.actor
            if state.actor != actor:
                return False
            await record_event(self._audit, closure.audit_event, request, response)
        except AuditUnavailableError, StoreUnavailableError:
            with contextlib.suppress(StoreUnavailableError):
                await self._repository.apply_event(request.id, closure.rollback_event, actor)
            raise
        return (await self._repository.apply_event(request.id, closure.event, actor, response)).actor == actor


async def record_event(
    audit: AuditLog, event: str, request: ApprovalRequest, response: ApproverResponse | None
) -> None:
    """Writes an `approval` record, since the call of `request` may never be repeated."""
    await audit.record_approval(
        event,
        question=request.id,
        tool_name=request.tool_name,
        arguments_sha256=request.arguments_sha256,
        user=request.user,
        actor=request.actor,
        agent=request.agent,
        session_id=request.session_id,
        approver=response.approver if response else None,
        verified=response.is_verified if response else None,
        reason=(response and response.reason) or None,
    )
