"""Watch mode forwards the provider's events unchanged."""

import json

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.wire import harness

TURN = Turn("Reading.", [("read", {"path": "SECRET"})])


def forward_stream(api, stream):
    """Returns the events that the client receives, the authorized calls and the incomplete calls."""
    gate = harness.build_gate(api, watch=True)
    outcome = harness.run_gate(gate, stream)
    assert outcome.code is None
    assert b"SECRET" not in harness.decode_stream(api, outcome.before_verdict)
    return (
        mock_responses.APIS[api].parse_stream(outcome.before_verdict + outcome.after_release),
        outcome.calls,
        gate.take_unevaluated_calls(),
    )


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_complete_call_is_authorized_and_forwarded_unchanged(api):
    stream = b"".join(mock_responses.build_frames(api, TURN))
    assert forward_stream(api, stream) == (mock_responses.APIS[api].parse_stream(stream), TURN.calls, [])


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_unreleasable_call_is_reported_and_forwarded_unchanged(api):
    stream = harness.replace_in_stream(
        api, b"".join(mock_responses.build_frames(api, TURN)), b'"read"', b'"hosted:read"'
    )
    events, calls, incomplete = forward_stream(api, stream)
    assert (events, calls, [call.name for call in incomplete]) == (
        mock_responses.APIS[api].parse_stream(stream),
        [],
        ["hosted:read"],
    )


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_stream_without_terminal_event_is_forwarded_unchanged(api):
    stream = b"".join(mock_responses.build_frames(api, TURN)[:-1])
    outcome = harness.run_gate(harness.build_gate(api, watch=True), stream)
    assert outcome.before_verdict + outcome.after_release == stream


def test_malformed_arguments_are_forwarded_unchanged():
    body = mock_responses.build_body("chat", TURN)
    body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"path": "a",}'
    assert harness.run_body("chat", body).code == "tool_call_incomplete"
    assert harness.run_body("chat", body, watch=True).after_release == json.dumps(body).encode()


def test_call_in_envelope_is_reported_and_forwarded():
    body = json.dumps({"response": mock_responses.build_body("gemini", TURN)}).encode()
    gate = harness.build_gate("gemini", streamed=False, watch=True)
    assert harness.run_gate(gate, body).after_release == body
    assert [call.name for call in gate.take_unevaluated_calls()] == ["unknown:response"]


def test_limits_still_apply():
    outcome = harness.run_stream("chat", *mock_responses.build_frames("chat", TURN), watch=True, limits={"events": 2})
    assert outcome.code == "limit_exceeded"
