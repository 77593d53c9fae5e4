"""The record type, its size limits, and the markers for truncated and masked values."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

FORMAT = 1
MAX_NAMES = 64
MAX_MESSAGE_LENGTH = 1000
MAX_NAME_LENGTH = 256  # Longer names and ids are truncated. The APIs allow 64 to 128 characters.
MAX_INLINE_BYTES = 32 * 2**10  # More content than this is hashed, masked and rendered off the event loop.
RECORD_PREFIX = b'{"type":"'
MASK = "[masked]"

Record = dict[str, Any]


def truncate_text(text: str, length: int = MAX_NAME_LENGTH) -> str:
    return text if len(text) <= length else text[:length] + "…"


def is_truncated(text: str) -> bool:
    """Returns whether `text` was truncated, or is the marker that ends a truncated list."""
    return text == "…" or len(text) > MAX_NAME_LENGTH


def truncate_optional_text(text: str | None) -> str | None:
    return truncate_text(text) if text else None


def truncate_names(names: Sequence[str] | Mapping[str, Any]) -> list[str]:
    return [truncate_text(name) for name in itertools.islice(names, MAX_NAMES)] + ["…"] * (len(names) > MAX_NAMES)


def truncate_value(value: Any) -> Any:
    """Truncates every string and container in `value`. Error details can contain model-generated names."""
    if isinstance(value, dict):
        members = itertools.islice(value.items(), MAX_NAMES)
        return {truncate_text(str(key)): truncate_value(item) for key, item in members}
    if isinstance(value, list | tuple):
        return [truncate_value(item) for item in value[:MAX_NAMES]]
    return truncate_text(value, MAX_MESSAGE_LENGTH) if isinstance(value, str) else value
