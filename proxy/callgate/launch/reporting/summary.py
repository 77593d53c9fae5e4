"""Aggregates a run's audit records into the summary that is printed on exit."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from callgate.audit.outcomes import classify_outcome
from callgate.text import escape_unprintable

MAX_LISTED = 5
ALLOWED = "allowed"
APPROVED = "approved"
DENIED = "denied"
NOT_APPROVED = "not approved"
OUTCOME_LABELS = {
    "approved": APPROVED,
    "remembered": APPROVED,
    "watched": "released only by watch mode",
    "cut_off": "cut off",
}


def get_outcome_label(record: Mapping[str, Any]) -> str | None:
    """Returns the outcome label of a `tool_use` record, or None for an allowed declaration of a hosted tool."""
    if record["verdict"] == "deny" and not record["released"]:
        return DENIED
    if record["verdict"] != "allow":
        return OUTCOME_LABELS.get(classify_outcome(record), NOT_APPROVED)
    if record["tool_name"].startswith("hosted:"):
        return None
    return ALLOWED if record["released"] else "withheld beside another"


class RunSummary:
    def __init__(self) -> None:
        self._requests = 0
        self._used_proxy = False
        self._calls = Counter({ALLOWED: 0, DENIED: 0})
        self._withheld: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()

    def add_record(self, record: Mapping[str, Any]) -> None:
        if record["type"] == "tool_use":
            self._add_call(record)
        elif record["type"] in ("done", "error"):
            self._requests += 1
            self._used_proxy |= record["type"] == "done" or "api" in record
            if record["type"] == "error":
                self._errors[record["code"]] += 1

    def _add_call(self, record: Mapping[str, Any]) -> None:
        outcome = get_outcome_label(record)
        if outcome is None:
            return
        if outcome in (DENIED, NOT_APPROVED):
            self._withheld[f"{escape_unprintable(record['tool_name'], 60)} by {', '.join(record['rules'])}"] += 1
        self._calls[outcome] += 1

    def format_lines(self, session: str, audit_file: Path, log_file: Path) -> Iterator[str]:
        calls = ", ".join(f"{count} {outcome}" for outcome, count in self._calls.items())
        yield f"Session {session}: {self._requests} request{'s' * (self._requests != 1)}. Tool calls: {calls}."
        for title, counts in (("Withheld", self._withheld), ("Errors", self._errors)):
            if counts:
                listed = [f"{name} ({count})" for name, count in counts.most_common(MAX_LISTED)]
                yield f"{title}: {'; '.join(listed)}{'; …' * (len(counts) > MAX_LISTED)}"
        if log_file.exists():
            yield f"Messages: {log_file}"
        if self._calls.total():
            yield "`callgate last` lists the calls."
        yield f"Audit log: {audit_file}"

    def format_bypass_warning(self, name: str) -> Iterator[str]:
        if not self._used_proxy:
            yield f"WARNING: {name} sent no request to the proxy, so NO TOOL CALL WAS CHECKED."
            yield "If it used a model, it has its own base URL or login."
