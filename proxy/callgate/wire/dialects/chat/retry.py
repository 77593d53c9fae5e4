"""Continues a Chat Completions response after a denial."""

import io
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from callgate.strict_json import Json, dump_json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.chat.choice import LEGACY
from callgate.wire.dialects.chat.reader import PLAIN_DELTA, TEXTS, ChatReader
from callgate.wire.dialects.chat.tools import relax_tool_choice
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_object, get_objects, omit_keys
from callgate.wire.merging import PARAGRAPH_BREAK, merge_choices, merge_usage
from callgate.wire.retry import ResponseMerger, TurnAccumulator

SIGNATURES = ("extra_content", "thought_signature", "reasoning_opaque", "thinking_blocks")


class ChatAccumulator(TurnAccumulator[ChatReader]):
    def __init__(self, reader: ChatReader) -> None:
        super().__init__(reader)
        self._texts: dict[str, io.StringIO] = defaultdict(io.StringIO)
        self._others: Json = {}
        self._details: list[Json] = []

    def add_event(self, event: Json) -> None:
        choices = event.get("choices")  # The reader has validated the structure.
        if not choices or choices[0].get("index"):
            return
        for key, value in (choices[0].get(self.reader.key) or {}).items():
            if type(value) is str and key in TEXTS:
                self.size += self._texts[key].write(value)
            elif value and key in (*SIGNATURES, "reasoning_details", "content"):
                self.size += len(dump_json(value))
                self._add_structured_field(key, value)

    def _add_structured_field(self, key: str, value: Any) -> None:
        if key == "reasoning_details":
            self._details += coerce_objects(value)
        elif key == "content":
            self._others.setdefault(key, []).extend(coerce_objects(value))
        else:
            self._others[key] = value

    def get_text(self) -> str:
        return self._texts["content"].getvalue()

    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        if len(self.reader.choices) > 1 or body.get("n") not in (None, 1):
            return None
        turn = self._build_turn_without_calls()
        results: list[Json] = []
        for partial_call, denial_message in denials:
            if partial_call is self.reader.choices[partial_call.choice].legacy:
                turn[LEGACY] = self.reader.render_call(partial_call)
                results.append({"role": "function", "name": partial_call.name, "content": denial_message})
            else:
                turn.setdefault("tool_calls", []).append(self.reader.render_call(partial_call))
                results.append({"role": "tool", "tool_call_id": partial_call.id, "content": denial_message})
        body = relax_tool_choice(body, self.reader.request.tool_count)
        return body | {"messages": [*coerce_objects(body.get("messages")), turn, *results]}

    def _build_turn_without_calls(self) -> Json:
        # Empty reasoning is included, since some servers reject a turn with calls that lacks the key.
        texts = {key: text.getvalue() for key, text in self._texts.items()}
        turn: Json = {"role": "assistant", **texts, "content": self.get_text() or None, **self._others}
        if "content" in self._others and self.get_text():
            turn["content"] = [*turn["content"], {"type": "text", "text": self.get_text()}]
        if self._details:
            turn["reasoning_details"] = _merge_reasoning_details(self._details)
        return turn


def _merge_reasoning_details(fragments: list[Json]) -> list[Json]:
    """Concatenates reasoning `fragments` into complete blocks, since a signature covers a complete block."""
    blocks: dict[bytes, list[Json]] = defaultdict(list)
    for serial, fragment in enumerate(fragments):
        block_key = [fragment.get("type"), fragment.get("index"), serial if "data" in fragment else None]
        blocks[dump_json(block_key)].append(fragment)
    merged = []
    for block_fragments in blocks.values():
        block = {key: value for part in block_fragments for key, value in part.items() if value not in (None, "")}
        for key in {"text", "summary"} & block.keys():
            block[key] = "".join(coerce_string(part.get(key)) for part in block_fragments)
        merged.append(block)
    return merged


