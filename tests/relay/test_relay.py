"""HTTP proxy behavior: forwarded headers and bodies, and the handling of provider errors."""

import gzip
import hashlib
import json
import socket
import threading
import time

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.relay.decoding import zstd
from tests.support.provider import RawResponse, build_raw_json
from tests.support.proxy import APIS
from tests.support.wire import harness

POLICY = """
version: 1
rules:
  - allow: [read, "hosted:file_search"]
  - {ask: pay}
  - {allow: page, limit: 3/hour}
"""
READ = ("read", {"path": "SECRET"})
LIMITS = {"request_bytes": "64KiB", "keepalive": "50ms", "progress": "50ms"}


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory(POLICY, limits=LIMITS, identity={"trust_headers": True})


def post_chat_completion(proxy, content, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return proxy.http.post(f"{proxy.url}/v1/chat/completions", content=content, headers=named)


def test_request_body_and_end_to_end_headers_are_forwarded_unchanged(proxy, provider):
    body = b'{ "stream": true,\n "n": 1.10 }'
    returned = {"x-ratelimit-remaining": "5", "set-cookie": "a=b", "x-callgate-request-id": "forged"}
    provider.set_script(RawResponse(mock_responses.build_frames("chat", Turn("Hi")), headers=returned))
    sent = {"authorization": "Bearer k", "x-beta": "1", "x-callgate-session": "s", "connection": "x-hop", "x-hop": "1"}
    response = proxy.http.post(f"{proxy.url}/v1/chat/completions?a=%2F&b", content=body, headers=sent)
    seen = provider.requests[0]
    assert (seen.path, seen.body, seen.headers["accept-encoding"]) == ("/v1/chat/completions?a=%2F&b", body, "identity")
    assert [name for name in sent if name in seen.headers] == ["authorization", "x-beta"]
    assert (response.headers["x-ratelimit-remaining"], response.headers.get("set-cookie")) == ("5", None)
    assert proxy.wait_for_records(response)[-1]["session_id"] == "s"


@pytest.mark.parametrize("api", APIS)
def test_text_streams_while_call_is_buffered_and_audit_record_precedes_release(proxy, provider, api):
    *body, terminal = mock_responses.build_frames(api, Turn("Looking", [READ]))
    resume = threading.Event()

    def generate_frames():
        yield b"".join(body)
        resume.wait(20)
        yield terminal

    provider.set_script(RawResponse(generate_frames()))
    path, request = mock_responses.build_request(api)
    with proxy.http.stream("POST", f"{proxy.url}/mock{path}", json=request) as response:
        chunks, received = response.iter_raw(), b""
        while b"Looking" not in harness.decode_stream(api, received):
            received += next(chunks)
        received += b"".join(next(chunks) for _ in range(4))  # Only keep-alives can arrive here.
        assert b"SECRET" not in harness.decode_stream(api, received)
        resume.set()
        while b"SECRET" not in harness.decode_stream(api, received):
            received += next(chunks)
        request_records = [
            each for each in proxy.read_records() if each.get("request_id") == response.headers["x-callgate-request-id"]
        ]
        (use,) = [record for record in request_records if record["type"] == "tool_use"]
        list(chunks)
    assert (use["tool_name"], use["verdict"], use["released"]) == ("read", "allow", True)
    assert use["held_ms"] > 100
    assert "partial" in [record["type"] for record in request_records]
    done = proxy.wait_for_records(response)[-1]
    assert (done["type"], done["api"], done["model"]) == ("done", api, "demo")
    assert (done["stats"]["input_tokens"], done["stats"]["ttft_ms"] < done["stats"]["duration_ms"]) == (12, True)


def test_audit_digest_matches_released_argument_text(proxy, provider):
    provider.set_script(Turn("", [READ]))
    response = proxy.send_request(streamed=False)
    text = response.json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
    assert proxy.wait_for_records(response)[0]["arguments_sha256"] == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(("tool", "code"), [("wipe", "tool_call_denied"), ("pay", "tool_call_needs_approval")])
def test_denial_before_first_byte_returns_403(proxy, provider, tool, code):
    provider.set_script(Turn("", [(tool, {})]))
    response = proxy.send_request(streamed=False)
    assert (response.status_code, response.headers["x-should-retry"]) == (403, "false")
    assert (response.json()["error"]["code"], response.json()["error"]["request_id"].isalpha()) == (code, True)


def test_hosted_tool_is_authorized_before_request_is_sent(proxy, provider):
    provider.set_script(Turn("Hi"))
    body = gzip.compress(json.dumps({"web_search_options": {}}).encode())
    denied = post_chat_completion(proxy, body, content_encoding="gzip")
    searched = proxy.http.post(f"{proxy.url}/mock/alpha/search", json={"query": "x"})
    assert (denied.status_code, searched.status_code, provider.requests) == (403, 403, [])
    allowed = proxy.send_request("responses", tools=[{"type": "file_search"}])
    assert [(each["type"], each.get("tool_name")) for each in proxy.wait_for_records(allowed)] == [
        ("tool_use", "hosted:file_search"),
        ("done", None),
    ]


def test_rate_limit_counts_only_released_calls_under_concurrency(proxy, provider):
    user, statuses = {"x-callgate-user": "u"}, []
    for calls in ([("page", {}), ("wipe", {})], [("page", {}), ("pay", {})], [("page", {})] * 4):
        provider.set_script(Turn("", calls))
        assert proxy.send_request(streamed=False, headers=user).status_code == 403
    provider.set_script(Turn("", [("page", {})]))
    threads = [
        threading.Thread(target=lambda: statuses.append(proxy.send_request(streamed=False, headers=user).status_code))
        for _ in range(12)
    ]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert sorted(statuses) == [200] * 3 + [403] * 9


def test_watch_mode_releases_denied_call_but_not_incomplete_call(proxy_factory, provider):
    watch_mode_proxy = proxy_factory("version: 1\nmode: watch\n")
    frames = mock_responses.build_frames("chat", Turn("", [READ]))
    provider.set_script(Turn("", [READ]), RawResponse([*frames[:-3], b"data: [DONE]\n\n"]))
    released, cut = watch_mode_proxy.send_request(), watch_mode_proxy.send_request()
    assert ("SECRET" in released.text, "SECRET" in cut.text) == (True, True)
    firsts = [watch_mode_proxy.wait_for_records(response)[0] for response in (released, cut)]
    assert [(use["verdict"], use["released"]) for use in firsts] == [("deny", True), ("incomplete", True)]


def test_provider_error_status_and_body_are_forwarded_but_not_logged(proxy, provider):
    provider.set_script(
        build_raw_json({"error": {"message": "PRIVATE", "failed_generation": "wipe()"}}, 429, retry_after="7")
    )
    response = proxy.send_request()
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.json() == {"error": {"message": "PRIVATE"}}
    (record,) = proxy.wait_for_records(response)
    assert (record["code"], record["retryable"], "PRIVATE" in str(record)) == ("provider_error", True, False)


def test_oversized_error_body_is_truncated_and_wrapped(proxy, provider):
    provider.set_script(RawResponse((b"<p>\x1bdown" * 9999 for _ in range(9999)), 503, {"content-type": "text/html"}))
    response = proxy.send_request()
    assert (response.status_code, len(response.content) < 9999) == (503, True)
    assert "<p>\\x1bdown" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (RawResponse(b"", 307, {"location": "/elsewhere"}), "malformed_reply"),
        (RawResponse(b"{}", 600), "malformed_reply"),
        (RawResponse(gzip.compress(b"{}"), headers={"content-encoding": "gzip"}), "malformed_reply"),
        (RawResponse(b"", headers={"content-length": str(2**40)}, abort=True), "limit_exceeded"),
        (RawResponse(b'{"choices":[]}', abort=True), "stream_cut"),
    ],
)
def test_unreadable_response_returns_502(proxy, provider, reply, code):
    provider.set_script(reply)
    response = proxy.send_request(streamed=False)
    assert (response.status_code, response.json()["error"]["code"], len(provider.requests)) == (502, code, 1)
    assert "location" not in response.headers


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_request_is_parsed_and_forwarded_unchanged(proxy, provider, encoding, compress):
    compressed = compress(b'{"stream": true}')
    provider.set_script(RawResponse(mock_responses.build_frames("chat", Turn("Hi", [READ]))))
    assert post_chat_completion(proxy, compressed, content_encoding=encoding).text.endswith("[DONE]\n\n")
    assert (provider.requests[0].body, provider.requests[0].headers["content-encoding"]) == (compressed, encoding)


