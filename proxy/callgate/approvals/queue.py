"""The pending approval requests of all replicas: listing them, and enforcing `approvals.max_waiting`."""

import asyncio
import math
import time
from collections.abc import Collection

from callgate.approvals.models import ApprovalRequest
from callgate.approvals.repository import ApprovalRepository

MAX_ARGUMENT_CHARACTERS = 64 * 2**20  # Keeps the arguments of pending calls from filling the store.
MAX_CALLER_ARGUMENT_CHARACTERS = MAX_ARGUMENT_CHARACTERS // 4
TOTAL_COUNT_FACTOR = 10  # All callers together may have this many times `max_waiting` requests.
MAX_CACHE_AGE_SECONDS = 2
FULL_REFRESH_INTERVAL_SECONDS = 10
MAX_CONCURRENT_READS = 16

type Caller = tuple[str | None, str | None]


def _get_caller(request: ApprovalRequest) -> Caller:
    """Identifies the caller of `request` by its user or, without one, by its session."""
    return request.user, None if request.user else request.session_id


class _RequestSet:
    def __init__(self) -> None:
        self.by_id: dict[str, ApprovalRequest] = {}
        self._character_count = 0
        self._usage_by_caller: dict[Caller, tuple[int, int]] = {}  # The request count and the character count.

    def add(self, request: ApprovalRequest) -> None:
        self.discard(request.id)
        self.by_id[request.id] = request
        self._update_usage(request, 1)

    def discard(self, approval_id: str) -> None:
        if request := self.by_id.pop(approval_id, None):
            self._update_usage(request, -1)

    def find_exceeded_limit(self, request: ApprovalRequest, max_count: int) -> str | None:
        """Returns a message if adding `request` would exceed its caller's `max_count`, or another limit."""
        request_count, character_count = self._usage_by_caller.get(_get_caller(request), (0, 0))
        size = len(request.arguments_text)
        if request_count >= max_count:
            return f"This caller's pending approval requests reached approvals.max_waiting ({max_count})."
        if len(self.by_id) >= max_count * TOTAL_COUNT_FACTOR:
            return f"Pending approval requests reached {TOTAL_COUNT_FACTOR} times approvals.max_waiting ({max_count})."
        if request_count and character_count + size > MAX_CALLER_ARGUMENT_CHARACTERS:
            return f"The arguments of this caller's pending calls exceed {MAX_CALLER_ARGUMENT_CHARACTERS:,} characters."
        if self._character_count + size > MAX_ARGUMENT_CHARACTERS:
            return f"The arguments of all pending calls exceed {MAX_ARGUMENT_CHARACTERS:,} characters."
        return None

    def _update_usage(self, request: ApprovalRequest, sign: int) -> None:
        caller = _get_caller(request)
        size = sign * len(request.arguments_text)
        self._character_count += size
        request_count, character_count = self._usage_by_caller.pop(caller, (0, 0))
        if request_count + sign:
            self._usage_by_caller[caller] = request_count + sign, character_count + size


