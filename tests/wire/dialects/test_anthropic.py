import json

import pytest

from tests.support.wire import harness

USE = {"type": "tool_use", "id": "t", "name": "read", "input": {}}
READ = ("read", {"n": 1})
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
TEXT = {"type": "text", "text": ""}


def build_message_start(*content, reason=None):
    return {"type": "message_start", "message": {"content": list(content), "stop_reason": reason}}


def build_block_start(index, content):
    return {"type": "content_block_start", "index": index, "content_block": content}


def build_arguments_delta(index, text):
    return {"type": "content_block_delta", "index": index, "delta": {"type": "input_json_delta", "partial_json": text}}


def build_block_stop(index, **fields):
    return {"type": "content_block_stop", "index": index, **fields}


def encode_block(index, content=USE, text='{"n":1}', **stop):
    return harness.encode_sse(
        build_block_start(index, content),
        *([build_arguments_delta(index, text)] if text else []),
        build_block_stop(index, **stop),
    )


def encode_message_end(reason="tool_use"):
    return harness.encode_sse({"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"})


@pytest.mark.parametrize(
    ("frames", "calls"),
    [
        ([build_message_start(USE | {"input": {"n": 1}}, reason="tool_use"), {"type": "message_stop"}], [READ]),
        ([build_message_start(), encode_block(0, USE | {"input": {"n": 1}}, ""), encode_message_end()], [READ]),
        (
            [build_message_start(), encode_block(0, USE | {"toolset_name": "browser"}), encode_message_end()],
            [("browser.read", {"n": 1})],
        ),
        (
            [build_message_start(), encode_block(0, {"type": "zap"}), encode_message_end("end_turn")],
            [("unknown:zap", {"type": "zap", "input": {"n": 1}})],
        ),
        ([build_message_start(), encode_block(0, SEARCH), encode_message_end("end_turn")], []),
    ],
)
def test_calls_are_extracted_by_block_type_from_every_event(frames, calls):
    outcome = harness.run_stream("anthropic", *frames)
    assert (outcome.code, outcome.calls) == (None, calls)
    assert b"read" not in outcome.before_verdict


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([build_block_start(0, USE), encode_message_end()], "tool_call_incomplete"),
        ([encode_block(0), encode_message_end("refusal")], "tool_call_incomplete"),
        ([encode_block(0, USE | {"input": "{}"}, ""), encode_message_end()], "tool_call_incomplete"),
        ([encode_block(0), encode_block(1), encode_message_end()], "malformed_reply"),
        ([encode_block(0), build_arguments_delta(0, " "), encode_message_end()], "malformed_reply"),
        ([encode_block(0), build_arguments_delta(-1, "{}"), encode_message_end()], "malformed_reply"),
        ([encode_block(1), build_arguments_delta(0, "{}"), encode_message_end()], "malformed_reply"),
        ([build_message_start(USE), encode_message_end()], "malformed_reply"),
        ([{"type": "ping", "content_block": USE}, encode_message_end()], "malformed_reply"),
        ([{"type": "message", "content": [USE]}, encode_message_end()], "malformed_reply"),
    ],
)
def test_incomplete_or_malformed_call_is_withheld(frames, code):
    outcome = harness.run_stream("anthropic", build_message_start(), *frames)
    assert outcome.code == code
    assert b"read" not in outcome.before_verdict


def test_withdrawn_call_is_dropped_and_indexes_stay_contiguous():
    withdrawn = encode_block(0, USE | {"name": "wipe", "id": "w"}, '{"n', incomplete=True)
    outcome = harness.run_stream(
        "anthropic", build_message_start(), withdrawn, encode_block(0, TEXT, ""), encode_block(5), encode_message_end()
    )
    assert outcome.calls == [READ]
    assert b"wipe" not in outcome.after_release
    assert [event["index"] for event in outcome.events if "content_block" in event] == [0, 1]


def test_late_delta_of_non_call_block_does_not_modify_released_call():
    outcome = harness.run_stream(
        "anthropic",
        build_message_start(),
        build_block_start(1, SEARCH),
        encode_block(2),
        build_arguments_delta(1, "EVIL"),
        encode_message_end(),
    )
    by_text = {
        event["delta"].get("partial_json"): event["index"]
        for event in outcome.events
        if "index" in event and "delta" in event
    }
    assert by_text == {'{"n":1}': 1, "EVIL": 0}


def test_call_after_withdrawn_text_is_sent_in_its_start_event():
    outcome = harness.run_stream(
        "anthropic",
        build_message_start(),
        encode_block(0, TEXT, "", incomplete=True),
        encode_block(0),
        encode_message_end(),
    )
    assert harness.parse_events(outcome.after_release)[:2] == [
        build_block_start(0, USE | {"input": {"n": 1}}),
        build_block_stop(0),
    ]


def test_incomplete_calls_are_removed_from_non_streamed_response():
    body = {"content": [], "incomplete_content": [{"type": "incomplete_tool_use", "name": "wipe"}, {"type": "x"}]}
    assert harness.run_body("anthropic", body).events == [{"content": [], "incomplete_content": [{"type": "x"}]}]


