"""Creates, resumes and enforces suspensions. Enforcement reads only this process's memory."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TYPE_CHECKING

import structlog

from callgate.audit import AuditLog
from callgate.authorization.suspensions.models import SuspendedError, Suspension
from callgate.authorization.suspensions.replication import CHANNEL, SuspensionReplica, SuspensionState
from callgate.calls import Identity, ToolCall
from callgate.errors import ProxyError
from callgate.store import Store, StoreUnavailableError

if TYPE_CHECKING:
    from callgate.approvals import ApprovalService
    from callgate.approvals.models import ApprovalRequest

RESYNC_INTERVAL_SECONDS = 5  # Bounds the delay if a replica crashes between its write and its message.
RETRY_SECONDS = 0.5


class SuspensionService:
    def __init__(self, store: Store, audit: AuditLog, approvals: ApprovalService | None) -> None:
        self._store = store
        self._audit = audit
        self._approvals = approvals
        self._replica = SuspensionReplica(store)
        self._sync_requested = asyncio.Event()
        self._synchronized = asyncio.Event()
        self._cancelled_ids: set[str] = set()  # The suspensions whose approvals this replica has cancelled.
        self._cancellation_lock = asyncio.Lock()
        self._requires_load = False

    @property
    def is_ready(self) -> bool:
        """False while the stored suspensions are unknown. The checks then raise `store_unavailable`."""
        return self._replica.is_loaded or not self._requires_load

    def check_request(self, caller: Identity | None, session_id: str | None) -> None:
        """Raises SuspendedError if every tool is suspended for `caller` in `session_id`."""
        for suspension in self._get_enforced_suspensions():
            if suspension.tool is None and suspension.matches_caller(caller, session_id):
                raise SuspendedError(suspension.id)

    def check_calls(self, caller: Identity | None, session_id: str | None, calls: Sequence[ToolCall] | None) -> None:
        """Raises SuspendedError if one of `calls` is suspended. None stands for calls to unknown tools."""
        for suspension in self._get_enforced_suspensions():
            if suspension.matches_caller(caller, session_id) and (
                calls is None or any(suspension.matches_tool(call.name) for call in calls)
            ):
                raise SuspendedError(suspension.id)

    def _get_enforced_suspensions(self) -> Iterable[Suspension]:
        if not self.is_ready:
            raise ProxyError("store_unavailable", "The store has been down since startup, so suspensions are unknown.")
        return self._replica.state.active.values()

    def list_suspensions(self) -> list[Suspension]:
        """Returns the suspensions that this replica enforces, oldest first."""
        return sorted(self._replica.state.active.values(), key=lambda each: each.created_at_ms)

    async def fetch_suspension(self, suspension_id: str) -> Suspension | None:
        """Returns the active suspension with `suspension_id`. Raises StoreUnavailableError."""
        await self._replica.synchronize_state()
        return self._replica.state.active.get(suspension_id)

    async def add_suspension(self, suspension: Suspension) -> str | None:
        """Records and activates `suspension`, and returns a warning if a later step is left to a retry.

        Raises AuditUnavailableError, in which case it has no effect.
        """
        await self._record_event("suspended", suspension, suspension.actor, suspension.is_verified, suspension.reason)
        self._replica.apply_change(SuspensionState({suspension.id: suspension}))
        try:
            await self._replica.synchronize_state()
        except StoreUnavailableError:
            return "The store is down, so only this replica enforces the suspension until the store is back."
        finally:
            self._sync_requested.set()
        if not await self._cancel_new_approvals():
            return "The suspension is active, but some of its approvals are not cancelled yet."
        return None

    async def resume_suspension(self, suspension: Suspension, actor: str, is_verified: bool, reason: str) -> None:
        """Ends `suspension`. Raises StoreUnavailableError, AuditUnavailableError or ApprovalError."""
        await self._cancel_approvals(suspension)  # An earlier attempt may have failed, or raced with a new request.
        await self._record_event("resumed", suspension, actor, is_verified, reason)
        self._replica.apply_change(SuspensionState(tombstones={suspension.id: time.time()}))
        try:
            await self._replica.synchronize_state()
        finally:
            self._sync_requested.set()

    @contextlib.asynccontextmanager
    async def follow_store(self, *, can_change: bool) -> AsyncIterator[None]:
        """Loads the stored suspensions and, if they `can_change`, tracks them until the block exits.

        Without `can_change` this deployment has no kill switch, so an unreadable store does not block its requests.
        """
        self._requires_load = can_change
        try:
            await self._replica.synchronize_state()
        except StoreUnavailableError:
            if not self.is_ready:
                structlog.get_logger().error("requests are refused until the suspensions are loaded from the store")
            self._sync_requested.set()
            can_change = True
        with contextlib.ExitStack() as stack:
            if can_change:
                self._store.add_subscriber(CHANNEL, lambda _: self._sync_requested.set())
                for coroutine in (self._run_sync_loop(), self._run_cancellation_loop()):
                    stack.callback(asyncio.create_task(coroutine).cancel)
            yield

    async def _run_sync_loop(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._sync_requested.wait(), RESYNC_INTERVAL_SECONDS)
            self._sync_requested.clear()
            try:
                await self._replica.synchronize_state()
            except StoreUnavailableError:
                await asyncio.sleep(RETRY_SECONDS)
                self._sync_requested.set()
            self._synchronized.set()

    async def _run_cancellation_loop(self) -> None:
        """Runs on every replica, since one without a configured `admin.token` keeps its approvals in memory."""
        while True:
            await self._synchronized.wait()
            self._synchronized.clear()
            await self._cancel_new_approvals()

    async def _cancel_new_approvals(self) -> bool:
        """Cancels the approvals of each suspension once, and returns False if that must be retried."""
        async with self._cancellation_lock:
            self._cancelled_ids &= self._replica.state.active.keys()
            try:
                while suspension_ids := self._replica.state.active.keys() - self._cancelled_ids:
                    suspension = self._replica.state.active[suspension_ids.pop()]
                    await self._cancel_approvals(suspension)
                    self._cancelled_ids.add(suspension.id)
            except Exception as error:  # noqa: BLE001 - no error may stop the cancellation loop
                structlog.get_logger().warning("suspended approvals are not cancelled yet", error=type(error).__name__)
                return False
        return True

    async def _cancel_approvals(self, suspension: Suspension) -> None:
        if not self._approvals:
            return
        from callgate.approvals import Approver  # The package is loaded only if approvals are enabled.

        def is_suspended(request: ApprovalRequest) -> bool:
            is_caller = suspension.matches_caller(request.caller, request.session_id)
            return is_caller and suspension.matches_tool(request.tool_name)

        actor = Approver(suspension.actor, Identity(suspension.actor) if suspension.is_verified else None)
        await self._approvals.cancel_approvals(is_suspended, actor, f"Suspension {suspension.id} cancelled it.")

    async def _record_event(
        self, event: str, suspension: Suspension, actor: str, is_verified: bool, reason: str
    ) -> None:
        await self._audit.record_suspension(
            event,
            suspension=suspension.id,
            agent=suspension.agent,
            user=suspension.user,
            session_id=suspension.session_id,
            tool_name=suspension.tool,
            all=suspension.covers_all or None,
            actor=actor,
            verified=is_verified,
            reason=reason or None,
        )