class PendingQueue:
    """Caches the requests, which are immutable and can be megabytes.

    Change notifications update the cache. They can be lost, so it is also refreshed periodically, and before a request
    is rejected.
    """

    def __init__(self, repository: ApprovalRepository, max_count: int) -> None:
        self._repository = repository
        self._max_count = max_count
        self._scoped = _RequestSet()
        self._cache = _RequestSet()
        self._creating_ids: set[str] = set()
        self._changed_ids: set[str] = set()
        self._refreshed_at = -math.inf
        self._lock = asyncio.Lock()
        self._refresh_task: asyncio.Task[list[ApprovalRequest]] | None = None
        self._read_semaphore = asyncio.Semaphore(MAX_CONCURRENT_READS)
        repository.add_subscriber(self._mark_changed)

    async def reserve_slot(self, request: ApprovalRequest) -> str | None:
        """Returns a message if the queue is full. A request-scoped `request` counts only against this replica's."""
        if not request.is_durable:
            if not (refusal := self._scoped.find_exceeded_limit(request, self._max_count)):
                self._scoped.add(request)
            return refusal
        called_at = time.monotonic()
        await self._load_changes()
        while True:
            refusal = self._cache.find_exceeded_limit(request, self._max_count)
            if self._refreshed_at >= called_at - (0 if refusal else MAX_CACHE_AGE_SECONDS):
                break
            if self._refresh_task is None or self._refresh_task.done():  # Concurrent calls share one refresh.
                self._refresh_task = asyncio.create_task(self.list_requests(()))
            await asyncio.shield(self._refresh_task)
        if not refusal:
            self._cache.add(request)
            self._creating_ids.add(request.id)
        return refusal

    def release_slot(self, request: ApprovalRequest) -> None:
        """Ends a reservation. From now on, `request` is counted only if it is pending in the store."""
        self._scoped.discard(request.id)
        self._creating_ids.discard(request.id)

    async def list_requests(self, local_requests: Collection[ApprovalRequest]) -> list[ApprovalRequest]:
        """Returns the requests, oldest first. `local_requests` are included even if their leases have lapsed."""
        async with self._lock:
            requests = await self._refresh_all(local_requests)
        return sorted((each for each in requests if not each.is_overdue), key=lambda request: request.created_at_ms)

    async def find_request(self, approval_id: str) -> ApprovalRequest | None:
        """Returns the request, which may be resolved or overdue, unless its replica has crashed."""
        if request := self._scoped.by_id.get(approval_id):
            return request
        request = await self._repository.get_request(approval_id)
        if request and (request.is_durable or approval_id in await self._repository.list_indexed_ids()):
            return request
        return None

    def list_durable_requests(self) -> list[ApprovalRequest]:
        """Returns the durable requests of all replicas from the cache, including overdue ones."""
        return [each for each in self._cache.by_id.values() if each.is_durable and each.id not in self._creating_ids]

    async def synchronize_cache(self) -> None:
        await self._load_changes()
        if time.monotonic() - self._refreshed_at > FULL_REFRESH_INTERVAL_SECONDS:
            await self.list_requests(())

    def _mark_changed(self, approval_id: str | None) -> None:
        if approval_id is None or len(self._changed_ids) > self._max_count * TOTAL_COUNT_FACTOR:
            self._refreshed_at = -math.inf
            self._changed_ids.clear()
        else:
            self._changed_ids.add(approval_id)

    async def _load_changes(self) -> None:
        changed_ids, self._changed_ids = self._changed_ids, set()
        if changed_ids:
            await self._load_requests(list(changed_ids), changed_ids)

    async def _refresh_all(self, local_requests: Collection[ApprovalRequest] = ()) -> list[ApprovalRequest]:
        started_at = time.monotonic()
        stale_ids = self._cache.by_id.keys() - self._creating_ids
        indexed_ids = await self._repository.list_indexed_ids()
        approval_ids = dict.fromkeys([*(request.id for request in local_requests), *indexed_ids])
        requests = await self._load_requests(list(approval_ids), stale_ids)
        self._refreshed_at = started_at
        return requests

    async def _load_requests(self, approval_ids: list[str], stale_ids: set[str]) -> list[ApprovalRequest]:
        """Caches and returns the pending requests among `approval_ids`, and evicts the other `stale_ids`."""
        states = await self._repository.get_states(approval_ids)
        pending_ids = [each for each in approval_ids if not (each in states and states[each].is_resolved)]
        for approval_id in stale_ids.difference(pending_ids):
            self._cache.discard(approval_id)
        await asyncio.gather(*(self._cache_request(each) for each in pending_ids if each not in self._cache.by_id))
        return [self._cache.by_id[each] for each in pending_ids if each in self._cache.by_id]

    async def _cache_request(self, approval_id: str) -> None:
        async with self._read_semaphore:  # A batch of large requests could exceed the store's timeout.
            request = self._scoped.by_id.get(approval_id) or await self._repository.get_request(approval_id)
        if request:
            self._cache.add(request)
