"""Benchmarks Callgate against a direct connection, nginx, a bare relay, an earlier release, Portkey and LiteLLM.

A peer is included if it is on PATH, or if NGINX, CALLGATE_BASELINE, PORTKEY or LITELLM names its executable. Exits with
1 if a result misses its required limit, and with 2 if a response is wrong or a peer does not start.
"""

import argparse
import gc
import json
import sys
from pathlib import Path

import uvloop

from dev.bench import (
    agent,
    chart,
    components,
    events,
    footprint,
    policy_scale,
    redaction,
    report,
    sizes,
    targets,
    turns,
)
from dev.bench.features import authorization, execution, history, snapshots
from dev.bench.peers import TITLES, is_installed
from dev.bench.process import BenchmarkError, raise_descriptor_limit
from dev.bench.run import BenchmarkRun
from dev.bench.workload import APIS

FEATURE_BENCHMARKS = {
    "lookups": authorization.measure_lookups,
    "stored": authorization.measure_stored_responses,
    "agents": authorization.measure_agents,
    "mcp": execution.measure_execution,
    "history": history.measure_history,
    "snapshots": snapshots.measure_snapshots,
}
DEFAULT_PARTS = (
    "agent",
    *turns.LOADS,
    "events",
    "shares",
    "start",
    "streams",
    "sizes",
    "policy",
    "growth",
    "redaction",
    *FEATURE_BENCHMARKS,
)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m dev.bench", description=__doc__)
    parts = "all but `log` by default, which has the audit commands read a million records"
    parser.add_argument("--parts", nargs="+", choices=(*DEFAULT_PARTS, "log"), default=DEFAULT_PARTS, help=parts)
    parser.add_argument("--dialects", nargs="+", choices=APIS, default=["chat"], help="chat by default")
    parser.add_argument("--peers", nargs="+", choices=tuple(TITLES), help="all that are installed by default")
    parser.add_argument("--rounds", type=int, default=3, help="figures are medians of the rounds (default 3)")
    parser.add_argument("--scale", type=float, default=1, help="shrinks loads and sizes, to try the tools quickly")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also write an SVG chart of the first dialect")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.scale > 0:
        parser.error("--rounds and --scale must be positive")
    if missing := [name for name in arguments.peers or () if not is_installed(name)]:
        parser.error(f"{missing[0]} is not on PATH; install it, or name its program in {missing[0].upper()}")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"there is no directory {arguments.chart.parent}")
    return arguments


async def run_benchmarks(run: BenchmarkRun, parts: list[str]) -> None:
    if "agent" in parts:
        await agent.measure_agent_turns(run)
    async with run.provider.listen_on_loopback():
        if kinds := [kind for kind in turns.LOADS if kind in parts]:
            await turns.measure_turns(run, kinds)
        proxy_benchmarks = {
            "events": events.measure_events,
            "start": footprint.measure_start,
            "streams": footprint.measure_streams,
            "sizes": sizes.measure_large_turns,
            "policy": policy_scale.measure_policy_scale,
            **FEATURE_BENCHMARKS,
        }
        for part in filter(parts.__contains__, proxy_benchmarks):
            await proxy_benchmarks[part](run)
    component_benchmarks = {
        "shares": components.measure_shares,
        "growth": components.measure_growth,
        "redaction": redaction.measure_redaction,
        "log": components.measure_log,
    }
    for part in filter(parts.__contains__, component_benchmarks):
        component_benchmarks[part](run)


def main() -> int:
    arguments = parse_options()
    selected = [name for name in TITLES if name in (arguments.peers or TITLES)]
    run = BenchmarkRun(
        list(filter(is_installed, selected)), list(dict.fromkeys(arguments.dialects)), arguments.rounds, arguments.scale
    )
    run.measurements.notes += [f"{TITLES[name]} is not installed." for name in selected if name not in run.peers]
    raise_descriptor_limit()
    gc.freeze()  # A GC pause in this process would be measured as proxy latency.
    try:
        uvloop.run(run_benchmarks(run, arguments.parts))
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 2
    print(json.dumps(report.to_json(run), indent=2) if arguments.json else report.to_markdown(run))
    if arguments.chart:
        arguments.chart.write_text(chart.render_svg(run))
    return int(any(result.must_met is False for result in targets.evaluate_targets(run.measurements)))


if __name__ == "__main__":
    sys.exit(main())
