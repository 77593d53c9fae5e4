"""Server-sent events that keep their `id` and `retry` fields, with which a client resumes a stream."""

from callgate.wire.framing import BOM, Frame, ServerSentEventFramer

COMMENT = b":\n\n"


class ResumableEventFramer(ServerSentEventFramer):
    """In its frames, the event's type is followed by one line for each other field or comment."""

    def _read_fields(self, frame: bytes) -> Frame | None:
        text = frame.removeprefix(BOM) if self._is_first_frame else frame
        name, data = super()._read_fields(frame) or (b"", b"")
        parsed_fields = (b"event:", b"data:") if data else ()
        # A line with any other BOM is not parsed, but could be a field for the client if it were forwarded first.
        lines = [line for line in text.split(b"\n") if line and not line.startswith((BOM, *parsed_fields))]
        return (b"\n".join([name, *lines]), data) if lines or data else None


def has_event_id(fields: bytes) -> bool:
    return b"\nid:" in fields


def encode_event(data: bytes, fields: bytes = b"message") -> bytes:
    """Returns the event for a frame of `ResumableEventFramer`. `data` is JSON, so its line breaks are whitespace."""
    name, _, other_lines = fields.partition(b"\n")
    data_line = data and b"data: " + data.replace(b"\r", b" ").replace(b"\n", b" ")
    return b"\n".join([*filter(None, [name and b"event: " + name, other_lines, data_line]), b"\n"])
