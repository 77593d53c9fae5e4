"""Extracts every copy of every call from a Responses response. Only an event's `type` determines its meaning."""

from collections.abc import Iterable
from typing import Any

from callgate.strict_json import Json, MalformedInputError
from callgate.wire.buffer import PartialToolCall
from callgate.wire.dialects.responses import items
from callgate.wire.dialects.responses.calls import EVENT_FAMILIES, build_call_events, build_call_item
from callgate.wire.dialects.responses.request import ResponsesRequest
from callgate.wire.dialects.responses.slots import OutputSlot, OutputSlots
from callgate.wire.errors import ProviderError, is_error
from callgate.wire.fields import coerce_object, coerce_string, get_index, get_object, get_objects, to_text
from callgate.wire.reader import CONSUMED, EDITED, UNCHANGED, ReadResult, ResponseReader, get_event_type
from callgate.wire.request import format_hosted_name
from callgate.wire.usage import Usage, parse_openai_usage

# Some gateways send `response.done`, as the Realtime API does, and only its `status` gives the outcome.
TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.done")
RESPONSE_EVENTS = frozenset({"response.created", "response.queued", "response.in_progress", *TERMINAL})
ITEM_EVENTS = frozenset({"response.output_item.added", "response.output_item.done"})
# The event families that never contain a call. The family is the segment after `response.` in the type.
CONTENT_FAMILIES = frozenset(
    {"content_part", "output_text", "refusal", "reasoning", "reasoning_text", "reasoning_summary_part"}
    | {"reasoning_summary_text", "audio", "compaction", "metadata", "keepalive", "shell_call_output_content"}
    | {"code_interpreter_call_code", "mcp_call_arguments", *items.PROVIDER_RUN}
)
ECHOED_ITEMS = ("instructions", "input")
UNFINISHED = ("queued", "in_progress", "cancelled")


