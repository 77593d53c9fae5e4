"""Locates the tool results in a Converse or CountTokens request."""

import base64
from collections.abc import Iterator

from callgate.strict_json import Json, MalformedInputError
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string
from callgate.wire.results import ResultField, find_text_fields

TEXT_FORMATS = ("txt", "md", "csv", "html")
# Bedrock interprets these fields, and rejects the request if one is modified.
_NOT_TEXT = ("bytes", "format", "name", "s3Location")


class EncodedText:
    """A view of an object's base64 fields as decoded text, for redaction."""

    def __init__(self, holder: Json) -> None:
        self._holder = holder

    def __getitem__(self, key: str) -> str:
        try:
            return base64.b64decode(coerce_string(self._holder.get(key))).decode(errors="replace")
        except ValueError:
            raise MalformedInputError(f"`{key}` that is not base64") from None

    def __setitem__(self, key: str, text: str) -> None:
        self._holder[key] = base64.b64encode(text.encode()).decode()


def find_tool_results(body: Json) -> Iterator[ResultField]:
    counted = coerce_object(body.get("input"))
    if invoke := coerce_object(counted.get("invokeModel")):
        # The request is only token-counted, so redacting the entire body is harmless.
        yield EncodedText(invoke), "body"
    for request in (body, coerce_object(counted.get("converse"))):
        for item in coerce_objects(request.get("messages")):
            for block in coerce_objects(item.get("content")):
                for part in coerce_objects(coerce_object(block.get("toolResult")).get("content")):
                    yield from _find_part_fields(part)


def _find_part_fields(part: Json) -> Iterator[ResultField]:
    for kind, value in part.items():
        if kind == "json":
            yield part, kind
        else:
            yield from find_text_fields(part, kind, _NOT_TEXT)
        # The SDKs base64-encode a document even if it is plain text.
        if kind == "document" and coerce_object(value).get("format") in TEXT_FORMATS:
            yield EncodedText(coerce_object(value.get("source"))), "bytes"
