"""Connects to one origin: directly, through an HTTP proxy or through a SOCKS proxy."""

import asyncio
import base64
import socket
import ssl
import sys
from collections.abc import Callable

import aiohappyeyeballs
import httpx

from callgate.net.transport.connection import Connection, RawHeaders, build_request_head
from callgate.timeouts import enforce_peer_timeout

CONNECT_TIMEOUT_SECONDS = 10
KEEPALIVE_SECONDS = 30
"""The interval of TCP keep-alive probes. Load balancers and NATs commonly drop a connection that is idle for 60 s."""
TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE")
DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Dialer:
    def __init__(self, origin: httpx.URL, tls: Callable[[], ssl.SSLContext], proxy: httpx.Proxy | None) -> None:
        self._origin = origin
        self._tls = tls
        is_socks = proxy is not None and proxy.url.scheme.startswith("socks")
        self._socks_proxy = proxy if is_socks else None
        self._http_proxy = None if is_socks else proxy

    def build_head(self, method: str, target: bytes, headers: RawHeaders) -> bytes:
        """Returns the request line and headers. A plain HTTP proxy gets an absolute URL and Proxy-Authorization."""
        if self._http_proxy and self._origin.scheme == "http":
            target = b"http://" + self._origin.netloc + target
            headers = headers + _build_proxy_auth_headers(self._http_proxy)
        return build_request_head(method, target, headers)

    async def open_connection(self) -> Connection:
        try:
            async with enforce_peer_timeout(CONNECT_TIMEOUT_SECONDS):
                sock = await self._open_socket()
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                sock.setsockopt(socket.IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
                _, connection = await asyncio.get_running_loop().create_connection(lambda: Connection(sock), sock=sock)
                try:
                    await self._negotiate_tls(connection)
                except BaseException:
                    connection.close()
                    raise
        except OSError as error:
            raise httpx.ConnectError(getattr(error, "verify_message", None) or type(error).__name__) from None
        return connection

    async def _open_socket(self) -> socket.socket:
        if self._socks_proxy:
            return await _connect_via_socks(self._socks_proxy, self._origin)
        url = self._http_proxy.url if self._http_proxy else self._origin
        loop = asyncio.get_running_loop()
        addresses = await loop.getaddrinfo(_get_host(url), _get_port(url), type=socket.SOCK_STREAM)
        return await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)

    async def _negotiate_tls(self, connection: Connection) -> None:
        """Negotiates, as applicable: TLS to the proxy, a CONNECT tunnel, and TLS to the origin."""
        proxy = self._http_proxy
        if proxy and proxy.url.scheme == "https":
            await connection.start_tls(self._tls(), _get_host(proxy.url))
        if self._origin.scheme == "https":
            if proxy:
                await _open_tunnel(connection, proxy, self._origin)
            await connection.start_tls(self._tls(), _get_host(self._origin))


async def _open_tunnel(connection: Connection, proxy: httpx.Proxy, origin: httpx.URL) -> None:
    host = origin.raw_host
    authority = b"%b:%d" % (b"[%b]" % host if b":" in host else host, _get_port(origin))
    head = build_request_head("CONNECT", authority, [(b"host", authority), *_build_proxy_auth_headers(proxy)])
    await connection.send_request(head, expect_body=False)
    if not 200 <= connection.status < 300:
        raise httpx.ProxyError("the proxy refused the connection")


async def _connect_via_socks(proxy: httpx.Proxy, origin: httpx.URL) -> socket.socket:
    """Returns a socket connected through `proxy`, which resolves the host name, as it does for the SDKs."""
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    user, password = proxy.auth or (None, None)
    socks = Proxy(ProxyType.SOCKS5, _get_host(proxy.url), _get_port(proxy.url), user, password, rdns=True)
    try:
        return await socks.connect(_get_host(origin), _get_port(origin))
    except ProxyError:
        raise httpx.ProxyError("the proxy refused the connection") from None


def _build_proxy_auth_headers(proxy: httpx.Proxy) -> RawHeaders:
    if not proxy.raw_auth:
        return []
    return [(b"proxy-authorization", b"Basic " + base64.b64encode(b":".join(proxy.raw_auth)))]


def _get_host(url: httpx.URL) -> str:
    return url.raw_host.decode()


def _get_port(url: httpx.URL) -> int:
    return url.port or DEFAULT_PORTS[url.scheme]
