"""Identifies the Interactions events that contain only one text or argument fragment."""

from callgate.strict_json import Json
from callgate.wire.coalescing.deltas import DeltaSpec, FragmentField
from callgate.wire.fields import coerce_object, coerce_string

DELTA_KEYS = frozenset({"event_type", "event_id", "index", "delta"})
FRAGMENT_KEYS = {"text": "text", "arguments_delta": "arguments"}


def find_fragment(event: Json) -> FragmentField | None:
    if event.get("event_type") != "step.delta" or not DELTA_KEYS.issuperset(event):
        return None
    delta = coerce_object(event.get("delta"))
    key = FRAGMENT_KEYS.get(coerce_string(delta.get("type")))
    if key and len(delta) == 2 and type(delta.get(key)) is str:
        return FragmentField(("delta", key), is_arguments=key == "arguments")
    return None


DELTAS = DeltaSpec(find_fragment, (("event_id",),))
