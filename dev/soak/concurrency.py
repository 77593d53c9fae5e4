"""The concurrency test: two waves of `limits.streams` concurrent clients, plus excess clients that must be rejected."""

import asyncio
import contextlib
import resource
import time
from collections.abc import Iterator
from pathlib import Path

from dev.bench.process import raise_descriptor_limit
from dev.soak import checks, upstreams
from dev.soak.cases import Case
from dev.soak.checks import ResourceUsage
from dev.soak.client import wait_with_timeout
from dev.soak.deployment import Deployment, StoreServer
from dev.soak.kinds import HEALTHY_KINDS, MODEL_APIS, STORE_DOWN
from dev.soak.run import Result, Settings
from dev.soak.runner import CaseRunner, format_counts

INVARIANTS = (*checks.COMMON_INVARIANTS, checks.CAPACITY, checks.NO_LEAKS)
DEFAULT_DESCRIPTOR_LIMIT = 1024
EXTRA_CLIENTS = 50


class ConcurrencyTest:
    """The provider pauses every response halfway until all requests have arrived, and then completes them together."""

    def __init__(self, settings: Settings, directory: Path, tasks: asyncio.TaskGroup) -> None:
        self._settings = settings
        self._directory = directory
        store = None if settings.sqlite else StoreServer.find_installed(directory)
        self._deployment = Deployment(directory, max(2, settings.streams // 100), store)
        (self._replica,) = self._deployment.replicas
        self._runner = CaseRunner(self._deployment, settings.timeout, tasks)
        self._result = Result(INVARIANTS)

    async def run_scenario(self) -> Result:
        replica = self._replica
        runner = self._runner
        async with contextlib.AsyncExitStack() as stack:
            served = await stack.enter_async_context(
                upstreams.serve_upstreams(runner.provider, runner.sockets, self._directory, self._settings.timeout)
            )
            with _lower_descriptor_limit():
                await stack.enter_async_context(
                    self._deployment.run_replicas(served, {"streams": self._settings.streams}, [{}])
                )
            await runner.wait_until_idle()
            initial_usage = replica.get_resource_usage()
            # Python's allocator retains much of the first wave's memory, so only the second wave can reveal a leak.
            after_first = await self._run_wave("first wave", initial_usage)
            after_second = await self._run_wave("second wave", after_first)
            self._result.violations += checks.check_resource_usage(after_first, after_second, self._settings.slack)
            self._result.figures["proxy"] = replica.describe_usage(initial_usage)
        runner.check_results(self._result)
        if store_error_count := sum(outcome.ending in STORE_DOWN for outcome in runner.outcomes):
            self._add_violation(f"{store_error_count} turns were told that the store was down")
        self._result.figures |= {
            "clients": f"{self._settings.streams:,} at once in each wave, and {EXTRA_CLIENTS} more",
            "upstreams": format_counts(outcome.case.upstream for outcome in runner.outcomes),
            "store": "a server" if self._deployment.store else "a SQLite file",
        }
        return self._result

    async def _run_wave(self, name: str, before: ResourceUsage) -> ResourceUsage:
        clients = self._settings.streams
        first = len(self._runner.outcomes)
        provider = self._runner.provider
        expected = len(provider.requests) + clients
        provider.may_finish.clear()
        started_at = time.monotonic()
        cases = (
            Case.generate_case(self._settings.seed, first + index, HEALTHY_KINDS, MODEL_APIS)
            for index in range(clients)
        )
        wave_task = asyncio.create_task(self._runner.run_cases(cases, clients))
        seconds = 6 * self._settings.timeout
        await wait_with_timeout(
            lambda: len(provider.requests) == expected or len(self._runner.outcomes) > first, seconds
        )
        gathered = time.monotonic()
        if len(provider.requests) == expected:
            await self._send_excess_requests(range(first + clients, first + clients + EXTRA_CLIENTS))
        else:
            self._add_violation(
                f"{expected - len(provider.requests)} of {clients} requests had not reached the provider"
            )
        refused = time.monotonic()
        provider.may_finish.set()
        await wave_task
        ended = time.monotonic()
        await self._runner.wait_until_idle()
        after = await self._replica.get_idle_usage(before, self._settings.slack)
        self._result.figures[name] = (
            f"{gathered - started_at:.1f} s until all had reached the provider, "
            f"{refused - gathered:.1f} s to refuse the "
            f"others and {ended - refused:.1f} s until all had ended; then {after.megabytes:.0f} MB"
        )
        return after

    async def _send_excess_requests(self, numbers: range) -> None:
        cases = (Case(number, "over capacity", MODEL_APIS[number % len(MODEL_APIS)]) for number in numbers)
        await self._runner.run_cases(cases, len(numbers))
        if not await self._replica.wait_for_status("/healthz", 200, self._settings.timeout):
            self._add_violation("/healthz did not answer")

    def _add_violation(self, description: str) -> None:
        self._result.violations.append((checks.CAPACITY, description))


@contextlib.contextmanager
def _lower_descriptor_limit() -> Iterator[None]:
    """Lowers RLIMIT_NOFILE to its usual default, to verify that a proxy started in the block raises it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(DEFAULT_DESCRIPTOR_LIMIT, hard), hard))
    try:
        yield
    finally:
        raise_descriptor_limit()
