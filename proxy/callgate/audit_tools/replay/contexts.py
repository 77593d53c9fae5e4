"""Reconstructs a call's history, declared tools and claims from the records of `content: all`."""

import json
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from callgate.audit.records import Record
from callgate.audit_tools.reader import LogLine
from callgate.calls import DeclaredTools, HistoryStep, Message, ServerSideHistory, ToolCall, ToolResult

MAX_CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class RecordedContext:
    """A call's context. A field is None if the log lacks it."""

    steps: list[HistoryStep] | None = None
    declared: DeclaredTools | None = None
    has_schemas: bool = False
    """Whether `declared` has the request's unmasked schemas."""
    claims: dict[str, Any] | None = None


class ContextCache:
    """An LRU cache of context records. An evicted record is treated as absent from the log."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, str], tuple[Record, int]] = OrderedDict()
        self._size = 0

    def observe_line(self, line: LogLine) -> None:
        record = line.record
        match record:
            case {"type": "context_item", "item": name} | {"type": "context", "request_id": name}:
                self._store_record((record["type"], name), line)
            case {"type": "tool_result", "output": _, "output_sha256": name}:
                self._store_record(("tool_result", name), line)
            case {"type": "done" | "error", "request_id": name}:
                self._evict_record(("context", name))

    def get_context(self, call: Record) -> RecordedContext | None:
        try:
            context = self._get_record("context", call["request_id"])
        except KeyError:
            return None
        declared, has_schemas = self._build_declared_tools(context["tools"])
        return RecordedContext(self._build_history(context["steps"]), declared, has_schemas, context.get("claims", {}))

    def _build_history(self, ids: list[str]) -> list[HistoryStep] | None:
        try:
            return [self._build_step(self._get_record("context_item", item_id)) for item_id in ids]
        except KeyError:
            return None

    def _build_step(self, item: Record) -> HistoryStep:
        match item["kind"]:
            case "message":
                return Message(item["role"], item["content"])
            case "call":
                return _build_call(item)
            case "result":
                call = _build_call(self._get_record("context_item", item["call"])) if "call" in item else None
                holder = item if "output" in item else self._get_record("tool_result", item["output_sha256"])
                return ToolResult(call, holder["output"], failed=item.get("success") is False)
        return ServerSideHistory(item["content"])

    def _build_declared_tools(self, tools: Record) -> tuple[DeclaredTools | None, bool]:
        try:
            items = [self._get_record("context_item", item_id) for item_id in tools["items"]]
            has_schemas = not any("masked" in item for item in items)
            schemas = {item["tool_name"]: json.loads(item["content"]) if has_schemas else None for item in items}
        except KeyError, ValueError, RecursionError:
            return None, False
        return DeclaredTools(schemas, tools["complete"], tools["forbidden"]), has_schemas

    def _get_record(self, kind: str, name: str) -> Record:
        self._entries.move_to_end((kind, name))
        return self._entries[kind, name][0]

    def _store_record(self, key: tuple[str, str], line: LogLine) -> None:
        self._evict_record(key)
        self._entries[key] = line.record, len(line.text)
        self._size += len(line.text)
        while self._size > MAX_CACHE_BYTES:
            self._evict_record(next(iter(self._entries)))

    def _evict_record(self, key: tuple[str, str]) -> None:
        if key in self._entries:
            self._size -= self._entries.pop(key)[1]


def _build_call(item: Record) -> ToolCall:
    return ToolCall(item["tool_name"], item["input"])
