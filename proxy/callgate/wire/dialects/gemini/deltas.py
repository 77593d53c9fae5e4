"""Identifies the generateContent events that contain only one fragment of text or of a string argument."""

from callgate.strict_json import Json
from callgate.wire.coalescing.deltas import DeltaSpec, FragmentField
from callgate.wire.dialects.gemini.parts import TEXT_KEYS
from callgate.wire.dialects.gemini.reader import PLAIN_CANDIDATE, GeminiReader
from callgate.wire.fields import coerce_object, coerce_single_object

PART = ("candidates", 0, "content", "parts", 0)
TEXT = FragmentField((*PART, "text"), is_arguments=False)
ARGUMENTS = FragmentField((*PART, "functionCall", "partialArgs", 0, "stringValue"), is_arguments=True)


def find_fragment(event: Json) -> FragmentField | None:
    candidate = coerce_single_object(event.get("candidates"))
    if not (GeminiReader.EVENT_KEYS.issuperset(event) and PLAIN_CANDIDATE.issuperset(candidate)):
        return None
    part = coerce_single_object(coerce_object(candidate.get("content")).get("parts"))
    if TEXT_KEYS.issuperset(part) and type(part.get("text")) is str:
        return TEXT
    call = coerce_object(part.get("functionCall"))
    fragment = coerce_single_object(call.get("partialArgs"))
    is_only_string = (
        len(part) == 1
        and call.keys() == {"partialArgs", "willContinue"}
        and fragment.keys() == {"jsonPath", "stringValue", "willContinue"}
        and type(fragment["stringValue"]) is str
    )
    return ARGUMENTS if is_only_string and call["willContinue"] else None


# Each argument has its own `jsonPath`, and safety scores may differ in each event.
DELTAS = DeltaSpec(find_fragment, (("usageMetadata",), ("responseId",), ("createTime",)), requires_repeat=True)
