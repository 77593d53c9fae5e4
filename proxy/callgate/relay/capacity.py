"""Process-wide limits on concurrent requests and their buffered bytes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from callgate.errors import ProxyError

RESPONSE_RESERVE_FRACTION = 1 / 8  # The fraction of `max_bytes` reserved for the responses of open requests.


@dataclass(eq=False, slots=True)
class Slot:
    """One request's share of the capacity. Only `Capacity` mutates it."""

    interrupt: Callable[[ProxyError], None]
    takes_stream: bool = True
    """False for a WebSocket turn that is counted under its connection's slot."""
    request_bytes: int = 0
    response_bytes: int = 0
    evicted: bool = False

    @property
    def size(self) -> int:
        return self.request_bytes + self.response_bytes


class Capacity:
    """Allocates in FIFO order: a request never fails because a later request holds the capacity."""

    def __init__(self, max_streams: int, max_bytes: int) -> None:
        self._max_streams = max_streams
        self._max_bytes = max_bytes
        self._slots: dict[Slot, None] = {}  # An ordered set, by arrival.
        self._bytes = 0
        self._drain_started = asyncio.Event()
        self._emptied = asyncio.Event()
        self.open_count = 0
        """The number of `limits.streams` in use."""
        self.admitted_count = 0

    @property
    def is_draining(self) -> bool:
        return self._drain_started.is_set()

    def acquire_slot(self, slot: Slot) -> None:
        if self.is_draining:
            raise _build_shutdown_error()
        if slot.takes_stream and self.open_count >= self._max_streams:
            raise ProxyError(
                "overloaded", f"Open requests reached `limits.streams` ({self._max_streams}).", limit="streams"
            )
        self._slots[slot] = None
        self.open_count += slot.takes_stream
        self.admitted_count += 1

    def set_request_bytes(self, slot: Slot, size: int) -> None:
        """Sets the request bytes of `slot` to `size`. Raises ProxyError if they exceed the available capacity."""
        is_only_holder = self._bytes == slot.size
        available_bytes = self._max_bytes if is_only_holder else self._max_bytes * (1 - RESPONSE_RESERVE_FRACTION)
        growth = size - slot.request_bytes
        if slot.evicted or (growth > 0 and self._bytes + growth > available_bytes):
            raise _build_memory_error()
        slot.request_bytes = size
        self._bytes += growth

    def set_response_bytes(self, slot: Slot, size: int) -> None:
        """Sets the response bytes of `slot` to `size`, evicting later requests if necessary."""
        if slot.evicted:
            raise _build_memory_error()
        growth = size - slot.response_bytes
        if self._bytes + growth > self._max_bytes:
            self._evict_later_slots(slot, self._bytes + growth - self._max_bytes)
        slot.response_bytes = size
        self._bytes += growth

    def _evict_later_slots(self, slot: Slot, required_bytes: int) -> None:
        """Evicts the newest requests after `slot` to free `required_bytes`. Raises first if they hold fewer."""
        newest = []
        for other in reversed(self._slots):
            if other is slot:
                raise _build_memory_error()
            if other.size:
                newest.append(other)
                required_bytes -= other.size
            if required_bytes <= 0:
                break
        for other in newest:
            self._free_bytes(other)
            other.evicted = True
            other.interrupt(_build_memory_error())

    def _free_bytes(self, slot: Slot) -> None:
        self._bytes -= slot.size
        slot.request_bytes = 0
        slot.response_bytes = 0

    def release_slot(self, slot: Slot) -> None:
        self._free_bytes(slot)
        if slot in self._slots:
            del self._slots[slot]
            self.open_count -= slot.takes_stream
        if self.is_draining and not self._slots:
            self._emptied.set()

    async def drain_requests(self) -> None:
        """Rejects new requests, and waits until the open ones end."""
        self._drain_started.set()
        if self._slots:
            await self._emptied.wait()

    async def wait_for_drain(self) -> None:
        await self._drain_started.wait()

    def interrupt_requests(self) -> None:
        for slot in list(self._slots):
            slot.interrupt(_build_shutdown_error())


def _build_shutdown_error() -> ProxyError:
    return ProxyError("overloaded", "Callgate is shutting down.")


def _build_memory_error() -> ProxyError:
    return ProxyError("overloaded", "Buffered data reached `limits.total_held_bytes`.", limit="total_held_bytes")
