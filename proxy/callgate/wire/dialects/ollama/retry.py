"""Continues an Ollama chat response after a denial."""

from collections.abc import Iterable

from callgate.strict_json import Json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.ollama.reader import OllamaReader
from callgate.wire.dialects.ollama.request import casefold_keys
from callgate.wire.fields import coerce_string, get_object, omit_keys
from callgate.wire.merging import merge_usage
from callgate.wire.retry import ResponseMerger, TurnAccumulator

TEXT_KEYS = ("content", "thinking")


class OllamaAccumulator(TurnAccumulator[OllamaReader]):
    def __init__(self, reader: OllamaReader) -> None:
        super().__init__(reader)
        self._fragments: dict[str, list[str]] = {key: [] for key in TEXT_KEYS}

    def add_event(self, event: Json) -> None:
        message = get_object(event, "message")
        for key, fragments in self._fragments.items():
            if fragment := coerce_string(message.get(key)):
                fragments.append(fragment)
                self.size += len(fragment)

    def get_text(self) -> str:
        return "".join(self._fragments["content"])

    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json:
        texts = {key: "".join(fragments) for key, fragments in self._fragments.items() if fragments}
        turn = {"role": "assistant", **texts, "tool_calls": [self.reader.render_call(call) for call, _ in denials]}
        results = [_build_error_result(*denial) for denial in denials]
        return casefold_keys(body) | {"messages": [*self.reader.request.get_items(body), turn, *results]}


def _build_error_result(partial_call: PartialToolCall, denial_message: str) -> Json:
    result = {"role": "tool", "tool_name": partial_call.name, "content": denial_message}
    return result | {"tool_call_id": partial_call.id} if partial_call.id else result


class OllamaMerger(ResponseMerger):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}  # The model name and timestamp, which every event repeats.

    def end_attempt(self, reader: OllamaReader, events: list[Json]) -> list[Json]:
        self._head = {key: events[-1][key] for key in ("model", "created_at") if key in events[-1]}
        return super().end_attempt(reader, events)

    def _end_stream(self, reader: OllamaReader, events: list[Json]) -> list[Json]:
        with_text = [event for event in events if any(map(get_object(event, "message").get, TEXT_KEYS))]
        return [omit_keys(event, "done_reason", *reader.usage) | {"done": False} for event in with_text]

    def merge_event(self, event: Json) -> Iterable[Json]:
        message = get_object(event, "message")
        self._insert_paragraph_break(message, "content")
        if earlier := get_object(self._merged_body or {}, "message"):
            texts = {key: coerce_string(earlier.get(key)) + coerce_string(message.get(key)) for key in TEXT_KEYS}
            event = event | {"message": earlier | message | {key: text for key, text in texts.items() if text}}
        if event.get("done") is True:
            event = event | merge_usage(self._usage, {key: event[key] for key in self._usage if key in event})
        return [event]

    def build_notice(self, reader: OllamaReader, text: str) -> list[Json]:
        return [self._head | {"message": {"role": "assistant", "content": text}, "done": True, "done_reason": "stop"}]
