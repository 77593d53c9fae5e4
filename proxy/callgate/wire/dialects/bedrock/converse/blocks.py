"""Content blocks and their stream events.

A block is an object whose single key is its kind. Events use the same representation, as in AWS's SDKs:
`{"contentBlockStop": {"contentBlockIndex": 0}}`.
"""

from callgate.strict_json import Json, MalformedInputError

START = "contentBlockStart"
DELTA = "contentBlockDelta"
STOP = "contentBlockStop"
BLOCK_EVENTS = (DELTA, START, STOP)
INDEX = "contentBlockIndex"

NON_CALL_KINDS = frozenset(
    {"text", "reasoningContent", "citationsContent", "guardContent", "cachePoint", "searchResult", "toolResult"}
    | {"image", "document", "video", "audio"}
)


def get_block_kind(block: Json) -> str | None:
    """Returns the kind of a block, start or delta, or None if it is empty."""
    kinds = [key for key, value in block.items() if value is not None and key != "__type"]
    if len(kinds) > 1:
        raise MalformedInputError("a block of two kinds")
    return kinds[0] if kinds else None


def build_block_events(index: int, start: Json | None, *deltas: Json) -> list[Json]:
    """Returns the events of one block. `start` is None for a text block."""
    starts = [{START: {INDEX: index, "start": start}}] if start else []
    return [*starts, *({DELTA: {INDEX: index, "delta": delta}} for delta in deltas), {STOP: {INDEX: index}}]
