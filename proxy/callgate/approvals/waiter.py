"""Takes one call through the lifecycle of its approval request."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any

from callgate.approvals.binding import Fingerprints
from callgate.approvals.grants.service import GrantService, find_covering_grants, propose_scopes
from callgate.approvals.lease import ApprovalLease, parse_request_id
from callgate.approvals.models import ApprovalRequest, ApprovalResult, ApproverResponse, RequestOrigin, generate_id
from callgate.approvals.monitor import ApprovalMonitor, Watch
from callgate.approvals.notifiers import Resolution
from callgate.approvals.queue import PendingQueue
from callgate.approvals.repository import ApprovalRepository
from callgate.approvals.state_machine import ApprovalState, Event, Status
from callgate.approvals.tasks import BackgroundTasks
from callgate.audit import AuditLog, RequestLog
from callgate.calls import ToolCall
from callgate.config.admin import Approvals
from callgate.errors import ProxyError
from callgate.policy import Context
from callgate.policy.grant_scopes import ApprovalReason
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore

RETRY_SECONDS = 0.25
RESTORE_INTERVAL_SECONDS = 0.5
NOT_REQUESTED = ApprovalResult("withdrawn", "The response was withheld before approval was requested.")


@dataclass(frozen=True, slots=True)
class ApprovalDependencies:
    settings: Approvals
    store: EncryptedStore
    audit: AuditLog
    repository: ApprovalRepository
    queue: PendingQueue
    monitor: ApprovalMonitor
    grants: GrantService | None
    tasks: BackgroundTasks
    extract_user_message: Callable[[Context], str | None]
    failed_restores: list[ApprovalLease] = field(default_factory=list)
    """The leases whose approvals could not be restored, because the store was unavailable."""
    commit_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Serializes commits. Otherwise a crash loses every approval whose commit waits for the event loop."""

    async def retry_restores(self) -> None:
        while self.failed_restores:
            await self.failed_restores[0].restore_approval()
            self.failed_restores.pop(0)


