"""Identifies the Messages events that contain only one text or argument fragment."""

from callgate.strict_json import Json
from callgate.wire.coalescing.deltas import DeltaSpec, FragmentField
from callgate.wire.dialects.anthropic.reader import DELTA
from callgate.wire.fields import coerce_object, coerce_string

FRAGMENT_KEYS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


def find_fragment(event: Json) -> FragmentField | None:
    if event.get("type") != DELTA or event.keys() != {"type", "index", "delta"}:
        return None
    delta = coerce_object(event["delta"])
    key = FRAGMENT_KEYS.get(coerce_string(delta.get("type")))
    if key and len(delta) == 2 and type(delta.get(key)) is str:
        return FragmentField(("delta", key), is_arguments=key == "partial_json")
    return None


DELTAS = DeltaSpec(find_fragment)
