"""Extends uvicorn's HTTP protocol with input limits, a direct write path and protocol upgrades.

Only this module and `server.py` depend on uvicorn's internals, which is why its minor version is pinned. A "cycle" is
uvicorn's term for one request and its response.
"""

import asyncio
import contextlib
import functools
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from callgate.net.client_socket import ClientSocket
from callgate.net.upgraded_socket import UpgradedSocket

WRITE_NOW = "callgate.write_now"
"""ASGI extension: a function that writes a body chunk synchronously, or returns False if it cannot."""
COALESCE_WRITES = "callgate.one_write"
"""ASGI extension: a context manager that coalesces the response head and first body chunk into one write."""
CLIENT_DISCONNECTED = "callgate.client_gone"
"""ASGI extension: a future that completes when the client disconnects or the connection is upgraded."""
HAS_CLIENT_CERTIFICATE = "callgate.client_certified"
"""ASGI extension: whether the client presented a TLS certificate that the handshake verified."""
SWITCH_PROTOCOLS = "callgate.switch_protocols"
"""ASGI extension for WebSocket requests: a function that sends a 101 with given headers and returns the socket."""

MAX_HEAD_BYTES = 128 * 1024
"""The maximum size of a request's head, and of its trailers."""
MAX_PIPELINED_REQUESTS = 16
MAX_PIPELINED_BYTES = 256 * 1024
"""The maximum size of queued pipelined requests. Beyond it, the connection closes after those within the limit."""


