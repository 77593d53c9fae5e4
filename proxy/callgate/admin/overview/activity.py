"""Aggregates one agent's audit records, in any order and in bounded memory."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from callgate.audit.log import OFFERED_TOOL_TTL_SECONDS
from callgate.audit.reading.counts import DecisionCounts
from callgate.audit.records import Record

MINUTE_MS = 60_000
MAX_NAMES = 500  # Per bucket and outcome.
MAX_OFFERED_TOOLS = 2000


class Period(NamedTuple):
    bucket_ms: int
    bucket_count: int

    def list_bucket_starts(self, now_ms: int) -> range:
        """Returns the start time of each bucket, oldest first. The last bucket contains `now_ms`."""
        end_ms = now_ms - now_ms % self.bucket_ms + self.bucket_ms
        return range(end_ms - self.bucket_count * self.bucket_ms, end_ms, self.bucket_ms)


PERIODS = {"hour": Period(2 * MINUTE_MS, 30), "day": Period(60 * MINUTE_MS, 24), "week": Period(360 * MINUTE_MS, 28)}
OFFER_INTERVAL_MS = OFFERED_TOOL_TTL_SECONDS * 1000
"""A tool that is offered continuously has one `tool_offered` record in each such interval."""
RETENTION_MS = max(period.bucket_ms * period.bucket_count for period in PERIODS.values()) + OFFER_INTERVAL_MS

type Bucket = dict[str, DecisionCounts]
"""The counts of each outcome."""


@dataclass(slots=True)
class OfferedTool:
    digest: str
    offered_at: int
    other_offered_at: int = 0
    """The latest time at which a definition other than `digest` was offered."""

    def add_offer(self, digest: str, timestamp: int) -> None:
        if digest != self.digest:
            self.other_offered_at = max(self.other_offered_at, min(timestamp, self.offered_at))
        if timestamp >= self.offered_at:
            self.digest, self.offered_at = digest, timestamp


class AgentActivity:
    def __init__(self) -> None:
        self.offered_tools: dict[str, OfferedTool] = {}
        self._buckets: dict[Period, dict[int, Bucket]] = {period: {} for period in PERIODS.values()}

    def add_decision(self, record: Record, outcome: str, now_ms: int, count: int = 1) -> None:
        timestamp = record["timestamp"]
        for (bucket_ms, bucket_count), buckets in self._buckets.items():
            start_ms = timestamp - timestamp % bucket_ms
            cutoff_ms = now_ms - bucket_ms * bucket_count
            if start_ms <= cutoff_ms:
                continue
            if start_ms not in buckets:
                for expired_ms in [each for each in buckets if each <= cutoff_ms]:
                    del buckets[expired_ms]
                buckets[start_ms] = defaultdict(lambda: DecisionCounts(max_rows=MAX_NAMES))
            buckets[start_ms][outcome].add_record(record, count)

    def add_offer(self, record: Record) -> None:
        """Adds a `tool_offered` record. Keeps at least the MAX_OFFERED_TOOLS most recently offered tools."""
        digest, timestamp = record["definition_sha256"], record["timestamp"]
        tools = self.offered_tools
        tools.setdefault(record["tool_name"], OfferedTool(digest, timestamp)).add_offer(digest, timestamp)
        if len(tools) > 2 * MAX_OFFERED_TOOLS:
            self.offered_tools = dict(sorted(tools.items(), key=lambda item: -item[1].offered_at)[:MAX_OFFERED_TOOLS])

    def get_buckets(self, period: Period, now_ms: int) -> dict[int, Bucket]:
        """Returns each bucket of `period` by its start time, oldest first."""
        return {start_ms: self._buckets[period].get(start_ms, {}) for start_ms in period.list_bucket_starts(now_ms)}
