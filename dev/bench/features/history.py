"""Measures the duration of history queries on a large audit log, against `grep`."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from dev.bench import admin, audit, loopback
from dev.bench.features.comparison import record_comparison
from dev.bench.peers import run_peer
from dev.bench.process import BenchmarkError, run_command
from dev.bench.run import BenchmarkRun
from dev.bench.workload import STANDARD_WORKLOAD

RECORD_COUNTS = (100_000, 1_000_000)
OLDEST_SESSION = audit.build_session_id(0)


async def measure_history(run: BenchmarkRun) -> None:
    for record_count in map(run.scale_count, RECORD_COUNTS):
        with tempfile.TemporaryDirectory() as directory:
            log = Path(directory, "audit.jsonl")
            audit.write_log(log, max(record_count, 2 * audit.TURNS_PER_SESSION))
            await _measure_queries(run, log, f"{record_count:,} records")


async def _measure_queries(run: BenchmarkRun, log: Path, size: str) -> None:
    port = loopback.find_free_port()
    work = replace(STANDARD_WORKLOAD, config=admin.build_config(port) | {"audit": {"to": str(log)}})
    async with run_peer("callgate", run.provider, work):
        await _measure_api_ms(port, "limit=100")  # The warm-up. By its end, the proxy has rotated a large log.
        files = sorted(map(str, log.parent.glob(f"{log.name}*")))
        tail = [sys.executable, "-m", "callgate", "audit", "tail", *files, "--json", "--last", "100"]
        for _ in range(run.rounds):
            reference_ms = await _measure_command_ms(["grep", "-F", OLDEST_SESSION, *files], log.parent)
            costs = {
                "history_page": await _measure_api_ms(port, "limit=100"),
                "history_session": await _measure_api_ms(port, f"session={OLDEST_SESSION}"),
                "tail_last": await _measure_command_ms(tail, log.parent),
                "tail_session": await _measure_command_ms([*tail, "--session", OLDEST_SESSION], log.parent),
            }
            for feature, cost_ms in costs.items():
                record_comparison(run, feature, size, cost_ms, reference_ms)


async def _measure_command_ms(command: list[str], directory: Path) -> float:
    started_at = time.perf_counter()
    if (await run_command(command, directory)).count('"tool_use"') < 25:
        raise BenchmarkError(f"{command!r} printed too few decisions")
    return (time.perf_counter() - started_at) * 1e3


async def _measure_api_ms(port: int, query: str) -> float:
    """Returns the milliseconds until `query` has found a session's worth of decisions, following its cursor."""
    started_at = time.perf_counter()
    decision_count, cursor = 0, ""
    while True:
        page = await admin.call_api(port, f"/api/history?{query}{cursor}")
        decision_count += len(page["decisions"])
        if decision_count >= audit.TURNS_PER_SESSION:
            return (time.perf_counter() - started_at) * 1e3
        if not page["next"]:
            raise BenchmarkError(f"{query} found only {decision_count} decisions")
        cursor = f"&before={page['next']}"
