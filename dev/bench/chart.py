"""Renders the results as an SVG bar chart, with a transparent background that suits light and dark themes."""

from collections.abc import Iterator
from html import escape

from dev.bench.peers import TITLES
from dev.bench.report import API_TITLES, format_number
from dev.bench.run import BenchmarkRun, MetricKey
from dev.bench.targets import BASELINE

PANELS = (
    ("CPU per agent turn, 400 KB of history", "agent_cpu_ms", "ms"),
    ("CPU per ordinary turn, 30 KB of history", "paced_cpu_ms", "ms"),
    ("Wait for an ordinary turn's first text", "first_text_ms", "ms"),
    ("Memory, idle", "idle_mb", "MB"),
)
PANEL_WIDTH = 400
LABEL_WIDTH = 84
BAR_WIDTH = 230
ROW_HEIGHT = 26
STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #747c86 }
rect { fill: #8b949e; fill-opacity: .6 }
.title { font-size: 14px; font-weight: 600 }
.own { fill: #2f7de1; fill-opacity: 1; font-weight: 700 }
"""


def render_svg(run: BenchmarkRun) -> str:
    """Returns the chart for the first API of `run`."""
    api = run.apis[0]
    panels = []
    for title, figure, unit in PANELS:
        keys = [
            key
            for peer in run.peers
            for key in (MetricKey(figure, peer, api), MetricKey(figure, peer))
            if peer not in ("direct", BASELINE)
        ]
        if bars := {key.peer: value for key in keys if (value := run.measurements.get_median(key))}:
            panels.append((title, unit, bars))
    step = 46 + ROW_HEIGHT * max((len(bars) for _, _, bars in panels), default=0)
    width = 2 * PANEL_WIDTH
    height = step * ((len(panels) + 1) // 2) + 24
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'role="img">',
        "<title>Callgate beside its peers</title>",
        f"<style>{STYLE}</style>",
    ]
    for index, panel in enumerate(panels):
        lines += [
            f'<g transform="translate({index % 2 * PANEL_WIDTH + 8} {index // 2 * step})">',
            *_render_panel(*panel),
            "</g>",
        ]
    caption = f"Shorter is better. {API_TITLES[api]} API. A reply is 100 text events and one tool call."
    return "\n".join([*lines, f'<text x="8" y="{height - 10}">{escape(caption)}</text>', "</svg>\n"])


def _render_panel(title: str, unit: str, bars: dict[str, float]) -> Iterator[str]:
    yield f'<text class="title" y="20">{escape(title)}</text>'
    for row, (peer, value) in enumerate(bars.items()):
        top = 32 + row * ROW_HEIGHT
        length = max(1, BAR_WIDTH * value / max(bars.values()))
        highlight = ' class="own"' * (peer == "callgate")
        yield f'<text{highlight} y="{top + 14}">{TITLES[peer]}</text>'
        yield f'<rect{highlight} x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="18" rx="1"/>'
        yield f'<text{highlight} x="{LABEL_WIDTH + length + 7:.1f}" y="{top + 14}">{format_number(value)} {unit}</text>'
