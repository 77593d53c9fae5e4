"""Malformed, oversized and pipelined requests against a listener with a minimal app."""

import asyncio
import contextlib
import re

import pytest

from callgate.config.units import Address
from callgate.net.listener import Listener
from callgate.net.protocol import MAX_PIPELINED_REQUESTS, WRITE_NOW

pytestmark = pytest.mark.anyio

TIMEOUT = 0.5
CHUNKED = b"POST /echo HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n"


def build_get_request(path, version=b"1.1"):
    return b"GET %b HTTP/%b\r\nhost: localhost\r\n\r\n" % (path, version)


def build_post_request(path, size, extra_headers=b""):
    return b"POST %b HTTP/1.1\r\nhost: localhost\r\n%bcontent-length: %d\r\n\r\n%b" % (
        path,
        extra_headers,
        size,
        bytes(size),
    )


class App:
    """/refuse responds before the body, /hold streams until `resume` is set, /cut never ends; other paths echo."""

    def __init__(self):
        self.requests = []
        self.resume = asyncio.Event()
        self.disconnected = asyncio.Event()

    async def __call__(self, scope, receive, send):
        path, size = scope["path"], 0
        while path != "/refuse":
            message = await receive()
            if message["type"] == "http.disconnect":
                self.disconnected.set()
                return
            size += len(message["body"])
            if not message["more_body"]:
                break
        self.requests.append((path, size, list(scope["headers"])))
        await send({"type": "http.response.start", "status": 413 if path == "/refuse" else 200})
        await send({"type": "http.response.body", "body": b"<%b>" % path.encode(), "more_body": True})
        if path == "/hold":
            watching = asyncio.create_task(self.wait_for_disconnect(receive))
            await self.resume.wait()
            watching.cancel()
            if not scope["extensions"][WRITE_NOW](b"<late>"):
                await send({"type": "http.response.body", "body": b"<slow>", "more_body": True})
        if path != "/cut":
            await send({"type": "http.response.body", "body": b"<end>"})

    async def wait_for_disconnect(self, receive):
        while (await receive())["type"] != "http.disconnect":
            pass
        self.disconnected.set()


@pytest.fixture
def app():
    return App()


@pytest.fixture
async def connect(app):
    listener = Listener(Address("127.0.0.1", 0), "")
    writers = []

    async def open_connection(data):
        reader, writer = await asyncio.open_connection(*listener.address)
        writers.append(writer)
        writer.write(data)
        return reader, writer

    async with listener.serve_app(app, TIMEOUT):
        yield open_connection
        app.resume.set()
        for writer in writers:
            writer.transport.abort()


async def read_response_summary(reader):
    """Reads until EOF, and returns the status codes and the app's markers."""
    data = await asyncio.wait_for(reader.read(), 10)
    return " ".join((status or mark).decode() for status, mark in re.findall(rb"HTTP/1.1 (\d+)|<(.*?)>", data))


@pytest.mark.parametrize("pause", [0, 0.05])
async def test_trailers_are_not_passed_to_app(connect, app, pause):
    reader, writer = await connect(CHUNKED)
    await asyncio.sleep(pause)
    writer.write(b"x-late: 1\r\n\r\n")
    await reader.readuntil(b"<end>")
    assert app.requests == [("/echo", 2, [(b"host", b"localhost"), (b"transfer-encoding", b"chunked")])]


@pytest.mark.parametrize(
    "data",
    [
        CHUNKED + b"a: b\r\n" * 200_000 + b"\r\n",
        CHUNKED + b"a: " + b"b" * 1_000_000 + b"\r\n\r\n",
        CHUNKED[:-3] + b"1;a=" + b"b" * 1_000_000,
        b"GET / HTTP/1.1\r\nhost: localhost\r\n" + b"a: b\r\n" * 200_000 + b"\r\n",
        CHUNKED[:-3] + b"zz\r\n",
    ],
    ids=["many trailers", "one long trailer", "chunk extension", "head", "bad chunk"],
)
async def test_oversized_or_invalid_framing_returns_400(connect, app, data):
    reader, _ = await connect(data)
    assert (await read_response_summary(reader), app.requests) == ("400", [])


async def test_pipelined_responses_preserve_request_order(connect, app):
    java = b"connection: upgrade, http2-settings\r\nupgrade: h2c\r\n"
    reader, writer = await connect(
        build_get_request(b"/hold")
        + build_post_request(b"/a", 100_000)
        + build_post_request(b"/b", 5, java)
        + b"GET /c HT"
    )
    await asyncio.sleep(TIMEOUT * 1.5)  # An incomplete pipelined request must not time out the active stream.
    writer.write(b"TP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
    app.resume.set()
    assert await read_response_summary(reader) == "200 /hold late end 200 /a end 200 /b end 200 /c end"
    assert [size for _, size, _ in app.requests] == [0, 100_000, 5, 0]


@pytest.mark.parametrize(
    ("rest", "expected_response_count"),
    [
        (build_get_request(b"/a") * 50_000, MAX_PIPELINED_REQUESTS),
        (build_get_request(b"/a") + build_post_request(b"/b", 3_000_000), 1),
        (build_get_request(b"/a") + b"junk", 1),
    ],
    ids=["many", "large", "junk"],
)
async def test_connection_closes_after_pipelined_requests_within_limits(connect, app, rest, expected_response_count):
    reader, writer = await connect(build_get_request(b"/hold") + rest)
    await writer.drain()
    await asyncio.sleep(0.1)
    app.resume.set()
    assert await read_response_summary(reader) == "200 /hold late end" + " 200 /a end" * expected_response_count


@pytest.mark.parametrize(
    "rest",
    [b"", build_get_request(b"/a"), build_get_request(b"/a") * 50_000, build_post_request(b"/a", 200_000)],
    ids=range(4),
)
async def test_disconnect_is_detected_with_pipelined_requests_queued(connect, app, rest):
    reader, writer = await connect(build_get_request(b"/hold") + rest)
    await reader.readuntil(b"</hold>\r\n")
    writer.close()
    await asyncio.wait_for(app.disconnected.wait(), 10)
    assert len(app.requests) == 1


@pytest.mark.parametrize("header", [b"", b"connection: close\r\n"])
async def test_early_error_response_reaches_client_that_reads_after_upload(connect, header):
    reader, writer = await connect(build_post_request(b"/refuse", 20_000_000, header))
    await writer.drain()
    assert (await reader.readuntil(b"<end>")).startswith(b"HTTP/1.1 413")


async def test_lingering_close_times_out_while_client_keeps_sending(connect):
    _, writer = await connect(
        b"POST /refuse HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: 999999999\r\n\r\n"
    )
    for _ in range(200):
        writer.write(b"x")
        await asyncio.sleep(0.05)
        if writer.is_closing():
            break
    assert writer.is_closing()


async def test_http_1_0_response_is_not_chunked(connect, app):
    app.resume.set()
    reader, _ = await connect(build_get_request(b"/hold", b"1.0"))
    assert await reader.read() == b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n</hold><slow><end>"


async def test_incomplete_http_1_0_response_resets_connection(connect):
    reader, _ = await connect(build_get_request(b"/cut", b"1.0"))
    with contextlib.suppress(ConnectionResetError):
        await reader.read()
    assert isinstance(reader.exception(), ConnectionResetError)
