"""Serializes a released call, so that every copy that the client receives equals the authorized item."""

from collections.abc import Iterator

from callgate.strict_json import Json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.fields import coerce_string

# Item type -> the key of its argument text.
TEXT_KEYS = {"function_call": "arguments", "custom_tool_call": "input", "mcp_approval_request": "arguments"}
# Item type -> the event family that streams its argument text.
EVENT_FAMILIES = {"function_call": "function_call_arguments", "custom_tool_call": "custom_tool_call_input"}


def build_call_item(partial_call: PartialToolCall) -> Json:
    key = TEXT_KEYS.get(coerce_string(partial_call.fields.get("type")))
    return partial_call.fields | ({key: partial_call.call.text} if key else {})


def build_call_events(partial_call: PartialToolCall, index: int, first_event: Json) -> Iterator[Json]:
    """Yields all events of the call, preserving the sibling fields of `first_event`."""
    item = build_call_item(partial_call)
    kind = coerce_string(item.get("type"))
    family = EVENT_FAMILIES.get(kind)
    opening = dict(item)
    if "status" in item:
        opening["status"] = "in_progress"
    if family:
        opening[TEXT_KEYS[kind]] = ""
    yield first_event | {"type": "response.output_item.added", "output_index": index, "item": opening}
    if family:
        reference = {"item_id": item.get("id") or partial_call.id, "output_index": index}
        text = partial_call.call.text
        yield {"type": f"response.{family}.delta", **reference, "delta": text}
        yield {"type": f"response.{family}.done", **reference, "name": item["name"], TEXT_KEYS[kind]: text}
    yield first_event | {"type": "response.output_item.done", "output_index": index, "item": item}
