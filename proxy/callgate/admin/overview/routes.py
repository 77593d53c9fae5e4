"""`GET /api/overview`, and the counts behind it."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.admin.overview.activity import MINUTE_MS, PERIODS, RETENTION_MS, AgentActivity
from callgate.admin.overview.report import build_report
from callgate.admin.proxy import RunningProxy
from callgate.admin.responses import build_json_response, get_viewer
from callgate.admin.visibility import ADMIN_ONLY
from callgate.approvals import Approver
from callgate.audit.outcomes import classify_outcome
from callgate.audit.reading.approvals import ApprovalIndex, is_provisional
from callgate.audit.reading.blocks import open_rotated_log
from callgate.audit.reading.query import TOP_LEVEL_AGENT, RecordFilter
from callgate.audit.records import Record

RECORD_TYPES = ("tool_offered", "tool_use")
COUNTED_FIELDS = ("agent", "tool_name", "verdict", "released", "approval")
MAX_PENDING_CALLS = 10_000  # The outcome of an older one is no longer updated.
BATCH_SIZE = 500  # The number of stored records that are counted in one turn of the event loop.
WRITE_DELAY_SECONDS = 0.1  # Lets the records that precede the subscription reach the file.
LOAD_WAIT_SECONDS = 0.5  # After this, the first request gets the counts so far.


class OverviewRoutes:
    """Counts nothing before the first request if the log is a file. Otherwise it must count from startup."""

    def __init__(self, proxy: RunningProxy) -> None:
        self._proxy = proxy
        self._activities = {agent: AgentActivity() for agent in (None, *proxy.config.agents)}
        self._approvals = ApprovalIndex(MAX_PENDING_CALLS)
        self._provisional_calls: dict[str, Record] = {}  # Each as it is counted now, by approval request id.
        self._compressed_file_count = 0
        self._live_since_ms = 0
        self._counted_since_ms = 0  # The counts are complete from this time on.
        self._load_task: asyncio.Task[None] | None = None
        if proxy.audit.file is None:
            proxy.audit.subscribe_records(self._observe_record)
        self.routes = [Route("/api/overview", self.get_overview)]

    def is_accessible_to(self, viewer: Approver) -> bool:
        """Returns whether `viewer` may see every call, since the counts include them all."""
        return viewer.can_view(ADMIN_ONLY)

    async def get_overview(self, request: Request) -> Response:
        if not self.is_accessible_to(get_viewer(request)):
            raise HTTPException(403, "The overview counts every caller's calls, so it requires the admin token.")
        period = PERIODS.get(request.query_params.get("period") or "day")
        if period is None:
            raise HTTPException(400, f"period: expected one of {', '.join(PERIODS)}")
        agent = (
            None if request.query_params.get("agent", "") in ("", TOP_LEVEL_AGENT) else request.query_params["agent"]
        )
        if agent:
            self._proxy.validate_agent(agent)
        if (file := self._proxy.audit.file) and not self._load_task:
            self._live_since_ms = self._counted_since_ms = _get_now_ms() + 1
            self._proxy.audit.subscribe_records(self._observe_record)
            self._load_task = asyncio.create_task(self._load_records(file))
            await asyncio.wait([self._load_task], timeout=LOAD_WAIT_SECONDS)
        policy = self._proxy.policies.get_policy(agent)
        report = build_report(self._activities[agent], policy, period, _get_now_ms())
        is_incomplete = self._counted_since_ms > report["since"]
        has_failed = is_incomplete and bool(self._load_task and self._load_task.done())
        return build_json_response(
            {
                "agent": agent,
                "mode": policy.mode,
                "default": policy.default,
                "persistent": file is not None,
                "compressed_files": self._compressed_file_count,
                "loading": is_incomplete and not has_failed,
                "failed": has_failed,
                **report,
            }
        )

    async def _load_records(self, file: Path) -> None:
        """Counts the records in `file` that precede the subscription: all offers, then the decisions, newest first."""
        from callgate.audit.reading.search import search_log  # Building the record schema would slow down startup.

        await asyncio.sleep(WRITE_DELAY_SECONDS)
        until_ms = self._live_since_ms
        try:
            with open_rotated_log(file) as blocks:
                self._compressed_file_count = blocks.compressed_file_count
            for record_type in RECORD_TYPES:
                record_filter = RecordFilter(
                    types=[record_type], since_ms=until_ms - RETENTION_MS, until_ms=until_ms, merges_attempts=True
                )
                batches = itertools.batched(search_log(file, record_filter), BATCH_SIZE, strict=False)
                while groups := await asyncio.to_thread(_group_next_batch, batches):
                    for group in groups:
                        self._add_record(group[0], len(group))
                    if record_type == "tool_use":
                        self._counted_since_ms = groups[-1][-1]["timestamp"] + 1
            self._counted_since_ms = 0
        except Exception as error:  # noqa: BLE001 - the response reports the failure
            structlog.get_logger().error("the overview could not read the audit log", error=type(error).__name__)

    def _observe_record(self, record: Record) -> None:
        if record["timestamp"] < self._live_since_ms:
            return
        if "question" in record:
            self._approvals.add_record(record)
            if call := self._provisional_calls.pop(record["question"], None):
                self._count_decision(call, -1)
                self._add_record(call)
        if record["type"] in RECORD_TYPES:
            self._add_record(record)

    def _add_record(self, record: Record, count: int = 1) -> None:
        if record.get("agent") not in self._activities:  # The config no longer has this agent.
            return
        if record["type"] == "tool_offered":
            self._activities[record.get("agent")].add_offer(record)
        elif not is_provisional(record):
            self._count_decision(record, count)
        elif call := self._approvals.resolve_call({name: record[name] for name in record if name != "input"}):
            self._count_decision(call, 1)
            self._provisional_calls[call["question"]] = call
            if len(self._provisional_calls) > MAX_PENDING_CALLS:
                del self._provisional_calls[next(iter(self._provisional_calls))]

    def _count_decision(self, record: Record, count: int) -> None:
        self._activities[record.get("agent")].add_decision(record, classify_outcome(record), _get_now_ms(), count)


def _group_next_batch(batches: Iterator[tuple[Record, ...]]) -> list[list[Record]]:
    """Groups the decisions that add to the same counts, so that the event loop adds each group at once."""
    groups: defaultdict[object, list[Record]] = defaultdict(list)
    for record in next(batches, ()):
        key: object = id(record)
        if record["type"] == "tool_use" and record.keys().isdisjoint(("question", "watched", "receipt")):
            key = (record["timestamp"] // MINUTE_MS, *map(record.get, COUNTED_FIELDS), *record["rules"])
        groups[key].append(record)
    return list(groups.values())


def _get_now_ms() -> int:
    return int(time.time() * 1000)
