"""Wakes the calls that wait in this process. Its periodic store operations are batched over all of them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import structlog

from callgate.approvals.models import ApprovalRequest
from callgate.approvals.repository import SCOPED_TTL_SECONDS, ApprovalRepository

RENEW_INTERVAL_SECONDS = 1
RESYNC_INTERVAL_SECONDS = 1


@dataclass(slots=True, eq=False)
class Watch:
    request: ApprovalRequest
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    is_lost: bool = False
    """Whether the store no longer has the request, as after a restart without persistence."""
    saved_at: float = field(default_factory=time.monotonic)


class ApprovalMonitor:
    def __init__(self, repository: ApprovalRepository) -> None:
        self._repository = repository
        self._events: dict[str, set[asyncio.Event]] = {}
        self._watches: dict[Watch, None] = {}
        self._listeners: list[Callable[[], None]] = []
        repository.add_subscriber(self._wake_waiters)

    def add_listener(self, listener: Callable[[], None]) -> None:
        """Calls `listener` on the event loop whenever `list_awaited_requests()` may have changed."""
        self._listeners.append(listener)

    def list_awaited_requests(self) -> list[ApprovalRequest]:
        """Returns the requests for which calls in this process are waiting, oldest first."""
        return list({watch.request.id: watch.request for watch in self._watches}.values())

    @contextlib.contextmanager
    def signal_changes(self, approval_id: str, event: asyncio.Event) -> Iterator[None]:
        events = self._events.setdefault(approval_id, set())
        events.add(event)
        try:
            yield
        finally:
            events.remove(event)
            if not events:
                del self._events[approval_id]

    @contextlib.contextmanager
    def watch_request(self, request: ApprovalRequest) -> Iterator[Watch]:
        watch = Watch(request)
        self._watches[watch] = None
        self._notify_listeners()
        try:
            with self.signal_changes(request.id, watch.changed):
                yield watch
        finally:
            del self._watches[watch]
            self._notify_listeners()

    async def resynchronize(self) -> None:
        """Finds the changes whose notification was lost, and the durable requests that the store has lost."""
        durable_watches = [watch for watch in self._watches if watch.request.is_durable]
        # The index is read first, because a resolved request leaves it only after its state is written.
        indexed_ids = set(await self._repository.list_indexed_ids() if durable_watches else ())
        states = await self._repository.get_states(list(self._events)) if self._events else {}
        for approval_id in states:
            self._wake_waiters(approval_id)
        for watch in durable_watches:
            if watch.request.id not in indexed_ids and watch.request.id not in states:
                watch.is_lost = True
                watch.changed.set()

    async def renew_scoped_requests(self) -> None:
        """Renews the leases of request-scoped requests, and rewrites those that are lost or about to expire."""
        watches = {watch.request.id: watch for watch in self._watches if not watch.request.is_durable}
        if not watches:
            return
        for approval_id in await self._repository.renew_leases(list(watches)):
            watches[approval_id].is_lost = True
        cutoff = time.monotonic() - SCOPED_TTL_SECONDS / 2
        # Sequential writes could outlast the new lease.
        await asyncio.gather(
            *(self._save_again(each) for each in watches.values() if each.is_lost or each.saved_at < cutoff)
        )

    async def _save_again(self, watch: Watch) -> None:
        if not (await self._repository.get_state(watch.request.id)).is_resolved:
            await self._repository.save_request(watch.request)
        watch.is_lost = False
        watch.saved_at = time.monotonic()

    def _wake_waiters(self, approval_id: str | None) -> None:
        """Ignores None, since `resynchronize` finds missed changes with one read for all waiters."""
        for event in self._events.get(approval_id or "", ()):
            event.set()

    def _notify_listeners(self) -> None:
        for listener in self._listeners:
            try:
                listener()
            except Exception as error:  # noqa: BLE001 - a listener's error must not affect a call
                structlog.get_logger().error("an approvals subscriber failed", error=type(error).__name__)
