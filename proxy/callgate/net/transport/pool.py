"""A keep-alive connection pool for one origin."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import httpx

from callgate.net.transport.connection import Connection, RawHeaders
from callgate.net.transport.dialer import Dialer

IDLE_SECONDS = 30
"""Shorter than the usual idle timeout of load balancers and NATs."""


class ConnectionPool(httpx.AsyncBaseTransport):
    """Never retries a request, because the provider may already have billed it."""

    def __init__(self, origin: httpx.URL, tls: Callable[[], ssl.SSLContext], proxy: httpx.Proxy | None) -> None:
        self._dialer = Dialer(origin, tls, proxy)
        self._idle: dict[Connection, asyncio.TimerHandle] = {}

    async def send_request(self, method: str, target: bytes, headers: RawHeaders, content: bytes) -> Response:
        """Sends a request. `target` is the raw path and query; `headers` must include Host and Content-Length."""
        head = self._dialer.build_head(method, target, headers)
        offers_upgrade = any(name == b"upgrade" for name, _ in headers)
        connection = self._pop_idle_connection() or await self._dialer.open_connection()
        try:
            await connection.send_request(head, content, expect_body=method != "HEAD", expect_switch=offers_upgrade)
        except BaseException:
            connection.close()
            raise
        return Response(connection.status, connection.headers, ResponseBody(connection, self._release_connection))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self.send_request(request.method, request.url.raw_path, request.headers.raw, request.content)
        return httpx.Response(response.status, headers=response.headers, stream=response.body)

    async def aclose(self) -> None:
        for connection in list(self._idle):
            self._expire_connection(connection)

    def _pop_idle_connection(self) -> Connection | None:
        while self._idle:
            connection, expiry = self._idle.popitem()
            expiry.cancel()
            if connection.is_reusable and not connection.is_peer_closed():
                return connection
            connection.close()
        return None

    def _release_connection(self, connection: Connection) -> None:
        if connection.is_reusable:
            loop = asyncio.get_running_loop()
            self._idle[connection] = loop.call_later(IDLE_SECONDS, self._expire_connection, connection)
        else:
            connection.close()

    def _expire_connection(self, connection: Connection) -> None:
        self._idle.pop(connection).cancel()
        connection.close()


class ResponseBody(httpx.AsyncByteStream):
    """A response body, read by iteration or with a callback (see `Connection.stream_to`).

    After a 101 it is the upgraded connection, and is also writable.
    """

    def __init__(self, connection: Connection, release_connection: Callable[[Connection], None]) -> None:
        self._connection = connection
        self._release_connection = release_connection
        self.stream_to = connection.stream_to
        self.write_bytes = connection.write_bytes

    @property
    def is_read(self) -> bool:
        return self._connection.is_response_read

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._connection

    async def aclose(self) -> None:
        self._release_connection(self._connection)


class Response(NamedTuple):
    status: int
    headers: RawHeaders
    """Header names are lower-case."""
    body: ResponseBody
