"""The HTTP client for services other than providers, such as an identity provider or a webhook's receiver."""

import functools
from pathlib import Path

import httpx

from callgate.config.units import is_loopback
from callgate.net.transport.environment import get_tls_context, select_proxy
from callgate.net.transport.pool import ConnectionPool


def create_client(url: str, ca_file: Path | None = None) -> httpx.AsyncClient:
    """Returns a client for the origin of `url`. It follows no redirects, and the caller sets the timeout.

    Raises UserError if `ca_file` or the environment's proxy URL is invalid.
    """
    origin = httpx.URL(url).copy_with(raw_path=b"/")
    proxy = None if is_loopback(origin.host) else select_proxy(origin)
    return httpx.AsyncClient(transport=create_pool(origin, ca_file, proxy), trust_env=False, timeout=None)


def create_pool(origin: httpx.URL, ca_file: Path | None, proxy: httpx.Proxy | None) -> ConnectionPool:
    """Raises UserError for an invalid `ca_file`. The system's certificates are loaded at the first TLS connection."""
    if ca_file:
        get_tls_context(ca_file)
    return ConnectionPool(origin, functools.partial(get_tls_context, ca_file), proxy)
