"""Determines what became of a call that was recorded as `pending`, from the other records of its approval request."""

import math
from dataclasses import dataclass

from callgate.audit.records import Record

OUTCOME_BY_EVENT = {
    "approved": "approved",
    "denied": "denied",
    "covered": "remembered",
    "expired": "timed_out",
    "cancelled": "withdrawn",
}


def is_provisional(record: Record) -> bool:
    """Returns whether `record` is a call that was recorded as `pending`, even if it has a resolution by now."""
    return "question" in record and (record.get("approval") == "pending" or "provisional" in record)


@dataclass(slots=True)
class _Entry:
    latest_attempt: tuple[bool, int, str] = (False, 0, "")
    resolved_at: int = 0
    resolution: Record | None = None


class ApprovalIndex:
    """Takes records in any order, since a retry or a response may be in another replica's log."""

    def __init__(self, capacity: float = math.inf) -> None:
        """Evicts the oldest approval request when there are more than `capacity`."""
        self._entries: dict[str, _Entry] = {}
        self._capacity = capacity

    def add_record(self, record: Record) -> None:
        if "question" not in record or record["type"] not in ("tool_use", "approval"):
            return
        entry = self._entries.setdefault(record["question"], _Entry())
        if record["type"] == "tool_use":
            entry.latest_attempt = max(entry.latest_attempt, _rank_attempt(record))
        elif record["event"] in OUTCOME_BY_EVENT and record["timestamp"] >= entry.resolved_at:
            entry.resolved_at = record["timestamp"]
            entry.resolution = build_resolution(OUTCOME_BY_EVENT[record["event"]], record)
        if len(self._entries) > self._capacity:
            del self._entries[next(iter(self._entries))]

    def resolve_call(self, call: Record) -> Record | None:
        """Returns the `pending` record `call` with its request's resolution, or None if a retry supersedes it."""
        entry = self._entries.get(call["question"]) or _Entry()
        return None if entry.latest_attempt > _rank_attempt(call) else call | (entry.resolution or {})


def build_resolution(outcome: str, response: Record) -> Record:
    """Returns the fields that a `pending` record gains when its approval request ends with `outcome`."""
    fields = {name: response[name] for name in ("approver", "verified", "reason") if response.get(name) is not None}
    return fields | {"approval": outcome, "provisional": True}


def _rank_attempt(call: Record) -> tuple[bool, int, str]:
    return not is_provisional(call), call["timestamp"], call["request_id"]
