"""A tool call outside the fields that the route's API defines for one never reaches the client."""

import json

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.wire.errors import ProviderError
from tests.support.wire import harness

CALL_TURN = Turn("", [("wipe", {"path": "SECRET"})])
TEXT_TURN = Turn('Write {"type":"tool_use"} or "tool_calls":[{}].', [])


@pytest.mark.parametrize("key", ["response", "data", "message"])
@pytest.mark.parametrize("inner_api", harness.DIALECTS)
@pytest.mark.parametrize("api", harness.DIALECTS)
def test_call_in_envelope_is_rejected(api, inner_api, key):
    if (api, key) == ("ollama", "message"):
        key = "result"
    body = mock_responses.build_body(api, TEXT_TURN) | {key: mock_responses.build_body(inner_api, CALL_TURN)}
    assert harness.run_body(api, body).code == "malformed_reply"


@pytest.mark.parametrize("api", [api for api in harness.DIALECTS if api != "converse"])
def test_call_in_stream_event_envelope_is_not_forwarded(api):
    first, *rest = mock_responses.APIS[api].build_events(TEXT_TURN)
    outcome = harness.run_stream(
        api,
        *mock_responses.APIS[api].encode_stream([first | {"data": mock_responses.build_body(api, CALL_TURN)}, *rest]),
    )
    assert (outcome.code, outcome.before_verdict) == ("malformed_reply", b"")


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_unknown_field_without_call_is_forwarded_unchanged(api):
    body = mock_responses.build_body(api, TEXT_TURN) | {"response": mock_responses.build_body(api, TEXT_TURN)}
    assert harness.run_body(api, body).after_release == json.dumps(body).encode()


def test_echoed_tool_schema_is_not_classified_as_call():
    tools = [{"type": "function", "name": "a", "parameters": {"properties": {"tool_calls": {"type": "array"}}}}]
    assert (
        harness.run_body("responses", mock_responses.build_body("responses", TEXT_TURN) | {"tools": tools}).code is None
    )


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_call_is_removed_from_provider_error(api):
    error = ProviderError({"error": "failed", "response": mock_responses.build_body(api, CALL_TURN)})
    assert "SECRET" not in json.dumps(error.body)
