"""Formats a run's measurements as Markdown tables or JSON."""

import dataclasses
import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from callgate.demo import mock_responses
from dev.bench import policy, sizes, targets
from dev.bench.features import comparison
from dev.bench.peers import TITLES
from dev.bench.run import BenchmarkRun, Measurements, MetricKey
from dev.bench.targets import Unit

API_TITLES = {"chat": "Chat", "responses": "Responses", "anthropic": "Anthropic", "gemini": "Gemini"}
BY_API = {
    "agent_cpu_ms": "CPU per agent turn, ms",
    "agent_mb": "Peak memory under agent turns, MB",
    "paced_cpu_ms": "CPU per turn, paced, ms",
    "burst_cpu_ms": "CPU per turn, burst, ms",
    "burst_turns_per_s": "Turns a second, burst",
    "first_text_ms": "First text of a lone stream, ms",
    "stream_kb": "Memory per open stream beyond its request, KB",
}
NONE = "-"
Table = list[Sequence[str]]


def format_number(value: float | None) -> str:
    if value is None:
        return NONE
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _format_quantity(value: float | None, unit: Unit) -> str:
    if value is None:
        return NONE
    forms = {"times": f"{value:.3g}x", "share": f"{100 * value:.3g}%"}
    return f"1/{1 / value:.3g}" if unit == "fraction" else forms.get(unit, f"{value:.3g} {unit}")


def _format_bound(value: float | None, unit: Unit, met: bool | None) -> str:
    return _format_quantity(value, unit) + {True: ": met", False: ": **missed**", None: ""}[met]


def _build_targets_table(run: BenchmarkRun) -> Table:
    rows: Table = [["Target", "Result (worst case)", "Must", "Aim"]]
    for each in targets.evaluate_targets(run.measurements):
        case = max(each.values, key=each.values.__getitem__, default="")
        result = _format_quantity(each.values.get(case), each.unit) + f" ({case})" * (len(each.values) > 1)
        bounds = _format_bound(each.must, each.unit, each.must_met), _format_bound(each.aim, each.unit, each.aim_met)
        rows.append([each.title, result, *bounds])
    return rows


def _build_peer_tables(run: BenchmarkRun) -> Iterator[Table]:
    def build_table(head: list[str], columns: list[tuple[str, str]]) -> Table:
        rows = {
            peer: [run.measurements.get_median(MetricKey(figure, peer, case)) for figure, case in columns]
            for peer in run.peers
        }
        measured = {peer: row for peer, row in rows.items() if any(value is not None for value in row)}
        return [head, *([TITLES[peer], *map(format_number, row)] for peer, row in measured.items())]

    for figure, title in BY_API.items():
        yield build_table([title, *map(API_TITLES.__getitem__, run.apis)], [(figure, api) for api in run.apis])
    yield build_table(
        ["CPU per event, µs", *(f"{api.title}, paced" for api in mock_responses.APIS.values()), "WebSocket, burst"],
        [*(("paced_event_us", api) for api in mock_responses.APIS), ("websocket_event_us", "")],
    )
    yield build_table(["Process", "Start to ready, s", "Memory, idle, MB"], [("start_s", ""), ("idle_mb", "")])


def _format_growth(figures: Measurements, name: str, figure: str, case: str, *, ratio: bool = True) -> str:
    small, large = (MetricKey(f"{name}_x{factor}_{figure}", case=case) for factor in (1, 10))
    times = f" ({_format_quantity(figures.get_ratio(large, small), 'times')})" if ratio else ""
    return f"{format_number(figures.get_median(small))} → {format_number(figures.get_median(large))}{times}"


def _build_sizes_table(run: BenchmarkRun) -> Table:
    rows: Table = [
        ["At one size → at ten times that", "API", "CPU, ms", "Peak memory, MB", "Delay to another stream, ms"]
    ]
    for name, case in sizes.CASES.items():
        for api in run.apis:
            if MetricKey(f"{name}_x10_cpu_ms", case=api) in run.measurements.values:
                costs = [_format_growth(run.measurements, name, figure, api) for figure in ("cpu_ms", "peak_mb")]
                rows.append(
                    [
                        case.title,
                        API_TITLES[api],
                        *costs,
                        _format_growth(run.measurements, name, "delay_ms", api, ratio=False),
                    ]
                )
    return rows


def _build_features_table(figures: Measurements) -> Table:
    rows: Table = [["Feature", "Size", "ms", "Ratio"]]
    for feature, title in comparison.TITLES.items():
        for key in figures.values:
            if key.figure == f"{feature}_ms":
                ratio = figures.get_median(key._replace(figure=f"{feature}_ratio"))
                rows.append([title, key.case, format_number(figures.get_median(key)), f"{format_number(ratio)}x"])
    return rows


def _build_component_tables(figures: Measurements) -> Iterator[Table]:
    checks = [key.case for key in figures.values if key.figure == "check_x10_cpu_ms"]
    yield [
        ["Check", "Size, KB", "CPU at that size → at ten times that, ms"],
        *(
            [name, f"{policy.CASES[name][0] // 1000}", _format_growth(figures, "check", "cpu_ms", name)]
            for name in checks
        ),
    ]
    results = [key.case for key in figures.values if key.figure == "redact_next_ms"]
    yield [
        ["Redacting 400 KB of results", "Warm cache, ms", "Cold cache, ms"],
        *(
            [
                case,
                *(
                    format_number(figures.get_median(MetricKey(f"redact_{when}_ms", case=case)))
                    for when in ("next", "first")
                ),
            ]
            for case in results
        ),
    ]
    commands = [key.case for key in figures.values if key.figure == "log_s"]
    yield [
        [f"Over {format_number(figures.get_median(MetricKey('log_records')))} records", "Seconds", "Peak memory, MB"],
        *(
            [
                f"`audit {name}`",
                *(
                    format_number(figures.get_median(MetricKey(figure, case=name)))
                    for figure in ("log_s", "log_peak_mb")
                ),
            ]
            for name in commands
        ),
    ]


def describe_environment(run: BenchmarkRun) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    scaled = "" if run.scale == 1 else f" Loads and sizes are scaled by {run.scale:g}."
    return f"{os.cpu_count()} cores of {models[0]}, Python {platform.python_version()}. Rounds: {run.rounds}.{scaled}"


def to_markdown(run: BenchmarkRun) -> str:
    blocks = []
    for head, *rows in (
        _build_targets_table(run),
        *_build_peer_tables(run),
        _build_sizes_table(run),
        _build_features_table(run.measurements),
        *_build_component_tables(run.measurements),
    ):
        if rows:
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)))
    return "\n\n".join([describe_environment(run), *blocks, *run.measurements.notes])


def to_json(run: BenchmarkRun) -> dict[str, object]:
    return {
        "setting": describe_environment(run),
        "targets": [dataclasses.asdict(result) for result in targets.evaluate_targets(run.measurements)],
        "figures": [key._asdict() | {"rounds": values} for key, values in run.measurements.values.items()],
        "notes": run.measurements.notes,
    }
