"""OperationQueue under a burst of concurrent operations."""

import asyncio

import pytest

from callgate.store import StoreUnavailableError
from callgate.store.health import StoreHealth
from callgate.store.operation_queue import OperationQueue

pytestmark = pytest.mark.anyio
MAX_CONCURRENCY = 4


async def test_queue_wait_does_not_count_toward_timeout():
    queue = OperationQueue(StoreHealth(), MAX_CONCURRENCY)

    async def run_operation():
        async with queue.acquire_slot(0.05):
            await asyncio.sleep(0.005)
            return "done"

    assert set(await asyncio.gather(*(run_operation() for _ in range(30 * MAX_CONCURRENCY)))) == {"done"}


async def test_queued_operations_fail_fast_after_timeout():
    health = StoreHealth()
    queue = OperationQueue(health, MAX_CONCURRENCY)
    sent = []

    async def run_operation(number):
        try:
            async with queue.acquire_slot(0.02):
                sent.append(number)
                await asyncio.Event().wait()
        except TimeoutError:
            raise health.record_failure("timed out") from None

    results = await asyncio.gather(*map(run_operation, range(5 * MAX_CONCURRENCY)), return_exceptions=True)
    assert {type(result) for result in results} == {StoreUnavailableError}
    assert sent == list(range(MAX_CONCURRENCY))
