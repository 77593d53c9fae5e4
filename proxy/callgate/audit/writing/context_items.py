"""Records the policy's inputs for a call, so that `audit replay` can evaluate another policy on them.

Every request repeats the conversation history, so each message, call, result and tool is written once as a
`context_item`, and a request's `context` record references its items by id.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Collection, Sequence

from callgate.audit.records import Record
from callgate.calls import DeclaredTools, HistoryStep, Message, ServerSideHistory, ToolCall, ToolResult

MAX_WRITTEN_ITEMS = 50_000
ITEM_TTL_SECONDS = 3600  # Items are rewritten after this, so that a replay rarely needs an older file.


class WrittenItems:
    """An expiring set of the item ids that this process has written."""

    def __init__(self, ttl_seconds: float = ITEM_TTL_SECONDS) -> None:
        self._ttl_seconds = ttl_seconds
        self.key = secrets.token_bytes(16)
        """The key of the id digests, which prevents brute-forcing masked values from an id."""
        self._ids: set[str] = set()
        self._expires_at = 0.0

    def __contains__(self, item_id: str) -> bool:
        return item_id in self._ids

    def add(self, ids: Collection[str]) -> None:
        now = time.monotonic()
        if now >= self._expires_at or len(self._ids) > MAX_WRITTEN_ITEMS:
            self._ids = set()
            self._expires_at = now + self._ttl_seconds
        self._ids.update(ids)


class ContextItemBuilder:
    """Converts one request's context into deduplicated items."""

    def __init__(self, written: WrittenItems, owner: str, recorded_results: Collection[tuple[str | None, int]]) -> None:
        """Scopes item ids to `owner`, so that the records of one user or session are self-contained.

        `recorded_results` has the id and length of each result whose text is already in a `tool_result` record.
        """
        self._written = written
        self._owner = owner
        self._recorded_results = recorded_results
        self._call_ids: dict[int, str] = {}
        self.new_items: dict[str, Record] = {}
        """The fields of the items that are not yet in the log, by id."""

    def add_history(self, history: Sequence[HistoryStep]) -> list[str]:
        """Returns the item ids of `history`. Assistant messages are omitted, since no rule reads them."""
        steps = (step for step in history if not (isinstance(step, Message) and step.role == "assistant"))
        return list(map(self._add_step, steps))

    def add_tools(self, declared: DeclaredTools, called: Collection[str]) -> Record:
        """Returns the `tools` field. Only `called` tools are recorded, since no other affects a verdict."""
        texts = {name: json.dumps(schema, default=float) for name, schema in declared.schemas.items() if name in called}
        items = [self._add_item(kind="tool", tool_name=name, content=text) for name, text in texts.items()]
        return {"items": items, "complete": declared.complete, "forbidden": declared.forbidden}

    def _add_step(self, step: HistoryStep) -> str:
        match step:
            case Message():
                return self._add_item(kind="message", role=step.role, content=step.text)
            case ToolCall():
                return self._add_call(step)
            case ToolResult():
                return self._add_result(step)
            case ServerSideHistory():
                return self._add_item(kind="unseen", content=step.kind)

    def _add_call(self, call: ToolCall) -> str:
        if id(call) not in self._call_ids:
            self._call_ids[id(call)] = self._add_item(kind="call", tool_name=call.name, input=call.arguments)
        return self._call_ids[id(call)]

    def _add_result(self, result: ToolResult) -> str:
        call = self._add_call(result.call) if result.call else None
        success = None if result.failed is None else not result.failed
        item_id = self._add_item(kind="result", call=call, success=success, output=result.text)
        if item_id in self.new_items and (result.id, len(result.text)) in self._recorded_results:
            self.new_items[item_id]["output_sha256"] = self.new_items[item_id].pop("output")
        return item_id

    def _add_item(self, **fields: object) -> str:
        text = json.dumps([self._owner, fields], default=str)
        item_id = hashlib.blake2b(text.encode(), digest_size=10, key=self._written.key).hexdigest()
        if item_id not in self._written:
            self.new_items[item_id] = fields
        return item_id
