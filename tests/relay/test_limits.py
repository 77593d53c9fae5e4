"""Timeouts, disconnects and size limits for clients and providers, and graceful shutdown."""

import contextlib
import itertools
import json
import signal
import socket
import threading
import time

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.polling import wait_until
from tests.support.provider import RawResponse

POLICY = "version: 1\ndefault: allow\n"
CALL = Turn("Hi", [("read", {"text": "x" * 99})])
OPENING = b"".join(mock_responses.build_frames("chat", CALL)[:4])
TEXT = mock_responses.build_frames("chat", Turn("x" * 60_000, fragment_length=60_000))[1]
BODY = json.dumps(mock_responses.build_request("chat")[1]).encode()
REQUEST = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (len(BODY), BODY)


def build_repeating_response(first, repeated_frame, pause, sent=None):
    def generate_frames():
        yield first
        for _ in range(3000):
            time.sleep(pause)
            if sent is not None:
                sent.append(len(repeated_frame))
            yield repeated_frame

    return lambda request: RawResponse(generate_frames())


def build_blocked_response(event, first=OPENING, size=0):
    def generate_frames():
        yield first + mock_responses.build_frames("chat", Turn("x" * size, fragment_length=size or 1))[1] * bool(size)
        event.wait(30)
        yield from mock_responses.build_frames("chat", CALL)[4:]

    return lambda request: RawResponse(generate_frames())


@contextlib.contextmanager
def open_stream(proxy, body=BODY):
    """Yields a streaming response and its chunks, after the first chunk has arrived."""
    with proxy.http.stream("POST", f"{proxy.url}/v1/chat/completions", content=body) as response:
        chunks = response.iter_raw()
        yield response, itertools.chain([next(chunks)], chunks)


def open_connection(proxy, data):
    connection = socket.create_connection(("127.0.0.1", proxy.port), timeout=20)
    connection.sendall(data)
    return connection


def read_until_eof(connection):
    data = b""
    with connection, contextlib.suppress(ConnectionError):
        while chunk := connection.recv(65536):
            data += chunk
    return data


@pytest.fixture(scope="module")
def short_timeout_proxy(module_proxy_factory):
    return module_proxy_factory(POLICY, limits={"idle": "1s", "total": "3s", "client": "1s"})


@pytest.mark.parametrize(("pause", "limit"), [(5, "idle"), (0.05, "total")])
def test_stalled_or_unbounded_response_times_out_and_releases_no_call(short_timeout_proxy, provider, pause, limit):
    provider.set_script(build_repeating_response(OPENING, b": still here\n\n", pause))
    response = short_timeout_proxy.send_request()
    assert f"limits.{limit}" in response.text
    assert "read" not in response.text
    assert [each.get("verdict") or each["code"] for each in short_timeout_proxy.wait_for_records(response)] == [
        "incomplete",
        "upstream_timeout",
    ]


@pytest.mark.parametrize("padding", [0, 70_000, 1_000_000])  # A long body pauses the server's reading.
def test_client_disconnect_closes_upstream_connection(short_timeout_proxy, provider, padding):
    provider.set_script(build_repeating_response(OPENING, b": still here\n\n", 0.01))
    with open_stream(short_timeout_proxy, BODY + b" " * padding) as (response, _):
        pass
    assert provider.disconnected.wait(10)
    assert short_timeout_proxy.wait_for_records(response)[-1]["code"] == "client_closed"


def test_fast_path_events_reset_idle_timeout(short_timeout_proxy, provider):
    word = mock_responses.build_frames("chat", Turn("x"))[1]

    def generate_frames():
        for _ in range(30):
            time.sleep(0.05)
            yield word
        yield from mock_responses.build_frames("chat", CALL)[1:]

    provider.set_script(RawResponse(generate_frames()))
    assert short_timeout_proxy.wait_for_records(short_timeout_proxy.send_request())[-1]["type"] == "done"


def test_non_reading_client_causes_backpressure_and_is_disconnected(short_timeout_proxy, provider):
    sent = []
    provider.set_script(build_repeating_response(b"", TEXT, 0, sent))
    with open_connection(short_timeout_proxy, REQUEST):
        assert provider.disconnected.wait(10)
    assert sum(sent) < 3000 * len(TEXT) / 4  # Only the kernel's socket buffers were filled.
    assert wait_until(lambda: short_timeout_proxy.read_records()[-1].get("code") == "client_closed")


