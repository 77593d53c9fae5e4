"""Differential tests of the transport against httpx's, on unusual responses, with and without TLS."""

import asyncio
import contextlib
import random
import socket
import ssl
import threading
import time

import httpx
import pytest

from callgate.net.transport import ConnectionPool
from callgate.net.transport.dialer import TCP_KEEPIDLE, Dialer
from callgate.net.transport.response import ResponseParser
from tests.support.peers import (
    RawServer,
    create_server_context,
    create_trusting_context,
    enable_reset_on_close,
    read_head,
    send_close_notify,
)

pytestmark = pytest.mark.anyio

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"
HI = b"content-length: 2\r\n\r\nhi"
LARGE = random.Random(0).randbytes(2_000_000)
FAILS = "fails"
RESPONSES = {
    "length": (OK + HI, b"hi"),
    "chunks": (CHUNKED + b"1\r\nh\r\n1\r\ni\r\n0\r\n\r\n", b"hi"),
    "chunk extensions": (CHUNKED + b"2;a=b\r\nhi\r\n0\r\n\r\n", b"hi"),
    "spaces after a chunk's size": (CHUNKED + b"2  \r\nhi\r\n0\r\n\r\n", b"hi"),
    "trailers": (CHUNKED + b"2\r\nhi\r\n0\r\nx-late: 1\r\n\r\n", b"hi"),
    "chunks and a length": (OK + b"content-length: 9\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", b"hi"),
    "to the end": (OK + b"\r\nhi", b"hi"),
    "HTTP/1.0": (b"HTTP/1.0 200 OK\r\n\r\nhi", b"hi"),
    "no reason phrase": (b"HTTP/1.1 200\r\n" + HI, b"hi"),
    "bare line feeds": (b"HTTP/1.1 200 OK\ncontent-length: 2\n\nhi", b"hi"),
    "odd header values": (OK + b"x-a:\r\nx-b: \t caf\xe9 \t\r\nx-b: 2\r\n" + HI, b"hi"),
    "interim replies": (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nx-early: 1\r\n\r\n" + OK + HI, b"hi"),
    "folded header": (OK + b"x-a: one\r\n two\r\n\t three\r\n" + HI, b"hi"),
    "folded header after an interim response": (b"HTTP/1.1 100 Go\r\n\r\n" + OK + b"x-a: 1\n 2\r\n" + HI, b"hi"),
    "length inside a folded header": (OK + b"x-a: 1\r\n content-length: 1\r\n" + HI, b"hi"),
    "repeated length": (OK + b"Content-Length: 2\r\nx-a: 1\r\n" + HI, b"hi"),
    "list of equal lengths": (OK + b"content-length: 2, 2\r\n\r\nhi", b"hi"),
    "list of different lengths": (OK + b"content-length: 2, 1\r\n\r\nhi", FAILS),
    "no content": (b"HTTP/1.1 204 No Content\r\n\r\n", b""),
    "not modified, with a length": (b"HTTP/1.1 304 Not Modified\r\ncontent-length: 2\r\n\r\n", b""),
    "status 600": (b"HTTP/1.1 600 Odd\r\n" + HI, b"hi"),
    "junk after the reply": (OK + HI + b"junk", b"hi"),
    "a second reply": (OK + HI + OK + b"content-length: 2\r\n\r\nno", b"hi"),
    "large, with a length": (OK + b"content-length: %d\r\n\r\n%b" % (len(LARGE), LARGE), LARGE),
    "large, to the end": (OK + b"\r\n" + LARGE, LARGE),
    "nothing": (b"", FAILS),
    "junk": (b"junk\r\n\r\n", FAILS),
    "cut in the head": (OK + b"content-le", FAILS),
    "cut before its length": (OK + HI[:-1], FAILS),
    "cut before the last chunk": (CHUNKED + b"2\r\nhi\r\n", FAILS),
    "bad chunk size": (CHUNKED + b"zz\r\nhi\r\n0\r\n\r\n", FAILS),
    "two lengths": (OK + b"content-length: 1\r\n" + HI, FAILS),
    "negative length": (OK + b"content-length: -2\r\n\r\nhi", FAILS),
    "unknown transfer coding": (OK + b"transfer-encoding: gzip\r\n\r\nhi", FAILS),
    "compressed chunks": (OK + b"transfer-encoding: gzip, chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", FAILS),
    "endless head": (OK + b"x: " + b"x" * 600_000 + b"\r\n" + HI, FAILS),
    "switching protocols": (b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n", FAILS),
}


@pytest.fixture(scope="module", params=["plain", "tls"])
def peer(request):
    with RawServer(tls=create_server_context() if request.param == "tls" else None) as peer:
        yield peer


def create_callgate_client(url):
    return httpx.AsyncClient(transport=ConnectionPool(httpx.URL(url), create_trusting_context, None))


def create_httpx_client():
    return httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(verify=create_trusting_context(), trust_env=False))


async def fetch_result(client, url, *, pause=0):
    try:
        async with client, client.stream("GET", url) as response:
            body = b""
            async for chunk in response.aiter_raw():
                body += chunk
                await asyncio.sleep(pause)
    except httpx.TransportError:
        return FAILS, None, None
    return body, response.status_code, [item for item in response.headers.multi_items() if item[0].startswith("x-")]


@pytest.mark.parametrize("sends_close_notify", [True, False], ids=["with a close notice", "without"])
@pytest.mark.parametrize(("raw_response", "body"), RESPONSES.values(), ids=RESPONSES)
async def test_response_is_parsed_identically_to_httpx(peer, raw_response, body, sends_close_notify):
    def handle_connection(connection):
        read_head(connection)
        connection.sendall(raw_response)
        if sends_close_notify:
            send_close_notify(connection)

    peer.handle_connection = handle_connection
    result = await fetch_result(
        create_callgate_client(peer.url), peer.url, pause=0.001
    )  # A slow reader makes the transport pause.
    assert result[0] == body
    assert result == await fetch_result(create_httpx_client(), peer.url)


@pytest.mark.parametrize(
    "name", ["folded header", "repeated length", "bare line feeds", "folded header after an interim response"]
)
def test_head_split_at_every_byte_is_parsed(name):
    parser = ResponseParser(expect_body=True)
    for byte in RESPONSES[name][0]:
        parser.feed_bytes(bytes([byte]))
    assert (parser.status, b"".join(parser.fragments), parser.is_complete) == (200, b"hi", True)


async def test_upstream_connection_enables_tcp_keepalive(peer):
    peer.handle_connection = read_head
    connection = await Dialer(httpx.URL(peer.url), create_trusting_context, None).open_connection()
    sock = connection.transport.get_extra_info("socket")
    assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert sock.getsockopt(socket.IPPROTO_TCP, TCP_KEEPIDLE) < 60
    connection.close()


async def test_tcp_reset_during_body_raises_transport_error(peer):
    def handle_connection(connection):
        read_head(connection)
        connection.sendall(OK + b"\r\nh")
        time.sleep(0.1)
        enable_reset_on_close(connection)

    peer.handle_connection = handle_connection
    assert (await fetch_result(create_callgate_client(peer.url), peer.url))[0] == FAILS


@pytest.mark.parametrize("size", [200_000, 8_000_000])
async def test_error_response_during_upload_is_received(peer, size):
    def handle_connection(connection):
        read_head(connection)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\nconnection: close\r\n" + HI)
        enable_reset_on_close(connection)

    peer.handle_connection = handle_connection
    async with create_callgate_client(peer.url) as client:
        responses = [await client.post(peer.url, content=bytes(size)) for _ in range(5)]
    assert {(response.status_code, response.text) for response in responses} == {(413, "hi")}


async def test_error_response_is_received_when_write_detects_reset_first(peer):
    connected, refused = threading.Event(), threading.Event()

    def handle_connection(connection):
        connected.wait(10)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\n" + HI)
        enable_reset_on_close(connection)
        connection.close()
        refused.set()

    peer.handle_connection = handle_connection
    connection = await Dialer(httpx.URL(peer.url), create_trusting_context, None).open_connection()
    await asyncio.sleep(0.01)  # Lets the last handshake message be sent.
    connected.set()
    refused.wait(10)  # This blocks the event loop, so it cannot read first.
    await connection.send_request(b"POST / HTTP/1.1\r\n\r\n", LARGE)
    assert (connection.status, [chunk async for chunk in connection]) == (413, [b"hi"])


async def test_large_upload_is_complete_and_connection_is_reused(peer):
    def handle_connection(connection):
        for count in (b"1", b"2"):
            read_head(connection)
            with connection.makefile("rb") as file:
                assert file.read(len(LARGE)) == LARGE
            connection.sendall(OK + b"content-length: 1\r\n\r\n" + count)

    peer.handle_connection = handle_connection
    async with create_callgate_client(peer.url) as client:
        assert [(await client.post(peer.url, content=LARGE)).text for _ in range(2)] == ["1", "2"]


async def test_forged_tls_record_raises_transport_error():
    def handle_connection(connection):
        read_head(connection)
        connection.sendall(OK + b"\r\nh")
        socket.socket.sendall(connection, b"\x17\x03\x03\x00\x20" + bytes(32))

    with RawServer(handle_connection, create_server_context()) as peer:
        assert (await fetch_result(create_callgate_client(peer.url), peer.url))[0] == FAILS


@pytest.mark.parametrize(
    ("name", "trust", "cause"),
    [
        ("other.test", create_trusting_context, "mismatch"),
        ("127.0.0.1", lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "issuer"),
    ],
)
async def test_request_is_not_sent_when_certificate_is_invalid(name, trust, cause):
    accepted_connections = []
    with (
        RawServer(accepted_connections.append, create_server_context(name)) as peer,
        pytest.raises(httpx.ConnectError, match=cause),
    ):
        async with contextlib.aclosing(ConnectionPool(httpx.URL(peer.url), trust, None)) as pool:
            await pool.handle_async_request(httpx.Request("GET", peer.url))
    assert accepted_connections == []
