"""Extracts the calls from a Chat Completions response, and reinserts them as complete calls."""

from collections.abc import Iterable
from typing import Any

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.chat.choice import LEGACY, Choice, has_call
from callgate.wire.dialects.chat.request import ChatRequest
from callgate.wire.errors import LENIENT_HINT, ProviderError, build_truncation_error, is_error, strip_calls
from callgate.wire.fields import (
    coerce_object,
    coerce_objects,
    coerce_string,
    get_index,
    get_object,
    get_objects,
    get_string,
    has_value,
    to_text,
)
from callgate.wire.reader import CONSUMED, EDITED, UNCHANGED, ReadResult, ResponseReader
from callgate.wire.usage import Usage, parse_openai_usage, sum_tokens

MAX_CHOICES = 1024
SEARCH_TRACES = frozenset({"executed_tools", "annotations", "citations", "search_results"})
# Fields that every chunk of a stream repeats, and padding.
ENVELOPE = frozenset(
    {"choices", "id", "object", "created", "model", "provider"}
    | {"system_fingerprint", "service_tier", "obfuscation", "p"}
)
CHOICE_FRAME = frozenset({"index", "delta"})
ROLE = frozenset({"role"})
TEXTS = ("content", "reasoning_content", "reasoning", "reasoning_text")
PLAIN_DELTA = frozenset({"role", *TEXTS})


class ChatReader(ResponseReader[ChatRequest]):
    BODY_KEYS = EVENT_KEYS = ENVELOPE | {"usage"}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.key = "delta" if self.streamed else "message"
        self.choices: dict[int, Choice] = {}
        self.head: Json = {}  # Generated chunks reuse the first chunk's id and model.
        self.hosted = {tool.name for tool in self.request.hosted}  # A response may not report their execution.
        self.client_detail_count = 0  # The number of `reasoning_details` blocks that the client has.

    def read_event(self, event: Json) -> ReadResult:
        if is_error(event):
            raise ProviderError(event)
        if not self.model:
            self.model = event.get("model")
            self.head = {key: event[key] for key in ("id", "object", "created", "model") if key in event}
        self.usage = coerce_object(event.get("usage")) or self.usage
        choices = get_objects(event, "choices")
        edited = False
        for entry_index, choice in enumerate(choices):
            edited |= self._read_choice(choice, entry_index)
        self._record_hosted_calls(event)
        if not edited:
            return UNCHANGED
        is_consumed = self.streamed and self.buffer.partial_calls and not _has_remaining_content(event, choices)
        return CONSUMED if is_consumed else EDITED

    def _read_choice(self, raw_choice: Json, entry_index: int) -> bool:
        """Returns whether the choice was modified."""
        index = self._get_choice_index(raw_choice, entry_index)
        if index >= MAX_CHOICES:
            raise MalformedInputError(f"more than {MAX_CHOICES} choices")
        misplaced = raw_choice.get("message" if self.streamed else "delta")
        if misplaced and has_call(coerce_object(misplaced)):
            raise MalformedInputError("a tool call in a field that the event type does not define")
        if index not in self.choices:
            self.choices[index] = Choice(self.buffer, index, streamed=self.streamed, lenient=self.lenient)
        choice = self.choices[index]
        part = get_object(raw_choice, self.key)
        self._record_hosted_calls(part)
        self.delta_count += has_value(part, besides=ROLE)
        self.has_text = self.has_text or bool(part.get("content"))
        holds_call = has_call(part)
        if holds_call:
            choice.extract_calls(part)
        if "reasoning_details" in part and not self.buffer.partial_calls:
            for detail in coerce_objects(part["reasoning_details"]):
                if (detail_index := sum_tokens(detail.get("index"))) is not None:
                    self.client_detail_count = max(self.client_detail_count, detail_index + 1)
        failed = bool(raw_choice.get("error"))
        if failed:
            raw_choice["error"] = strip_calls(raw_choice["error"])
        if reason := "error" if raw_choice.get("error") else get_string(raw_choice, "finish_reason"):
            self.stop_reason = reason
            choice.reason = reason
            choice.late = False
        return holds_call or failed

    def _record_hosted_calls(self, holder: Json) -> None:
        if not SEARCH_TRACES.isdisjoint(holder) and any(map(holder.get, SEARCH_TRACES)):
            self.hosted.add("hosted:web_search")
            executed_tools = coerce_objects(holder.get("executed_tools"))
            for tool in executed_tools:
                kind, arguments = coerce_string(tool.get("type")), to_text(tool.get("arguments"))
                # A stream repeats a call with its output, and reuses its `index` for later calls.
                self.hosted_calls.add_call(hash((kind, arguments)), kind or "unknown", arguments)
            if not executed_tools:
                self.hosted_calls.add_call("search", "web_search", None)

    def _get_choice_index(self, choice: Json, entry_index: int) -> int:
        return (get_index(choice, "index") or 0) if self.streamed else entry_index

    def read_done_marker(self) -> None:
        self.ended = True

    @property
    def _is_finished(self) -> bool:
        return bool(self.choices) and all(choice.reason and not choice.late for choice in self.choices.values())

    @property
    def may_end(self) -> bool:
        return self._is_finished and (self.lenient or not self.buffer.partial_calls)

    def build_truncation_error(self) -> ProxyError:
        return build_truncation_error(LENIENT_HINT if self._is_finished else "")

    def validate_calls(self) -> None:
        qualifying = ("tool_calls", LEGACY, *(("stop",) if self.request.forces_tool else ()))
        for serial, partial_call in enumerate(self.buffer.partial_calls):
            choice = self.choices[partial_call.choice]
            if partial_call is not choice.legacy and not partial_call.id:
                if self.lenient:
                    partial_call.id = self.generate_call_id(serial)
                else:
                    partial_call.rejection_reason = f"it has no id.{LENIENT_HINT}"
            choice.finalize_unnamed_call(partial_call)
            self.check_finish_reason(partial_call, choice.reason, qualifying, late=choice.late)

    def write_event(self, event: Json) -> Iterable[Json]:
        if self.buffer.partial_calls:
            for entry_index, choice in enumerate(get_objects(event, "choices")):
                self.choices[self._get_choice_index(choice, entry_index)].restore_calls(get_object(choice, self.key))
        return (event,)

    def render_call(self, partial_call: PartialToolCall) -> Json:
        return self.choices[partial_call.choice].render_call(partial_call)

    def parse_usage(self) -> Usage:
        return parse_openai_usage(self.usage, "prompt_tokens", "completion_tokens")


def _has_remaining_content(event: Json, choices: list[Json]) -> bool:
    """Returns whether `event` has content left to forward after its call fragments were removed."""
    return has_value(event, besides=ENVELOPE) or any(
        has_value(choice, besides=CHOICE_FRAME) or has_value(get_object(choice, "delta"), besides=ROLE)
        for choice in choices
    )
