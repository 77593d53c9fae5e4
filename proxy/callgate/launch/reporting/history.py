"""Formats a run's audit records as one line per tool call."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from callgate.launch.reporting.summary import ALLOWED, get_outcome_label
from callgate.launch.snapshots.model import build_call_key
from callgate.text import escape_unprintable

MAIN_ARGUMENTS = (
    *("command", "cmd", "commands", "file_path", "filePath", "notebook_path", "url", "pattern", "query"),
    *("path", "dir_path", "input", "patchText", "prompt"),
)
"""The first of these arguments that a call has is shown as its summary."""
PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.*)", re.MULTILINE)
MAX_SUMMARY_CHARACTERS = 160


def format_record(record: Mapping[str, Any], snapshot_ids: Mapping[str, str], *, full: bool) -> str | None:
    """Returns the line for `record`, or None if it does not describe a tool call. `snapshot_ids` are by call key."""
    if record["type"] != "tool_use" or not (outcome := get_outcome_label(record)):
        return None
    time = datetime.fromtimestamp(record["timestamp"] / 1000)
    arguments = escape_unprintable(_format_arguments(record, full), None if full else MAX_SUMMARY_CHARACTERS)
    rules = "" if outcome == ALLOWED else escape_unprintable(f"  [{', '.join(record.get('rules', ()))}]")
    snapshot_id = record["released"] and snapshot_ids.get(build_call_key(record["request_id"], record.get("tool_id")))
    undo = f"  (undo {snapshot_id})" if snapshot_id else ""
    return f"{time:%H:%M:%S}  {outcome:<12}  {escape_unprintable(record['tool_name'], 60)}  {arguments}{rules}{undo}"


def _format_arguments(record: Mapping[str, Any], full: bool) -> str:
    values = record.get("input")
    if not isinstance(values, dict):
        return f"({', '.join(record.get('argument_names', ()))})"
    main_argument = next((values[name] for name in MAIN_ARGUMENTS if name in values), values)
    if full or not isinstance(main_argument, str):
        return json.dumps(values if full else main_argument, ensure_ascii=False)
    return (
        main_argument.startswith("*** Begin Patch") and ", ".join(PATCHED_FILE.findall(main_argument))
    ) or main_argument
