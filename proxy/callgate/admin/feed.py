"""An in-memory buffer of this replica's recent decisions, for the console."""

import contextlib
import copy
import itertools
import json
import time
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from callgate.admin.proxy import RunningProxy
from callgate.admin.rows import MAX_ARGUMENT_CHARACTERS, format_resolution, format_row_arguments, select_fields
from callgate.admin.visibility import ADMIN_ONLY, get_approvers
from callgate.approvals import Approver
from callgate.approvals.approvers import AccessTarget
from callgate.audit import RequestLog
from callgate.audit.outcomes import OUTCOMES, is_repeated_release
from callgate.calls import Identity, ToolCall
from callgate.store import StoreUnavailableError

MAX_ROWS = 500  # For each outcome, so that allowed calls do not evict denied ones.
MAX_PROVISIONAL_ROWS = 2000
VERDICTS = ("allow", "ask", "deny", "incomplete")


class DecisionRow:
    """One decision. Its arguments are masked and formatted lazily, off the request path."""

    def __init__(self, record_fields: dict[str, Any], target: AccessTarget, call: ToolCall) -> None:
        self.record_fields = record_fields
        self.target = target
        self.number = self.appended_at_us = 0
        self._arguments: dict[str, Any] | None = call.arguments
        self._formatted_arguments: dict[str, Any] = {}

    def get_number(self, viewer: Approver) -> int:
        """Returns the row's cursor. An approver gets a time, since gaps in a sequence would count the hidden rows."""
        return self.appended_at_us if viewer.identity else self.number

    @property
    def has_condition(self) -> bool:
        """Whether an expression decides who may see this row."""
        return any("if" in selector for selector in self.target.approvers)

    @property
    def count_keys(self) -> tuple[str, str]:
        return self.record_fields["verdict"], self.record_fields["outcome"]

    def render_row(self, mask: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
        """Returns the row as JSON data. Can be slow, and is thread-safe."""
        if (arguments := self._arguments) is not None:
            self._formatted_arguments.update(format_row_arguments(mask(arguments)))
            self._arguments = None
        return self.record_fields | self._formatted_arguments


class DecisionFeed:
    """A row is provisional while its durable request can change. The next row for that request replaces it."""

    def __init__(self, proxy: RunningProxy) -> None:
        self._proxy = proxy
        self._rows = {outcome: deque[DecisionRow](maxlen=MAX_ROWS) for outcome in OUTCOMES}
        self._provisional_rows: dict[str, DecisionRow] = {}  # By approval request id.
        self._changed_ids: set[str] = set()
        self._request_logs: weakref.WeakValueDictionary[str, RequestLog] = weakref.WeakValueDictionary()
        # Keyed by visibility: the approvers as JSON and, if there are any, the caller.
        self._counts: defaultdict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
        self._worker = ThreadPoolExecutor(1, "feed")
        self.last_number = 0
        self._last_appended_at_us = 0
        if proxy.approvals:
            proxy.approvals.subscribe_changes(self._mark_changed)
            proxy.audit.subscribe_requests(self._observe_request)

    def observe_decision(self, record: dict[str, Any], call: ToolCall) -> None:
        if is_repeated_release(record):
            return
        verdict = record["verdict"]
        record_fields = select_fields(record)
        outcome = record_fields["outcome"]
        is_large = len(call.text) > MAX_ARGUMENT_CHARACTERS
        target = ADMIN_ONLY
        if verdict == "ask" and (approvers := get_approvers(self._proxy, record)):
            log = self._request_logs.get(record["request_id"])
            recorded_caller = Identity(record["user"], actor=record.get("actor")) if "user" in record else None
            caller = log.caller if log else recorded_caller
            target = AccessTarget(approvers, caller, None if is_large or not log else call)
        if outcome == "remembered":
            record_fields["verified"] = bool(target.approvers)
        row = DecisionRow(record_fields, target, ToolCall("", {}) if verdict == "incomplete" else call)
        self._append_row(row, is_provisional=outcome == "pending")
        if outcome == "pending":
            self._mark_changed(record.get("question"))
        if is_large:  # Truncates large arguments eagerly, to bound the buffer's memory.
            self._worker.submit(row.render_row, self._proxy.audit.mask_arguments)

    async def update_provisional_rows(self) -> None:
        """Replaces the rows whose approval requests were resolved, on any replica."""
        if not (self._proxy.approvals and self._changed_ids):
            return
        changed_ids, self._changed_ids = self._changed_ids, set()
        try:
            states = await self._proxy.approvals.get_resolved_states(list(changed_ids))
        except StoreUnavailableError:
            self._changed_ids |= changed_ids
            return
        for approval_id, state in states.items():
            fields = format_resolution(state)
            previous_row = self._provisional_rows.get(approval_id)
            if previous_row and previous_row.record_fields["outcome"] != fields["outcome"]:
                row = copy.copy(previous_row)
                row.record_fields = row.record_fields | fields | {"timestamp": round(time.time() * 1000)}
                self._append_row(row, is_provisional=True)

    def list_rows(self, after: int, viewer: Approver) -> list[DecisionRow]:
        """Returns the rows numbered above `after` that `viewer` may see, oldest first."""
        rows = (row for row in itertools.chain(*self._rows.values()) if row.get_number(viewer) > after)
        return sorted((row for row in rows if viewer.can_view(row.target)), key=lambda row: row.number)

    def render_rows(self, rows: Iterable[DecisionRow], viewer: Approver) -> list[dict[str, Any]]:
        """Returns `rows` as JSON data. Can be slow, and is thread-safe."""
        return [row.render_row(self._proxy.audit.mask_arguments) | {"number": row.get_number(viewer)} for row in rows]

    def get_totals(self, viewer: Approver) -> dict[str, Any]:
        """Returns the counts of all decisions since startup that `viewer` may see.

        An evicted row is included unless only an expression lets `viewer` see it.
        """
        total: Counter[str] = Counter()
        for (approvers, user), counts in self._counts.items():
            if viewer.can_view(AccessTarget(json.loads(approvers), None if user is None else Identity(user))):
                total += counts
        for row in itertools.chain(*self._rows.values()) if viewer.identity else ():
            if row.has_condition and viewer.can_view(row.target):
                total.update(row.count_keys)
        return {
            "kept": MAX_ROWS,
            "counts": {verdict: total[verdict] for verdict in VERDICTS},
            "outcomes": {outcome: total[outcome] for outcome in OUTCOMES},
        }

    def _append_row(self, row: DecisionRow, *, is_provisional: bool) -> None:
        approval_id = row.record_fields.get("question", "")
        self.last_number += 1
        self._last_appended_at_us = max(self._last_appended_at_us + 1, time.time_ns() // 1000)
        row.number, row.appended_at_us = self.last_number, self._last_appended_at_us
        if previous_row := self._provisional_rows.pop(approval_id, None):
            self._get_counter(previous_row).subtract(previous_row.count_keys)
            with contextlib.suppress(ValueError):  # It may have been evicted.
                self._rows[previous_row.record_fields["outcome"]].remove(previous_row)
        self._get_counter(row).update(row.count_keys)
        self._rows[row.record_fields["outcome"]].append(row)
        if is_provisional and approval_id:
            row.record_fields["provisional"] = True
            self._provisional_rows[approval_id] = row
            if len(self._provisional_rows) > MAX_PROVISIONAL_ROWS:
                del self._provisional_rows[next(iter(self._provisional_rows))]

    def _get_counter(self, row: DecisionRow) -> Counter[str]:
        approvers = row.target.approvers
        return self._counts[(json.dumps(approvers), row.record_fields.get("user")) if approvers else ("[]", None)]

    def _mark_changed(self, approval_id: str | None) -> None:
        if approval_id is None or len(self._changed_ids) > MAX_PROVISIONAL_ROWS:
            self._changed_ids = set(self._provisional_rows)
        elif approval_id in self._provisional_rows:
            self._changed_ids.add(approval_id)

    def _observe_request(self, log: RequestLog, _headers: Mapping[str, str]) -> None:
        """Indexes `log`, since an `approvers` expression reads the caller's claims and no record has them."""
        self._request_logs[log.request_id] = log
