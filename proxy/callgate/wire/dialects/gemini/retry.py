"""Continues a generateContent response after a denial."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from callgate.strict_json import Json, dump_json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.gemini.parts import TEXT_KEYS, to_camel_keys
from callgate.wire.dialects.gemini.reader import GeminiReader
from callgate.wire.dialects.gemini.tools import relax_tool_choice
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_object, get_objects, omit_keys
from callgate.wire.merging import merge_choices, merge_usage
from callgate.wire.retry import ResponseMerger, TurnAccumulator

# A continuation token resumes one generation, and a retry starts a new one.
SINGLE_USE = ("continuationToken", "continuation_token")


def _get_parts(candidate: Json) -> list[Any]:
    return get_object(candidate, "content").get("parts") or []


def _is_visible_text(part: Any) -> bool:
    return isinstance(part, dict) and bool(coerce_string(part.get("text"))) and not part.get("thought")


class GeminiAccumulator(TurnAccumulator[GeminiReader]):
    def __init__(self, reader: GeminiReader) -> None:
        super().__init__(reader)
        self._parts: list[Json | PartialToolCall] = []

    def add_event(self, event: Json) -> None:
        for candidate in get_objects(event, "candidates")[:1]:
            for part in [] if candidate.get("index") else _get_parts(candidate):
                if part != {"text": ""}:
                    self._parts.append(dict(part) if isinstance(part, dict) else part)
                    self.size += 0 if isinstance(part, PartialToolCall) else len(dump_json(part))

    def get_text(self) -> str:
        return "".join(part["text"] for part in coerce_objects(self._parts) if _is_visible_text(part))

    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        config = to_camel_keys(coerce_object(to_camel_keys(body).get("generationConfig")))
        unknown = any("functionCall" not in self.reader.render_call(partial_call) for partial_call, _ in denials)
        if len(self.reader.candidates) > 1 or config.get("candidateCount") not in (None, 1) or unknown:
            return None
        turns = [
            {"role": "model", "parts": list(_merge_text_parts(self.reader.render_placeholders(self._parts)))},
            {"role": "user", "parts": [_build_error_result(*denial) for denial in denials]},
        ]
        # `role` is optional only if the request has a single message.
        earlier = [{"role": "user"} | item for item in self.reader.request.get_items(body)]
        body = relax_tool_choice(body, self.reader.request.tool_count)
        return omit_keys(body, *SINGLE_USE) | {"contents": [*earlier, *turns]}


def _merge_text_parts(parts: list[Json]) -> Iterator[Json]:
    """Concatenates consecutive fragments of text or thought, so that the result does not depend on coalescing."""
    for fields, group in itertools.groupby(parts, _get_text_fields):
        if fields is None:
            yield from group
        else:
            yield {"text": "".join(part["text"] for part in group), **fields}


def _get_text_fields(part: Json) -> Json | None:
    return omit_keys(part, "text") if TEXT_KEYS.issuperset(part) and type(part.get("text")) is str else None


def _build_error_result(partial_call: PartialToolCall, denial_message: str) -> Json:
    result = {"name": partial_call.name, "response": {"error": denial_message}}
    return {"functionResponse": result | {"id": partial_call.id} if partial_call.id else result}


class GeminiMerger(ResponseMerger):
    """Keeps every attempt's signatures, since Gemini rejects a turn whose first call lacks its signature."""

    def __init__(self) -> None:
        super().__init__()
        self._last: Json = {}

    def end_attempt(self, reader: GeminiReader, events: list[Json]) -> list[Json]:
        self._last = omit_keys(events[-1], "candidates", "usageMetadata") if events else self._last
        return super().end_attempt(reader, events)

    def _end_stream(self, reader: GeminiReader, events: list[Json]) -> list[Json]:
        withheld = reader.buffer.choices_with_calls
        kept = []
        for event in events:
            for entry_index, candidate in enumerate(get_objects(event, "candidates")):
                index = entry_index if candidate.get("index") is None else candidate["index"]
                if index not in withheld:
                    kept.append(candidate | {"index": index})
                elif parts := [part for part in _get_parts(candidate) if part != {"text": ""}]:
                    kept.append({"index": index, "content": {"role": "model", "parts": parts}})
        return [self._last | {"candidates": [candidate]} for candidate in kept]

    def merge_event(self, event: Json) -> Iterable[Json]:
        # pydantic-ai treats a new id as a new response.
        if "responseId" in event and "responseId" in self._last:
            event = event | {"responseId": self._last["responseId"]}
        candidates = get_objects(event, "candidates")
        if text_part := next(
            (part for each in candidates for part in _get_parts(each) if _is_visible_text(part)), None
        ):
            self._insert_paragraph_break(text_part, "text")
        if self._usage and (event.get("usageMetadata") or any("finishReason" in each for each in candidates)):
            event = event | {"usageMetadata": merge_usage(self._usage, event.get("usageMetadata"))}
        if self._merged_body is None:
            return [event]
        earlier = get_objects(self._merged_body, "candidates")
        return [event | {"candidates": merge_choices(earlier, candidates, _merge_candidate)}]

    def build_notice(self, reader: GeminiReader, text: str) -> list[Json]:
        candidates = [
            {"index": index, "content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
            for index in sorted(reader.buffer.choices_with_calls)
        ]
        return [self._last | {"candidates": candidates}]


def _merge_candidate(earlier: Json, later: Json) -> Json:
    parts = [*_get_parts(earlier), *_get_parts(later)]
    return later | {"content": {"role": "model", "parts": parts}} if parts else later