@pytest.mark.parametrize(
    ("data", "expected_prefix"),
    [(b"", b""), (REQUEST[:40], b""), (REQUEST[:-5], b"HTTP/1.1 408")],
    ids=["silent", "head", "body"],
)
def test_slow_request_times_out(short_timeout_proxy, data, expected_prefix):
    assert read_until_eof(open_connection(short_timeout_proxy, data))[:12] == expected_prefix


def test_oversized_request_head_is_rejected(short_timeout_proxy):
    with (
        contextlib.suppress(ConnectionError),
        open_connection(short_timeout_proxy, b"GET /healthz HTTP/1.1\r\nx: ") as connection,
    ):
        for _ in range(2000):
            connection.sendall(b"x" * 65536)
        raise AssertionError("it took 130 MB of headers")
    assert short_timeout_proxy.http.get(f"{short_timeout_proxy.url}/healthz").status_code == 200


@pytest.mark.parametrize(("limits", "size"), [({"streams": 1}, 0), ({"total_held_bytes": "100KB"}, 70_000)])
def test_new_request_over_shared_limit_gets_503_while_open_request_completes(proxy_factory, provider, limits, size):
    proxy, resume = proxy_factory(POLICY, limits=limits), threading.Event()
    provider.set_script(build_blocked_response(resume, size=size), Turn("Hi"))
    with open_stream(proxy) as (_, chunks):
        refused = wait_until(lambda: (each := proxy.send_request(user="x" * 40_000)).status_code == 503 and each)
        resume.set()
        assert b"read" in b"".join(chunks)
    assert (refused.headers["retry-after"], f"limits.{next(iter(limits))}" in refused.text) == ("1", True)
    assert wait_until(lambda: proxy.send_request(user="x" * 40_000).status_code == 200)


def test_sigterm_fails_readiness_drains_streams_and_interrupts_remainder(proxy_factory, provider):
    proxy, resume, never = proxy_factory(POLICY, limits={"drain": "2s"}), threading.Event(), threading.Event()
    provider.set_script(build_blocked_response(resume), build_blocked_response(never))
    with open_stream(proxy) as (_, quick), open_stream(proxy) as (_, slow):
        proxy.process.send_signal(signal.SIGTERM)
        wait_until(lambda: proxy.http.get(f"{proxy.url}/readyz").status_code == 503)
        assert proxy.send_request().status_code == 503
        resume.set()
        assert b"".join(quick).endswith(b"[DONE]\n\n")
        ending = b"".join(slow)
    never.set()
    assert (b"shutting down" in ending, b"read" in ending) == (True, False)
    assert proxy.process.wait(20) == 0
    ends = [each.get("event") or each["type"] for each in proxy.read_records() if each["type"] != "tool_use"]
    assert ends[2:6] == ["error", "done", "error", "stop"]


def test_trailing_crlf_after_request_does_not_abort_response(short_timeout_proxy, provider):
    def generate_delayed_frames():
        for frame in mock_responses.build_frames("chat", Turn("x" * 6, fragment_length=1)):
            time.sleep(0.2)
            yield frame

    provider.set_script(RawResponse(generate_delayed_frames()))
    with open_connection(short_timeout_proxy, REQUEST) as connection:
        received = connection.recv(65536)
        connection.sendall(b"\r\n")
        while b"[DONE]" not in received:
            received += (chunk := connection.recv(65536))
            assert chunk


def test_unread_response_counts_toward_stream_limit(proxy_factory, provider):
    proxy = proxy_factory(POLICY, limits={"streams": 1})
    provider.set_script(Turn("x" * 30_000_000), Turn("Hi"))
    with open_connection(proxy, REQUEST.replace(b"true", b"null")) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert proxy.send_request().status_code == 503
    assert wait_until(lambda: proxy.send_request().status_code == 200)


def test_call_rejected_for_memory_limit_is_audited(proxy_factory, provider):
    proxy = proxy_factory(POLICY, limits={"total_held_bytes": "4KiB"})
    provider.set_script(
        RawResponse(
            b"".join(mock_responses.build_frames("chat", Turn("", [("read", {"a": "x" * 6000})], fragment_length=9999)))
        )
    )
    assert [each.get("verdict") or each["code"] for each in proxy.wait_for_records(proxy.send_request())] == [
        "incomplete",
        "overloaded",
    ]


def test_request_timeout_starts_at_first_byte(short_timeout_proxy):
    connection = open_connection(short_timeout_proxy, b"")
    time.sleep(0.3)
    connection.sendall(REQUEST[:-5])
    assert read_until_eof(connection).startswith(b"HTTP/1.1 408")
