"""Continues a Messages response after a denial."""

import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from callgate.strict_json import Json, MalformedInputError, dump_json, parse_json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.anthropic.blocks import build_block_events
from callgate.wire.dialects.anthropic.reader import DELTA, STOP, AnthropicReader
from callgate.wire.dialects.anthropic.tools import relax_tool_choice
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_object, omit_keys
from callgate.wire.merging import merge_usage
from callgate.wire.retry import ResponseMerger, TurnAccumulator

THINKING = ("thinking", "redacted_thinking")


@dataclass(slots=True, eq=False)
class PartialBlock:
    """A content block and the text that its deltas append to its fields."""

    start: Json
    texts: dict[str, io.StringIO] = field(default_factory=lambda: defaultdict(io.StringIO))
    citations: list[Json] = field(default_factory=list)
    withdrawn: bool = False

    def build_block(self) -> Json:
        texts = {key: coerce_string(self.start.get(key)) + text.getvalue() for key, text in self.texts.items()}
        block = self.start | texts
        if self.citations:
            block["citations"] = [*coerce_objects(block.get("citations")), *self.citations]
        if arguments := block.pop("partial_json", ""):
            block["input"] = parse_json(arguments.encode())
        return block


class AnthropicAccumulator(TurnAccumulator[AnthropicReader]):
    def __init__(self, reader: AnthropicReader) -> None:
        super().__init__(reader)
        self._content: list[PartialBlock | PartialToolCall] = []
        self._by_index: dict[int, PartialBlock] = {}
        self._container: object = None

    def add_event(self, event: Json) -> None:
        kind = event.get("type")
        if not self.reader.streamed or kind == "message_start":
            message = get_object(event, "message") if self.reader.streamed else event
            self._record_container(message)
            for index, block in enumerate(message.get("content") or ()):
                self._add_block(index, block)
        elif kind == "message_delta":
            self._record_container(get_object(event, "delta"))
        elif kind == "content_block_start":
            self._add_block(event["index"], event["content_block"])
        elif kind in (DELTA, STOP) and (block := self._by_index.get(event["index"])):
            block.withdrawn = bool(event.get("incomplete"))
            for key, value in get_object(event, "delta").items():
                if key == "citation":
                    block.citations.append(value)
                    self.size += len(dump_json(value))
                elif key != "type" and isinstance(value, str):
                    self.size += block.texts[key].write(value)

    def _record_container(self, holder: Json) -> None:
        self._container = coerce_object(holder.get("container")).get("id") or self._container

    def _add_block(self, index: int, block: Json | PartialToolCall) -> None:
        if isinstance(block, PartialToolCall):
            self._content.append(block)
        else:
            self._by_index[index] = PartialBlock(dict(block))
            self._content.append(self._by_index[index])
            self.size += len(dump_json(block))

    def _get_active_blocks(self) -> list[PartialBlock | PartialToolCall]:
        return [entry for entry in self._content if isinstance(entry, PartialToolCall) or not entry.withdrawn]

    def get_text(self) -> str:
        blocks = [entry for entry in self._get_active_blocks() if isinstance(entry, PartialBlock)]
        texts = [block for block in blocks if block.start["type"] == "text"]
        return "".join(coerce_string(entry.start.get("text")) + entry.texts["text"].getvalue() for entry in texts)

    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        request = self.reader.request
        has_unknown_block = any(partial_call.fields.get("type") != "tool_use" for partial_call, _ in denials)
        if request.resumes or self.reader.has_withdrawn_block or has_unknown_block:
            return None
        unforced = relax_tool_choice(body, request.tool_count)
        if request.may_be_stored and unforced != body:
            return None  # A thread's `tool_choice` is immutable, so the model would call the same tool again.
        # The credit token is valid only for the original request.
        body = omit_keys(unforced, "fallback_credit_token")
        if self._container and not body.get("container"):
            body["container"] = self._container
        results = {"role": "user", "content": [_build_error_result(*denial) for denial in denials]}
        if request.references:
            # Each response in a thread can be continued once, and the thread already contains this turn.
            return body | {"thread": body["thread"] | {"previous_message_id": self.reader.id}, "messages": [results]}
        try:
            return body | {"messages": [*coerce_objects(body.get("messages")), self._build_turn(), results]}
        except MalformedInputError:
            return None

    def _build_turn(self) -> Json:
        entries = [each.build_block() if isinstance(each, PartialBlock) else each for each in self._get_active_blocks()]
        blocks = self.reader.render_placeholders(entries)
        # The provider emits blank text blocks but rejects them in requests.
        content = [block for block in blocks if block["type"] != "text" or coerce_string(block.get("text")).strip()]
        return {"role": "assistant", "content": content}


