"""Decodes and encodes AWS's binary event stream.

A message consists of a prelude (total length, header length and a CRC-32 of both), the headers, the payload, and a
CRC-32 of all preceding bytes. botocore is not used because it has no encoder and no configurable size limit. The tests
compare this module with botocore's decoder.
"""

import functools
import struct
import zlib
from collections.abc import Iterator, Mapping

from callgate.errors import build_limit_error
from callgate.strict_json import Json, MalformedInputError, parse_object
from callgate.wire.errors import ProviderError
from callgate.wire.framing import Frame, Framer

CONTENT_TYPE = "application/vnd.amazon.eventstream"
MAX_HEADER_BYTES = 128 * 1024  # The limit that the format specifies.

_LENGTHS = struct.Struct(">II")
_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_BYTE_ARRAY = 6
_STRING = 7
# The fixed sizes of the other header value types: true, false, four integer widths, timestamp and UUID.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_RETRYABLE_EXCEPTIONS = (
    b"internalServerException",
    b"modelStreamErrorException",
    b"modelTimeoutException",
    b"serviceUnavailableException",
    b"throttlingException",
)


class BedrockStreamError(ProviderError):
    """An exception message in a Bedrock event stream."""

    def __init__(self, name: bytes, payload: Json) -> None:
        super().__init__(payload)
        self.name = name
        self.retryable = name in _RETRYABLE_EXCEPTIONS


class BinaryEventFramer(Framer):
    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        # Consecutive messages usually have identical headers, so the parsed headers are cached.
        self._header_bytes = b""
        self._headers: Mapping[bytes, bytes] = {}

    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        self.buffer += data
        while len(self.buffer) >= _PRELUDE.size:
            length, headers_end = self._read_prelude()
            if len(self.buffer) < length:
                return
            message = bytes(self.buffer[: length - _CHECKSUM_BYTES])
            if self.buffer[len(message) : length] != _compute_checksum(message):
                raise MalformedInputError("an event with a wrong checksum")
            del self.buffer[:length]
            yield self._read_message(message[_PRELUDE.size : headers_end], message[headers_end:])

    def find_event_end(self, data: bytes, offset: int) -> int:
        """Searches for the first header of the next message, since `offset` need not be the start of one."""
        found = data.find(b"\x0b:event-type", offset + _PRELUDE.size + 1)
        return len(data) if found < 0 else found - _PRELUDE.size

    def _read_prelude(self) -> tuple[int, int]:
        """Returns the message length and the headers' end offset. Rejects an oversized message before it arrives."""
        length, header_length, checksum = _PRELUDE.unpack_from(self.buffer)
        headers_end = _PRELUDE.size + header_length
        if zlib.crc32(self.buffer[: _LENGTHS.size]) != checksum:
            raise MalformedInputError("an event with a wrong checksum")
        if length > self._limit:
            raise build_limit_error("event_bytes", "An event")
        if header_length > MAX_HEADER_BYTES or headers_end + _CHECKSUM_BYTES > length:
            raise MalformedInputError("an event with inconsistent length fields")
        return length, headers_end

    def _read_message(self, header_bytes: bytes, payload: bytes) -> Frame:
        if header_bytes != self._header_bytes:
            self._headers = _read_headers(header_bytes)
            self._header_bytes = header_bytes
        headers = self._headers
        message_type = headers.get(b":message-type")
        if message_type == b"exception":
            raise BedrockStreamError(headers.get(b":exception-type", b""), parse_object(payload))
        if message_type == b"error":
            text = b"%b: %b" % (headers.get(b":error-code", b"Error"), headers.get(b":error-message", b""))
            raise BedrockStreamError(b"internalServerException", {"message": text.decode(errors="replace")})
        event_type = headers.get(b":event-type", b"")
        if message_type != b"event" or not (event_type and event_type.isascii()):
            raise MalformedInputError("an event without a valid `:event-type` header")
        return event_type, payload


def _read_headers(data: bytes) -> dict[bytes, bytes]:
    """Parses the headers in `data`. Non-string values are returned empty, since no relevant header has one."""
    headers = {}
    start = 0
    while start < len(data):
        name_end = start + 1 + data[start]
        name = data[start + 1 : name_end]
        value_type = data[name_end] if name_end < len(data) else None
        value_start = name_end + 1
        if value_type in (_STRING, _BYTE_ARRAY):
            size = int.from_bytes(data[value_start : value_start + 2])
            value_start += 2
        elif value_type in _VALUE_BYTES:
            size = _VALUE_BYTES[value_type]
        else:
            raise MalformedInputError("an event with an invalid header")
        start = value_start + size
        if start > len(data) or name in headers:
            raise MalformedInputError("an event with an invalid header")
        headers[name] = data[value_start:start] if value_type == _STRING else b""
    return headers


def decode_event_message(name: bytes, message: bytes) -> bytes:
    """Returns the payload if `message` is exactly what `encode_event_message` returns for it, and otherwise b""."""
    head = _encode_event_head(name, len(message))
    body = message[:-_CHECKSUM_BYTES]
    is_valid = body.startswith(head) and zlib.crc32(body) == int.from_bytes(message[-_CHECKSUM_BYTES:])
    return body[len(head) :] if is_valid else b""


@functools.lru_cache(maxsize=1024)
def _encode_event_head(name: bytes, length: int) -> bytes:
    return _encode_head(_encode_event_headers(name), length)


def encode_event_message(name: bytes, payload: bytes) -> bytes:
    return _encode_message(_encode_event_headers(name), payload)


def encode_exception_message(name: bytes, payload: bytes) -> bytes:
    return _encode_message(_encode_header(b":exception-type", name) + _EXCEPTION_HEADERS, payload)


def _encode_message(headers: bytes, payload: bytes) -> bytes:
    message = _encode_head(headers, _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM_BYTES) + payload
    return message + _compute_checksum(message)


def _encode_head(headers: bytes, length: int) -> bytes:
    """Returns the prelude and `headers` of a message with the total size `length`."""
    lengths = _LENGTHS.pack(length, len(headers))
    return lengths + _compute_checksum(lengths) + headers


def _encode_event_headers(name: bytes) -> bytes:
    return _encode_header(b":event-type", name) + _EVENT_HEADERS


def _encode_header(name: bytes, value: bytes) -> bytes:
    return b"%c%b%c%b%b" % (len(name), name, _STRING, len(value).to_bytes(2), value)


def _compute_checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


_CONTENT_TYPE_HEADER = _encode_header(b":content-type", b"application/json")
_EVENT_HEADERS = _CONTENT_TYPE_HEADER + _encode_header(b":message-type", b"event")
_EXCEPTION_HEADERS = _CONTENT_TYPE_HEADER + _encode_header(b":message-type", b"exception")