def test_request_with_too_many_json_values_is_rejected(proxy_factory):
    compressed = gzip.compress(b'{"messages":[' + b"{}," * 2_000_000 + b"{}]}")
    response = post_chat_completion(proxy_factory(POLICY), compressed, content_encoding="gzip")
    assert (response.status_code, response.json()["error"]["code"]) == (413, "limit_exceeded")


def test_pass_through_route_body_is_not_parsed(proxy, provider):
    compressed = gzip.compress(b"\xff not JSON")
    provider.set_script(
        RawResponse(compressed, headers={"content-encoding": "gzip", "content-length": str(len(compressed))})
    )
    response = proxy.http.post(f"{proxy.url}/mock/v1/audio/speech", content=b"\x00\x01")
    assert (response.content, provider.requests[0].body) == (b"\xff not JSON", b"\x00\x01")


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"", {}, 400),
        (b'{"stream":"yes"}', {}, 400),
        (b'{"tools":{"0":{"type":"mcp"}}}', {}, 400),
        (b" " * 70_000, {}, 413),
        (iter([b" " * 40_000] * 2), {}, 413),
        (gzip.compress(b" " * 10**7), {"content_encoding": "gzip"}, 413),
        (gzip.compress(b"{}") * 2, {"content_encoding": "gzip"}, 400),
        (zstd.compress(b" " * 10**7), {"content_encoding": "zstd"}, 413),
        (zstd.compress(b"{}")[:-1], {"content_encoding": "zstd"}, 400),
        (b"{}", {"content_encoding": "br"}, 415),
        (b"{}", {"upgrade": "websocket", "connection": "upgrade"}, 426),
    ],
    ids=range(11),
)
def test_invalid_request_gets_dialect_error_and_one_audit_record(proxy, provider, content, headers, status):
    provider.set_script(Turn("Hi"))
    response = post_chat_completion(proxy, content, **headers)
    assert (response.status_code, provider.requests) == (status, [])
    assert [record["code"] for record in proxy.wait_for_records(response)] == [response.json()["error"]["code"]]