def _build_error_result(partial_call: PartialToolCall, denial_message: str) -> Json:
    result = {"type": "tool_result", "tool_use_id": partial_call.id, "is_error": True, "content": denial_message}
    if toolset := partial_call.fields.get("toolset_name"):
        result["toolset_name"] = toolset
    return result


class AnthropicMerger(ResponseMerger):
    """Forwards only the first attempt's thinking blocks.

    The provider signs a thinking block over all preceding messages. A later attempt's block covers turns that the
    client never received, so every request containing it would be rejected. Omitting the newest blocks is allowed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._client_block_count: int | None = None  # The number of blocks that the client has.
        self._indexes: dict[int, int] = {}  # This attempt's index -> client index, for forwarded blocks.
        self._start: Json = {}  # This attempt's `message_start`, which is not forwarded.
        self._stopped = False

    @staticmethod
    def supports_notice(reader: AnthropicReader) -> bool:
        callers = [coerce_object(call.fields.get("caller")).get("type") for call in reader.buffer.partial_calls]
        stateful = reader.request.may_be_stored or reader.request.resumes
        return not stateful and all(caller in (None, "direct") for caller in callers)

    def _end_stream(self, reader: AnthropicReader, events: list[Json]) -> list[Json]:
        self._stopped = False
        self._start = {}
        self._indexes = {}
        if self._client_block_count is None:
            self._client_block_count = reader.client_block_count
        for event in events:
            if event["type"] == "message_start":
                message = get_object(event, "message")
                message["stop_reason"] = None
                message.pop("stop_details", None)
        return [event for event in events if event["type"] not in ("message_delta", "message_stop")]

    def merge_event(self, event: Json) -> Iterable[Json]:
        if self._merged_body is not None:
            later = [block for block in coerce_objects(event.get("content")) if block.get("type") not in THINKING]
            content = [*coerce_objects(self._merged_body.get("content")), *later]
            return [event | {"content": content, "usage": merge_usage(self._usage, event.get("usage"))}]
        kind = event["type"]
        if kind == "message_start":
            self._start = get_object(event, "message")
            content = coerce_objects(self._start.get("content"))
            events = [each for index, block in enumerate(content) for each in build_block_events(index, block)]
            return [joined for each in events for joined in self._merge_block_event(each)]
        if kind == "message_delta":
            return [self._build_message_delta(event)]
        if kind == "message_stop" and not self._stopped:
            delta = {key: self._start.get(key) for key in ("stop_reason", "stop_sequence")}
            return [self._build_message_delta({"type": "message_delta", "delta": delta}), event]
        if kind.startswith("content_block_") and type(event.get("index")) is int:
            return self._merge_block_event(event)
        return [event]

    def _merge_block_event(self, event: Json) -> list[Json]:
        """Returns `event` with the client's block index, or an empty list if the block is not forwarded."""
        block_count = self._client_block_count or 0
        if event["type"] == "content_block_start":
            self._indexes.pop(event["index"], None)
            if get_object(event, "content_block").get("type") not in THINKING:
                self._indexes[event["index"]] = block_count
                self._client_block_count = block_count + 1
        index = self._indexes.get(event["index"])
        if index is None:
            return []
        if event["type"] == "content_block_stop" and event.get("incomplete") and index == block_count - 1:
            self._client_block_count = index  # The next block reuses the withdrawn block's index.
        return [event | {"index": index}]

    def _build_message_delta(self, event: Json) -> Json:
        self._stopped = True
        counted = {key: value for key, value in coerce_object(event.get("usage")).items() if value is not None}
        usage = merge_usage(self._usage, coerce_object(self._start.get("usage")) | counted)
        container = {"container": self._start["container"]} if self._start.get("container") else {}
        return event | {"delta": container | get_object(event, "delta"), "usage": {"output_tokens": 0} | usage}

    def build_notice(self, reader: AnthropicReader, text: str) -> list[Json]:
        ending: dict[str, Any] = {"stop_reason": "end_turn", "stop_sequence": None}
        if self._merged_body is not None:
            envelope = omit_keys(self._merged_body, "usage", "stop_details")
            return [envelope | ending | {"content": [{"type": "text", "text": text}]}]
        return [
            *build_block_events(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": text}),
            {"type": "message_delta", "delta": ending},
            {"type": "message_stop"},
        ]
