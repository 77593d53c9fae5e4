"""Tests the retry request and the merged response of several attempts."""

import json

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.wire.merging import merge_usage
from tests.support.wire import harness

WIPE = Turn("First.", [("wipe", {})], "Hm.")
READ = Turn("Then.", [("read", {"n": 1})], "Ah.", id="two")
both_forms = pytest.mark.parametrize("streamed", [True, False])


def encode_response(api, turn, streamed):
    return (
        b"".join(mock_responses.build_frames(api, turn))
        if streamed
        else json.dumps(mock_responses.build_body(api, turn)).encode()
    )


def build_retry_request(api, data=None, *, streamed=True, **fields):
    attempts = harness.build_gate(api, streamed=streamed, **fields)
    attempts.feed_bytes(data or encode_response(api, WIPE, streamed))
    attempts.end_body()
    retry = attempts.build_retry(["No."])
    return retry and json.loads(retry[1])


def merge_attempts(api, *bodies, streamed=True):
    """The events that the client gets when every reply but the last is denied."""
    attempts = harness.build_gate(api, streamed=streamed)
    out = b""
    for body in bodies[:-1]:
        out += attempts.feed_bytes(body) + attempts.end_body() + attempts.build_retry(["No."])[0]
    return harness.parse_events(out + attempts.feed_bytes(bodies[-1]) + attempts.end_body() + attempts.release_calls())


def build_chat_tools(*names):
    return {"tools": [{"type": "function", "function": {"name": name}} for name in names]}


def build_flat_tools(*names):
    return {"tools": [{"name": name} for name in names]}


def build_gemini_config(**config):
    return {"functionCallingConfig": config}


def build_allowed_tools(mode):
    return {"mode": mode, "tools": [{"type": "function", "name": "wipe", "function": {"name": "wipe"}}]}


GEMINI_TOOLS = {"tools": [{"functionDeclarations": [{"name": "wipe"}, {"name": "read"}]}]}
ALLOWED = {"type": "allowed_tools"}


@pytest.mark.parametrize(
    ("api", "tools", "key", "forced", "retried"),
    [
        ("chat", {}, "tool_choice", {"type": "function", "function": {"name": "wipe"}}, "auto"),
        ("chat", {}, "function_call", {"name": "wipe"}, "auto"),
        ("chat", build_chat_tools("wipe"), "tool_choice", "required", "auto"),
        ("chat", build_chat_tools("wipe", "read"), "tool_choice", "required", "required"),
        (
            "chat",
            build_chat_tools("wipe", "read"),
            "tool_choice",
            ALLOWED | {"allowed_tools": build_allowed_tools("required")},
            ALLOWED | {"allowed_tools": build_allowed_tools("auto")},
        ),
        ("responses", {}, "tool_choice", {"type": "function", "name": "wipe"}, "auto"),
        (
            "responses",
            {},
            "tool_choice",
            ALLOWED | build_allowed_tools("required"),
            ALLOWED | build_allowed_tools("auto"),
        ),
        ("responses", build_flat_tools("wipe"), "tool_choice", "required", "auto"),
        ("responses", build_flat_tools("wipe", "read"), "tool_choice", "required", "required"),
        (
            "anthropic",
            {},
            "tool_choice",
            {"type": "tool", "name": "wipe", "disable_parallel_tool_use": True},
            {"type": "auto", "disable_parallel_tool_use": True},
        ),
        ("anthropic", build_flat_tools("wipe"), "tool_choice", {"type": "any"}, {"type": "auto"}),
        ("anthropic", build_flat_tools("wipe", "read"), "tool_choice", {"type": "any"}, {"type": "any"}),
        ("gemini", GEMINI_TOOLS, "toolConfig", build_gemini_config(mode="ANY"), build_gemini_config(mode="ANY")),
        (
            "gemini",
            GEMINI_TOOLS,
            "toolConfig",
            build_gemini_config(mode="ANY", allowed_function_names=["wipe"]),
            build_gemini_config(mode="VALIDATED", allowedFunctionNames=["wipe"]),
        ),
    ],
)
def test_retry_relaxes_forced_tool_choice(api, tools, key, forced, retried):
    assert build_retry_request(api, **tools, **{key: forced})[key] == retried


@pytest.mark.parametrize(
    ("api", "key"),
    [("anthropic", "fallback_credit_token"), ("gemini", "continuationToken"), ("gemini", "continuation_token")],
)
def test_retry_omits_single_use_token(api, key):
    assert key not in build_retry_request(api, **{key: "once"})


