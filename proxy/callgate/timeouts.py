"""A peer timeout that excludes delays caused by a busy event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

STEP_COUNT = 50


@contextlib.asynccontextmanager
async def enforce_peer_timeout(seconds: float) -> AsyncIterator[None]:
    """Acts as `asyncio.timeout`, but expires only after at least STEP_COUNT event loop iterations."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def advance_timer(remaining_steps: int) -> None:
        nonlocal timer
        if remaining_steps:
            timer = loop.call_later(seconds / STEP_COUNT, advance_timer, remaining_steps - 1)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds / STEP_COUNT, advance_timer, STEP_COUNT - 1)
        try:
            yield
        finally:
            timer.cancel()
