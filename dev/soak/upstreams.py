"""The mock servers' listeners: with and without TLS, and one with an untrusted certificate."""

import contextlib
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import trustme

from callgate.demo.mock_responses import Json
from dev.bench.loopback import HOST
from dev.soak.mcp_server import McpServer
from dev.soak.provider import MockServer, Provider
from dev.soak.websocket import SocketProvider


@contextlib.asynccontextmanager
async def serve_upstreams(
    provider: Provider, sockets: SocketProvider, directory: Path, timeout: float, mcp_server: McpServer | None = None
) -> AsyncIterator[Json]:
    """Starts the listeners, and yields the config keys that name them as `Case.upstream` does.

    `timeout` is that of a lookup, in seconds. With `mcp_server`, the keys also enable the AuthZEN endpoint.
    """
    authority = trustme.CA()
    ca_file = directory / "provider-ca.pem"
    authority.cert_pem.write_to_path(ca_file)
    listeners: dict[str, tuple[MockServer | SocketProvider, trustme.CA | None]] = {
        "plain": (provider, None),
        "tls": (provider, authority),
        "untrusted": (provider, trustme.CA()),
        "plain-sockets": (sockets, None),
        "tls-sockets": (sockets, authority),
    }
    if mcp_server:
        listeners |= {"plain-mcp": (mcp_server, None), "tls-mcp": (mcp_server, authority)}
    upstreams: Json = {}
    async with contextlib.AsyncExitStack() as stack:
        for name, (server, issuer) in listeners.items():
            port = await stack.enter_async_context(
                server.listen_on_port(_create_tls_context(issuer) if issuer else None)
            )
            if issuer:
                upstreams[name] = {"url": f"https://{HOST}:{port}", "ca_file": str(ca_file)}
            else:
                upstreams[name] = {"url": f"http://{HOST}:{port}"}
            if server is mcp_server:
                upstreams[name]["protocol"] = "mcp"
        services = {"orders": upstreams["plain"] | {"timeout": f"{timeout}s"}}
        yield {"upstreams": upstreams, "services": services, "evaluation": bool(mcp_server)}


def _create_tls_context(issuer: trustme.CA) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert(HOST).configure_cert(context)
    return context
