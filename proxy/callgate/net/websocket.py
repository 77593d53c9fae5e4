"""A sans-I/O WebSocket endpoint that reassembles messages. The `websockets` library does the framing."""

import base64
import logging
from collections.abc import Callable, Iterable, Mapping

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key, generate_key

from callgate.net.transport import RawHeaders

VERSION = "13"
UPGRADE = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
KEY_BYTES = 16
MAX_REASON_BYTES = 123

_LOGGER = logging.getLogger("callgate.websocket")
_LOGGER.disabled = True  # The library's debug logs contain message payloads.


def is_valid_handshake(headers: Mapping[str, str]) -> bool:
    try:
        key = base64.b64decode(headers.get("sec-websocket-key", ""), validate=True)
    except ValueError:
        return False
    return len(key) == KEY_BYTES and headers.get("sec-websocket-version") == VERSION


def build_accept_headers(request_headers: Mapping[str, str]) -> RawHeaders:
    """Returns the headers of a 101 response, with no extension and no subprotocol."""
    return [*UPGRADE, (b"sec-websocket-accept", accept_key(request_headers["sec-websocket-key"]).encode())]


class ClientHandshake:
    """The client handshake that Callgate sends to a provider."""

    def __init__(self) -> None:
        self._key = generate_key()
        key_header = (b"sec-websocket-key", self._key.encode())
        self.headers = [*UPGRADE, (b"sec-websocket-version", VERSION.encode()), key_header]

    def is_accepted(self, headers: Mapping[str, str]) -> bool:
        has_extras = "sec-websocket-extensions" in headers or "sec-websocket-protocol" in headers
        return headers.get("sec-websocket-accept") == accept_key(self._key) and not has_extras


class WebSocketEndpoint:
    """Responds to pings and close frames automatically. Treats binary messages as text, as the SDKs do."""

    def __init__(self, side: Side, write: Callable[[bytes], None], max_bytes: int) -> None:
        self._protocol = Protocol(side, max_size=max_bytes, logger=_LOGGER)
        self._write = write
        self._fragments = bytearray()
        self._unframed = 0
        self._is_awaiting_pong = False
        self.on_heartbeat: Callable[[], None] | None = None
        """Called for each ping or unsolicited pong from the peer, until `close`."""

    @property
    def is_open(self) -> bool:
        return self._protocol.state is State.OPEN

    @property
    def buffered_bytes(self) -> int:
        """The approximate number of buffered bytes of an incomplete message."""
        return len(self._fragments) + self._unframed

    @property
    def peer_close_status(self) -> tuple[int, str] | None:
        """The code and reason of the peer's close frame, or None."""
        close = self._protocol.close_rcvd
        if close is None:
            return None
        return CloseCode.NORMAL_CLOSURE if close.code == CloseCode.NO_STATUS_RCVD else close.code, close.reason

    @property
    def protocol_error_code(self) -> int | None:
        """The close code sent for an invalid or oversized frame, or None."""
        close = self._protocol.close_sent
        return close.code if close and self._protocol.parser_exc else None

    def feed_bytes(self, data: bytes) -> list[bytes]:
        """Returns the messages that `data` completes. The caller must then check `is_open`."""
        self._protocol.receive_data(data)
        self._flush_output()
        self._unframed += len(data)
        messages = []
        for frame in self._protocol.events_received():
            self._unframed = 0
            if not isinstance(frame, Frame) or frame.opcode is Opcode.CLOSE:
                continue
            if frame.opcode in (Opcode.PING, Opcode.PONG):
                self._handle_heartbeat(frame.opcode)
                continue
            self._fragments += frame.data
            frame.data = b""  # The parser retains its last frame while the connection is idle.
            if frame.fin:
                messages.append(bytes(self._fragments))
                self._fragments = bytearray()
        return messages

    def send_messages(self, messages: Iterable[bytes]) -> None:
        if self.is_open:
            for message in messages:
                self._protocol.send_text(message)
            self._flush_output()

    def send_ping(self) -> None:
        """Sends a ping unless one is unanswered, so pings cannot accumulate for a peer that does not read."""
        if self.is_open and not self._is_awaiting_pong:
            self._is_awaiting_pong = True
            self._protocol.send_ping(b"")
            self._flush_output()

    def _handle_heartbeat(self, opcode: Opcode) -> None:
        if opcode is Opcode.PONG and self._is_awaiting_pong:
            self._is_awaiting_pong = False
        elif self.on_heartbeat:
            self.on_heartbeat()

    def close(self, code: int, reason: str = "") -> None:
        self.on_heartbeat = None
        if self.is_open:
            self._protocol.send_close(code, reason.encode()[:MAX_REASON_BYTES].decode(errors="ignore"))
            self._flush_output()

    def _flush_output(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            self._write(data)
