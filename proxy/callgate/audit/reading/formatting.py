"""Formats a record as one short line, with control characters escaped."""

import json
import os
from datetime import datetime

from callgate.audit.records import Record
from callgate.text import escape_unprintable

RED = 31
GREEN = 32
YELLOW = 33
DIM = 2
_COLOURS = {"allow": GREEN, "deny": RED, "error": RED, "ask": YELLOW, "incomplete": YELLOW}
_LABELS = {
    "tool_result": "result",
    "user_message": "user",
    "assistant_message": "assistant",
    "context_item": "context",
    "tool_offered": "offered",
    "hosted_tool_use": "hosted",
}
REPLAY_ONLY_TYPES = frozenset({"context", "context_item"})
"""The record types that only replay uses. They duplicate other records, so terminal output omits them."""


def format_plain(record: Record) -> str:
    return f"{format_timestamp(record)} {_format_label(record):<10} {_format_summary(record)}"


def format_coloured(record: Record) -> str:
    if os.environ.get("NO_COLOR"):
        return format_plain(record)
    label = _format_label(record)
    color = _COLOURS.get(label, DIM)
    return f"\x1b[{DIM}m{format_timestamp(record)}\x1b[0m \x1b[{color}m{label:<10}\x1b[0m {_format_summary(record)}"


def format_timestamp(record: Record) -> str:
    return f"{datetime.fromtimestamp(record['timestamp'] / 1000):%Y-%m-%d %H:%M:%S}"


def format_call(record: Record) -> str:
    """Returns `name(arguments)`, with argument values if the record has `input`."""
    if "input" in record:
        arguments = json.dumps(record["input"], ensure_ascii=False)[1:-1]
    else:
        arguments = ", ".join(record.get("argument_names", ()))
    return f"{escape_unprintable(record['tool_name'], 80)}({escape_unprintable(arguments, 120)})"


def _format_label(record: Record) -> str:
    kind: str = record["type"]
    return escape_unprintable(record["verdict"] if kind == "tool_use" else _LABELS.get(kind, kind), 20)


def _format_summary(record: Record) -> str:
    caller = [_format_field(record, field) for field in ("agent", "user", "actor")]
    parts = [*_list_details(record), *caller, _format_field(record, "request_id", "request")]
    return "  ".join(escape_unprintable(str(part), 240) for part in parts if part)


def _list_details(record: Record) -> list[object]:
    match record["type"]:
        case "tool_use":
            allowed = record["verdict"] == "allow"
            released = record["released"]
            outcome = allowed != released and ("released" if released else "withheld")
            approval = [record.get("approval"), _format_field(record, "approver")]
            explanation = [not allowed and record.get("reason"), _format_watch_decision(record)]
            explanation += [_format_field(record, "suspension"), _format_field(record, "receipt")]
            return [format_call(record), outcome, _format_rules(record), *approval, *explanation]
        case "hosted_tool_use":
            return [format_call(record), record.get("mcp_server"), record.get("mcp_tool")]
        case "question":
            return [format_call(record), _format_rules(record), _format_field(record, "question")]
        case "approval":
            return [record["event"], record.get("covers") or record.get("tool_name"), _format_field(record, "approver")]
        case "suspension":
            scope = [
                record.get("all") and "all",
                record.get("tool_name"),
                _format_field(record, "session_id", "session"),
            ]
            return [record["event"], record["suspension"], record.get("reason"), *scope]
        case "context":
            return [f"{len(record['steps'])} steps"]
        case "context_item":
            return [record["kind"], record.get("tool_name")]
        case "tool_offered":
            return [record["tool_name"], record["definition_sha256"][:12]]
        case "redaction":
            return [", ".join(f"{count} {kind}" for kind, count in record["kinds"].items())]
        case "done" | "error":
            stats = record.get("stats", {})
            tokens = "output_tokens" in stats and f"{stats.get('input_tokens', '?')}+{stats['output_tokens']} tokens"
            duration = "duration_ms" in stats and f"{stats['duration_ms']:.0f} ms"
            cost = "total_cost_usd" in stats and f"${stats['total_cost_usd']:.4f}"
            withheld = record.get("released") is False and "nothing was released"
            return [record.get("code"), withheld, record.get("model"), tokens, duration, cost]
        case "system":
            fields = [_format_field(record, field) for field in ("cause", "policy", "count", "bytes")]
            return [record.get("event"), *fields]
        case "partial":
            return [f"holding {record.get('held_bytes')} bytes"]
        case "tool_result":
            outcome = ("ok" if record["success"] else "failed") if "success" in record else None
            return [record.get("tool_name") or record.get("tool_id"), outcome]
    return [record.get("content")]


def _format_rules(decision: Record) -> str:
    return f"[{', '.join(decision['rules'])}]" if decision["rules"] else ""


def _format_watch_decision(record: Record) -> str:
    watched = record.get("watched")
    return f"watched rules would {watched['verdict']} {_format_rules(watched)}" if watched else ""


def _format_field(record: Record, field: str, name: str | None = None) -> str:
    return f"{name or field}={record[field]}" if field in record else ""
