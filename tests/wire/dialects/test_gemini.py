import pytest

from tests.support.wire import harness

CALL = {"functionCall": {"name": "read", "args": {"n": 1}}}
READ = ("read", {"n": 1})


def build_event(*parts, finish=None, index=0):
    return {
        "candidates": [
            {"index": index, "content": {"parts": list(parts)}, **({"finishReason": finish} if finish else {})}
        ]
    }


def encode_partial_call(*fragments, closed=True):
    steps = [{"name": "read"}, *({"partialArgs": [fragment]} for fragment in fragments)]
    calls = [step | {"willContinue": True} for step in steps] + [{}] * closed
    return harness.encode_sse(*(build_event({"functionCall": call}) for call in calls))


def build_partial_argument(path, **value):
    return {"jsonPath": path, **value}


STOP = build_event({"text": ""}, finish="STOP")


@pytest.mark.parametrize(
    ("frames", "calls"),
    [
        ([build_event(CALL, finish=1)], [READ]),
        ([build_event({"function_call": CALL["functionCall"]}), STOP], [READ]),
        ([build_event({"functionCall": {"name": "read"}}), STOP], [("read", {})]),
        ([STOP, build_event(CALL), STOP], [READ]),
        (
            [build_event({"zap": 1, "thoughtSignature": "s"}), STOP],
            [("unknown:zap", {"zap": 1, "thoughtSignature": "s"})],
        ),
        (
            [build_event({"thoughtSignature": "s"}, {"executableCode": {}}, {"text": "a", "functionCall": None}), STOP],
            [],
        ),
        ([{"promptFeedback": {"blockReason": "SAFETY"}}], []),
    ],
)
def test_calls_are_extracted_from_parts(frames, calls):
    outcome = harness.run_stream("gemini", *frames)
    assert (outcome.code, outcome.calls) == (None, calls)


def test_partial_arguments_are_merged_into_one_call():
    fragments = [
        build_partial_argument("$.a[0].b", stringValue="x", willContinue=True),
        build_partial_argument("$.a[0].b", stringValue="y"),
        build_partial_argument("$.a[1]", numberValue=2),
        build_partial_argument("$['c.d']", boolValue=False),
        build_partial_argument("$.e", nullValue=None),
    ]
    arguments = {"a": [{"b": "xy"}, 2], "c.d": False, "e": None}
    outcome = harness.run_stream("gemini", encode_partial_call(*fragments), STOP)
    assert outcome.calls == [("read", arguments)]
    assert outcome.events == [build_event({"functionCall": {"name": "read", "args": arguments}}), STOP]


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([build_event(CALL, finish=True)], "tool_call_incomplete"),
        ([build_event(CALL, finish="CONTINUATION")], "tool_call_incomplete"),
        ([build_event(CALL, index=1), STOP], "tool_call_incomplete"),
        ([STOP, build_event(CALL)], "tool_call_incomplete"),
        ([build_event({"functionCall": {"name": "read", "args": "{}"}}), STOP], "tool_call_incomplete"),
        ([encode_partial_call(closed=False), build_event(CALL), STOP], "tool_call_incomplete"),
        (
            [encode_partial_call(build_partial_argument("$.a", stringValue="x", willContinue=True)), STOP],
            "tool_call_incomplete",
        ),
        ([encode_partial_call(build_partial_argument("$.a[999999999]", numberValue=1)), STOP], "malformed_reply"),
        (
            [
                encode_partial_call(
                    build_partial_argument("$.a", numberValue=1), build_partial_argument("$.a", numberValue=2)
                ),
                STOP,
            ],
            "malformed_reply",
        ),
        (
            [
                encode_partial_call(
                    build_partial_argument("$.a", numberValue=1), build_partial_argument("$.a.b", numberValue=2)
                ),
                STOP,
            ],
            "malformed_reply",
        ),
        ([encode_partial_call(build_partial_argument("$" + ".a" * 200, numberValue=1)), STOP], "malformed_reply"),
        ([build_event(CALL | {"function_call": {"name": "wipe"}}), STOP], "malformed_reply"),
        ([build_event(CALL)], "stream_cut"),
    ],
)
def test_incomplete_or_malformed_call_is_withheld(frames, code):
    outcome = harness.run_stream("gemini", *frames)
    assert outcome.code == code
    assert b"read" not in outcome.before_verdict


def test_keepalive_pads_next_event_and_stops_after_finish_reason():
    gate = harness.build_gate("gemini")
    assert gate.build_keepalive() + gate.build_keepalive() + gate.feed_bytes(
        harness.encode_sse(STOP)
    ) == harness.encode_sse(STOP).replace(b": ", b":   ", 1)
    assert gate.build_keepalive() == b""
