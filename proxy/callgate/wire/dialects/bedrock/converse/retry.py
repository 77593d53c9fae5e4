"""Continues a Converse response after a denial."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from callgate.strict_json import Json, dump_json, parse_json
from callgate.wire.buffer import BOOKKEEPING_BYTES, PartialToolCall
from callgate.wire.dialects.bedrock.converse.blocks import BLOCK_EVENTS, DELTA, INDEX, START, build_block_events
from callgate.wire.dialects.bedrock.converse.reader import ConverseReader
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_object, omit_keys
from callgate.wire.merging import merge_usage
from callgate.wire.retry import ResponseMerger, TurnAccumulator

REASONING = "reasoningContent"


@dataclass(slots=True, eq=False)
class PartialConverseBlock:
    """A streamed non-call block: its start and its accumulated deltas."""

    start: Json = field(default_factory=dict)
    text: io.StringIO = field(default_factory=io.StringIO)
    arguments: io.StringIO = field(default_factory=io.StringIO)
    reasoning: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    result: list[Json] = field(default_factory=list)

    def add_delta(self, delta: Json) -> None:
        self.text.write(coerce_string(delta.get("text")))
        self.arguments.write(coerce_string(coerce_object(delta.get("toolUse")).get("input")))
        self.result += coerce_objects(delta.get("toolResult"))
        for key, fragment in coerce_object(delta.get(REASONING)).items():
            self.reasoning[key].append(coerce_string(fragment))

    def build_block(self) -> Json:
        """Returns the block in request format. Omits citations and images, which the model does not need."""
        if tool_use := coerce_object(self.start.get("toolUse")):
            return {"toolUse": tool_use | {"input": parse_json(self.arguments.getvalue().encode() or b"{}")}}
        if result := coerce_object(self.start.get("toolResult")):
            return {"toolResult": result | {"content": self.result}}
        if fragments := self.reasoning.get("redactedContent"):
            data = b"".join(map(base64.b64decode, fragments))
            return {REASONING: {"redactedContent": base64.b64encode(data).decode()}}
        if self.reasoning:
            joined = {key: "".join(fragments) for key, fragments in self.reasoning.items()}
            return {REASONING: {"reasoningText": {"text": ""} | joined}}
        return {"text": self.text.getvalue()}


class ConverseAccumulator(TurnAccumulator[ConverseReader]):
    def __init__(self, reader: ConverseReader) -> None:
        super().__init__(reader)
        self._content: dict[int, PartialConverseBlock | Json | PartialToolCall] = {}

    def add_event(self, event: Json) -> None:
        if not self.reader.streamed:
            self._content = dict(enumerate(_get_content(event)))
        elif payload := event.get(START):
            start = payload.get("start") or {}
            self._content[payload[INDEX]] = start if isinstance(start, PartialToolCall) else PartialConverseBlock(start)
            self.size += BOOKKEEPING_BYTES if isinstance(start, PartialToolCall) else len(dump_json(start))
        elif payload := event.get(DELTA):
            if payload[INDEX] not in self._content:
                self._content[payload[INDEX]] = PartialConverseBlock()
            if isinstance(block := self._content[payload[INDEX]], PartialConverseBlock):
                block.add_delta(get_object(payload, "delta"))
                self.size += len(dump_json(payload.get("delta")))

    def get_text(self) -> str:
        texts = []
        for block in self._content.values():
            if isinstance(block, PartialConverseBlock):
                texts.append(block.text.getvalue())
            elif isinstance(block, dict):
                cited = coerce_objects(coerce_object(block.get("citationsContent")).get("content"))
                texts += [coerce_string(part.get("text")) for part in (block, *cited)]
        return "".join(texts)

    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        if not all(partial_call.id for partial_call, _ in denials):
            return None  # A block of unknown kind has no id and no result format.
        blocks = self._content.values()
        try:
            entries = [each.build_block() if isinstance(each, PartialConverseBlock) else each for each in blocks]
        except ValueError:
            return None
        rendered = self.reader.render_placeholders(entries)
        # Bedrock emits blank text blocks but rejects them in requests.
        content = [each for each in rendered if "text" not in each or coerce_string(each["text"]).strip()]
        # Only some models accept `status` in a result, so only the text reports the failure.
        results = [{"toolResult": {"toolUseId": call.id, "content": [{"text": text}]}} for call, text in denials]
        turns = [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        return _relax_tool_choice(body) | {"messages": [*coerce_objects(body.get("messages")), *turns]}


def _relax_tool_choice(body: Json) -> Json:
    """Returns `body` without `toolChoice` if that forces a single tool."""
    config = coerce_object(body.get("toolConfig"))
    choice = coerce_object(config.get("toolChoice"))
    tool_count = sum("cachePoint" not in tool for tool in coerce_objects(config.get("tools")))
    if "tool" in choice or ("any" in choice and tool_count == 1):
        return body | {"toolConfig": omit_keys(config, "toolChoice")}
    return body


class ConverseMerger(ResponseMerger):
    """Forwards only the first attempt's reasoning.

    Claude's reasoning is signed over the preceding messages. A later attempt's covers turns that the client never
    received, so every request containing it would be rejected.
    """

    def __init__(self) -> None:
        super().__init__()
        self._client_block_count: int | None = None  # The number of blocks that the client has.
        self._indexes: dict[int, int | None] = {}  # This attempt's index -> client index, or None if omitted.

    def _end_stream(self, reader: ConverseReader, events: list[Json]) -> list[Json]:
        self._indexes = {}
        if self._client_block_count is None:
            self._client_block_count = reader.client_block_count
        return [event for event in events if "messageStop" not in event and "metadata" not in event]

    def merge_event(self, event: Json) -> Iterable[Json]:
        if self._merged_body is not None:
            later = [block for block in _get_content(event) if REASONING not in block]
            message = {"role": "assistant", "content": [*_get_content(self._merged_body), *later]}
            return [self._merge_usage(event) | {"output": {"message": message}}]
        ((name, payload),) = event.items()
        if name in BLOCK_EVENTS:
            index = self._get_client_index(payload)
            return [] if index is None else [{name: payload | {INDEX: index}}]
        if name == "metadata" and "usage" in payload:
            return [{name: self._merge_usage(payload)}]
        return [] if name == "messageStart" else [event]

    def _get_client_index(self, payload: Json) -> int | None:
        index = payload[INDEX]
        if index not in self._indexes:
            if REASONING in get_object(payload, "delta"):
                self._indexes[index] = None
            else:
                block_count = self._client_block_count or 0
                self._indexes[index] = block_count
                self._client_block_count = block_count + 1
        return self._indexes[index]

    def _merge_usage(self, holder: Json) -> Json:
        return holder | {"usage": merge_usage(self._usage, holder.get("usage"))}

    def build_notice(self, reader: ConverseReader, text: str) -> list[Json]:
        ending = {"stopReason": "end_turn"}
        metadata = {"usage": {}, "metrics": reader.metrics}
        if self._merged_body is not None:
            return [{"output": {"message": {"content": [{"text": text}]}}} | ending | metadata]
        return [*build_block_events(0, None, {"text": text}), {"messageStop": ending}, {"metadata": metadata}]


def _get_content(body: Json) -> list[Json]:
    return get_object(get_object(body, "output"), "message").get("content") or []
