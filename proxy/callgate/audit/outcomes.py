"""Classifies a `tool_use` record by its outcome, which combines the verdict, the approval and `released`."""

from collections.abc import Mapping
from typing import Any

GRANTED_OUTCOMES = ("approved", "remembered")
UNAPPROVED_OUTCOMES = ("denied", "timed_out", "pending", "withdrawn", "not_asked")
OUTCOMES = ("allowed", *GRANTED_OUTCOMES, "watched", *UNAPPROVED_OUTCOMES, "withheld", "cut_off")


def classify_outcome(record: Mapping[str, Any]) -> str:
    """Returns the member of `OUTCOMES` that describes `record`."""
    verdict = record["verdict"]
    approval: str = record.get("approval", "")
    if verdict == "incomplete" and not record["released"]:
        return "cut_off"
    if record["released"]:
        if approval in GRANTED_OUTCOMES:
            return approval
        return "allowed" if verdict == "allow" and "watched" not in record else "watched"
    if verdict == "deny":
        return "denied"
    # A `provisional` record was `pending`, and has the resolution of its approval request.
    return approval if approval in UNAPPROVED_OUTCOMES or record.get("provisional") else "withheld"


def is_repeated_release(record: Mapping[str, Any]) -> bool:
    """Returns whether `record` is a tool's check of a call that an earlier record has released."""
    return "receipt" in record and record["released"]
