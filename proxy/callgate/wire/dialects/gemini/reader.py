"""Extracts the calls from a generateContent response, and reinserts each as one part with complete `args`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from callgate.strict_json import Json, MalformedInputError, dump_json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.gemini.partial import PartialArgs
from callgate.wire.dialects.gemini.parts import PROVIDER_RUN, find_unknown_kind, to_camel_keys
from callgate.wire.dialects.gemini.request import GeminiRequest
from callgate.wire.errors import ProviderError, is_error
from callgate.wire.fields import coerce_object, coerce_string, get_index, get_object, get_objects, get_string, omit_keys
from callgate.wire.reader import CONSUMED, EDITED, UNCHANGED, ReadResult, ResponseReader
from callgate.wire.request import format_hosted_name
from callgate.wire.usage import Usage, sum_tokens

GROUNDING = {"groundingMetadata": "google_search", "urlContextMetadata": "url_context"}
MAX_CANDIDATES = 1024
PLAIN_CANDIDATE = frozenset({"content", "index", "safetyRatings"})
UNCLOSED = "its arguments were never closed."


@dataclass(slots=True)
class Candidate:
    reason: str | None = None
    late: bool = False  # True if a call arrived after the finish reason.
    is_resumable: bool = False  # The client has a `continuationToken` for this candidate.
    open_call: tuple[PartialToolCall, PartialArgs] | None = None  # The call whose parts are still arriving.


class GeminiReader(ResponseReader[GeminiRequest]):
    BODY_KEYS = EVENT_KEYS = frozenset({"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"})

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.candidates: dict[int, Candidate] = defaultdict(Candidate)
        self._blocked = False
        # Each function call's fields other than its name and arguments.
        self._inner: dict[PartialToolCall, Json] = {}

    def read_event(self, event: Json) -> ReadResult:
        if is_error(event):
            raise ProviderError(event)
        self.model = event.get("modelVersion") or self.model
        self.usage = coerce_object(event.get("usageMetadata")) or self.usage
        if "promptFeedback" in event and (blocked := coerce_object(event["promptFeedback"]).get("blockReason")):
            self._blocked = True
            self.stop_reason = coerce_string(blocked) or "BLOCKED"
        if _is_only_text(event.get("candidates")) and 0 in self.candidates:
            self.has_text = True
            self.delta_count += 1
            return UNCHANGED
        candidates = get_objects(event, "candidates")
        kept = [each for entry_index, each in enumerate(candidates) if self._read_candidate(each, entry_index)]
        if len(kept) == len(candidates):
            return EDITED if self.buffer.partial_calls else UNCHANGED
        event["candidates"] = kept
        return EDITED if kept or not self.streamed else CONSUMED

    def _read_candidate(self, candidate: Json, entry_index: int) -> bool:
        """Returns whether `candidate` has content left to forward."""
        index = get_index(candidate, "index") if self.streamed else None
        index = entry_index if index is None else index
        if index >= MAX_CANDIDATES:
            raise MalformedInputError(f"more than {MAX_CANDIDATES} candidates")
        state = self.candidates[index]
        content = get_object(candidate, "content")
        fields = to_camel_keys(candidate)
        parts = get_objects(content, "parts")
        self.delta_count += bool(parts)
        remaining_parts = [entry for part in parts if (entry := self._read_part(part, state, index)) is not None]
        if (reason := fields.get("finishReason")) not in (None, "", 0, "FINISH_REASON_UNSPECIFIED"):
            state.reason = self.stop_reason = "STOP" if type(reason) is int and reason == 1 else str(reason)
            state.late = False
        if fields.get("continuationToken"):
            state.is_resumable = True
        if not GROUNDING.keys().isdisjoint(fields):
            self.hosted |= {format_hosted_name(tool) for key, tool in GROUNDING.items() if fields.get(key)}
            for key, tool in GROUNDING.items():
                if metadata := coerce_object(fields.get(key)):
                    inputs = {name: metadata[name] for name in ("webSearchQueries", "urlMetadata") if name in metadata}
                    self.hosted_calls.add_call((index, tool), tool, inputs)
        if not (parts and self.buffer.partial_calls):
            return True
        # Google's chat helper discards a turn if any event has no parts.
        content["parts"] = remaining_parts or [{"text": ""}]
        return bool(remaining_parts or omit_keys(fields, "content", "index"))

    def _read_part(self, raw_part: Json, state: Candidate, index: int) -> Json | PartialToolCall | None:
        part = to_camel_keys(raw_part)
        if "functionCall" in part:
            state.late = state.reason is not None
            call = to_camel_keys(get_object(part, "functionCall"))
            return self._read_call(call, omit_keys(part, "functionCall"), state, index)
        if kind := find_unknown_kind(part):
            partial_call = self.buffer.start_call(index, name=f"unknown:{kind}")
            partial_call.is_unknown = True
            state.late = state.reason is not None
            partial_call.store_fields(raw_part)
            partial_call.append_arguments(raw_part)
            return partial_call
        self.has_text = self.has_text or bool(part.get("text") and not part.get("thought"))
        for key in PROVIDER_RUN.keys() & part.keys():
            self.hosted.add(format_hosted_name(PROVIDER_RUN[key]))
            if key in ("executableCode", "toolCall"):
                self.hosted_calls.add_call(None, PROVIDER_RUN[key], part[key])
        return raw_part

    def _read_call(self, call: Json, sibling_fields: Json, state: Candidate, index: int) -> PartialToolCall | None:
        """Adds a part to its call. Returns the placeholder for the last part, and None for earlier parts."""
        name = get_string(call, "name")
        if name or not state.open_call:
            partial_call = self.buffer.start_call(index, name=name)
            partial_call.rejection_reason = UNCLOSED
            state.open_call = (partial_call, PartialArgs())
            self._inner[partial_call] = {}
        partial_call, partial = state.open_call
        others = omit_keys(call, "name", "args", "partialArgs", "willContinue")
        self._inner[partial_call] |= others
        partial_call.id = coerce_string(self._inner[partial_call].get("id")) or None
        self.buffer.count_bytes(len(name))
        if others:
            self.buffer.count_retained_value(others)
        partial_call.store_fields(sibling_fields)
        if call.get("args") not in (None, {}):
            partial_call.append_arguments(dump_json(call["args"]))
        for fragment in get_objects(call, "partialArgs"):
            partial_call.count_bytes(partial.add_fragment(fragment), partial.size)
        if call.get("willContinue"):
            return None
        if partial.size:
            self.buffer.count_bytes(-partial.size)
            # After complete `args`, this yields two JSON values, which is rejected.
            partial_call.append_arguments(partial.to_json())
        state.open_call = None
        partial_call.rejection_reason = None if partial.is_complete else UNCLOSED
        return partial_call

    def read_done_marker(self) -> None:
        """Ignores `[DONE]`, which gateways add although Gemini does not define it."""

    @property
    def may_end(self) -> bool:
        return any(state.reason for state in self.candidates.values()) or self._blocked

    def validate_calls(self) -> None:
        for partial_call in self.buffer.partial_calls:
            state = self.candidates[partial_call.choice]
            qualifying = ("STOP", "CONTINUATION") if state.is_resumable else ("STOP",)
            self.check_finish_reason(partial_call, state.reason, qualifying, late=state.late)

    def build_id_fields(self, partial_call: PartialToolCall, call_id: str) -> Json:
        return {}  # `render_call` writes the call's id.

    def write_event(self, event: Json) -> Iterable[Json]:
        if self.buffer.partial_calls:
            for candidate in get_objects(event, "candidates"):
                content = get_object(candidate, "content")
                if content.get("parts"):
                    content["parts"] = self.render_placeholders(content["parts"])
        return (event,)

    def render_call(self, partial_call: PartialToolCall) -> Json:
        if partial_call not in self._inner:
            return partial_call.fields
        call = {**self._inner[partial_call], "name": partial_call.call.name, "args": partial_call.parse_arguments()}
        if partial_call.id:
            call["id"] = partial_call.id
        return {"functionCall": call, **partial_call.fields}

    def can_replace_arguments(self, partial_call: PartialToolCall) -> bool:
        return partial_call in self._inner

    def parse_usage(self) -> Usage:
        return Usage(
            sum_tokens(self.usage.get("promptTokenCount"), self.usage.get("toolUsePromptTokenCount")),
            sum_tokens(self.usage.get("candidatesTokenCount"), self.usage.get("thoughtsTokenCount")),
            sum_tokens(self.usage.get("cachedContentTokenCount")),
        )


def _is_only_text(candidates: object) -> bool:
    """Returns whether the event is a single text part for the first candidate, which takes the fast path.

    The fast path must leave the same reader state as `_read_candidate`; a test compares the two.
    """
    return bool(
        type(candidates) is list
        and len(candidates) == 1
        and type(candidate := candidates[0]) is dict
        and PLAIN_CANDIDATE.issuperset(candidate)
        and type(index := candidate.get("index", 0)) is int
        and index == 0
        and type(content := candidate.get("content")) is dict
        and type(parts := content.get("parts")) is list
        and len(parts) == 1
        and type(part := parts[0]) is dict
        and len(part) == 1
        and part.get("text")
    )