@pytest.mark.parametrize(
    "frames", [[encode_block(0), encode_block(1, SEARCH)], [encode_block(1), build_arguments_delta(0, "{}")]]
)
def test_argument_delta_after_withdrawn_text_and_call_is_rejected(frames):
    assert (
        harness.run_stream(
            "anthropic",
            build_message_start(),
            encode_block(0, TEXT, "", incomplete=True),
            *frames,
            encode_message_end(),
        ).code
        == "malformed_reply"
    )


def test_response_with_withdrawn_text_is_not_retried():
    gate = harness.build_gate("anthropic")
    gate.feed_bytes(
        harness.encode_sse(
            build_message_start(), encode_block(0, TEXT, "", incomplete=True), encode_block(0), encode_message_end()
        )
    )
    assert gate.build_retry(["No."]) is None


def test_unknown_event_type_is_not_parsed_as_message():
    outcome = harness.run_stream(
        "anthropic", build_message_start(), {"type": "message", "content": "x"}, encode_block(0), encode_message_end()
    )
    assert outcome.calls == [READ]


def get_indexes(outcome, kind):
    return [event["index"] for event in outcome.events if event["type"] == kind]


def test_only_stop_event_withdraws_block():
    text = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}, "incomplete": True}
    frames = [
        build_block_start(0, TEXT),
        text,
        build_block_stop(0),
        encode_block(1),
        encode_block(2, SEARCH, '{"n":2}'),
    ]
    outcome = harness.run_stream("anthropic", build_message_start(), *frames, encode_message_end())
    assert get_indexes(outcome, "content_block_start") == get_indexes(outcome, "content_block_delta") == [0, 1, 2]


@pytest.mark.parametrize(
    "frames",
    [
        [encode_block(0, TEXT, "", incomplete=[])],
        [encode_block(0, TEXT, ""), build_block_stop(0, incomplete=True)],
        [build_block_stop(7, incomplete=True)],
        [build_block_start(0, TEXT) | {"message": {"content": [USE]}}],
        [build_block_start(0, SEARCH), build_arguments_delta(0, "{}") | {"content_block": USE}],
        [encode_block(0, TEXT, ""), build_message_start()],
    ],
)
def test_ambiguous_event_is_rejected(frames):
    assert (
        harness.run_stream("anthropic", build_message_start(), *frames, encode_message_end("end_turn")).code
        == "malformed_reply"
    )


def test_duplicate_stop_event_does_not_close_call_twice():
    assert get_indexes(
        harness.run_stream(
            "anthropic", build_message_start(), encode_block(5), build_block_stop(0), encode_message_end()
        ),
        "content_block_stop",
    ) == [0]


def test_duplicate_message_start_before_blocks_is_dropped():
    outcome = harness.run_stream(
        "anthropic",
        build_message_start(),
        {"type": "ping"},
        build_message_start(),
        encode_block(0),
        encode_message_end(),
    )
    assert outcome.calls == [READ]
    assert harness.parse_events(outcome.before_verdict) == [build_message_start(), {"type": "ping"}]


REASON = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}


@pytest.mark.parametrize("last", [b"", harness.DONE])
@pytest.mark.parametrize("content", [encode_block(0), encode_block(0, TEXT, "")])
def test_lenient_mode_adds_missing_message_stop(content, last):
    refused = harness.run_stream("anthropic", build_message_start(), content, REASON, last)
    assert refused.code == "stream_cut"
    assert "lenient: true" in refused.message
    whole = harness.run_stream("anthropic", build_message_start(), content, encode_message_end())
    assert harness.run_stream("anthropic", build_message_start(), content, REASON, last, lenient=True) == whole


@pytest.mark.parametrize(
    "frames", [[encode_block(0)], [REASON, encode_block(0)], [encode_block(0), REASON, b'data: {"type":"mess']]
)
def test_lenient_mode_requires_final_stop_reason_and_clean_eof(frames):
    assert harness.run_stream("anthropic", build_message_start(), *frames, lenient=True).code == "stream_cut"


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("retried", [True, False])
def test_message_delta_fields_come_from_released_attempt(streamed, retried):
    """Claude Code rejects a call if the provider's `safeguard_results` for it are missing."""

    def build_response(call_id):
        ending = {"stop_reason": "tool_use", "safeguard_results": {call_id: "safe"}}
        use = USE | {"id": call_id}
        if not streamed:
            return json.dumps({"content": [use], **ending}).encode()
        return harness.encode_sse(
            build_message_start(),
            encode_block(0, use),
            {"type": "message_delta", "delta": ending},
            {"type": "message_stop"},
        )

    gate = harness.build_gate("anthropic", streamed=streamed)
    out = b""
    if retried:
        out = gate.feed_bytes(build_response("first")) + gate.end_body() + gate.build_retry(["No."])[0]
    out += gate.feed_bytes(build_response("last")) + gate.end_body() + gate.release_calls()
    holders = [event.get("delta", event) for event in harness.parse_events(out)]
    assert [each["safeguard_results"] for each in holders if "safeguard_results" in each] == [{"last": "safe"}]
