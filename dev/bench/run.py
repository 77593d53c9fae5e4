"""The parameters and measurements of one benchmark run."""

import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from dev.bench.provider import PacedProvider


class MetricKey(NamedTuple):
    figure: str
    peer: str = "callgate"
    case: str = ""
    """The API or case name, if the metric depends on it."""


class Measurements:
    """The values of each metric, one per round."""

    def __init__(self) -> None:
        self.values: dict[MetricKey, list[float]] = defaultdict(list)
        self.notes: list[str] = []

    def add(self, key: MetricKey, value: float) -> None:
        self.values[key].append(value)
        print(f"{' '.join(filter(None, key))}: {value:.4g}", file=sys.stderr)

    def get_median(self, key: MetricKey) -> float | None:
        return statistics.median(self.values[key]) if key in self.values else None

    def get_ratio(self, key: MetricKey, base: MetricKey) -> float | None:
        """Returns the median of the per-round ratios of `key` to `base`, which cancels drift between rounds."""
        pairs = zip(self.values.get(key, ()), self.values.get(base, ()), strict=False)
        ratios = [value / other for value, other in pairs if other > 0]
        return statistics.median(ratios) if ratios else None


@dataclass
class BenchmarkRun:
    peers: list[str]
    apis: list[str]
    rounds: int
    scale: float = 1
    provider: PacedProvider = field(default_factory=PacedProvider)
    measurements: Measurements = field(default_factory=Measurements)

    def scale_count(self, count: int) -> int:
        return max(1, round(count * self.scale))
