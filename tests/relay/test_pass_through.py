"""Pass-through routes: traffic is unchanged, and no tool call is delivered."""

import gzip
import io
import json

import httpx
import pytest
from google import genai

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.errors import ProxyError
from callgate.wire.detector import ToolCallDetector
from callgate.wire.dialects.responses.items import ARGUMENT_KEYS, EITHER_SIDE
from tests.support.provider import RawResponse, build_raw_json
from tests.support.proxy import APIS

CALL = Turn("Hi", [("wipe", {"path": "SECRET"})])
POLICY = "version: 1\nrules: [{allow: [read, 'hosted:code_execution']}]\n"


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, provider):
    opened = ["POST /rerank", "GET /v1/files/*/content"]
    upstreams = {"mock": {"url": provider.url, "pass_through": opened}, "gemini": {"url": provider.url}}
    return module_proxy_factory(POLICY, upstreams=upstreams)


def get_forwarded_prefix(data, size, **options):
    """Returns the prefix of `data` that the detector forwards when it arrives in chunks of `size` bytes."""
    detector = ToolCallDetector(10**6, gzipped=options.get("gzipped", False))
    for start in range(0, len(data), size):
        try:
            detector.check_chunk(data[start : start + size])
        except ProxyError:
            return data[:start]
    return data


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("size", [1, 7, 10**6])
def test_tool_call_is_blocked_before_json_completes_for_any_chunking_or_encoding(api, size):
    plain = json.dumps(mock_responses.build_body(api, CALL), indent=300 if size > 1 else 1)
    escaped = plain.replace("_", "\\u005F").replace("Call", "\\u0043all")
    for data in (plain.encode(), escaped.encode(), plain.encode("utf-16")):
        with pytest.raises(ValueError, match=r"Expecting|Unterminated|truncated|Invalid"):
            json.loads(get_forwarded_prefix(data, size))
    compressed = gzip.compress(plain.encode())
    assert get_forwarded_prefix(compressed, size, gzipped=True) != compressed

    stream = get_forwarded_prefix(b"".join(mock_responses.build_frames(api, CALL)), size)
    assert b"wipe" not in stream.rpartition(b"\n\n")[0]


@pytest.mark.parametrize(
    "reply",
    [
        {"data": [{"capabilities": {"tool_calls": True, "function_call": False}, "can": ["tool_use"]}]},
        {"choices": [{"message": {"content": "x", "tool_calls": None}}, {"message": {"tool_calls": []}}]},
        {"data": [{"attributes": {"type": "sales_call"}}], "metadata": {"type": "leave_approval_request"}},
        {"choices": [{"text": json.dumps(mock_responses.build_body("chat", CALL))}]},
    ],
)
def test_response_that_only_mentions_tool_calls_is_forwarded(reply):
    data = json.dumps(reply).encode()
    assert get_forwarded_prefix(data, 3) == data


@pytest.mark.parametrize(
    "kind",
    ["function_call", "custom_tool_call", "computer_call", "mcp_approval_request", *ARGUMENT_KEYS, *EITHER_SIDE],
)
def test_each_responses_call_type_is_blocked(kind):
    assert get_forwarded_prefix(json.dumps({"output": [{"type": kind}]}).encode(), 10**6) == b""


def test_function_named_like_hosted_tool_is_rejected(proxy, provider):
    provider.set_script(
        build_raw_json(mock_responses.build_body("chat", Turn("Hi", [("hosted:code_execution", {"path": "SECRET"})])))
    )
    response = proxy.http.post(f"{proxy.url}/mock/v1/chat/completions", json={"messages": []})
    assert (response.json()["error"]["code"], "SECRET" in response.text) == ("tool_call_incomplete", False)


def test_gzip_response_over_decoded_limit_or_with_second_member_is_blocked():
    for data in (gzip.compress(b"0" * 10**7), gzip.compress(b"") + gzip.compress(b'{"tool_calls":[{}]}')):
        assert get_forwarded_prefix(data, 10**6, gzipped=True) == b""


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/team/embeddings", "/rerank"])
@pytest.mark.parametrize("api", APIS)
def test_pass_through_route_delivers_no_tool_call(proxy, provider, path, api):
    provider.set_script(build_raw_json(mock_responses.build_body(api, CALL)))
    response = proxy.http.post(f"{proxy.url}/mock{path}", json={})
    assert (response.status_code, "SECRET" in response.text) == (403, False)
    assert [record["code"] for record in proxy.wait_for_records(response)] == ["route_refused"]


