import asyncio
from unittest.mock import Mock

import pytest

from callgate.net.transport.pool import IDLE_SECONDS
from callgate.relay.capacity import Capacity, Slot
from callgate.service import memory


def test_memory_is_released_after_last_request_and_after_pool_expiry(monkeypatch):
    capacity = Capacity(1, 1)
    slot = Slot(Mock())
    script = {10: capacity.acquire_slot, 20: capacity.release_slot}
    clock = Mock(now=0)
    collection_times = []

    async def advance_clock(seconds):
        clock.now += seconds
        if clock.now in script:
            script[clock.now](slot)
        if clock.now > 200:
            raise asyncio.CancelledError

    monkeypatch.setattr(memory, "asyncio", Mock(sleep=advance_clock))
    monkeypatch.setattr(memory, "gc", Mock(collect=lambda: collection_times.append(clock.now)))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(memory.release_memory_when_idle(capacity))
    first, second = collection_times
    assert 20 <= first <= 25
    assert second > 20 + IDLE_SECONDS
