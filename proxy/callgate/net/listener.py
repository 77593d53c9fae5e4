"""Binds a port and serves an ASGI app on it, with optional TLS and mTLS."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from callgate.config.tls import Tls
from callgate.config.units import Address
from callgate.errors import UserError
from callgate.net.certificates import ServerCertificates, load_server_certificates
from callgate.net.tls import TlsLayer

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from callgate.net.server import EmbeddedServer


def format_local_url(address: Address, has_tls: bool) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
    return f"{'https' if has_tls else 'http'}://{Address(host, address.port)}"


class Listener:
    def __init__(self, address: Address, setting: str, tls: Tls | None = None) -> None:
        """`setting` is the option name shown in the error message if `address` cannot be bound."""
        self.tls = tls
        self._certificates = load_server_certificates(tls) if tls else None
        self._server: EmbeddedServer | None = None
        try:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            self._socket = socket.create_server(address, family=family)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            raise UserError(f"Cannot listen on {address}: {cause}. Choose another address with {setting}.") from None
        self.address = Address(address.host, self._socket.getsockname()[1])

    @property
    def url(self) -> str:
        """The listener's URL for a client on the same host."""
        return format_local_url(self.address, bool(self.tls))

    def close_socket(self) -> None:
        """Frees the port of a listener that will not serve."""
        self._socket.close()

    def replace_certificates(self, certificates: ServerCertificates) -> bool:
        """Uses `certificates` for new connections, and returns whether they changed."""
        if self._certificates and self._certificates.digest == certificates.digest:
            return False
        self._certificates = certificates
        if self._server and self._verifies_clients:
            self._server.close_connections_when_idle()  # The CA that verified these clients may have been removed.
        return True

    @contextlib.asynccontextmanager
    async def serve_app(self, app: ASGIApp, client_timeout: float) -> AsyncIterator[None]:
        from callgate.net.server import create_server  # Binding a port does not wait for uvicorn's import.

        self._server = create_server(app, client_timeout, self._add_tls_layer, verifies_clients=self._verifies_clients)
        async with self._server.serve_socket(self._socket):
            yield

    @property
    def _verifies_clients(self) -> bool:
        return bool(self.tls and self.tls.client_ca_file)

    def _add_tls_layer(self, protocol: asyncio.Protocol) -> asyncio.Protocol:
        return TlsLayer(protocol, self._certificates.context) if self._certificates else protocol
