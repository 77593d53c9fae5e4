"""Limits concurrent store operations, so that a burst does not cause timeouts."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from callgate.store.health import StoreHealth, StoreUnavailableError
from callgate.timeouts import enforce_peer_timeout


class OperationQueue:
    """An operation's timeout starts when it acquires a slot. Queued operations fail fast after a store failure."""

    def __init__(self, health: StoreHealth, max_concurrency: int) -> None:
        self._health = health
        self._slots = asyncio.Semaphore(max_concurrency)

    @contextlib.asynccontextmanager
    async def acquire_slot(self, timeout_seconds: float) -> AsyncIterator[None]:
        """Raises TimeoutError after `timeout_seconds`, or StoreUnavailableError if the store fails while queued."""
        failure_count = self._health.failure_count
        async with self._slots:
            if self._health.failure_count > failure_count and not self._health.available:
                raise StoreUnavailableError("the store is unavailable")
            async with enforce_peer_timeout(timeout_seconds):
                yield
