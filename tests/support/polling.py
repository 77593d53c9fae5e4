"""Polling for a condition that another task, thread or process makes true."""

import asyncio
import inspect
import time

POLL_INTERVAL_SECONDS = 0.01
DEFAULT_TIMEOUT_SECONDS = 20


def wait_until(condition, timeout=DEFAULT_TIMEOUT_SECONDS):
    """Returns the first truthy result of `condition()`. Raises AssertionError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout} s"
        time.sleep(POLL_INTERVAL_SECONDS)
    return result


async def wait_until_async(condition, timeout=DEFAULT_TIMEOUT_SECONDS):
    """Polls like `wait_until` without blocking the event loop. `condition` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while not (result := await condition() if inspect.iscoroutinefunction(condition) else condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout} s"
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
    return result
