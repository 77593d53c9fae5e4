"""Locates tool result text in a request, for secret redaction."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from callgate.wire.fields import coerce_string

ResultField = tuple[Any, str | int]
"""An object or list, and the key of the text or JSON value that a tool returned."""

# The provider interprets these fields of a content part, and rejects the request if one is modified.
_NOT_TEXT = frozenset(
    {"type", "cache_control", "media_type", "tool_name", "file_id", "encrypted_content"}
    | {"image_url", "video_url", "audio_url", "file_url", "file_data", "input_audio"}
)
_PART_TYPES = frozenset(
    {"text", "input_text", "output_text", "search_result", "tool_reference", "encrypted_content"}
    | {"image", "input_image", "image_url", "audio", "input_audio", "audio_url", "video", "input_video", "video_url"}
    | {"document", "file", "input_file"}
)


def find_result_fields(holder: Any, key: str | int) -> Iterable[ResultField]:
    """Returns the fields of the result `holder[key]`: a string, a list of typed parts, or any other JSON value."""
    content = holder[key]
    if isinstance(content, list) and any(map(_is_content_part, content)):
        return find_text_fields(holder, key)
    return () if content is None else ((holder, key),)


def _is_content_part(item: object) -> bool:
    """Distinguishes an API's content part from a data row that has a `type` column."""
    return isinstance(item, dict) and coerce_string(item.get("type")) in _PART_TYPES


def find_text_fields(holder: Any, key: str | int, not_text: Container[str] = _NOT_TEXT) -> Iterator[ResultField]:
    """Yields every string at any depth, so that unknown part types are covered. Skips encoded media."""
    value = holder[key]
    if isinstance(value, str):
        yield holder, key
    elif isinstance(value, list):
        for index in range(len(value)):
            yield from find_text_fields(value, index, not_text)
    elif isinstance(value, dict) and not (key == "source" and coerce_string(value.get("type")) in ("base64", "url")):
        for name in value:
            if name not in not_text:
                yield from find_text_fields(value, name, not_text)
