"""Frames the events of a turn, one per WebSocket message."""

import re
from collections.abc import Iterator

from callgate.errors import ProxyError, build_limit_error
from callgate.strict_json import Json, dump_json
from callgate.wire.dialects.responses.reader import TERMINAL
from callgate.wire.dialects.responses.websocket.events import build_websocket_error, get_error_status, set_lane
from callgate.wire.dialects.responses.websocket.request import TurnRequest
from callgate.wire.dialects.responses.writer import ResponsesWriter
from callgate.wire.errors import ProviderError
from callgate.wire.fields import coerce_object, coerce_string
from callgate.wire.framing import Frame, Framer

MESSAGE_END = b"\x1e"  # The record separator, which cannot occur in JSON text.
MAX_OUTPUT_BYTES = 8 * 2**20  # A larger output, such as one with images, is not retained for later turns.


class MessageFramer(Framer):
    """Splits an input of complete messages. The WebSocket layer has verified that each is JSON."""

    EVENT_END = re.compile(MESSAGE_END)

    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        for message in split_messages(data):
            if len(message) > self._limit:
                raise build_limit_error("event_bytes", "An event")
            yield b"", message


def split_messages(data: bytes) -> list[bytes]:
    """Splits `data`, a turn's input or output, at each `MESSAGE_END`."""
    return [message for message in data.split(MESSAGE_END) if message]


class TurnWriter(ResponsesWriter):
    """Terminates each message with `MESSAGE_END`, and records the forwarded output for the next turn's history."""

    def __init__(self, request: TurnRequest, request_id: str) -> None:
        super().__init__(request, request_id)
        self._lane = request.lane
        self._items: list[bytes] = []
        self._item_bytes = 0
        self.response_id = ""
        self.output: bytes | None = None
        """The output items as a JSON array after the response has ended, or None if they are too large."""

    def _encode_frame(self, event: Json, data: bytes | None) -> bytes:
        if event["type"] == "response.output_item.done":
            self._record_item(dump_json(event.get("item")))
        elif event["type"] in TERMINAL:
            self._record_final_response(coerce_object(event.get("response")))
        return (data or dump_json(set_lane(event, self._lane))) + MESSAGE_END

    def _record_item(self, item: bytes) -> None:
        self._item_bytes += len(item)
        if self._item_bytes <= MAX_OUTPUT_BYTES:
            self._items.append(item)

    def _record_final_response(self, response: Json) -> None:
        """Records the id and output, using the streamed items if the server ended with an empty `output`."""
        self.response_id = coerce_string(response.get("id"))
        has_output = isinstance(response.get("output"), list) and response["output"]
        output = dump_json(response["output"]) if has_output else b"[%b]" % b",".join(self._items)
        self._items = []
        if max(len(output), self._item_bytes) <= MAX_OUTPUT_BYTES:
            self.output = output

    def build_keepalive(self) -> bytes:
        """Returns a keep-alive event, or nothing before `response.created`, since a WebSocket has no comments."""
        return self._encode_frame({"type": "keepalive"}, None) if self._created else b""

    def encode_error(self, proxy_error: ProxyError) -> list[bytes]:
        """Returns one terminal event, since a client would attribute a second one to its next turn."""
        if not isinstance(proxy_error, ProviderError) or get_error_status(coerce_object(proxy_error.body)):
            return [self._encode_frame(build_websocket_error(proxy_error, self.request_id), None)]
        # For an error during a response, the provider sends `response.failed`, alone or after an `error`.
        if coerce_object(proxy_error.body).get("type") == "error":
            return super().encode_error(proxy_error)
        return [self.encode_event(self._build_failed_event(proxy_error))]
