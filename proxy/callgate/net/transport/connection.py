"""One HTTP/1.1 connection, carrying one request at a time."""

import asyncio
import select
import socket
import ssl
from collections.abc import Callable, Iterable
from typing import cast

import httpx

from callgate.net.tls import TlsLayer, read_remaining_bytes
from callgate.net.transport.response import InvalidResponseError, ResponseParser

RawHeaders = list[tuple[bytes, bytes]]

READ_AHEAD_BYTES = 64 * 1024
"""Reading pauses when more than this many bytes are buffered."""
PEER_CLOSED_EVENT = getattr(select, "POLLRDHUP", select.POLLHUP)


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, sock: socket.socket) -> None:
        """The event loop owns `sock`; this class only polls it and sets socket options."""
        self._socket = sock
        self._close_poller = select.poll()
        self._close_poller.register(sock, PEER_CLOSED_EVENT)
        self._response = ResponseParser(expect_body=False)
        self._response.is_complete = True  # Data before the first request is a protocol error.
        self._waiter: asyncio.Future[bool] | None = None
        self._consumer: Callable[[bytes], bool] | None = None
        self._unread_bytes = 0
        self._error = ""

    async def start_tls(self, context: ssl.SSLContext, server_name: str) -> None:
        if self._error:
            raise ConnectionResetError
        lower_transport = self.transport
        layer = TlsLayer(self, context, server_name)
        lower_transport.set_protocol(layer)
        layer.connection_made(lower_transport)
        await layer.wait_for_handshake()

    async def send_request(
        self, head: bytes, body: bytes = b"", *, expect_body: bool = True, expect_switch: bool = False
    ) -> None:
        """Sends a request and waits for the response head. `expect_body` is false for HEAD and CONNECT."""
        self._response.close()
        self._response = ResponseParser(expect_body=expect_body, expect_switch=expect_switch)
        if not self.transport.is_closing():
            self.transport.writelines((head, body))
            self._enable_quick_ack()
        while not self._response.status:
            await self._wait_for_event()

    def write_bytes(self, data: bytes) -> None:
        """Writes to an upgraded connection. A failure is raised to the body's reader."""
        if not self.transport.is_closing():
            self.transport.write(data)

    @property
    def status(self) -> int:
        return self._response.status

    @property
    def headers(self) -> RawHeaders:
        return self._response.headers

    @property
    def is_response_read(self) -> bool:
        return self._response.is_complete and not self._response.fragments

    async def stream_to(self, consumer: Callable[[bytes], bool]) -> bool:
        """Passes each body chunk to `consumer` while it returns True.

        Returns True if `consumer` stopped, and False at the end of the body. `consumer` runs in the socket callback,
        because a task switch per event would cost as much CPU as the gate.
        """
        while not self._response.fragments or consumer(self._pop_body()):
            if self._response.is_complete:
                return False
            self._consumer = consumer
            try:
                if await self._wait_for_event():
                    break
            finally:
                self._consumer = None
        return True

    def __aiter__(self) -> Connection:
        return self

    async def __anext__(self) -> bytes:
        """Returns all body bytes received since the last call."""
        while not self._response.fragments:
            if self._response.is_complete:
                raise StopAsyncIteration
            await self._wait_for_event()
        return self._pop_body()

    @property
    def is_reusable(self) -> bool:
        """Whether the request and response are both complete, with keep-alive and no error."""
        if not self._response.keep_alive or self._response.fragments:
            return False
        return not (self._error or self.transport.is_closing() or self.transport.get_write_buffer_size())

    def is_peer_closed(self) -> bool:
        """Polls the socket, which detects a close by the peer before the event loop does."""
        return bool(self._close_poller.poll(0))

    def close(self) -> None:
        self._response.close()
        self.transport.abort()

    def _enable_quick_ack(self) -> None:
        """Disables delayed ACKs, which Linux enables after a write.

        A server may delay its response by 40 ms until the ACK. If it rejects the upload and closes meanwhile, the
        response is never sent.
        """
        if hasattr(socket, "TCP_QUICKACK") and not self.transport.is_closing():
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _pop_body(self) -> bytes:
        fragments = self._response.fragments
        data = b"".join(fragments)
        fragments.clear()
        if self._unread_bytes > READ_AHEAD_BYTES and not self.transport.is_closing():
            self.transport.resume_reading()
        self._unread_bytes = 0
        return data

    def _wait_for_event(self) -> asyncio.Future[bool]:
        """Returns a future for the next socket event. Its result is whether the consumer stopped."""
        if self._error:
            raise httpx.ReadError(self._error)
        self._waiter = asyncio.Future()
        return self._waiter

    def _defer_to_task(self, size: int) -> None:
        if self._response.fragments:
            self._unread_bytes += size
            if self._unread_bytes > READ_AHEAD_BYTES and not self.transport.is_closing():
                self.transport.pause_reading()
        self._wake_reader()

    def _wake_reader(self, *, stopped: bool = False, error: Exception | None = None) -> None:
        """Detaches the consumer and resumes the waiting task, which handles all later data."""
        self._consumer = None
        if not self._waiter or self._waiter.done():
            return
        if error:
            self._waiter.set_exception(error)
        else:
            self._waiter.set_result(stopped)

    def _fail_connection(self, error: str) -> None:
        """Closes the connection. `error` is raised only when a reader requests more data than was received."""
        self._error = self._error or error
        self.close()
        self._wake_reader()

    # Transport callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        """Parses `data` and calls the consumer directly, because this is the per-event hot path."""
        if self._error:
            return
        response = self._response
        try:
            response.feed_bytes(data)
        except InvalidResponseError as error:
            self._fail_connection(str(error))
            return
        consumer = self._consumer
        # Large reads go through the task: consecutive callbacks for one socket would starve the other sockets.
        if consumer is None or len(data) > READ_AHEAD_BYTES:
            self._defer_to_task(len(data))
            return
        body = b"".join(response.fragments)
        response.fragments.clear()
        try:
            if body and not consumer(body):
                self._wake_reader(stopped=True)
            elif response.is_complete:
                self._wake_reader()
        except Exception as error:  # noqa: BLE001 - re-raised in the waiting task
            self._wake_reader(error=error)

    def eof_received(self) -> None:
        if not self._error:
            self._response.feed_eof()
        self._fail_connection("the connection was closed")

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and (data := read_remaining_bytes(self.transport)):
            self.data_received(data)
        self._fail_connection(getattr(exc, "reason", None) or "the connection was closed")


def build_request_head(method: str, target: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (method.encode(), target), *map(b": ".join, headers), b"", b""]
    head = b"\r\n".join(lines)
    if not head.count(b"\n") == head.count(b"\r") == len(lines) - 1:
        raise httpx.LocalProtocolError("a line break in a header")
    return head