class ApprovalWaiter:
    def __init__(
        self,
        shared: ApprovalDependencies,
        log: RequestLog,
        call: ToolCall,
        request: ApprovalRequest,
        fingerprints: Fingerprints,
        save_response: Callable[[], Awaitable[None]],
    ) -> None:
        """`save_response` is called before an approval request is created."""
        self.fingerprints = fingerprints
        self.consumes_approvals = True
        """If False, an approval sets `result` and stays unconsumed, so the call must not be released."""
        self.result = NOT_REQUESTED
        """The call's result if the wait ends now."""
        self.approval_reasons: tuple[ApprovalReason, ...] = ()
        """What grants must cover to allow the call. It is empty if no grant can."""
        self.lease = ApprovalLease(shared.repository, log.request_id)
        self._shared = shared
        self._repository = shared.repository
        self._log = log
        self._call = call
        self._request = request
        self._save_response = save_response
        self._matched_fingerprint = fingerprints.own  # That of the request that the call found or created last.
        self._last_write: asyncio.Task[Any] | None = None

    @property
    def request_id(self) -> str:
        """The id of the approval request that this call has created, or would create."""
        return self._request.id

    def has_approval_for(self, call: ToolCall) -> bool:
        """Returns whether an approver has approved exactly `call`."""
        return self.result.status == "approved" and call == (self.result.approved_call or self._call)

    async def use_existing_approval(self) -> bool:
        """Returns whether an unconsumed response or a grant decides the call.

        The response comes first, so that none is left behind when a grant is revoked.
        """
        candidates = self.fingerprints.candidates
        while True:
            if unconsumed := await self._repository.find_unconsumed(candidates):
                self._matched_fingerprint, approval_id = unconsumed
                if await self._run_write(self._consume_response(approval_id)):
                    return True
            if not (self._request.is_durable and await self.lease.is_held_by_other_request(candidates)):
                break
            await asyncio.sleep(RETRY_SECONDS)  # That request commits or restores the approval, or its lease lapses.
        if self._shared.grants and self.approval_reasons:
            grants = await self._shared.grants.list_caller_grants(self._request, self._request.session_id)
            if result := find_covering_grants(grants, self.approval_reasons):
                self.result = replace(result, approval_id=self.result.approval_id)
                return True
            self._request = propose_scopes(self._request, grants, self.approval_reasons)
        return False

    async def wait_for_response(self) -> None:
        """Sets `result`. After a timeout or cancellation, only a durable request remains pending."""
        end_event = Event.DISCONNECT
        try:
            async with asyncio.timeout(self._shared.settings.timeout):
                await self._request_approval()
        except TimeoutError:
            end_event = Event.EXPIRE
            if self.result.status == "withdrawn":
                if self._request.is_durable:  # A denial would be final, although no approver has seen the call.
                    reason = "The approval request could not be created within `approvals.timeout`."
                    self.result = ApprovalResult("not_asked", reason)
                    raise ProxyError("overloaded", reason) from None
                self.result = ApprovalResult.from_outcome("timed_out", self._request.id)
        finally:
            if not self._request.is_durable:
                await self._run_write(self._end_scoped_request(end_event))

    async def withdraw_request(self) -> None:
        """Withdraws a pending durable request, or consumes its response if there is one by now."""
        with contextlib.suppress(StoreUnavailableError):
            # A denial that was already stored ends the batch before this call joins its request.
            may_have_request = self._request.is_durable and self.result.status == "withdrawn"
            if may_have_request and (
                request := await self._repository.find_pending_request(self.fingerprints.candidates, None)
            ):
                self._matched_fingerprint = request.fingerprint
                self.result = ApprovalResult.from_pending(request.id)
            if self.result.status == "pending" and (approval_id := self.result.approval_id):
                self.result = ApprovalResult.from_outcome("withdrawn", approval_id)
                await self._run_write(self._repository.apply_event(approval_id, Event.WITHDRAW))
                await self._run_write(self._consume_response(approval_id))

    async def restore_approval(self) -> None:
        """Makes the approval that this call consumed available to the next identical call."""
        if self._last_write:
            await asyncio.wait([self._last_write])
        try:
            await self.lease.restore_approval()
        except StoreUnavailableError:
            self._shared.failed_restores.append(self.lease)

    async def _request_approval(self) -> None:
        lost_id = None
        while True:
            request = await self._run_write(self._create_or_join_request(lost_id))
            if request is None:
                await asyncio.sleep(RETRY_SECONDS)
            elif await self._wait_until_resolved(request):
                return
            else:
                lost_id = request.id
                self.renew_request()
            if await self.use_existing_approval():
                return

    async def _create_or_join_request(self, lost_id: str | None) -> ApprovalRequest | None:
        """Returns the request to wait for, or None if another call is creating the request."""
        request = self._request
        self._matched_fingerprint = request.fingerprint
        if not request.is_durable:
            return await self._create_request(request)
        claimed = await self._repository.find_pending_request(self.fingerprints.candidates, lost_id)
        claimed = claimed or await self._repository.claim_fingerprint(request, lost_id)
        if claimed is request:
            claimed = None
            try:
                # An earlier request may have been resolved since `use_existing_approval`.
                if not await self._repository.find_unconsumed(self.fingerprints.candidates):
                    claimed = await self._create_request(request)
            finally:
                self._shared.queue.release_slot(request)
                if claimed is None:
                    with contextlib.suppress(StoreUnavailableError):
                        await self._repository.release_fingerprint(request)
        if claimed:
            self._matched_fingerprint = claimed.fingerprint
            self.result = ApprovalResult.from_pending(claimed.id)
            self._log.begin_approval_wait(claimed.id)
        return claimed

    async def _create_request(self, request: ApprovalRequest) -> ApprovalRequest:
        if reason := await self._shared.queue.reserve_slot(request):
            self.result = ApprovalResult("not_asked", reason)
            raise ProxyError("overloaded", reason, limit="max_waiting")
        await self._save_response()
        if self.fingerprints.is_partial:
            await self._repository.save_arguments(request)
        await self._log.record_approval_request(
            self._call,
            question=request.id,
            rules=tuple(request.rules),
            reason=request.reason,
            policy=request.policy_hash,
            expires_at=request.expires_at_ms,
            kept=request.is_durable,
        )
        self.result = ApprovalResult.from_outcome("withdrawn", request.id)
        await self._repository.create_request(request)
        return request

    async def _wait_until_resolved(self, request: ApprovalRequest) -> bool:
        """Returns False if `request` was lost or withdrawn, or another call consumed its approval."""
        grants = self._shared.grants if self.approval_reasons else None
        with (
            self._shared.monitor.watch_request(request) as watch,
            grants.signal_new_grants(watch.changed) if grants else contextlib.nullcontext(),
            contextlib.suppress(TimeoutError),
        ):
            async with asyncio.timeout(request.remaining_seconds if request.is_durable else None):
                while True:
                    watch.changed.clear()
                    try:
                        is_decided = await self._check_request(watch, grants)
                    except StoreUnavailableError:  # The store may recover before the timeout.
                        await asyncio.sleep(RETRY_SECONDS)
                        continue
                    if is_decided is not None:
                        return is_decided
                    await watch.changed.wait()
        if self.result.status == "pending":
            self.result = ApprovalResult.from_outcome("timed_out", request.id)
        return True

    async def _check_request(self, watch: Watch, grants: GrantService | None) -> bool | None:
        """Returns None while the request is pending, and then whether it has decided the call."""
        request = watch.request
        state = await self._repository.get_state(request.id)
        if state.status is Status.PENDING and grants:
            caller_grants = await grants.list_caller_grants(request, request.session_id)
            if result := find_covering_grants(caller_grants, self.approval_reasons):
                response = ApproverResponse(
                    is_approved=True, approver=result.approver, is_verified=bool(request.approvers)
                )
                state = await self._run_write(self._repository.apply_event(request.id, Event.COVER, None, response))
                if state.status is Status.GRANTED:
                    self.result = replace(result, approval_id=request.id)
                    return True
        if state.status is Status.SUBMITTED and not request.is_durable:
            state = await self._run_write(self._repository.apply_event(request.id, Event.ACCEPT, state.actor))
        if not state.is_resolved:
            return False if watch.is_lost and request.is_durable and request.remaining_seconds else None
        if await self._run_write(self._consume_response(request.id)):
            return True
        if state.outcome in ("denied", "timed_out"):  # These apply to every call that was waiting.
            self.result = ApprovalResult.from_outcome(state.outcome, request.id, state.response)
            return True
        return False

    async def _consume_response(self, approval_id: str) -> bool:
        """Returns whether the response to the request `approval_id` has set `result`."""
        call: ToolCall | None = self._call
        if self.fingerprints.is_partial and self._matched_fingerprint != self.fingerprints.legacy:
            call = await self._repository.get_approved_call(approval_id, self._call)
        if call is None:  # Without its arguments, the response is unusable.
            await self._repository.apply_event(approval_id, Event.CONSUME)
            return False
        if not self.consumes_approvals:
            current = await self._repository.get_state(approval_id)
            if current.status is not Status.ACCEPTED:
                return False
            if current.outcome == "approved":
                self.result = ApprovalResult.from_outcome("approved", approval_id, current.response)
                return True
        is_durable = self._request.is_durable
        if not (
            state := await self.lease.acquire_approval(approval_id, self._matched_fingerprint, is_durable=is_durable)
        ):
            return False
        for actor in state.lapsed_actors:
            await self._shared.audit.record_approval(
                "reclaimed",
                question=approval_id,
                request_id=parse_request_id(actor),
                user=self._request.user,
                session_id=self._request.session_id,
            )
        self.result = ApprovalResult.from_outcome(state.outcome, approval_id, state.response)
        if self.result.is_approved and call != self._call:
            self.result = replace(self.result, approved_call=call)
        return True

    async def _end_scoped_request(self, event: Event) -> None:
        request = self._request
        try:
            if self.result.status in ("withdrawn", "timed_out") and self.result.approval_id:
                state = await self._repository.apply_event(request.id, event)
                if state.response:  # It was accepted as the wait ended.
                    await self._consume_response(request.id)
        except StoreUnavailableError:  # The request is unlisted when its lease lapses.
            origin = RequestOrigin.from_record(request.to_record())
            status = Status.EXPIRED if event is Event.EXPIRE else Status.CANCELLED
            self._repository.notify_resolved(Resolution(request.id, ApprovalState(status), origin))
        finally:
            self._shared.queue.release_slot(request)

    def renew_request(self) -> None:
        """Gives the request a new id and its full lifetime."""
        request = self._request
        self._shared.queue.release_slot(request)
        now_ms = round(time.time() * 1000)
        expires_at_ms = request.expires_at_ms and now_ms + request.expires_at_ms - request.created_at_ms
        self._request = replace(request, id=generate_id(), created_at_ms=now_ms, expires_at_ms=expires_at_ms)
        self.result = replace(NOT_REQUESTED, approval_id=self.result.approval_id)

    async def _run_write[Result](self, write: Coroutine[Any, Any, Result]) -> Result:
        """Runs `write` after the previous one, and to completion even if the caller is cancelled."""
        previous_write = self._last_write

        async def run_in_order() -> Result:
            if previous_write and not previous_write.done():
                await asyncio.wait([previous_write])
            return await write

        task = self._shared.tasks.start_task(run_in_order())
        self._last_write = task
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.wait([task])  # The caller's audit record needs the `result` that it sets.
            raise
