"""Tests the Ollama dialect, directly and through its SDK."""

import json

import ollama
import pytest

from callgate.calls import Message, ToolResult
from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis.ollama import create_ollama_client
from tests.support.provider import build_raw_json, build_raw_stream
from tests.support.wire import harness

READ = {"function": {"name": "read", "arguments": {"n": 1}}}
FETCH = {"function": {"name": "fetch", "arguments": {}}}
DONE = {"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": "stop"}
POLICY = {"rules": [{"allow": ["read", "hosted:web_search"]}]}


def build_message_event(**fields):
    return {"message": {"role": "assistant", "content": "", **fields}, "done": False}


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory(POLICY, prices={"demo": {"input": 1_000_000, "output": 2_000_000}})


@pytest.fixture
def client(proxy):
    with create_ollama_client(f"{proxy.url}/mock") as client:
        yield client


@pytest.mark.parametrize(
    ("reason", "lenient", "code"),
    [("length", True, "tool_call_incomplete"), (None, False, "tool_call_incomplete"), (None, True, None)],
)
def test_call_requires_qualifying_done_reason(reason, lenient, code):
    outcome = harness.run_stream(
        "ollama", build_message_event(tool_calls=[READ]), DONE | {"done_reason": reason}, lenient=lenient
    )
    assert (outcome.code, outcome.before_verdict) == (code, b"")


@pytest.mark.parametrize(
    "event",
    [
        {"Message": {"tool_calls": [READ]}},
        {"me\u017f\u017fage": {"tool_calls": [READ]}},  # Go case-folds U+017F (long s) to `s`.
        build_message_event(Tool_Calls=[READ]),
        build_message_event(tool_calls=[READ | {"Function": FETCH["function"]}]),
        build_message_event(tool_calls=[{"function": READ["function"] | {"NAME": "fetch"}}]),
        build_message_event(tool_calls=READ),
        {"tool_calls": [READ]},
    ],
)
def test_call_under_nonstandard_key_is_malformed(event):
    outcome = harness.run_stream("ollama", event, DONE)
    assert (outcome.code, outcome.before_verdict) == ("malformed_reply", b"")


def test_request_streams_by_default():
    forms = [harness.build_request("ollama", stream=value).response_format for value in (None, True, False)]
    assert forms == ["events", "events", "whole"]


def test_model_load_response_needs_no_line_terminator():
    loaded = json.dumps(DONE | {"done_reason": "load"}).encode()
    assert json.loads(harness.run_stream("ollama", loaded).after_release)["done_reason"] == "load"


def get_matched_call_names(*results, calls=(READ, FETCH)):
    messages = [{"role": "assistant", "tool_calls": list(calls)}, *({"role": "tool", **each} for each in results)]
    history = harness.build_request("ollama", messages=messages).parse_history()
    return [step.call and step.call.name for step in history if isinstance(step, ToolResult)]


def test_result_matches_call_by_id_or_name_only_if_unambiguous():
    assert get_matched_call_names({"tool_name": "fetch"}, {"tool_name": "read"}, {"tool_name": "read"}) == [
        "fetch",
        "read",
        None,
    ]
    assert get_matched_call_names({"tool_call_id": "b"}, calls=[READ | {"id": "a"}, FETCH | {"id": "b"}]) == ["fetch"]
    assert get_matched_call_names({}, {}, calls=[READ, READ]) == ["read", "read"]
    assert get_matched_call_names({}, {}) == [None, None]


def test_request_keys_are_case_insensitive():
    messages = [{"Role": "User", "Content": "Hi", "Images": ["x"]}, {"Role": "TOOL", "Content": "secret"}]
    request = harness.build_request("ollama", Messages=messages, Tools=[{"Function": {"Name": "read"}}], Stream=False)
    assert request.parse_history() == [Message("user", "Hi", ("image",)), ToolResult(None, "secret")]
    assert (request.response_format, list(request.get_declared_tools().schemas)) == ("whole", ["read"])
    assert [holder[key] for holder, key in request.find_tool_results(request.parse_body())] == ["secret"]


def test_unicode_line_separators_reach_sdk_intact(client, provider):
    text = "a\u2028b\u2029c\x85"
    provider.set_script(Turn(text, [("read", {"text": text})]))
    first, second, _ = client.chat("m", stream=True)
    assert (first.message.content, second.message.tool_calls[0].function.arguments) == (text, {"text": text})


def test_audit_log_records_tokens_and_cost(proxy, provider):
    provider.set_script(Turn("Hi"))
    stats = proxy.wait_for_records(proxy.send_request("ollama"))[-1]["stats"]
    assert (stats["input_tokens"], stats["output_tokens"], stats["total_cost_usd"]) == (12, 7, 26)


def test_undeclared_tool_is_denied(client, provider):
    provider.set_script(Turn("", [("read", {})]))
    with pytest.raises(ollama.ResponseError, match="did not offer"):
        client.chat("m", tools=[{"type": "function", "function": {"name": "write"}}])


def test_provider_errors_reach_sdk(client, provider):
    broken = mock_responses.APIS["ollama"].encode_stream(
        [build_message_event(tool_calls=[READ]), {"error": "the runner stopped"}]
    )
    provider.set_script(build_raw_json({"error": "model 'm' not found"}, 404), build_raw_stream("ollama", broken))
    for text, status in (("model 'm' not found", 404), ("the runner stopped", -1)):
        with pytest.raises(ollama.ResponseError) as raised:
            next(client.chat("m", stream=True))
        assert (raised.value.error, raised.value.status_code) == (text, status)


def test_model_listing_is_allowed_and_modification_is_refused(client, provider):
    provider.set_script(build_raw_json({"models": [{"model": "m"}]}))
    assert client.list().models[0].model == "m"
    for change in (client.pull, client.push, client.delete, client.create):
        with pytest.raises(ollama.ResponseError) as raised:
            change("m")
        assert raised.value.error.startswith("Callgate: ")
    assert len(provider.requests) == 1


def test_generate_route_forwards_text_and_blocks_calls(client, provider):
    provider.set_script(build_raw_json({"response": "Hi"}), build_raw_json({"response": "", "tool_calls": [READ]}))
    assert client.generate("m", "Go").response == "Hi"
    with pytest.raises(ollama.ResponseError, match="route_refused"):
        client.generate("m", "Go")


def test_search_and_fetch_routes_are_authorized_as_hosted_tools(proxy, provider):
    provider.set_script(build_raw_json({"results": []}))
    assert proxy.http.post(f"{proxy.url}/mock/api/web_search", json={"query": "q"}).status_code == 200
    refused = proxy.http.post(f"{proxy.url}/mock/api/web_fetch", json={"url": "https://example.test"})
    assert "hosted:web_fetch" in refused.json()["error"]
    assert len(provider.requests) == 1
