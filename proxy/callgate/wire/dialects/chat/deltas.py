"""Identifies the Chat Completions chunks that contain only one text or argument fragment.

Many servers serialize every field, so an empty field is treated as absent.
"""

from callgate.strict_json import Json
from callgate.wire.coalescing.deltas import DeltaSpec, FragmentField
from callgate.wire.dialects.chat.reader import CHOICE_FRAME, ENVELOPE, TEXTS
from callgate.wire.fields import coerce_object, coerce_single_object, has_value

ARGUMENTS = FragmentField(("choices", 0, "delta", "tool_calls", 0, "function", "arguments"), is_arguments=True)
FRAGMENT_KEYS = frozenset({"index", "id", "type", "function"})
FUNCTION_KEYS = frozenset({"name", "arguments"})


def find_fragment(chunk: Json) -> FragmentField | None:
    delta = _get_single_delta(chunk)
    populated_keys = [key for key, value in delta.items() if value and key != "role"]
    if populated_keys == ["tool_calls"]:
        return ARGUMENTS if _is_only_arguments(delta["tool_calls"]) else None
    if len(populated_keys) == 1 and populated_keys[0] in TEXTS and type(delta[populated_keys[0]]) is str:
        return FragmentField(("choices", 0, "delta", populated_keys[0]), is_arguments=False)
    return None


def _get_single_delta(chunk: Json) -> Json:
    """Returns the delta of the only choice, or an empty dict if `chunk` has any other content."""
    if not chunk.get("model"):
        return {}  # The reader stores each chunk's id until the model is known, so the id cannot vary.
    choice = coerce_single_object(chunk.get("choices"))
    if has_value(chunk, besides=ENVELOPE) or has_value(choice, besides=CHOICE_FRAME):
        return {}
    return coerce_object(choice.get("delta"))


def _is_only_arguments(fragments: object) -> bool:
    fragment = coerce_single_object(fragments)
    function = coerce_object(fragment.get("function"))
    if not (FRAGMENT_KEYS.issuperset(fragment) and FUNCTION_KEYS.issuperset(function)):
        return False
    return not (fragment.get("id") or function.get("name")) and type(function.get("arguments")) is str


DELTAS = DeltaSpec(find_fragment, (("id",), ("created",), ("system_fingerprint",), ("obfuscation",), ("p",)))
