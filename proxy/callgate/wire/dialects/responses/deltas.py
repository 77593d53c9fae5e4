"""Identifies the Responses events that contain only one text or argument fragment."""

from callgate.strict_json import Json
from callgate.wire.coalescing.deltas import DeltaSpec, FragmentField
from callgate.wire.fields import coerce_string

VARIABLE_KEYS = ("sequence_number", "item_id", "obfuscation", "stream_id")
DELTA_KEYS = frozenset(
    {"type", "delta", "logprobs", "output_index", "content_index", "summary_index", "command_index", *VARIABLE_KEYS}
)
# The item decides whether the reader consumes a delta, whatever its type.
DELTA = FragmentField(("delta",), is_arguments=True)


def find_fragment(event: Json) -> FragmentField | None:
    if not DELTA_KEYS.issuperset(event) or event.get("logprobs") or type(event.get("delta")) is not str:
        return None
    # Without `output_index`, the reader finds the item by `item_id`, which is variable.
    return (
        DELTA
        if coerce_string(event.get("type")).endswith(".delta") and type(event.get("output_index")) is int
        else None
    )


DELTAS = DeltaSpec(find_fragment, tuple((key,) for key in VARIABLE_KEYS))
