"""A uvicorn server that runs inside Callgate's event loop. Like `protocol.py`, it depends on uvicorn's internals."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, cast

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from callgate.net.probes import PROBE_PATHS
from callgate.net.protocol import HAS_CLIENT_CERTIFICATE, BoundedProtocol

ACCEPT_BATCH_SIZE = 100
KEEP_ALIVE_SECONDS = 120
"""Exceeds clients' idle timeouts, so that the client closes an idle connection first."""
SHUTDOWN_TIMEOUT_SECONDS = 1
MISSING_CERTIFICATE_ERROR = {
    "code": "client_certificate_required",
    "message": "Callgate needs a TLS client certificate.",
}


def create_server(
    app: ASGIApp,
    client_timeout: float,
    add_tls_layer: Callable[[asyncio.Protocol], asyncio.Protocol],
    *,
    verifies_clients: bool,
) -> EmbeddedServer:
    def create_protocol(**arguments: Any) -> asyncio.Protocol:
        return add_tls_layer(BoundedProtocol(client_timeout=client_timeout, **arguments))

    config = uvicorn.Config(
        _require_client_certificate(app) if verifies_clients else app,
        http=cast(Any, create_protocol),
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="critical",  # uvicorn's messages can quote a request, and any client can trigger them.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return EmbeddedServer(config)


def _require_client_certificate(app: ASGIApp) -> ASGIApp:
    """Returns `app` with a client certificate check. Health probes are exempt: Kubernetes sends no certificate."""

    async def check_certificate(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["extensions"][HAS_CLIENT_CERTIFICATE] or scope["raw_path"].decode() in PROBE_PATHS:
            await app(scope, receive, send)
        else:
            await JSONResponse({"error": MISSING_CERTIFICATE_ERROR}, 403, {"connection": "close"})(scope, receive, send)

    return check_certificate


class EmbeddedServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._attach_tasks: set[asyncio.Task[Any]] = set()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The CLI installs the signal handlers.

    @contextlib.asynccontextmanager
    async def serve_socket(self, listening_socket: socket.socket) -> AsyncIterator[None]:
        task = asyncio.create_task(self.serve([listening_socket]))
        while not (self.started or task.done()):
            await asyncio.sleep(0)
        loop = asyncio.get_running_loop()
        duplicate_socket = listening_socket.dup()  # The loop allows only one reader for each descriptor.
        loop.add_reader(duplicate_socket.fileno(), self._accept_pending_connections, duplicate_socket)
        try:
            yield
        finally:
            loop.remove_reader(duplicate_socket.fileno())
            duplicate_socket.close()
            self.should_exit = True
            await task

    def _accept_pending_connections(self, listening_socket: socket.socket) -> None:
        """Accepts up to ACCEPT_BATCH_SIZE connections. uvloop accepts one per iteration, which starves new clients."""
        loop = asyncio.get_running_loop()
        # OSError means an empty backlog, or descriptor exhaustion, which the event loop's own accept handles.
        with contextlib.suppress(OSError):
            for _ in range(ACCEPT_BATCH_SIZE):
                connection, _address = listening_socket.accept()
                task = loop.create_task(self._attach_connection(connection))
                self._attach_tasks.add(task)
                task.add_done_callback(self._attach_tasks.discard)

    async def _attach_connection(self, connection: socket.socket) -> None:
        protocol_class: Any = self.config.http_protocol_class
        new_protocol = functools.partial(
            protocol_class, config=self.config, server_state=self.server_state, app_state=self.lifespan.state
        )
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(new_protocol, connection)
        except OSError:
            connection.close()  # The client has already disconnected.

    def close_connections_when_idle(self) -> None:
        for connection in list(self.server_state.connections):
            connection.shutdown()
