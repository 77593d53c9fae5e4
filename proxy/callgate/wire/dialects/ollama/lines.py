"""Splits a newline-delimited JSON stream into frames."""

import re
from collections.abc import Iterator

from callgate.errors import build_limit_error
from callgate.wire.errors import build_truncation_error
from callgate.wire.framing import Frame, Framer, is_complete_json


class JsonLinesFramer(Framer):
    """Splits at CR as well as LF, because some clients treat CR as a line terminator."""

    EVENT_END = re.compile(rb"\n")

    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        *lines, rest = data.replace(b"\r", b"\n").split(b"\n")
        if lines and self.buffer:
            lines[0] = bytes(self.buffer) + lines[0]
            self.buffer = bytearray()
        for line in lines:
            if len(line) > self._limit:
                raise build_limit_error("event_bytes", "An event")
            if event := line.strip():
                yield b"", event
        self.buffer += rest
        if len(self.buffer) > self._limit:
            raise build_limit_error("event_bytes", "An event")

    def end_body(self) -> Frame | None:
        """Returns the unterminated last line. Ollama responds to a model load request with one such object."""
        event = bytes(self.buffer).strip()
        if not event:
            return None
        if not is_complete_json(event):
            raise build_truncation_error()
        return b"", event
