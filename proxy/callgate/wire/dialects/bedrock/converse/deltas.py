"""Identifies the ConverseStream events that contain only one text or argument fragment."""

from callgate.strict_json import Json
from callgate.wire.coalescing.deltas import DeltaSpec, FragmentField
from callgate.wire.dialects.bedrock.converse.blocks import DELTA, INDEX
from callgate.wire.dialects.bedrock.eventstream import decode_event_message

DELTA_NAME = DELTA.encode()
PAYLOAD_KEYS = frozenset({INDEX, "delta", "p"})


def find_fragment(event: Json) -> FragmentField | None:
    payload = event[DELTA]
    if not PAYLOAD_KEYS.issuperset(payload):
        return None
    match payload.get("delta"):
        case {"text": str(), **others} if not others:
            return FragmentField((DELTA, "delta", "text"), is_arguments=False)
        case {"reasoningContent": {"text": str(), **inner}, **others} if not (inner or others):
            return FragmentField((DELTA, "delta", "reasoningContent", "text"), is_arguments=False)
        case {"toolUse": {"input": str(), **inner}, **others} if not (inner or others):
            return FragmentField((DELTA, "delta", "toolUse", "input"), is_arguments=True)
    return None


def decode_message(message: bytes) -> bytes:
    """Returns the event as the reader represents it. Without a payload, the result is not JSON."""
    return b'{"%b":%b}' % (DELTA_NAME, decode_event_message(DELTA_NAME, message))


CONVERSE_DELTAS = DeltaSpec(find_fragment, ((DELTA, "p"),), decode_message)
