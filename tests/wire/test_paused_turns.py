"""Turns that the SDKs resume automatically, and errors that they must not retry."""

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.errors import ProxyError, build_limit_error
from callgate.strict_json import dump_json
from tests.support.wire import harness

TURN = Turn("", [("read", {"n": 1})])
TOKEN = {"continuationToken": "dG9rZW4="}


def build_paused_response(api, **fields):
    body = mock_responses.build_body(api, TURN)
    (body["candidates"][0] if api == "gemini" else body).update(fields)
    return body


def build_anthropic_stop(reason, resumption_type):
    return {"stop_reason": reason, "stop_details": {"resumption": {"type": resumption_type, "token": "TOKEN"}}}


@pytest.mark.parametrize(
    ("api", "fields", "expected_code"),
    [
        ("anthropic", build_anthropic_stop("max_tokens", "available"), None),
        ("anthropic", build_anthropic_stop("server_timeout", "available"), None),
        ("anthropic", {"stop_reason": "pause_turn"}, None),
        ("anthropic", build_anthropic_stop("max_tokens", "unavailable"), "tool_call_incomplete"),
        ("anthropic", build_anthropic_stop("refusal", "available_on_other_model"), "tool_call_incomplete"),
        ("gemini", {"finishReason": "CONTINUATION", **TOKEN}, None),
        ("gemini", {"finishReason": "MAX_TOKENS", **TOKEN}, "tool_call_incomplete"),
        ("interactions", {"status": "requires_continuation", "continuation_token": "TOKEN"}, None),
    ],
)
def test_complete_call_qualifies_only_in_resumable_turn(api, fields, expected_code):
    outcome = harness.run_body(api, build_paused_response(api, **fields))
    assert (outcome.code, outcome.calls) == (expected_code, [] if expected_code else TURN.calls)


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("anthropic", build_anthropic_stop("max_tokens", "available")),
        ("gemini", {"finishReason": "CONTINUATION", "continuationToken": "TOKEN"}),
        ("interactions", {"status": "requires_continuation", "continuation_token": "TOKEN"}),
    ],
)
def test_notice_removes_resumption_token(api, fields):
    gate = harness.build_gate(api, streamed=False, store=False)
    gate.feed_bytes(dump_json(build_paused_response(api, **fields)))
    gate.end_body()
    assert b"TOKEN" not in gate.build_notice("Denied.")


@pytest.mark.parametrize(
    ("checkpoint", "code", "expects_finish_reason"),
    [(TOKEN, "tool_call_denied", True), (TOKEN, "stream_cut", False), ({}, "tool_call_denied", False)],
)
def test_finish_reason_precedes_non_retryable_error_after_checkpoint(checkpoint, code, expects_finish_reason):
    gate = harness.build_gate("gemini")
    gate.feed_bytes(harness.encode_sse({"candidates": [{"content": {"parts": [{"text": "a"}]}, **checkpoint}]}))
    assert (b"finishReason" in gate.writer.encode_error(ProxyError(code, ""))[0]) == expects_finish_reason


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_non_retryable_error_has_status_400_where_sdk_retries_by_status(api):
    writer = harness.DIALECTS[api].writer
    expected = 400 if api in ("gemini", "interactions", "converse", "invoke") else 502
    assert writer.get_error_status(build_limit_error("reply_bytes", "The reply")) == expected
    assert writer.get_error_status(ProxyError("stream_cut", "")) == 502
