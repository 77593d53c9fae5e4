"""Proxies and certificates that come from the environment."""

import os
import ssl
import sys

import httpx
import pytest

from callgate.errors import UserError
from callgate.net.transport import create_client, get_tls_context, select_proxy
from tests.support.peers import (
    CERTIFICATE_AUTHORITY,
    RawServer,
    build_http_proxy_handler,
    build_socks_proxy_handler,
    create_server_context,
    read_head,
)

pytestmark = pytest.mark.anyio

BODY = b"x" * 1_000_000


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    get_tls_context.cache_clear()
    yield
    get_tls_context.cache_clear()


@pytest.fixture
def ca_file(tmp_path):
    CERTIFICATE_AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@pytest.fixture(scope="module")
def origin():
    def handle_connection(connection):
        assert b"proxy-authorization" not in read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + BODY)

    with RawServer(handle_connection, create_server_context()) as peer:
        yield peer


async def fetch_body(url, ca_file=None):
    async with create_client(url, ca_file) as client:
        return (await client.get(url)).content


@pytest.mark.parametrize(
    ("no_proxy", "url", "exempt"),
    [
        ("fd00::/8, 10.0.0.0/8", "https://10.1.2.3", True),
        ("fd00::/8, 10.0.0.0/8", "https://[fd00::1]:8443", True),
        ("fd00::/8, 10.0.0.0/8", "https://11.1.2.3", False),
        ("fd00::/8, 10.0.0.0/8", "https://id.example", False),
        ("::1", "https://[::1]", True),
        ("[::1]", "https://[::1]:1", True),
        (".Example", "https://id.example", True),
        ("*.example", "https://id.example", True),
        ("*.example", "https://idexample", False),
        ("a, *", "https://id.example", True),
        ("", "http://localhost", True),
    ],
)
def test_no_proxy_matches_domains_and_cidr_ranges(monkeypatch, no_proxy, url, exempt):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (select_proxy(httpx.URL(url)) is None) is exempt


@pytest.mark.parametrize("address", ["socks4://u:hunter2@127.0.0.1", "http://u:hunter2@127.0.0.1:port"])
def test_invalid_proxy_url_error_omits_password(monkeypatch, address):
    monkeypatch.setenv("ALL_PROXY", address)
    with pytest.raises(UserError, match="socks5://") as caught:
        create_client("https://id.example")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5", "socks5h", "socks"])
async def test_each_proxy_type_receives_credentials_and_origin_host(monkeypatch, origin, ca_file, scheme):
    received_requests = []
    kind = build_socks_proxy_handler if scheme.startswith("socks") else build_http_proxy_handler
    with RawServer(
        kind(origin.port, received_requests), create_server_context() if scheme == "https" else None
    ) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://user:word@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "fd00::/8")
        assert await fetch_body("https://provider.test", ca_file) == BODY
        assert await fetch_body(origin.url, ca_file) == BODY  # A loopback origin bypasses the proxy.
    (request,) = received_requests
    assert b"provider.test" in request
    assert (b"word" if kind is build_socks_proxy_handler else b"dXNlcjp3b3Jk") in request


@pytest.mark.parametrize(("scheme", "proxy_response"), [("http", b"HTTP/1.1 407 No\r\n\r\n"), ("socks5", b"\x05\xff")])
async def test_proxy_rejection_raises_proxy_error(monkeypatch, scheme, proxy_response):
    with RawServer(lambda connection: (connection.recv(999), connection.sendall(proxy_response))) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.port}")
        with pytest.raises(httpx.ProxyError):
            await fetch_body("https://provider.test")


@pytest.mark.parametrize("platform", ["linux", "darwin"])
async def test_system_trust_store_is_used_by_default(monkeypatch, origin, ca_file, platform):
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(httpx.ConnectError):
        await fetch_body(origin.url)
    get_tls_context.cache_clear()
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda self: self.load_verify_locations(ca_file))
    assert await fetch_body(origin.url) == BODY


def test_bundled_cas_are_trusted_without_system_trust_store(monkeypatch):
    empty_paths = ssl.get_default_verify_paths()._replace(cafile=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: empty_paths)
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda self: None)
    assert get_tls_context(None).cert_store_stats()["x509_ca"] > 50
