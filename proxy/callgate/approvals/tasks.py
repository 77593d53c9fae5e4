"""Tasks that continue when the request that started them is cancelled."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

from callgate.store import StoreUnavailableError

MAX_CONCURRENCY = 16  # More concurrent operations on large records could exceed the store's timeout.


async def map_concurrently[Item, Result](
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
) -> list[Result]:
    """Returns the result of `function` for each of `items`, awaiting at most MAX_CONCURRENCY at a time."""
    results: list[Result] = []
    for batch in itertools.batched(items, MAX_CONCURRENCY, strict=False):
        results += await asyncio.gather(*map(function, batch))
    return results


class BackgroundTasks:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._periodic_tasks: list[asyncio.Task[None]] = []

    def start_task[Result](self, coroutine: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def run_shielded[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return await asyncio.shield(self.start_task(coroutine))

    def start_periodic_task(self, function: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
        async def run_periodically() -> None:
            while True:
                with contextlib.suppress(StoreUnavailableError):
                    await function()
                await asyncio.sleep(interval_seconds)

        self._periodic_tasks.append(self.start_task(run_periodically()))

    async def aclose(self) -> None:
        """Cancels the periodic tasks and waits for the others."""
        for task in self._periodic_tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