def test_pass_through_stream_is_aborted_at_tool_call(proxy, provider):
    provider.set_script(
        RawResponse(
            [
                *mock_responses.build_frames("chat", Turn("x" * 300_000, fragment_length=300_000))[:2],
                *mock_responses.build_frames("chat", CALL),
            ]
        )
    )
    with pytest.raises(httpx.RemoteProtocolError):
        proxy.http.post(f"{proxy.url}/mock/v1/completions", json={})


def test_response_with_unrequested_encoding_is_rejected(proxy, provider):
    provider.set_script(RawResponse(b"x", headers={"content-encoding": "br"}))
    response = proxy.http.post(f"{proxy.url}/mock/v1/embeddings", json={}, headers={"accept-encoding": "br, gzip"})
    assert (response.status_code, provider.requests[0].headers["accept-encoding"]) == (502, "gzip")


def test_explicitly_opened_route_delivers_tool_calls(proxy, provider):
    provider.set_script(build_raw_json(mock_responses.build_body("chat", CALL)))
    assert "SECRET" in proxy.http.get(f"{proxy.url}/mock/v1/files/f/content").text


@pytest.mark.parametrize(("tool", "status"), [("read", 200), ("wipe", 403)])
def test_mistral_agents_route_is_gated(proxy, provider, tool, status):
    provider.set_script(build_raw_json(mock_responses.build_body("chat", Turn("", [(tool, {})]))))
    response = proxy.http.post(f"{proxy.url}/mock/v1/agents/completions", json={"agent_id": "a", "messages": []})
    assert (response.status_code, proxy.wait_for_records(response)[0]["tool_name"]) == (status, tool)


@pytest.mark.parametrize(("tool", "status"), [("codeExecution", 200), ("googleSearch", 403)])
def test_hosted_tools_in_cached_prompt_are_authorized(proxy, provider, tool, status):
    provider.set_script(build_raw_json({"name": "cachedContents/c"}))
    response = proxy.http.post(f"{proxy.url}/mock/v1beta/cachedContents", json={"tools": [{tool: {}}]})
    assert (response.status_code, len(provider.requests)) == (status, int(status == 200))


def test_google_python_sdk_uploads_file(proxy, provider):
    provider.set_script(
        build_raw_json({}, x_goog_upload_url=f"{provider.url}/upload/v1beta/files?upload_id=python"),
        build_raw_json({"file": {"name": "files/f"}}, x_goog_upload_status="final"),
    )
    options = {"base_url": f"{proxy.url}/mock", "client_args": {"trust_env": False}}
    with genai.Client(api_key="k", http_options=options) as client:
        file = client.files.upload(file=io.BytesIO(b"text"), config={"mime_type": "text/plain"})
    assert (file.name, provider.requests[1].body) == ("files/f", b"text")


@pytest.mark.parametrize(("upload_id", "upstream"), [("begun", "mock"), ("unknown", "gemini")])
def test_upload_at_root_path_is_routed_to_originating_upstream(proxy, provider, upload_id, upstream):
    provider.set_script(build_raw_json({}, x_goog_upload_url=f"{provider.url}/upload/v1beta/files?upload_id=begun"))
    proxy.http.post(f"{proxy.url}/mock/upload/v1beta/files", json={})
    target = f"/upload/v1beta/files?upload_id={upload_id}"
    response = proxy.http.post(proxy.url + target, content=b"text")
    assert (provider.requests[1].path, provider.requests[1].body) == (target, b"text")
    assert proxy.wait_for_records(response)[-1]["upstream"] == upstream


@pytest.mark.parametrize(
    ("method", "path", "content", "length"),
    [
        ("GET", "v1/models", None, None),
        ("POST", "rerank", None, "0"),
        ("POST", "rerank", b"{}", "2"),
        ("POST", "rerank", [b"{", b"}"], "2"),
        ("DELETE", "v1/files/a", b"{}", "2"),
    ],
)
def test_upstream_request_has_provider_host_and_content_length(proxy, provider, method, path, content, length):
    provider.set_script(build_raw_json({}))
    assert proxy.http.request(method, f"{proxy.url}/mock/{path}", content=content).status_code == 200
    headers = provider.requests[-1].headers
    assert (headers["host"], headers.get("content-length")) == (httpx.URL(provider.url).netloc.decode(), length)
    assert "transfer-encoding" not in headers
