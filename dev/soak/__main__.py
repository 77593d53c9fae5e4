"""Sends seeded turns through Callgate on Linux loopback, and checks its invariants. See docs/soak.md.

Exits with 1 if an invariant is violated, and then keeps the proxy's config, output and audit log.
"""

import argparse
import asyncio
import json
import math
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import uvloop

from dev.bench.process import BenchmarkError, raise_descriptor_limit
from dev.soak import disk
from dev.soak.concurrency import ConcurrencyTest
from dev.soak.crash import CrashTest
from dev.soak.fault_injection import FaultInjectionTest
from dev.soak.full_disk import FullDiskTest
from dev.soak.run import Result, Settings

MAX_EXAMPLES = 5


class Scenario(NamedTuple):
    """A test class, with its default turn and stream counts."""

    runner: type[FaultInjectionTest | ConcurrencyTest | FullDiskTest | CrashTest]
    turns: int
    streams: int


SCENARIOS = {
    "fault-injection": Scenario(FaultInjectionTest, turns=20_000, streams=500),
    "concurrency": Scenario(ConcurrencyTest, turns=2000, streams=2000),
    "full-disk": Scenario(FullDiskTest, turns=4000, streams=100),
    "crash": Scenario(CrashTest, turns=2000, streams=50),
}


def main() -> int:
    arguments = _build_parser().parse_args()
    scenario = SCENARIOS[arguments.scenario]
    settings = Settings(
        turns=arguments.turns or scenario.turns,
        minutes=arguments.minutes,
        streams=arguments.streams or scenario.streams,
        seed=arguments.seed,
        timeout=arguments.timeout,
        slack=arguments.slack,
        sqlite=arguments.sqlite,
    )
    if scenario.runner is FullDiskTest:
        disk.enter_mount_namespace()
    raise_descriptor_limit()
    directory = Path(tempfile.mkdtemp(prefix="callgate-soak-"))
    try:
        result = uvloop.run(_run_scenario(scenario, settings, directory))
    except* BenchmarkError as failures:
        sys.exit(f"{failures.exceptions[0]}\nThe proxy's files are in {directory}.")
    violations: dict[str, list[str]] = {invariant: [] for invariant in result.invariants}
    for invariant, description in result.violations:
        violations.setdefault(invariant, []).append(description)
    figures = {"seed": arguments.seed, **result.figures}
    print(
        json.dumps({"figures": figures, "violations": violations}, indent=2)
        if arguments.json
        else _format_report(figures, violations)
    )
    if result.violations:
        print(f"The proxy's files are in {directory}.", file=sys.stderr)
        return 1
    shutil.rmtree(directory)
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m dev.soak", description=__doc__)
    add = parser.add_argument
    add(
        "scenario",
        nargs="?",
        choices=SCENARIOS,
        default="fault-injection",
        help="what to run (default fault-injection)",
    )
    add(
        "--turns",
        type=parse_positive_int,
        help="for fault-injection, after its warm-up (default 20000), of full-disk (4000) or of crash (2000)",
    )
    add(
        "--minutes",
        type=parse_positive_int,
        default=math.inf,
        help="ends fault-injection early, and checks the completed turns",
    )
    add(
        "--streams",
        type=parse_positive_int,
        help="open at once (default 500; 2000 for concurrency, 100 for full-disk, 50 for crash)",
    )
    add("--seed", type=int, default=1, help="fixes each turn's kind, API and faults (default 1)")
    add("--timeout", type=parse_positive_int, default=10, help="seconds for a silent provider or client (default 10)")
    add("--slack", type=float, default=25, help="MB allowed above the level after the first wave (default 25)")
    add("--sqlite", action="store_true", help="use the SQLite store, even where there is a Valkey or Redis server")
    add("--json", action="store_true", help="print JSON")
    return parser


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


async def _run_scenario(scenario: Scenario, settings: Settings, directory: Path) -> Result:
    async with asyncio.TaskGroup() as tasks:
        return await scenario.runner(settings, directory, tasks).run_scenario()


def _format_report(figures: dict[str, object], violations: dict[str, list[str]]) -> str:
    lines = [*(f"{name:16}{value}" for name, value in figures.items()), ""]
    for invariant, descriptions in violations.items():
        lines.append(f"FAILED  {invariant} ({len(descriptions):,} times)" if descriptions else f"passed  {invariant}")
        lines += [f"          {description}" for description in descriptions[:MAX_EXAMPLES]]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
