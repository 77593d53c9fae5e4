"""Extracts every copy of every call from an Interactions response. Only `event_type` determines an event's meaning."""

from collections.abc import Iterable
from typing import Any

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError
from callgate.wire.buffer import BOOKKEEPING_BYTES, PartialToolCall
from callgate.wire.dialects.interactions import steps
from callgate.wire.dialects.interactions.calls import CallStep
from callgate.wire.dialects.interactions.request import InteractionsRequest
from callgate.wire.errors import ProviderError, is_error
from callgate.wire.fields import coerce_object, coerce_string, get_index, get_object, get_objects, get_string, omit_keys
from callgate.wire.reader import CONSUMED, EDITED, UNCHANGED, ReadResult, ResponseReader, get_event_type, require_index
from callgate.wire.request import format_hosted_name
from callgate.wire.usage import Usage, sum_tokens

CREATED = "interaction.created"
STATUS_UPDATE = "interaction.status_update"
COMPLETED = "interaction.completed"
# Maps each event type to the only key that may contain a call.
CALL_KEY_BY_EVENT_TYPE = {"step.start": "step", "step.delta": "delta", CREATED: "interaction", COMPLETED: "interaction"}
STEP_LISTS = ("steps", "outputs")
RUNNING = (None, "queued", "in_progress")
QUALIFYING = ("requires_action", "requires_continuation", "completed")
BEGINS_MID_CALL = "The stream resumes inside a call, which cannot be judged in part. Fetch it from its start."


