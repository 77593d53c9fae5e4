"""Mock responses for Bedrock's Converse, and for InvokeModel in Anthropic's format."""

import base64
import json
import re
from collections.abc import Iterator

from callgate.demo.mock_responses.anthropic import ScriptedAnthropic
from callgate.demo.mock_responses.base import INPUT_TOKENS, OUTPUT_TOKENS, Json, ScriptedApi, Turn, dump_compact
from callgate.wire.dialects.bedrock.eventstream import CONTENT_TYPE, encode_event_message

MODEL = "us.anthropic.demo"


class ScriptedConverse(ScriptedApi):
    """Represents an event as boto3 does: an object whose single key is the event type."""

    name = "converse"
    title = "Bedrock Converse"
    path = "/model/demo/converse-stream"
    content_type = CONTENT_TYPE

    def build_request(self, prompt: str, *, streamed: bool) -> tuple[str, Json]:
        path = self.path if streamed else "/model/demo/converse"
        return path, {"messages": [{"role": "user", "content": [{"text": prompt}]}]}

    def build_body(self, turn: Turn) -> Json:
        content: list[Json] = []
        if turn.thought:
            content.append({"reasoningContent": {"reasoningText": {"text": turn.thought, "signature": turn.signature}}})
        if turn.text:
            content.append({"text": turn.text})
        for call_id, name, text in turn.list_calls():
            content.append({"toolUse": {"toolUseId": call_id, "name": name, "input": json.loads(text)}})
        total = INPUT_TOKENS + OUTPUT_TOKENS
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if turn.calls else "end_turn",
            "usage": {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": total},
            "metrics": {"latencyMs": 1},
        }

    def build_events(self, turn: Turn) -> Iterator[Json]:
        done = self.build_body(turn)
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(done["output"]["message"]["content"]):
            location = {"contentBlockIndex": index}
            deltas: list[Json]
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                yield {"contentBlockStart": location | {"start": start}}
                deltas = [{"toolUse": {"input": text}} for text in turn.split_text(json.dumps(call["input"]))]
            elif "text" in block:
                deltas = [{"text": text} for text in turn.split_text(turn.text)]
            else:
                deltas = [{"reasoningContent": {"text": text}} for text in turn.split_text(turn.thought)]
                deltas.append({"reasoningContent": {"signature": turn.signature}})
            yield from ({"contentBlockDelta": location | {"delta": delta}} for delta in deltas)
            yield {"contentBlockStop": location}
        yield {"messageStop": {"stopReason": done["stopReason"]}}
        yield {"metadata": {"usage": done["usage"], "metrics": done["metrics"]}}

    def encode_event(self, event: Json) -> bytes:
        return b"".join(encode_event_message(name.encode(), dump_compact(payload)) for name, payload in event.items())

    def wrap_data(self, data: bytes) -> bytes:
        if event := re.fullmatch(rb'\{"(\w+)" ?:(.+)\}', data):
            return encode_event_message(event[1], event[2])
        return encode_event_message(b"contentBlockDelta", data)

    def unwrap_frames(self, stream: bytes) -> list[bytes]:
        return [b'{"%b":%b}' % message for message in _parse_messages(stream)]


class ScriptedInvoke(ScriptedAnthropic):
    name = "invoke"
    title = "Bedrock InvokeModel"
    path = f"/model/{MODEL}/invoke-with-response-stream"
    content_type = CONTENT_TYPE

    def build_request(self, prompt: str, *, streamed: bool) -> tuple[str, Json]:
        path = self.path if streamed else f"/model/{MODEL}/invoke"
        return path, {"anthropic_version": "bedrock-2023-05-31", "messages": [{"role": "user", "content": prompt}]}

    def encode_event(self, event: Json) -> bytes:
        return self.wrap_data(dump_compact(event))

    def wrap_data(self, data: bytes) -> bytes:
        return encode_event_message(b"chunk", dump_compact({"bytes": base64.b64encode(data).decode()}))

    def unwrap_frames(self, stream: bytes) -> list[bytes]:
        return [
            base64.b64decode(json.loads(payload)["bytes"]) if name == b"chunk" else b'{"%b":%b}' % (name, payload)
            for name, payload in _parse_messages(stream)
        ]


def _parse_messages(stream: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields the type and payload of each complete message in `stream`. Every exception has the type `error`."""
    start = 0
    while start + 12 <= len(stream):
        end = start + int.from_bytes(stream[start : start + 4])
        headers_end = start + 12 + int.from_bytes(stream[start + 4 : start + 8])
        if end > len(stream):
            return
        _, _, value = stream[start + 12 : headers_end].partition(b":event-type\x07")
        yield value[2 : 2 + int.from_bytes(value[:2])] or b"error", stream[headers_end : end - 4]
        start = end
