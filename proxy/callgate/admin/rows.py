"""Formats audit records for the decision list, the history and the timeline. The field names are external."""

from typing import Any

from callgate.admin.approvals import describe_outcome
from callgate.approvals.display.fields import Field, build_preview, collapse_folds, format_arguments
from callgate.approvals.state_machine import ApprovalState
from callgate.audit.outcomes import classify_outcome
from callgate.audit.reading.approvals import OUTCOME_BY_EVENT, build_resolution
from callgate.audit.records import Record

MAX_ARGUMENT_CHARACTERS = 8000  # Per row. It also limits a tool's output.
MAX_NAME_LENGTH = 200
COMMON_FIELDS = ("type", "timestamp", "request_id", "session_id", "agent", "user", "actor", "tool_name", "tool_id")
ARGUMENT_FIELDS = ("argument_names", "arguments_sha256")
FIELDS_BY_TYPE = {
    "tool_use": (
        *("verdict", "released", "rules", "reason", "mode", "watched", "held_ms", "suspension", "receipt"),
        *("approver", "verified", "approval", "question", "remembered", "provisional", *ARGUMENT_FIELDS),
    ),
    "hosted_tool_use": ("mcp_server", "mcp_tool", *ARGUMENT_FIELDS),
    "question": ("question", "rules", "reason", "expires_at", "kept", *ARGUMENT_FIELDS),
    "approval": ("event", "question", "approver", "verified", "reason", "covers"),
    "tool_result": ("success", "output_sha256"),
    "suspension": ("event", "suspension", "verified", "reason", "all"),
    "error": ("code", "message"),
}

Row = dict[str, Any]


def select_fields(record: Record) -> Row:
    """Returns the row of `record` without its content."""
    row = {name: record[name] for name in (*COMMON_FIELDS, *FIELDS_BY_TYPE[record["type"]]) if name in record}
    if record["type"] == "tool_use":
        row["key"] = f"{record['request_id']}:{record['index']}"
        row["outcome"] = classify_outcome(record)
    return row


def format_resolution(state: ApprovalState) -> Row:
    """Returns the fields that a `pending` row gains from the resolved `state` of its approval request."""
    response = describe_outcome(state) | {"reason": (state.response and state.response.reason) or None}
    outcome = OUTCOME_BY_EVENT.get(status := str(response["status"]), status)
    return build_resolution(outcome, response) | {"outcome": outcome}


def format_stored_content(record: Record) -> Row:
    """Returns the arguments or the output of `record`, as far as `audit.content` stored them."""
    if "input" in record:
        return format_row_arguments(record["input"])
    if "output" in record:
        output = record["output"][:MAX_ARGUMENT_CHARACTERS]
        return {"output": output, "characters_cut": len(record["output"]) - len(output)}
    if record["type"] in ("tool_use", "hosted_tool_use", "question"):
        preview = ", ".join(record.get("argument_names", ()))[:MAX_NAME_LENGTH]
        return {"fields": [], "characters_cut": 0, "preview": preview, "arguments_stored": False}
    return {}


def format_row_arguments(arguments: dict[str, Any]) -> Row:
    full_fields = [collapse_folds(field) for field in format_arguments(arguments)]
    shown: list[Field] = []
    remaining_characters = MAX_ARGUMENT_CHARACTERS
    # Allocates the budget to short values first, so that a long `content` does not displace a later `path`.
    lengths: dict[int, int] = {}
    for left, index in enumerate(sorted(range(len(full_fields)), key=lambda index: len(full_fields[index]["text"]))):
        lengths[index] = min(len(full_fields[index]["text"]), remaining_characters // (len(full_fields) - left))
        remaining_characters -= lengths[index]
    for index, field in enumerate(full_fields):
        shown.append(
            Field(name=field["name"][:MAX_NAME_LENGTH], kind=field["kind"], text=field["text"][: lengths[index]])
        )
    cut = sum(len(field["text"]) for field in full_fields) - sum(lengths.values())
    return {"fields": shown, "characters_cut": cut, "preview": build_preview(shown), "arguments_stored": True}
