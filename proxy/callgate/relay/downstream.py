"""The client-facing side of one request."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, nullcontext

from starlette.types import Receive, Scope, Send

from callgate.errors import ProxyError
from callgate.net.protocol import CLIENT_DISCONNECTED, COALESCE_WRITES, WRITE_NOW
from callgate.net.transport import RawHeaders

SOCKET_BUFFER_BYTES = 64 * 1024  # The kernel buffers this many bytes even if the client does not read.


class Downstream(ABC):
    disconnected: asyncio.Future[None]
    """Completes when the client disconnects. The connection owns it: never cancel or await it."""

    @abstractmethod
    def read_request_chunks(self) -> AsyncIterator[bytes]: ...

    @property
    @abstractmethod
    def has_started(self) -> bool:
        """Whether response bytes are sent or queued, after which the status cannot change."""

    @property
    @abstractmethod
    def has_backpressure(self) -> bool: ...

    @abstractmethod
    def set_head(self, status: int, headers: RawHeaders) -> None:
        """Sets the status and headers. They are sent with the first body bytes, so an error can still replace them."""

    @abstractmethod
    def send_bytes(self, data: bytes) -> bool:
        """Sends `data` without blocking. Returns False if bytes remain queued for `flush_queue`."""

    def try_write_direct(self, data: bytes) -> bool:
        """Writes `data` directly, which requires an empty queue. Returns False if nothing was written."""
        return False

    @abstractmethod
    async def flush_queue(self) -> None:
        """Waits until the queued bytes are written, which applies backpressure to the provider."""

    @abstractmethod
    async def finish_response(self, data: bytes) -> None:
        """Sends `data` and ends the response."""


class HttpDownstream(Downstream):
    """An ASGI downstream. Unsent bytes share one FIFO queue, so keep-alives and events stay in order."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, request_id: str) -> None:
        self.disconnected = scope["extensions"][CLIENT_DISCONNECTED]
        self._receive = receive
        self._send = send
        self.try_write_direct = scope["extensions"][WRITE_NOW]  # type: ignore[method-assign]
        self._coalesce_writes: Callable[[], AbstractContextManager[None]] = scope["extensions"][COALESCE_WRITES]
        self._request_id_header = (b"x-callgate-request-id", request_id.encode())
        self._status = 200
        self._headers: RawHeaders = []
        self._head_sent = False
        self._queue: deque[bytes] = deque()
        self._flush_lock = asyncio.Lock()

    async def read_request_chunks(self) -> AsyncIterator[bytes]:
        more_body = True
        while more_body:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise build_disconnect_error()
            more_body = message["more_body"]
            yield message["body"]

    @property
    def has_started(self) -> bool:
        return self._head_sent or bool(self._queue)

    @property
    def has_backpressure(self) -> bool:
        return bool(self._queue)

    def set_head(self, status: int, headers: RawHeaders) -> None:
        if not self.has_started:
            self._status = status
            self._headers = headers

    def send_bytes(self, data: bytes) -> bool:
        if data and (self._queue or not (self._head_sent and self.try_write_direct(data))):
            self._queue.append(data)
        return not self._queue

    async def flush_queue(self) -> None:
        if not self._queue:
            return
        async with self._flush_lock:
            while self._queue:
                # The bytes stay queued during the await, so that no direct write can precede them.
                await self._write_body(self._queue[0], more_body=True)
                self._queue.popleft()

    async def finish_response(self, data: bytes) -> None:
        if not self.has_started and all(name != b"content-length" for name, _ in self._headers):
            self._headers = [*self._headers, (b"content-length", b"%d" % len(data))]
        if len(data) > SOCKET_BUFFER_BYTES:
            # Only a subsequent write blocks on the client, and the request must keep its slot until this is read.
            self._queue.append(data)
            data = b""
        await self.flush_queue()
        await self._write_body(data, more_body=False)

    async def _write_body(self, data: bytes, *, more_body: bool) -> None:
        body = {"type": "http.response.body", "body": data, "more_body": more_body}
        if self._head_sent:
            await self._send(body)
            return
        headers = [*self._headers, self._request_id_header]
        # The last write may close the connection, and coalescing a large write would copy it.
        with self._coalesce_writes() if more_body and len(data) <= SOCKET_BUFFER_BYTES else nullcontext():
            await self._send({"type": "http.response.start", "status": self._status, "headers": headers})
            self._head_sent = True
            await self._send(body)


def build_disconnect_error() -> ProxyError:
    return ProxyError("client_closed", "The client disconnected, or stopped reading for `limits.client`.")