def test_h2c_upgrade_request_body_is_forwarded(proxy, provider):
    provider.set_script(Turn("Hi"))
    for _ in range(2):
        response = post_chat_completion(
            proxy, b'{"model":"m"}', upgrade="h2c", connection="Upgrade, HTTP2-Settings", http2_settings="A"
        )
        assert (response.status_code, provider.requests[-1].body) == (200, b'{"model":"m"}')


def test_upstream_connection_is_reused_when_body_end_is_delayed(proxy, provider):
    def generate_frames_with_delayed_end(seen):
        yield from mock_responses.build_frames("chat", Turn("Hi"))
        time.sleep(0.02)

    provider.set_script(lambda seen: RawResponse(generate_frames_with_delayed_end(seen)))
    for _ in range(60):
        proxy.send_request()
        time.sleep(0.05)
        if len({seen.port for seen in provider.requests}) < len(provider.requests):
            return
    raise AssertionError("every request had a connection of its own")


def test_closed_pooled_connection_causes_no_failure_or_duplicate_request(proxy_factory):
    bodies = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        proxy = proxy_factory(POLICY, upstreams={"mock": {"url": f"http://127.0.0.1:{server.getsockname()[1]}"}})

        def serve_connection(reply):
            with server.accept()[0] as connection:
                request = b""
                while not request.endswith(b"}"):
                    request += connection.recv(65536)
                bodies.append(request)
                connection.sendall(reply)

        statuses = []
        for reply in [b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"] * 20 + [b""]:
            thread = threading.Thread(target=serve_connection, args=(reply,))
            thread.start()
            statuses.append(proxy.send_request(streamed=False).status_code)
            thread.join()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (statuses, len(bodies)) == ([200] * 20 + [502], 21)