@both_forms
def test_error_result_includes_toolset_name(streamed):
    data = encode_response("anthropic", WIPE, streamed).replace(b'"wipe"', b'"type", "toolset_name": "computer"')
    assert (
        build_retry_request("anthropic", data, streamed=streamed)["messages"][-1]["content"][0]["toolset_name"]
        == "computer"
    )


@both_forms
def test_retry_includes_empty_reasoning(streamed):
    data = encode_response("chat", WIPE, streamed).replace(b'"Hm."', b'""')
    assert build_retry_request("chat", data, streamed=streamed)["messages"][1]["reasoning_content"] == ""


def test_thread_retry_continues_denied_response_with_results_only():
    request = build_retry_request("anthropic", thread={"type": "continue", "previous_message_id": "msg_before"})
    assert request["thread"] == {"type": "continue", "previous_message_id": "msg_one"}
    assert [block["type"] for message in request["messages"] for block in message["content"]] == ["tool_result"]


def test_thread_with_forced_tool_is_not_retried():
    assert (
        build_retry_request("anthropic", thread={"type": "create"}, tool_choice={"type": "tool", "name": "wipe"})
        is None
    )


def test_retry_includes_citations():
    frames = mock_responses.build_frames("anthropic", Turn("Text.", [("wipe", {})]))
    citations = [{"type": "char_location", "cited_text": text} for text in "ab"]
    deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
    frames[2:2] = [harness.encode_sse({"type": "content_block_delta", "index": 0, "delta": delta}) for delta in deltas]
    assert build_retry_request("anthropic", b"".join(frames))["messages"][1]["content"][0]["citations"] == citations


def test_omitted_thinking_keeps_block_indexes_contiguous():
    events = merge_attempts("anthropic", *(encode_response("anthropic", turn, True) for turn in (WIPE, WIPE, READ)))
    starts = [(event["index"], event["content_block"]["type"]) for event in events if "content_block" in event]
    assert starts == list(enumerate(["thinking", "text", "text", "text", "tool_use"]))
    assert [event["index"] for event in events if "partial_json" in event.get("delta", {})] == [4]


@both_forms
@pytest.mark.parametrize(
    ("key", "block", "kept"),
    [
        ("reasoning_details", {"format": "anthropic-claude-v1", "index": 0}, "first"),
        ("thinking_blocks", {"type": "thinking"}, "first"),
        ("reasoning_details", {"format": "google-gemini-v1", "index": 0}, "second"),
    ],
)
def test_gateway_signatures_are_merged_per_upstream_model(streamed, key, block, kept):
    def encode_signed_response(turn, signature):
        field = f'"role":"assistant","{key}":{json.dumps([block | {"signature": signature}])}'.encode()
        return (
            encode_response("chat", turn, streamed)
            .replace(b'"role": ', b'"role":')
            .replace(b'"role":"assistant"', field)
        )

    got = json.dumps(
        merge_attempts(
            "chat", encode_signed_response(WIPE, "first"), encode_signed_response(READ, "second"), streamed=streamed
        )
    )
    assert f'"signature": "{kept}"' in got
    assert ('"signature": "second"' in got) == (kept == "second")


@pytest.mark.parametrize(
    ("earlier", "later", "shown"),
    [
        (
            {"input_tokens": 5, "cache_creation_input_tokens": 90, "output_tokens": 3},
            {"input_tokens": 9, "cache_read_input_tokens": 90, "output_tokens": 4},
            {"input_tokens": 9, "cache_read_input_tokens": 90, "output_tokens": 7},
        ),
        (
            {"prompt_tokens": 90, "prompt_tokens_details": {"cached_tokens": 80}, "total_tokens": 93, "cost": 1},
            {"prompt_tokens": 99, "prompt_tokens_details": {"cached_tokens": 90}, "total_tokens": 103, "cost": 2},
            {"prompt_tokens": 99, "prompt_tokens_details": {"cached_tokens": 90}, "total_tokens": 106, "cost": 3},
        ),
        (
            {"promptTokenCount": 90, "thoughtsTokenCount": 3, "totalTokenCount": 93},
            {"promptTokenCount": 99, "candidatesTokenCount": 4, "totalTokenCount": 103},
            {"promptTokenCount": 99, "thoughtsTokenCount": 3, "candidatesTokenCount": 4, "totalTokenCount": 106},
        ),
        ({"input_tokens": 90, "total_tokens": 93}, None, {"input_tokens": 90, "total_tokens": 93}),
    ],
)
def test_merged_usage_has_last_input_and_total_output(earlier, later, shown):
    assert merge_usage(earlier, later) == shown
