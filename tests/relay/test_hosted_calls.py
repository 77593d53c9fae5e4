"""The `hosted_tool_use` records of the calls that a provider ran itself."""

import json

import pytest

from callgate.audit.reading.schema import is_valid_record
from callgate.demo.mock_responses import Turn, build_body
from callgate.wire.hosted_calls import MAX_ARGUMENT_CHARACTERS, HostedCallCollector
from tests.support.provider import RawResponse, build_raw_json

QUERY = {"query": "tides"}
MCP_ITEM = {"type": "mcp_call", "id": "m1", "server_label": "jira", "name": "delete", "arguments": json.dumps(QUERY)}
SEARCH_BLOCK = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": QUERY}


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory({"version": 1, "rules": [{"allow": "hosted:*"}]}, audit={"content": "arguments"})


def list_hosted_calls(proxy, response):
    records = [each for each in proxy.wait_for_records(response) if each["type"] == "hosted_tool_use"]
    assert all(map(is_valid_record, records))
    return [(each["tool_name"], each.get("mcp_tool"), each.get("input")) for each in records]


def build_stream(events):
    return RawResponse("".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode())


@pytest.mark.parametrize(
    ("api", "fields", "expected"),
    [
        ("responses", {"output": [MCP_ITEM]}, ("hosted:mcp", "delete", QUERY)),
        ("anthropic", {"content": [SEARCH_BLOCK]}, ("hosted:web_search", None, QUERY)),
        (
            "gemini",
            {"candidates": [{"content": {"parts": [{"executableCode": {"code": "1"}}]}, "finishReason": "STOP"}]},
            ("hosted:code_execution", None, {"code": "1"}),
        ),
        (
            "interactions",
            {"steps": [{"type": "google_search_call", "id": "g1", "arguments": QUERY}]},
            ("hosted:google_search", None, QUERY),
        ),
        (
            "converse",
            {"output": {"message": {"content": [{"toolUse": SEARCH_BLOCK | {"name": "nova_grounding"}}]}}},
            ("hosted:nova_grounding", None, QUERY),
        ),
        ("chat", {"citations": ["https://tides.example"]}, ("hosted:web_search", None, None)),
    ],
)
def test_reported_call_is_recorded_and_response_is_unchanged(proxy, api, fields, expected):
    body = build_body(api, Turn("Done.")) | fields
    proxy.provider.set_script(build_raw_json(body))
    declarations = {
        "interactions": {"tools": [{"type": "google_search"}]},
        "converse": {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}},
    }
    response = proxy.send_request(api, streamed=False, **declarations.get(api, {}))
    assert response.json() == body
    assert list_hosted_calls(proxy, response) == [expected]


def test_item_that_stream_repeats_is_recorded_once(proxy):
    body = build_body("responses", Turn("Done.")) | {"output": [MCP_ITEM]}
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": MCP_ITEM | {"arguments": ""}},
        {"type": "response.output_item.done", "output_index": 0, "item": MCP_ITEM},
        {"type": "response.completed", "response": body},
    ]
    proxy.provider.set_script(build_stream(events))
    assert list_hosted_calls(proxy, proxy.send_request("responses")) == [("hosted:mcp", "delete", QUERY)]


def test_each_executed_tool_of_chat_stream_is_recorded_once(proxy):
    first, second = ({"index": 0, "type": "python", "arguments": json.dumps({"code": code})} for code in "12")
    choices = [{"delta": {"executed_tools": [tool]}} for tool in (first, first | {"output": "1"}, second)]
    events = [json.dumps({"choices": [choice]}) for choice in (*choices, {"delta": {}, "finish_reason": "stop"})]
    proxy.provider.set_script(RawResponse("".join(f"data: {each}\n\n" for each in (*events, "[DONE]")).encode()))
    expected = [("hosted:python", None, {"code": code}) for code in "12"]
    assert list_hosted_calls(proxy, proxy.send_request("chat")) == expected


def test_streamed_arguments_are_recorded_although_stream_is_truncated(proxy):
    deltas = [{"type": "input_json_delta", "partial_json": character} for character in json.dumps(QUERY)]
    events = [
        {"type": "message_start", "message": {"id": "m", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": SEARCH_BLOCK | {"input": {}}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
    ]
    proxy.provider.set_script(build_stream(events))
    response = proxy.send_request("anthropic")
    assert "stream_cut" in response.text
    assert list_hosted_calls(proxy, response) == [("hosted:web_search", None, QUERY)]


@pytest.mark.parametrize(
    "arguments", ["{", "[]", {"code": "x" * MAX_ARGUMENT_CHARACTERS}], ids=["cut", "list", "large"]
)
def test_call_with_unusable_arguments_is_listed_without_them(arguments):
    collector = HostedCallCollector()
    collector.add_call(0, "mcp", arguments)
    assert [(each.call.name, each.has_arguments) for each in collector.list_calls()] == [("hosted:mcp", False)]
