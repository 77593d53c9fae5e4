import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.strict_json import MalformedInputError, dump_json, parse_json
from callgate.wire.buffer import EventBuffer
from tests.support.wire import harness

TEXT = b'{"choices":[{"delta":{"content":"hi"}}]}'
ARRAY = "POST /models/m:streamGenerateContent"
STOP = b'{"candidates":[{"finishReason":"STOP"}]}'


@pytest.mark.parametrize(
    "frame",
    [
        b"data:%b\n\n",
        b"\xef\xbb\xbfdata: %b\r\n\r\n",
        b"id: 7\nretry: 1\nevent: chunk\n: note\ndata: %b\n\n",
        b"\n\n\n: note\rdata: %b\r\r",
        b"data:\n\ndata: %b\ndata:\n\n",
    ],
)
def test_valid_framing_variants_are_normalized(frame):
    assert harness.build_gate("chat").feed_bytes(frame % TEXT) == b"data: %b\n\n" % TEXT


def test_line_break_inside_json_string_is_malformed():
    assert harness.run_stream("chat", b'data: {"a":"x\ndata: y"}\n\n').code == "malformed_reply"


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_event_type_with_line_break_is_rejected(api):
    outcome = harness.run_stream(api, b'data: {"type":"ping\\ndata: {}\\n\\nevent: x"}\n\n')
    assert (outcome.code, outcome.before_verdict) == ("malformed_reply", b"")


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_events_after_terminal_event_are_not_forwarded(api):
    frames = mock_responses.build_frames(api, Turn("Hi"))
    outcome = harness.run_stream(api, *frames, *mock_responses.build_frames(api, Turn("", [("wipe", {})]))[:-1])
    assert b"wipe" not in outcome.before_verdict + outcome.after_release


@pytest.mark.parametrize("line", [None, ARRAY])
def test_unframed_json_error_is_provider_error(line):
    gate = harness.build_gate("gemini", line=line)
    assert (
        harness.run_gate(gate, b'{\n "error": {\n  "code": 429,\n  "message": "busy"\n }\n}\n').code == "provider_error"
    )
    assert gate.error.error == {"code": 429, "message": "busy"}


@pytest.mark.parametrize("text", [b"[%b%b]", b"[%b,,%b]", b"[%b,%b,]", b"[%b,%b] x", b"[1,%b,%b]", b"[%b][%b]"])
def test_invalid_json_array_is_malformed(text):
    assert harness.run_gate(harness.build_gate("gemini", line=ARRAY), text % (STOP, STOP)).code == "malformed_reply"


@pytest.mark.parametrize(
    "text",
    [
        b'{"a":1,"\\u0061":2}',
        b"[NaN]",
        b"[-Infinity]",
        b"[1e999]",
        b'["\xff"]',
        b'["\\ud800"]',
        b"{}{}",
        b"\xef\xbb\xbf{}",
    ],
)
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("padding", [0, 5000])
def test_ambiguous_json_is_rejected(text, exact, padding):
    with pytest.raises(MalformedInputError):
        parse_json(text + b" " * padding, exact=exact)


def test_nesting_depth_limit_is_128():
    assert parse_json(b"[[]," + b"[" * 127 + b"1" + b"]" * 128)
    with pytest.raises(MalformedInputError):
        parse_json(b"[" * 129 + b"]" * 129)


def test_event_with_call_placeholder_cannot_be_serialized():
    with pytest.raises(TypeError):
        dump_json({"tool_calls": [EventBuffer(harness.Limits()).start_call()]})
