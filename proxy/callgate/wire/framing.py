"""Splits response bytes into one frame per event: server-sent events, a JSON array, or a non-streamed body."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

from callgate.errors import build_limit_error
from callgate.strict_json import MalformedInputError, TooManyValuesError, parse_json
from callgate.wire.errors import build_truncation_error, build_unframed_json_error

Frame = tuple[bytes, bytes]
"""An event's type (empty if the framing has none) and its data."""

DONE = b"[DONE]"  # The terminal data of a Chat stream. Gateways add it to other streams.
_CR = ord("\r")  # Searching bytes for an int is faster than searching for bytes.
_LF = ord("\n")
BOM = b"\xef\xbb\xbf"
# The transition table between the elements of a JSON array: state -> allowed character -> next state.
_ARRAY_STATES: dict[str, dict[bytes, str]] = {
    "start": {b"[": "first", b"{": "bare"},
    "first": {b"{": "element", b"]": "end"},
    "after": {b",": "comma", b"]": "end"},
    "comma": {b"{": "element"},
    "end": {},
}


class Framer(ABC):
    EVENT_END = re.compile(rb"\Z")

    def __init__(self, limit: int) -> None:
        self.buffer = bytearray()  # The bytes of the incomplete event.
        self._limit = limit

    @abstractmethod
    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        """Yields each event that `data` completes."""

    def find_event_end(self, data: bytes, offset: int) -> int:
        """Returns the probable end of the event that contains `data[offset]`. A wrong result affects only speed."""
        found = self.EVENT_END.search(data, offset)
        return found.end() if found else len(data)

    def end_body(self) -> Frame | None:
        """Returns the event that the end of the body completes, if any. Raises if the body ended inside an event."""
        if self.buffer:
            raise build_truncation_error()
        return None


class ServerSentEventFramer(Framer):
    """Splits server-sent events without decoding, since only CR and LF terminate a line."""

    EVENT_END = re.compile(rb"\n\r?\n")

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._after_cr = False
        self._is_first_frame = True

    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        if self._after_cr or _CR in data:
            data = self._normalize_line_endings(data)
        if self.buffer:
            searched = len(self.buffer) - 1
            self.buffer += data
            data = b""
            if self.buffer.find(b"\n\n", searched) >= 0:
                data = bytes(self.buffer)
                self.buffer = bytearray()
        *frames, rest = data.split(b"\n\n")
        for frame in frames:
            if len(frame) > self._limit:
                raise build_limit_error("event_bytes", "An event")
            name, _, body = frame.rpartition(b"\n")
            # Fast path: one `data:` line, optionally preceded by an `event:` line.
            if body[:7] == b"data: {" and (not name or (name[:6] == b"event:" and _LF not in name)):
                self._is_first_frame = False
                yield name[6:].strip(), body[6:].rstrip()
            elif event := self._read_fields(frame):
                yield event
        if rest:
            self.buffer += rest
        if len(self.buffer) > self._limit + 1:
            raise build_limit_error("event_bytes", "An event")

    def end_body(self) -> Frame | None:
        """Returns the last event if its data is complete JSON, since some servers omit the final blank line."""
        frame = bytes(self.buffer)
        event = self._read_fields(frame)
        if event and is_complete_json(event[1]):
            return event
        if event or any(line.strip() and not line.startswith(b":") for line in frame.split(b"\n")):
            raise build_truncation_error()
        return None

    def _normalize_line_endings(self, data: bytes) -> bytes:
        ends_in_cr = data.endswith(b"\r") if data else self._after_cr
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = ends_in_cr
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _read_fields(self, frame: bytes) -> Frame | None:
        if self._is_first_frame:
            frame = frame.removeprefix(BOM)
            self._is_first_frame = False
        if frame.lstrip().startswith((b"{", b"[")):
            raise build_unframed_json_error(frame)
        lines = frame.split(b"\n")
        names = [line[6:].strip() for line in lines if line.startswith(b"event:")]
        # A tab keeps the data on one line and, like a line break, is JSON whitespace but invalid in a string.
        data = b"\t".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()
        return (names[-1] if names else b"", data) if data else None


def is_complete_json(data: bytes) -> bool:
    try:
        parse_json(data)
    except TooManyValuesError:
        raise
    except MalformedInputError:
        return data == DONE
    return True


class JsonArrayFramer(Framer):
    """Yields each element of `[{…},{…}]` when it is complete."""

    _STRUCTURE = re.compile(rb'["{}]')
    _STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
    _TOKEN = re.compile(rb"[^ \t\r\n]")

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._state = "start"
        self._scanned = 0
        self._depth = 0
        self._in_string = False

    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        self.buffer += data
        while self._seek_element_start() and self._seek_element_end():
            if self._scanned > self._limit:
                break
            element = bytes(self.buffer[: self._scanned])
            del self.buffer[: self._scanned]
            self._state = "after"
            self._scanned = 0
            yield b"", element
        if len(self.buffer) > self._limit:
            raise build_limit_error("event_bytes", "An event")

    def end_body(self) -> None:
        if self._state == "bare":
            raise build_unframed_json_error(bytes(self.buffer))
        if self._state != "end":
            raise build_truncation_error()

    def _seek_element_start(self) -> bool:
        """Skips whitespace, commas and brackets. Returns whether `buffer` now starts with an element."""
        while self._state in _ARRAY_STATES:
            token = self._TOKEN.search(self.buffer)
            if not token:
                self.buffer.clear()
                return False
            char = bytes(token[0])
            del self.buffer[: token.start() if char == b"{" else token.end()]
            if char not in _ARRAY_STATES[self._state]:
                raise MalformedInputError("an invalid JSON array")
            self._state = _ARRAY_STATES[self._state][char]
        return self._state == "element"

    def _seek_element_end(self) -> bool:
        """Resumes the scan at `_scanned`. Returns whether it found the element's closing brace."""
        while True:
            if self._in_string:
                body = self._STRING_BODY.match(self.buffer, self._scanned)
                self._scanned = body.end() if body else self._scanned
                if self.buffer[self._scanned : self._scanned + 1] != b'"':
                    return False
                self._in_string = False
                self._scanned += 1
            found = self._STRUCTURE.search(self.buffer, self._scanned)
            self._scanned = found.end() if found else len(self.buffer)
            if not found:
                return False
            self._in_string = found[0] == b'"'
            self._depth += (found[0] == b"{") - (found[0] == b"}")
            if not self._depth:
                return True


class BodyFramer(Framer):
    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        self.buffer += data
        if len(self.buffer) > self._limit:
            raise build_limit_error("held_bytes", "The reply")
        return iter(())

    def end_body(self) -> Frame:
        body = bytes(self.buffer)
        self.buffer = bytearray()
        return b"", body
