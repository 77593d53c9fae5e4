"""Counts decisions by tool and by rule."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from callgate.audit.records import Record

OTHERS = "(others)"


@dataclass(slots=True)
class DecisionCounts:
    """Verdict and release counts for each tool and each rule."""

    tools: dict[str, Counter[str]] = field(default_factory=dict)
    rules: dict[str, Counter[str]] = field(default_factory=dict)
    watched: dict[str, Counter[str]] = field(default_factory=dict)
    """The counts of the verdicts of watch-mode rules."""
    max_rows: int = 10_000
    """Further names count as OTHERS. This bounds memory, since a model can generate unlimited tool names."""

    def add_record(self, record: Record, count: int = 1) -> None:
        """Adds `count` decisions like `record`. A negative `count` removes them."""
        if record["type"] != "tool_use" or "receipt" in record:
            return
        self._increment_rows(self.tools, [record["tool_name"]], record["verdict"], record["released"], count)
        self._increment_rows(self.rules, record["rules"], record["verdict"], record["released"], count)
        if watched := record.get("watched"):
            names = [name for name in watched["rules"] if name not in record["rules"]]
            self._increment_rows(self.watched, names, watched["verdict"], record["released"], count)

    def _increment_rows(
        self, table: dict[str, Counter[str]], names: Iterable[str], verdict: str, released: bool, count: int
    ) -> None:
        for name in names:
            row = table.get(name) or table.setdefault(name if len(table) < self.max_rows else OTHERS, Counter())
            row["calls"] += count
            row["released"] += released * count
            row[verdict] += count