class InteractionsReader(ResponseReader[InteractionsRequest]):
    BODY_KEYS = frozenset({*STEP_LISTS, "input", "tools", "response_format"})
    EVENT_KEYS = frozenset({"event_type", "event_id", "index", *CALL_KEY_BY_EVENT_TYPE.values()})
    NESTED_BODY_KEY = "interaction"
    TYPE_KEY = "event_type"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.calls: dict[PartialToolCall, CallStep] = {}
        self._calls_by_index: dict[int, CallStep] = {}
        self._other_indexes: set[int] = set()
        # The steps do not report everything that an agent or a sandbox has read.
        self.hosted = {tool.name for tool in self.request.hosted} & {"hosted:agent", "hosted:environment"}

    def read_event(self, event: Json) -> ReadResult:
        if (is_error(event) and (self.streamed or "status" not in event)) or event.get("event_type") == "error":
            raise ProviderError(event)
        if not self.streamed:
            return self._read_interaction(event, final=True)
        kind = get_event_type(event, "event_type")
        call_key = CALL_KEY_BY_EVENT_TYPE.get(kind)
        if "type" in event and event["type"] in steps.CALL_TYPES:
            raise _build_misplaced_call_error()
        for key, value in event.items():
            if key != call_key and type(value) in (dict, list) and steps.contains_call(value):
                raise _build_misplaced_call_error()
        match kind:
            case "step.delta":
                return self._read_delta(event)
            case "step.start":
                return self._read_start(event)
            case "interaction.created" | "interaction.completed":
                self.ended = kind == COMPLETED
                return self._read_interaction(get_object(event, "interaction"), final=self.ended)
        return self._read_other_event(event, kind)

    def _read_start(self, event: Json) -> ReadResult:
        index = require_index(event)
        step = get_object(event, "step")
        is_call = self._is_call(step)
        if index in self._calls_by_index or (is_call and index in self._other_indexes):
            raise MalformedInputError("a call that shares its index with another step")
        if not is_call:
            self._other_indexes.add(index)
            self._record_hosted_call(index, step)
            self.buffer.count_bytes(BOOKKEEPING_BYTES)
            return UNCHANGED
        call = self._calls_by_index[index] = self._open_call(step)
        self.stop_reason = None  # A status that precedes a call does not apply to it.
        call.partial_call.index = index
        event["step"] = call.partial_call
        return EDITED

    def _read_delta(self, event: Json) -> ReadResult:
        index = require_index(event)
        delta = get_object(event, "delta")
        self.delta_count += 1
        if call := self._calls_by_index.get(index):
            if delta:
                call.add_delta(event)
            return CONSUMED
        kind = get_string(delta, "type")
        is_known = kind in steps.CONTENT_DELTAS or kind == "function_result" or self._is_run_by_provider(kind)
        if not is_known and index not in self._other_indexes:
            raise ProxyError("tool_call_incomplete", BEGINS_MID_CALL)
        # Fast path: a plain text delta needs no scan.
        if kind != "text" or len(delta) > 2 or type(delta.get("text")) is not str:
            _reject_nested_calls(delta)
            self._record_hosted_call(index, delta)
        return UNCHANGED

    def _read_other_event(self, event: Json, kind: str) -> ReadResult:
        self.usage = coerce_object(event.get("usage")) or self.usage
        if kind == STATUS_UPDATE:
            self.stop_reason = coerce_string(event.get("status")) or None
        index = require_index(event) if kind == "step.stop" else get_index(event, "index")
        call = None if index is None else self._calls_by_index.get(index)
        if call and kind != "step.stop":
            return CONSUMED  # An event of unknown type could modify the call.
        if call:
            call.close_step()
        return UNCHANGED

    def _read_interaction(self, interaction: Json, *, final: bool) -> ReadResult:
        self.id = coerce_string(interaction.get("id")) or self.id
        self.model = interaction.get("model") or self.model
        self.usage = coerce_object(interaction.get("usage")) or self.usage
        if final:
            self.stop_reason = coerce_string(interaction.get("status")) or None
        # The tool schemas and the echoed input originate from the client.
        if steps.contains_call(omit_keys(interaction, *STEP_LISTS, "input", "tools", "response_format")):
            raise _build_misplaced_call_error()
        result = UNCHANGED
        if steps.contains_call(given := interaction.get("input")):
            # Calls of earlier turns are not authorized with this response, so they are removed.
            input_steps = given if type(given) is list else []
            interaction["input"] = [step for step in input_steps if not steps.contains_call(step)]
            result = EDITED
        streamed = {partial_call.id: call for partial_call, call in self.calls.items() if partial_call.id}
        for key in STEP_LISTS:
            entries: list[Any] = get_objects(interaction, key)
            for entry_index, step in enumerate(entries):
                if self._is_call(step):
                    call = streamed.pop(get_string(step, "id"), None) or self._add_complete_call(step)
                    entries[entry_index] = call.partial_call
                    result = EDITED
                elif not self._other_indexes:  # Otherwise the step was already streamed.
                    self._record_hosted_call(entry_index, step)
        return result

    def _open_call(self, step: Json) -> CallStep:
        is_function = step.get("type") == "function_call"
        if steps.contains_call(list((omit_keys(step, "arguments") if is_function else step).values())):
            raise _build_misplaced_call_error()
        call = CallStep(self.buffer, step)
        self.calls[call.partial_call] = call
        return call

    def _add_complete_call(self, step: Json) -> CallStep:
        call = self._open_call(step)
        call.close_step()
        return call

    def _is_call(self, step: Json) -> bool:
        """Returns whether `step` is a call. Otherwise rejects nested calls and records a provider-run tool."""
        kind = get_string(step, "type")
        if kind not in steps.NOT_CALLS and not self._is_run_by_provider(kind):
            return True
        _reject_nested_calls(step)
        return False

    def _record_hosted_call(self, index: int, step: Json) -> None:
        kind = get_string(step, "type")
        if kind.endswith("_call") and (tool := steps.get_provider_tool(kind, self.request.provider_run)):
            mcp = (step.get("server_name"), step.get("name")) if tool == "mcp" else ("", "")
            self.hosted_calls.add_call(index, tool, step.get("arguments"), id=step.get("id"), mcp=mcp)

    def _is_run_by_provider(self, kind: str) -> bool:
        tool = steps.get_provider_tool(kind, self.request.provider_run)
        if tool:
            self.hosted.add(format_hosted_name(tool))
        return bool(tool)

    def read_done_marker(self) -> None:
        """Treats `[DONE]` as the terminal event if the interaction has a final status."""
        if self.stop_reason in RUNNING:
            raise self.build_truncation_error()
        self.ended = True

    def validate_calls(self) -> None:
        unfinished = self.request.background and self.stop_reason in ("queued", "in_progress", "cancelled")
        for partial_call in self.buffer.partial_calls:
            partial_call.dropped = unfinished
            self.check_finish_reason(partial_call, self.stop_reason, QUALIFYING)

    def write_event(self, event: Json) -> Iterable[Json]:
        if not self.calls:
            return (event,)
        if not self.streamed or CALL_KEY_BY_EVENT_TYPE.get(event["event_type"]) == "interaction":
            interaction = get_object(event, "interaction") if self.streamed else event
            for key in filter(interaction.get, STEP_LISTS):
                interaction[key] = self.render_placeholders(interaction[key])
            return (event,)
        index = event.get("index")
        if index is None:
            return (event,)
        call = self._calls_by_index.get(index)
        if call and call.partial_call.dropped:
            return ()
        events = call.build_events(event) if call and event.get("step") is call.partial_call else [event]
        return [each | {"index": self.get_client_index(index)} for each in events]

    @property
    def client_step_count(self) -> int:
        """The number of indexes that the client has received, after all calls are withheld."""
        return self.get_client_index(max(self._other_indexes)) + 1 if self._other_indexes else 0

    def render_call(self, partial_call: PartialToolCall) -> Json:
        return self.calls[partial_call].render_step()

    def parse_usage(self) -> Usage:
        return Usage(
            input_tokens=sum_tokens(self.usage.get("total_input_tokens"), self.usage.get("total_tool_use_tokens")),
            output_tokens=sum_tokens(self.usage.get("total_output_tokens"), self.usage.get("total_thought_tokens")),
            cached_tokens=sum_tokens(self.usage.get("total_cached_tokens")),
        )


def _reject_nested_calls(part: Json) -> None:
    """Rejects nested calls, except in `arguments` and `result`, which are arbitrary JSON that no client executes."""
    if steps.contains_call(omit_keys(part, "arguments", "result")):
        raise _build_misplaced_call_error()


def _build_misplaced_call_error() -> MalformedInputError:
    return MalformedInputError("a tool call in a field that the event type does not define")
