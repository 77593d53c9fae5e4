"""Detects tool calls in data that no reader parses.

A route's name does not determine the server's behavior. A pass-through response is therefore scanned as it streams, and
aborted before the chunk that completes a call pattern. The enclosing JSON is then incomplete, so no client parses it.
"""

import re
import zlib
from collections.abc import Iterator

from callgate.errors import ProxyError, build_limit_error
from callgate.strict_json import Json, MalformedInputError, dump_json
from callgate.wire.dialects import DIALECTS

_CALL_PATTERN = re.compile(b"|".join(mark for dialect in DIALECTS for mark in dialect.routing.call_patterns))
# JSON parsers skip whitespace, and those that detect UTF-16 or UTF-32 read zero bytes as part of a character.
_IGNORED = b" \t\r\n\0"
_ESCAPED_LETTER = re.compile(rb"\\u00(2e|[4-7][0-9a-f])", re.IGNORECASE)
_OVERLAP_BYTES = 512  # This exceeds the length of the longest pattern with every letter escaped.
_INFLATE_BYTES = 256 * 1024


class ToolCallDetector:
    def __init__(self, max_bytes: int, *, gzipped: bool, allows_calls: bool = False) -> None:
        self._bytes_left = max_bytes
        self._allows_calls = allows_calls
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 16) if gzipped else None
        self._overlap = b""

    def check_chunk(self, data: bytes) -> None:
        """Raises `ProxyError` unless `data`, the next chunk of the response, may be forwarded."""
        for chunk in self._decompress_chunk(data):
            self._bytes_left -= len(chunk)
            if self._bytes_left < 0:
                raise build_limit_error("reply_bytes", "The reply")
            if not self._allows_calls and self._completes_call_pattern(chunk):
                message = "The provider answered with a tool call on a route that is not gated."
                raise ProxyError("route_refused", message)

    def _completes_call_pattern(self, chunk: bytes) -> bool:
        text = self._overlap + chunk.translate(None, _IGNORED)
        self._overlap = text[-_OVERLAP_BYTES:]
        return bool(_CALL_PATTERN.search(_ESCAPED_LETTER.sub(_unescape_letter, text)))

    def _decompress_chunk(self, data: bytes) -> Iterator[bytes]:
        if not self._inflater:
            yield data
            return
        try:
            while chunk := self._inflater.decompress(data, _INFLATE_BYTES):
                yield chunk
                data = self._inflater.unconsumed_tail
        except zlib.error:
            raise ProxyError("malformed_reply", "The provider sent an invalid gzip stream.") from None
        if self._inflater.unused_data:
            raise ProxyError("malformed_reply", "The provider sent more after the end of its gzip stream.")


def reject_unread_calls(holder: Json, known_keys: frozenset[str]) -> None:
    """Raises MalformedInputError if `holder` has a tool call of any API outside `known_keys`."""
    unread = {key: value for key, value in holder.items() if key not in known_keys}
    if _CALL_PATTERN.search(dump_json(unread)):
        raise MalformedInputError("a tool call outside the fields that this API defines for one")


def _unescape_letter(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)])
