import asyncio
import time

import pytest

from callgate.timeouts import enforce_peer_timeout


def test_unresponsive_peer_times_out():
    async def wait_for_peer():
        async with enforce_peer_timeout(0.02):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(wait_for_peer())


def test_busy_event_loop_does_not_cause_peer_timeout():
    async def wait_for_peer():
        async with enforce_peer_timeout(0.01):
            for _ in range(5):
                asyncio.get_running_loop().call_soon(time.sleep, 0.02)
                await asyncio.sleep(0)
            return "answered"

    assert asyncio.run(wait_for_peer()) == "answered"
