"""Mock responses for Ollama's chat API."""

import json
from collections.abc import Iterator

from callgate.demo.mock_responses.base import INPUT_TOKENS, OUTPUT_TOKENS, Json, ScriptedApi, Turn, dump_compact

ENDING = {"done": True, "done_reason": "stop", "prompt_eval_count": INPUT_TOKENS, "eval_count": OUTPUT_TOKENS}


class ScriptedOllama(ScriptedApi):
    name = "ollama"
    title = "Ollama"
    path = "/api/chat"
    content_type = "application/x-ndjson"

    def build_body(self, turn: Turn) -> Json:
        optional = {"thinking": turn.thought, "tool_calls": _build_calls(turn)}
        return _build_event(content=turn.text, **{key: value for key, value in optional.items() if value}) | ENDING

    def build_events(self, turn: Turn) -> Iterator[Json]:
        yield from (_build_event(thinking=text) for text in turn.split_text(turn.thought))
        yield from (_build_event(content=text) for text in turn.split_text(turn.text))
        yield from (_build_event(tool_calls=[call]) for call in _build_calls(turn))
        yield _build_event() | ENDING

    def encode_event(self, event: Json) -> bytes:
        return self.wrap_data(dump_compact(event))

    def wrap_data(self, data: bytes) -> bytes:
        return data + b"\n"

    def unwrap_frames(self, stream: bytes) -> list[bytes]:
        return stream.split(b"\n")[:-1]


def _build_event(**fields: object) -> Json:
    message = {"role": "assistant", "content": "", **fields}
    return {"model": "demo", "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}


def _build_calls(turn: Turn) -> list[Json]:
    return [
        {"id": call_id, "function": {"index": index, "name": name, "arguments": json.loads(text)}}
        for index, (call_id, name, text) in enumerate(turn.list_calls())
    ]
