"""A TLS layer between a socket transport and its protocol, built on `ssl.MemoryBIO`.

The event loop's TLS layer buffers undecrypted bytes while reading is paused, and drops them if the peer closes. It also
loses a response that arrives during an upload that then fails. This layer decrypts input immediately, and leaves
buffering and flow control to the socket.
"""

import asyncio
import contextlib
import os
import ssl
from collections.abc import Iterable
from typing import Any, cast

RECORD_BYTES = 16 * 1024
"""The maximum plaintext size of a TLS record. A MemoryBIO never shrinks, so it is written in slices of this size."""
READ_BYTES = 256 * 1024
HTTPS_REQUIRED_RESPONSE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n"
    b'{"error": {"code": "https_required", "message": "This Callgate listener uses TLS. Start its URL with https://."}}'
)


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    """Acts as the protocol of the lower transport, and as the transport of the upper protocol."""

    _lower_transport: asyncio.Transport

    def __init__(
        self, upper_protocol: asyncio.Protocol, context: ssl.SSLContext, server_name: str | None = None
    ) -> None:
        """Acts as the TLS client if `server_name` is given, and otherwise as the server."""
        super().__init__()
        self._upper_protocol = upper_protocol
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._established = False
        self._sent_eof = False
        self._handshake_finished = asyncio.Event()
        self._error: Exception | None = None

    async def wait_for_handshake(self) -> None:
        """Waits until the peer is verified. A client must await this before writing."""
        await self._handshake_finished.wait()
        if not self._established:
            raise self._error or ConnectionResetError()

    # asyncio.Protocol interface

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._lower_transport = cast(asyncio.Transport, transport)
        self._upper_protocol.connection_made(self)
        self.data_received(b"")  # On the client side, this sends the ClientHello.

    def data_received(self, data: bytes) -> None:
        fragments: list[bytes] = []
        error = None
        try:
            if len(data) <= RECORD_BYTES:  # Hot path: a single record skips the loop.
                self._decrypt_record(data, fragments)
            else:
                for start in range(0, len(data), RECORD_BYTES):
                    self._decrypt_record(data[start : start + RECORD_BYTES], fragments)
        except ssl.SSLError as raised:
            error = raised.with_traceback(None)
            if not isinstance(error, ssl.SSLZeroReturnError):
                self._error = error
        if self._outgoing.pending:
            self._send_records([self._outgoing.read()])
        if fragments:
            self._upper_protocol.data_received(b"".join(fragments))
        if error:
            self._end_session(error)

    def eof_received(self) -> None:
        """Propagates EOF. Many peers close without close_notify, and HTTP clients accept that."""
        self._upper_protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not self._tls.server_side and (data := read_remaining_bytes(self._lower_transport)):
            self.data_received(data)
        self._error = self._error or exc
        self._handshake_finished.set()
        self._upper_protocol.connection_lost(self._error)
        self._upper_protocol = asyncio.Protocol()  # Breaks the reference cycle with the upper protocol.

    def pause_writing(self) -> None:
        self._upper_protocol.pause_writing()

    def resume_writing(self) -> None:
        self._upper_protocol.resume_writing()

    def _end_session(self, error: ssl.SSLError) -> None:
        """Closes the connection after a close_notify or a TLS `error`."""
        if not self._error:
            self._upper_protocol.eof_received()
            self.close()
            return
        if getattr(error, "reason", None) == "HTTP_REQUEST":
            self._send_records([HTTPS_REQUIRED_RESPONSE])
        self._lower_transport.close()  # Unlike `abort`, `close` flushes the TLS alert to the peer.

    def _decrypt_record(self, data: bytes, fragments: list[bytes]) -> None:
        """Appends the plaintext of `data` to `fragments`. Raises SSLError on close_notify or a protocol error."""
        self._incoming.write(data)
        try:
            if not self._established:
                self._tls.do_handshake()
                self._established = True
                self._handshake_finished.set()
            while fragment := self._tls.read(RECORD_BYTES):
                fragments.append(fragment)
                if not self._incoming.pending:
                    return
            raise ssl.SSLZeroReturnError
        except ssl.SSLWantReadError:
            pass  # The record is incomplete.

    # asyncio.Transport interface

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self.writelines((data,))

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        if self.is_closing():
            return
        records = []
        for data in list_of_data:
            view = memoryview(data)
            for start in range(0, len(data), RECORD_BYTES):
                self._tls.write(view[start : start + RECORD_BYTES])
                records.append(self._outgoing.read())
        self._send_records(records)

    def write_eof(self) -> None:
        self._send_close_notify()
        self._sent_eof = True
        self._lower_transport.write_eof()

    def close(self) -> None:
        self._send_close_notify()
        self._lower_transport.close()

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._upper_protocol = cast(asyncio.Protocol, protocol)

    def abort(self) -> None:
        self._lower_transport.abort()

    def is_closing(self) -> bool:
        return self._sent_eof or self._error is not None or self._lower_transport.is_closing()

    def pause_reading(self) -> None:
        self._lower_transport.pause_reading()

    def resume_reading(self) -> None:
        self._lower_transport.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._lower_transport.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._lower_transport.set_write_buffer_limits(high, low)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "ssl_object":
            return self._tls
        if name == "sslcontext":
            return self._tls.context
        return self._lower_transport.get_extra_info(name, default)

    def _send_close_notify(self) -> None:
        if self._established and not self.is_closing():
            # `unwrap` raises to await the peer's close_notify, which HTTP does not need.
            with contextlib.suppress(ssl.SSLError):
                self._tls.unwrap()
            self._send_records([self._outgoing.read()])

    def _send_records(self, records: list[bytes]) -> None:
        if records and not self._sent_eof and not self._lower_transport.is_closing():
            self._lower_transport.writelines(records)


def read_remaining_bytes(transport: asyncio.Transport) -> bytes:
    """Returns the bytes left in a failed socket's receive buffer. Call it from `connection_lost`.

    A server that rejects an upload sends its response and resets the connection. If a write detects the reset first,
    the event loop closes the socket without reading the response.
    """
    if isinstance(transport, TlsLayer):
        return b""  # TlsLayer has already read them.
    fragments = []
    with contextlib.suppress(OSError):
        while fragment := os.read(transport.get_extra_info("socket").fileno(), READ_BYTES):
            fragments.append(fragment)
    return b"".join(fragments)
