"""Identifies the Ollama events that contain only one text fragment."""

from callgate.strict_json import Json
from callgate.wire.coalescing.deltas import DeltaSpec, FragmentField
from callgate.wire.dialects.ollama.reader import OllamaReader
from callgate.wire.dialects.ollama.retry import TEXT_KEYS
from callgate.wire.fields import coerce_object


def find_fragment(event: Json) -> FragmentField | None:
    if event.get("done") or not OllamaReader.EVENT_KEYS.issuperset(event):
        return None
    match [(key, value) for key, value in coerce_object(event.get("message")).items() if value and key != "role"]:
        case [(key, str())] if key in TEXT_KEYS:
            return FragmentField(("message", key), is_arguments=False)
    return None


DELTAS = DeltaSpec(find_fragment, (("created_at",),))
