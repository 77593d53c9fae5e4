"""The disk-full test: repeatedly fills the file system of the audit log and the SQLite store under load."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from dev.bench.process import BenchmarkError
from dev.soak import checks, disk, upstreams
from dev.soak.cases import Case
from dev.soak.client import wait_with_timeout
from dev.soak.deployment import Deployment
from dev.soak.kinds import HEALTHY_KINDS, LOG_DOWN, MODEL_APIS, STORE_DOWN
from dev.soak.run import Result, Settings
from dev.soak.runner import CaseRunner

INVARIANTS = (*checks.COMMON_INVARIANTS, checks.LIMITED, checks.RECOVERED)
TURNS_PER_ROUND = 4  # In multiples of the stream count: two while the disk is full, and two afterwards.
BASE_MEGABYTES = 8
TURNS_PER_MEGABYTE = 200


class FullDiskTest:
    def __init__(self, settings: Settings, directory: Path, tasks: asyncio.TaskGroup) -> None:
        self._settings = settings
        self._directory = directory
        self._deployment = Deployment(directory, max(2, settings.turns // 100))
        self._runner = CaseRunner(self._deployment, settings.timeout, tasks)
        self._result = Result(INVARIANTS)
        self._numbers = itertools.count()

    async def run_scenario(self) -> Result:
        settings = self._settings
        deployment = self._deployment
        runner = self._runner
        rounds = max(2, settings.turns // (TURNS_PER_ROUND * settings.streams))
        megabytes = BASE_MEGABYTES + rounds * TURNS_PER_ROUND * settings.streams // TURNS_PER_MEGABYTE
        approvals = {"timeout": f"{settings.timeout}s"}
        with disk.mount_tmpfs(deployment.data, megabytes):
            async with (
                upstreams.serve_upstreams(runner.provider, runner.sockets, self._directory, settings.timeout) as served,
                deployment.run_replicas(served, {}, [approvals], rotate="64KiB"),
            ):
                recoveries = [await self._run_round() for _ in range(rounds)]
                await runner.wait_until_idle()
        self._result.figures |= {
            "turns": f"{len(runner.outcomes):,}, {runner.max_open} at once",
            "disk": f"{megabytes} MiB, filled {rounds} times",
            "ready again": f"at most {max(recoveries):.2f} s after space was freed",
        }
        runner.check_results(self._result)
        self._check_endings()
        return self._result

    async def _run_round(self) -> float:
        """Runs one round and returns the recovery time in seconds. In the first round, the store has no file yet."""
        streams = self._settings.streams
        deployment = self._deployment
        provider = self._runner.provider
        provider.may_finish.clear()
        earlier = len(provider.requests)
        load_task = asyncio.create_task(self._runner.run_cases(self._generate_cases(2 * streams), streams))
        await wait_with_timeout(lambda: len(provider.requests) == earlier + streams, self._settings.timeout)
        with deployment.mark_outage("disk"):
            with disk.fill_disk(deployment.data):
                provider.may_finish.set()
                await load_task
                await self._expect_status("/readyz", 503, "on a full disk")
                await self._expect_status("/healthz", 200, "on a full disk")
            freed = time.monotonic()
            await self._expect_status("/readyz", 200, "after space was freed")
            recovery = time.monotonic() - freed
        await self._runner.run_cases(self._generate_cases(2 * streams), streams)
        return recovery

    def _generate_cases(self, count: int) -> Iterator[Case]:
        numbers = itertools.islice(self._numbers, count)
        return (Case.generate_case(self._settings.seed, number, HEALTHY_KINDS, MODEL_APIS) for number in numbers)

    async def _expect_status(self, path: str, status: int, when: str) -> None:
        if not await self._deployment.replicas[0].wait_for_status(path, status, self._settings.timeout):
            self._result.violations.append((checks.RECOVERED, f"{path} did not give {status} {when}"))

    def _check_endings(self) -> None:
        outcomes = self._runner.outcomes
        unserved = (each.case for each in outcomes if each.ending in STORE_DOWN and not each.case.outage)
        self._result.violations += [(checks.RECOVERED, f"{case}: the store is still down") for case in unserved]
        if not self._result.violations and not {outcome.ending for outcome in outcomes} >= LOG_DOWN | STORE_DOWN:
            raise BenchmarkError("The log and the store did not both run out of space. Try more --streams.")