class ChatMerger(ResponseMerger):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._needs_usage_event = False
        self._started_choices: set[int] = set()  # The choices whose `role` the client has received.
        self._client_detail_count = 0

    def end_attempt(self, reader: ChatReader, events: list[Json]) -> list[Json]:
        self._head = self._head or reader.head
        return super().end_attempt(reader, events)

    def _end_stream(self, reader: ChatReader, events: list[Json]) -> list[Json]:
        self._needs_usage_event = bool(self._usage)
        self._client_detail_count += reader.client_detail_count
        self._started_choices |= reader.choices.keys()
        withheld = reader.buffer.choices_with_calls
        kept = []
        for choice in (choice for event in events for choice in get_objects(event, "choices")):
            index = choice.get("index") or 0
            delta = get_object(choice, "delta")
            if index not in withheld:
                kept.append(choice)
            elif content := {key: value for key, value in delta.items() if value and key in PLAIN_DELTA}:
                # The delta's other fields, such as a signature, belong to the withheld calls.
                kept.append({"index": index, "delta": content, "finish_reason": None})
        return [self._head | {"choices": [choice]} for choice in kept]

    def merge_event(self, event: Json) -> Iterable[Json]:
        event = event | {key: self._head[key] for key in ("id", "created") if key in self._head}
        if self._usage and (event.get("usage") or self._merged_body):
            event["usage"] = merge_usage(self._usage, event.get("usage"))
            self._needs_usage_event = False
        choices = get_objects(event, "choices")
        if self._merged_body:
            earlier = get_objects(self._merged_body, "choices")
            return [event | {"choices": merge_choices(earlier, choices, _merge_choice)}]
        for choice in choices:
            self._merge_delta(choice.get("index") or 0, get_object(choice, "delta"))
        return [event]

    def _merge_delta(self, index: int, delta: Json) -> None:
        if index in self._started_choices:
            delta.pop("role", None)
        _pop_claude_thinking(delta)
        for detail in coerce_objects(delta.get("reasoning_details")):
            # If an index were reused, the SDK would concatenate two signatures.
            if type(detail.get("index")) is int:
                detail["index"] += self._client_detail_count
        self._insert_paragraph_break(delta, "content")

    def flush_events(self) -> Iterable[Json]:
        return [self._head | {"choices": [], "usage": self._usage}] if self._needs_usage_event else ()

    def build_notice(self, reader: ChatReader, text: str) -> list[Json]:
        indexes = sorted(reader.buffer.choices_with_calls)
        content = [{"index": index, reader.key: {"role": "assistant", "content": text}} for index in indexes]
        if not reader.streamed:
            envelope = omit_keys(self._merged_body or {}, "usage")
            return [envelope | {"choices": [choice | {"finish_reason": "stop"} for choice in content]}]
        choices = [choice | {"finish_reason": None} for choice in content]
        choices += [{"index": index, "delta": {}, "finish_reason": "stop"} for index in indexes]
        return [self._head | {"choices": [choice]} for choice in choices]


def _merge_choice(earlier: Json, later: Json) -> Json:
    before = get_object(earlier, "message")
    after = get_object(later, "message")
    _pop_claude_thinking(after)
    for key, blocks in _pop_claude_thinking(before).items():
        after[key] = [*blocks, *coerce_objects(after.get(key))]
    content = coerce_string(before.get("content"))
    later_content = after.get("content") or ""
    if content and isinstance(later_content, str):
        after["content"] = PARAGRAPH_BREAK.join(filter(None, [content, later_content]))
    elif content:
        after["content"] = [{"type": "text", "text": content + PARAGRAPH_BREAK}, *coerce_objects(later_content)]
    return later


def _pop_claude_thinking(message: Json) -> dict[str, list[Json]]:
    """Removes Claude's signed thinking blocks, as gateways forward them, from `message` and returns them by key.

    Only the first attempt's may be forwarded; see `AnthropicMerger`.
    """
    coerce_object(message.get("provider_specific_fields")).pop("thinking_blocks", None)
    taken = {"thinking_blocks": coerce_objects(message.pop("thinking_blocks", None))}
    details = coerce_objects(message.get("reasoning_details"))
    if any(coerce_string(detail.get("format")).startswith("anthropic") for detail in details):
        taken["reasoning_details"] = coerce_objects(message.pop("reasoning_details"))
    return {key: blocks for key, blocks in taken.items() if blocks}
