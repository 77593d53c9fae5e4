"""A low-overhead HTTP/1.1 client and server for loopback, which can also inject protocol faults."""

import asyncio
import contextlib
import socket
import ssl
import struct
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import cast

import httptools

HOST = "127.0.0.1"
EVENTS = b"text/event-stream"
JSON = b"application/json"


@dataclass
class Message:
    """A request or response, possibly incomplete."""

    path: str = ""
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    """The body's chunks, each with its arrival time."""
    started_at: float = field(default_factory=time.perf_counter)
    complete: bool = False

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.chunks)


class HttpProtocol(asyncio.Protocol):
    """The base protocol for both sides of a connection. The `on_*` methods are httptools callbacks."""

    parser: httptools.HttpRequestParser | httptools.HttpResponseParser

    def __init__(self) -> None:
        self.message = Message()
        self.closed = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            self.transport.abort()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.message.headers[name.decode().lower()] = value.decode()

    def on_body(self, data: bytes) -> None:
        self.message.chunks.append((time.perf_counter(), data))

    async def write_bytes(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
            await self._writable.wait()

    def reset_connection(self) -> None:
        """Aborts the connection with a TCP RST."""
        if not self.transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()


Handler = Callable[[Message, "Responder"], Coroutine[None, None, None]]


class Responder(HttpProtocol):
    """The server side of one connection."""

    def __init__(self, server: Server) -> None:
        super().__init__()
        self.parser, self._server = httptools.HttpRequestParser(self), server
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._server.connections.discard(self)
        if self._task:
            self._task.cancel()

    def on_url(self, url: bytes) -> None:
        self.message.path += url.decode()

    def on_message_complete(self) -> None:
        request = self.message
        self.message = Message()
        self._task = asyncio.create_task(self._server.handler(request, self))

    async def send_headers(self, content_type: bytes = EVENTS, status: int = 200) -> None:
        await self.write_bytes(
            b"HTTP/1.1 %d -\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n" % (status, content_type)
        )

    async def send_chunk(self, data: bytes = b"", *, last: bool = False) -> None:
        await self.write_bytes((b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + b"0\r\n\r\n" * last)


class Server:
    port: int

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.connections: set[Responder] = set()

    @contextlib.asynccontextmanager
    async def listen_on_loopback(self, tls: ssl.SSLContext | None = None) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Responder(self), HOST, 0, backlog=4096, ssl=tls)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            self.close_connections()

    def close_connections(self) -> None:
        for connection in list(self.connections):
            connection.transport.close()


class Client(HttpProtocol):
    """A keep-alive connection for sequential requests."""

    def __init__(self) -> None:
        super().__init__()
        self.parser = httptools.HttpResponseParser(self)
        self.ended = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.ended.set()

    def on_headers_complete(self) -> None:
        self.message.status = cast(httptools.HttpResponseParser, self.parser).get_status_code()

    def on_message_complete(self) -> None:
        self.message.complete = True
        self.ended.set()

    def expect_response(self) -> Message:
        """Returns the message that is populated as the next response arrives."""
        self.message = Message()
        if not self.closed.is_set():
            self.ended.clear()
        return self.message

    async def send_request(self, request: bytes) -> Message:
        response = self.expect_response()
        await self.write_bytes(request)
        await self.ended.wait()
        return response


async def connect_client(port: int) -> Client:
    return (await asyncio.get_running_loop().create_connection(Client, HOST, port))[1]


@contextlib.asynccontextmanager
async def open_client(port: int) -> AsyncIterator[Client]:
    client = await connect_client(port)
    try:
        yield client
    finally:
        client.transport.close()


def encode_request(method: str, path: str, body: bytes = b"", headers: Mapping[str, str] | None = None) -> bytes:
    fields = {"host": HOST, "content-type": "application/json", "content-length": len(body), **(headers or {})}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])