class BoundedProtocol(HttpToolsProtocol):
    transport: ClientSocket

    def __init__(self, *args: Any, client_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._client_timeout = client_timeout
        self._active_cycle: RequestResponseCycle | None = None  # With pipelining, `self.cycle` is a later request.
        self._disconnected: asyncio.Future[None] = self.loop.create_future()
        self._in_request = False
        self._in_body = False
        self._discarding = False  # If true, no further request is parsed on this connection.
        self._bytes_without_body = 0
        self._pipelined_bytes = 0
        self._head_without_upgrade = b""
        self._client_certified: bool | None = None
        self._upgraded_socket: UpgradedSocket | None = None
        self._is_shutting_down = False

    # Transport callbacks

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(ClientSocket(transport, self._client_timeout, self._is_client_sending))
        self.transport.start_receive_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._disconnect_app()
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self.transport.connection_lost()
        if self._upgraded_socket:
            self._upgraded_socket.connection_lost()

    def data_received(self, data: bytes) -> None:  # type: ignore[override]  # The transport passes only bytes.
        if self._discarding or self.transport.is_closing():
            if self._upgraded_socket and not self.transport.is_closing():
                self._upgraded_socket.data_received(data)
            else:
                self.transport.discard_input(data)
            return
        self._unset_keepalive_if_required()
        self._start_request_timer()
        self._bytes_without_body += len(data)
        self._pipelined_bytes = self._pipelined_bytes + len(data) if self.pipeline else 0
        self._parse_input(data)
        if self._bytes_without_body > MAX_HEAD_BYTES:
            self._stop_reading("The request's headers or trailers are too large.")
        if self._pipelined_bytes > MAX_PIPELINED_BYTES:
            self._stop_reading("The pipelined requests are too large.")
        if self.pipeline or self._discarding:
            self.flow.resume_reading()  # uvicorn pauses reading here, which would hide a disconnect.

    def pause_writing(self) -> None:
        super().pause_writing()
        self.transport.start_send_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.transport.stop_send_timer()

    def _parse_input(self, data: bytes) -> None:
        """Parses `data` in place of uvicorn's `data_received`, which skips the body of an upgrade request."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._stop_reading("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            if not self._head_without_upgrade:
                self._stop_reading("The connection cannot be upgraded.")
                return
            rewritten_request = self._head_without_upgrade + data[upgrade.args[0] :]
            self._head_without_upgrade = b""
            self.parser = httptools.HttpRequestParser(self)
            self._parse_input(rewritten_request)

    # Parser callbacks. An exception stops the parser and surfaces as HttpParserError.

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            raise httptools.HttpParserError("too many pipelined requests")
        self._in_request = True
        self.transport.stop_receive_timer()
        self._start_request_timer()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and self._get_upgrade() not in (None, b"websocket"):
            # Java's HTTP client offers h2c on every plain connection, and the parser would then skip the body.
            self._head_without_upgrade = self._serialize_head_without(b"upgrade")
            return
        self.transport.stop_receive_timer()  # The app enforces the body timeout, so that it can respond with 408.
        self._bytes_without_body = 0
        extensions: dict[str, Any] = {
            WRITE_NOW: self._write_chunk,
            COALESCE_WRITES: self._coalesce_writes,
            CLIENT_DISCONNECTED: self._disconnected,
            HAS_CLIENT_CERTIFICATE: self._has_client_certificate(),
        }
        if self.parser.should_upgrade() and self._get_upgrade() and self.parser.get_http_version() == "1.1":
            extensions[SWITCH_PROTOCOLS] = self._switch_protocols
        self.scope["extensions"] = extensions
        super().on_headers_complete()
        self._in_body = True
        self.headers = []  # uvicorn appends trailers to this list, which the app must not see as headers.

    def on_body(self, body: bytes) -> None:
        self._bytes_without_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._head_without_upgrade:
            return
        self.transport.stop_receive_timer()
        self._in_request = False
        self._in_body = False
        self._bytes_without_body = 0
        super().on_message_complete()
        self.flow.resume_reading()  # uvicorn pauses reading for a long body, which would hide a disconnect.
        if self.cycle.response_complete:  # The response ended before the request, so the connection is idle only now.
            super().on_response_complete()

    # uvicorn callbacks

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._active_cycle = cycle
        if cycle.scope["http_version"] == "1.0":
            app = functools.partial(self._respond_without_chunking, app, cycle)
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        self._active_cycle = None
        super().on_response_complete()
        if self._in_request:
            self._start_request_timer()

    def shutdown(self) -> None:
        self._is_shutting_down = True
        if self._upgraded_socket:
            self._upgraded_socket.close_requested.set()
        super().shutdown()

    def _switch_protocols(self, headers: list[tuple[bytes, bytes]]) -> UpgradedSocket | None:
        """Sends a 101 and returns the socket, or None if the client disconnected. The send timeout still applies."""
        if self.transport.is_closing() or not self._active_cycle or self._active_cycle.disconnected:
            return None
        self._disconnect_app()  # Otherwise uvicorn would write a response of its own when the app returns.
        self._upgraded_socket = UpgradedSocket(self.transport, self.flow)
        if self._is_shutting_down:
            self._upgraded_socket.close_requested.set()
        lines = [b"%b: %b\r\n" % header for header in headers]
        self.transport.write(b"HTTP/1.1 101 Switching Protocols\r\n%b\r\n" % b"".join(lines))
        return self._upgraded_socket

    def _write_chunk(self, data: bytes) -> bool:
        cycle = self._active_cycle
        if cycle is None or cycle.disconnected or not cycle.chunked_encoding or self.flow.write_paused:
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def _coalesce_writes(self) -> contextlib.AbstractContextManager[None]:
        """Returns the coalescing context, or a no-op while writing is paused, because uvicorn's `send` then awaits."""
        return contextlib.nullcontext() if self.flow.write_paused else self.transport.coalesce_writes()

    async def _respond_without_chunking(
        self, app: Any, cycle: RequestResponseCycle, scope: Any, receive: Any, send: Any
    ) -> None:
        """Runs `app` without chunked encoding, which HTTP/1.0 lacks. Closing the connection delimits the body."""

        async def send_unframed_message(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                cycle.chunked_encoding = False
                await send(message)
                return
            await self.flow.drain()
            if not cycle.disconnected and scope["method"] != "HEAD":
                self.transport.write(message.get("body", b""))
            if not message.get("more_body"):
                await send({"type": "http.response.body"})

        try:
            await app(scope, receive, send_unframed_message)
        finally:
            if cycle.response_started and not cycle.response_complete:
                self.transport.reset_connection()

    def _start_request_timer(self) -> None:
        """Starts the receive timeout, unless a response is in progress."""
        if not self._active_cycle:
            self.transport.start_receive_timer()

    def _is_client_sending(self) -> bool:
        return self._in_request or self._discarding

    def _stop_reading(self, reason: str) -> None:
        """Discards the incoming request, and closes the connection after responding to the earlier ones."""
        if self._discarding:
            return
        self._discarding = True
        if self._in_body and self.pipeline:
            self.pipeline.popleft()  # The newest request is on the left.
        elif self._in_body or not self._active_cycle:
            has_response = self._in_body and self.cycle.response_started
            self._disconnect_app()
            if not has_response:
                self.send_400_response(reason)
            self.transport.close()
            return
        last = self.pipeline[0][0] if self.pipeline else self._active_cycle
        if last:
            last.keep_alive = False

    def _disconnect_app(self) -> None:
        if not self._disconnected.done():
            self._disconnected.set_result(None)
        if self._active_cycle:
            self._active_cycle.disconnected = True
            self._active_cycle.message_event.set()

    def _has_client_certificate(self) -> bool:
        if self._client_certified is None:
            tls = self.transport.get_extra_info("ssl_object")
            self._client_certified = bool(tls and tls.getpeercert(binary_form=True))
        return self._client_certified

    def _serialize_head_without(self, header: bytes) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%b: %b\r\n" % (name, value) for name, value in self.headers if name != header]
        return b"%b %b HTTP/%b\r\n%b\r\n" % (self.parser.get_method(), self.url, version, b"".join(lines))
