"""An HTTP/1.1 client with a per-origin connection pool, built on httptools. It is also an httpx transport.

It is on the per-event path, where httpx's and aiohttp's transports each cost more CPU than the gate.
"""

from callgate.net.transport.client import create_client, create_pool
from callgate.net.transport.connection import RawHeaders
from callgate.net.transport.environment import get_tls_context, select_proxy
from callgate.net.transport.pool import ConnectionPool, Response

__all__ = [
    "ConnectionPool",
    "RawHeaders",
    "Response",
    "create_client",
    "create_pool",
    "get_tls_context",
    "select_proxy",
]