class ResponsesReader(ResponseReader[ResponsesRequest]):
    BODY_KEYS = frozenset({"output", *ECHOED_ITEMS, "tools", "tool_choice", "text", "prompt", "metadata"})
    EVENT_KEYS = frozenset(
        {"type", "sequence_number", "response", "item", "item_id", "output_index", "content_index", "summary_index"}
        | {"delta", "logprobs", "obfuscation", "stream_id"}
    )
    NESTED_BODY_KEY = "response"
    TYPE_KEY = "type"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._slots = OutputSlots(self.buffer, self.request.hosted_names)
        self.slots = self._slots.by_index
        self.stored = False
        self.call_reasoning_ids: list[str] = []
        self._status: str | None = None

    def read_event(self, event: Json) -> ReadResult:
        if is_error(event) and (self.streamed or "status" not in event):
            raise ProviderError(event)
        if not self.streamed:
            return self._read_response(event, final=True)
        kind = get_event_type(event)
        if kind in ITEM_EVENTS:
            had_misplaced_calls = self._remove_misplaced_output(event)
            result = self._read_item_event(event, done=kind.endswith(".done"))
        elif kind in RESPONSE_EVENTS:
            had_misplaced_calls = self._remove_misplaced_item(event)
            result = self._read_response_event(event, kind)
        else:
            had_misplaced_calls = "item" in event and self._remove_misplaced_item(event)
            had_misplaced_calls |= "response" in event and self._remove_misplaced_output(event)
            result = self._read_other_event(event, kind)
        return EDITED if had_misplaced_calls and result is UNCHANGED else result

    def _remove_misplaced_item(self, event: Json) -> bool:
        """Removes a call under `item` from an event whose type does not define that key. Returns whether it did."""
        item = coerce_object(event.get("item"))
        if item and items.is_call(item, self.request.hosted_names):
            del event["item"]
            return True
        return False

    def _remove_misplaced_output(self, event: Json) -> bool:
        return items.remove_misplaced_calls(coerce_object(event.get("response")), (*ECHOED_ITEMS, "output"))

    def _read_item_event(self, event: Json, *, done: bool) -> ReadResult:
        if event.get("item") is None:
            return CONSUMED
        item = get_object(event, "item")
        slot = self._slots.resolve_event_slot(item, get_index(event, "output_index"), done=done)
        self._record_provider_tool(item, get_index(event, "output_index"))
        was_announced = slot.announced
        slot.announced = True
        if not slot.partial_call:
            slot.closed = done
            return UNCHANGED
        if done:
            self._slots.close_call(slot, slot.partial_call, item)
        elif slot.closed:
            raise MalformedInputError("an item that reopens a finished call")
        if was_announced:
            return CONSUMED
        # This event holds the call's position in the queue, and `write_event` expands it into all of the call's events.
        event["item"] = slot.partial_call
        return EDITED

    def _read_response_event(self, event: Json, kind: str) -> ReadResult:
        self.ended = kind in TERMINAL
        response = get_object(event, "response")
        result = self._read_response(response, final=self.ended)
        if kind == "response.failed":
            raise ProviderError({"error": response.get("error")})
        if self.ended and (kind == "response.incomplete" or not self._status):
            self._status = kind.removeprefix("response.")
            self.stop_reason = self.stop_reason or self._status
        return result

    def _read_other_event(self, event: Json, kind: str) -> ReadResult:
        """Reads a delta or an event of unknown type. Any such event that references a call is consumed."""
        self.delta_count += kind.endswith(".delta")
        family = kind.removeprefix("response.").partition(".")[0]
        index = get_index(event, "output_index")
        item_id = coerce_string(event.get("item_id") or event.get("call_id")) if index is None else ""
        slot = self._slots.find_slot(index, item_id)
        if family not in CONTENT_FAMILIES:
            slot = self._find_fragment_slot(slot, family, index, item_id)
        if not (slot and slot.partial_call):
            return UNCHANGED
        slot.delta_bytes += len(to_text(event.get("delta")).encode())
        slot.partial_call.count_bytes(0, slot.delta_bytes)
        return CONSUMED

    def _find_fragment_slot(
        self, slot: OutputSlot | None, family: str, index: int | None, item_id: str
    ) -> OutputSlot | None:
        """Returns the slot of an event that may contain a call fragment, or None if it references no item."""
        names_a_call = "_call" in family
        if not slot and index is None:
            slot = self._slots.get_open_slot()
        if not slot and (names_a_call or item_id or index is not None):
            slot = self._slots.open_unannounced_call(index)
        # Only events of provider-run calls are forwarded, such as `shell_call_command` for a hosted `shell_call`.
        if names_a_call and slot and not slot.partial_call and not (slot.kind and family.startswith(slot.kind)):
            raise MalformedInputError("a call's arguments for a non-call item")
        return slot

    def _read_response(self, response: Json, *, final: bool) -> ReadResult:
        self.id = coerce_string(response.get("id")) or self.id
        self.model = response.get("model") or self.model
        self.usage = coerce_object(response.get("usage")) or self.usage
        self.stored = self.stored or response.get("store") is True
        if final:
            self._status = coerce_string(response.get("status")) or None
            details = coerce_object(response.get("incomplete_details"))
            self.stop_reason = coerce_string(details.get("reason")) or self._status
        output: list[Any] = get_objects(response, "output")
        calls: set[OutputSlot] = set()
        for entry_index, item in enumerate(output):
            self._record_provider_tool(item, entry_index)
            slot = self._slots.resolve_output_slot(item, entry_index, calls, streamed=self.streamed)
            if slot and slot.partial_call:
                calls.add(slot)
                output[entry_index] = slot.partial_call
                if final:
                    self._slots.close_call(slot, slot.partial_call, item)
        self.call_reasoning_ids = _find_call_reasoning_ids(output)
        had_misplaced_calls = items.remove_misplaced_calls(response, ECHOED_ITEMS)
        return EDITED if calls or had_misplaced_calls else UNCHANGED

    def _record_provider_tool(self, item: Json, index: int | None) -> None:
        if tool := items.get_provider_tool(item, self.request.hosted_names):
            self.hosted.add(format_hosted_name(tool))
            if item["type"] != "mcp_list_tools":
                call_id = items.get_call_id(item)
                mcp = (item.get("server_label"), item.get("name")) if tool == "mcp" else ("", "")
                self.hosted_calls.add_call(
                    call_id or index, tool, items.get_hosted_arguments(item), id=call_id, mcp=mcp
                )

    def validate_calls(self) -> None:
        unfinished = self._status in UNFINISHED and self.request.background
        for partial_call, slot in self._slots.by_call.items():
            partial_call.dropped = unfinished
            if not slot.closed:
                partial_call.rejection_reason = "its item was never finished."
            if not (self.request.compacts and self._status is None):
                self.check_finish_reason(partial_call, self._status, ("completed",))

    def build_id_fields(self, partial_call: PartialToolCall, call_id: str) -> Json | None:
        if coerce_string(partial_call.fields.get("type")) not in EVENT_FAMILIES:
            return None
        return {"call_id": call_id} | ({"id": f"fc_{call_id}"} if "id" in partial_call.fields else {})

    def write_event(self, event: Json) -> Iterable[Json]:
        if not self.buffer.partial_calls:
            return (event,)
        if isinstance(partial_call := event.get("item"), PartialToolCall):
            slot = self._slots.by_call[partial_call]
            return () if partial_call.dropped else build_call_events(partial_call, slot.index, event)
        if not self.streamed or event["type"] in RESPONSE_EVENTS:
            response = get_object(event, "response") if self.streamed else event
            if response.get("output"):
                response["output"] = self.render_placeholders(response["output"])
        elif type(index := event.get("output_index")) is int:
            event["output_index"] = self.get_client_index(index)
        return (event,)

    def render_call(self, partial_call: PartialToolCall) -> Json:
        return build_call_item(partial_call)

    def can_replace_arguments(self, partial_call: PartialToolCall) -> bool:
        return partial_call.fields.get("type") == "function_call"

    def parse_usage(self) -> Usage:
        return parse_openai_usage(self.usage, "input_tokens", "output_tokens")


def _find_call_reasoning_ids(output: list[Any]) -> list[str]:
    """Returns the ids of the consecutive reasoning items that directly precede a call.

    OpenAI rejects such an item in a request without its call, so a retry must track them.
    """
    ids = []
    before_call = False
    for entry in reversed(output):
        if isinstance(entry, PartialToolCall) or entry.get("type") != "reasoning":
            before_call = isinstance(entry, PartialToolCall)
        elif before_call and coerce_string(entry.get("id")):
            ids.append(entry["id"])
    return ids
