"""Checks a replica's history and timeline against a turn that it served."""

import json
from typing import NamedTuple

from callgate.demo.mock_responses import Json
from dev.soak.checks import HISTORY, Outcome, Violation
from dev.soak.replica import Replica


class Delivery(NamedTuple):
    """A turn that delivered calls."""

    outcome: Outcome
    replica: Replica
    started_at: float
    """In Unix seconds."""


async def check_history(delivery: Delivery) -> list[Violation]:
    """Pages through both routes one entry at a time, since a page that cannot be filled scans the whole log."""
    outcome = delivery.outcome
    session = f"session={outcome.case.session}"
    history = f"/api/history?{session}&since={int(delivery.started_at * 1000)}&limit=1"
    violations = []
    for path, field in ((history, "decisions"), (f"/api/timeline?{session}&limit=1", "entries")):
        entries = await _list_releases(delivery, path, field)
        if len(entries) != outcome.calls or len({entry["key"] for entry in entries}) != outcome.calls:
            violations.append((HISTORY, f"{outcome.case}: {path} lists {len(entries)} of {outcome.calls} calls"))
    return violations


async def _list_releases(delivery: Delivery, path: str, field: str) -> list[Json]:
    """Returns the turn's released calls in `field`, from as many pages of `path` as it takes to find them."""
    outcome = delivery.outcome
    entries: list[Json] = []
    cursor = ""
    while len(entries) < outcome.calls:
        page = json.loads((await delivery.replica.send_admin_request(path + cursor)).body)
        entries += [
            each for each in page.get(field, ()) if each.get("released") and each["request_id"] == outcome.request_id
        ]
        if not page.get("next"):
            break
        cursor = f"&before={page['next']}"
    return entries
