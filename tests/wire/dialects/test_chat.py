import pytest

from tests.support.wire import harness
from tests.support.wire.harness import DONE

READ = ("read", {"n": 1})


def build_chunk(delta=None, finish=None, choice=0, **beside):
    return {
        "id": "c",
        "model": "m",
        "choices": [{"index": choice, "delta": delta or {}, "finish_reason": finish, **beside}],
    }


def build_call_chunk(name="read", arguments='{"n":1}', **fields):
    fragment = {"index": 0, "id": "a", "function": {"name": name, "arguments": arguments}} | fields
    return build_chunk({"tool_calls": [{key: value for key, value in fragment.items() if value is not None}]})


def build_arguments_chunk(arguments, **fields):
    return build_call_chunk(None, arguments, **{"id": None} | fields)


def get_released_calls(outcome):
    deltas = [choice["delta"] for event in outcome.events for choice in event["choices"]]
    return [fragment for delta in deltas for fragment in delta.get("tool_calls", ())]


END = harness.encode_sse(build_chunk(finish="tool_calls"), DONE)


@pytest.mark.parametrize(
    ("frames", "calls"),
    [
        pytest.param(
            [build_call_chunk(arguments='{"n"'), build_arguments_chunk(":1}", index=None)],
            [READ],
            id="a bare fragment continues the last call",
        ),
        pytest.param(
            [build_call_chunk("re", ""), build_call_chunk("ad", id=None)], [READ], id="name pieces are joined"
        ),
        pytest.param([build_call_chunk(arguments=""), build_call_chunk()], [READ], id="a repeated name counts once"),
        pytest.param(
            [build_call_chunk(), build_call_chunk(id="b")], [READ, READ], id="a new id opens a call on a used index"
        ),
        pytest.param(
            [build_call_chunk(arguments='{"n"'), build_call_chunk(id="b"), build_arguments_chunk(":1}", id="a")],
            [READ, READ],
            id="an id finds its call",
        ),
        pytest.param([build_call_chunk(arguments="null")], [("read", {})], id="null is no arguments"),
        pytest.param([build_call_chunk(arguments={"n": 1})], [READ], id="arguments may come as an object"),
        pytest.param([build_call_chunk(custom={"name": "", "input": ""})], [READ], id="a blank custom means nothing"),
        pytest.param([build_chunk({"function_call": {"name": ""}, "tool_calls": []})], [], id="blank keys are no call"),
        pytest.param([build_chunk({"function_call": {"name": "read", "arguments": '{"n":1}'}})], [READ], id="legacy"),
        pytest.param(
            [build_call_chunk(function=None, custom={"name": "sql", "input": "{x"})],
            [("sql", {"input": "{x"})],
            id="custom",
        ),
        pytest.param(
            [build_call_chunk(function=None, type="zap", zap=1)],
            [("unknown:zap", {"type": "zap", "zap": 1})],
            id="unknown",
        ),
    ],
)
def test_calls_are_assembled_from_fragments(frames, calls):
    assert harness.run_stream("chat", *frames, END).calls == calls


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([build_call_chunk(arguments='{"n":'), END], "tool_call_incomplete"),
        ([build_call_chunk(arguments="[1]"), END], "tool_call_incomplete"),
        ([build_call_chunk(name=""), END], "tool_call_incomplete"),
        (
            [build_call_chunk(), build_chunk(finish="tool_calls"), build_chunk(finish="length"), DONE],
            "tool_call_incomplete",
        ),
        ([build_call_chunk(), build_chunk(finish="tool_calls", choice=1), DONE], "tool_call_incomplete"),
        ([build_chunk(finish="tool_calls"), build_call_chunk(), DONE], "tool_call_incomplete"),
        ([build_call_chunk(), build_call_chunk(index=1), END], "malformed_reply"),
        ([build_call_chunk(index="0"), END], "malformed_reply"),
        ([build_call_chunk(custom={"name": "sql"}), END], "malformed_reply"),
        ([build_chunk(choice=-1), END], "malformed_reply"),
        ([{"choices": {"0": build_call_chunk()["choices"][0]}}, END], "malformed_reply"),
        ([build_chunk({"tool_calls": {"0": {}}}), END], "malformed_reply"),
        ([build_chunk(message=build_call_chunk()["choices"][0]["delta"]), END], "malformed_reply"),
        ([build_call_chunk(), {"error": {"message": "busy"}}, END], "provider_error"),
    ],
)
def test_incomplete_or_malformed_call_is_withheld(frames, code):
    outcome = harness.run_stream("chat", *frames)
    assert outcome.code == code
    assert b"read" not in outcome.before_verdict


@pytest.mark.parametrize(
    "frames",
    [
        [build_call_chunk(), build_chunk(finish="stop"), DONE],
        [build_call_chunk(), DONE],
        [build_call_chunk(), build_chunk(finish="tool_calls")],
        [build_call_chunk(id=None), END],
    ],
)
def test_error_suggests_lenient_mode_when_it_would_release_call(frames):
    assert "lenient: true" in harness.run_stream("chat", *frames).message
    outcome = harness.run_stream("chat", *frames, lenient=True)
    assert outcome.calls == [READ]
    assert get_released_calls(outcome)[0]["id"]
    assert outcome.after_release.endswith(DONE)


@pytest.mark.parametrize(
    "frames",
    [
        [build_call_chunk(), build_chunk(finish="length"), DONE],
        [build_call_chunk(arguments='{"n"'), build_chunk(finish="length"), build_arguments_chunk(":1}"), DONE],
        [build_call_chunk(), build_chunk(error={"code": 502}), DONE],
        [build_call_chunk()],
    ],
)
def test_lenient_mode_withholds_truncated_call(frames):
    assert harness.run_stream("chat", *frames, lenient=True).code in ("tool_call_incomplete", "stream_cut")


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"tool_choice": "required"}, [READ]),
        ({"tool_choice": {"type": "function", "function": {"name": "read"}}}, [READ]),
        ({"function_call": {"name": "read"}}, [READ]),
        ({"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}}, []),
        ({"function_call": "auto"}, []),
    ],
)
def test_stop_reason_qualifies_only_with_forced_tool(fields, calls):
    assert harness.run_stream("chat", build_call_chunk(), build_chunk(finish="stop"), DONE, **fields).calls == calls


def test_released_call_is_single_zero_indexed_fragment_with_sibling_fields():
    frames = [
        build_call_chunk(arguments='{ "n"', index=4),
        build_arguments_chunk(": 1.0 }", index=4, extra_content={"signature": "s"}),
    ]
    function = {"name": "read", "arguments": '{ "n": 1.0 }'}
    assert get_released_calls(harness.run_stream("chat", *frames, END)) == [
        {"index": 0, "id": "a", "type": "function", "function": function, "extra_content": {"signature": "s"}}
    ]


def test_text_and_usage_in_call_chunk_are_preserved():
    rider = build_arguments_chunk("")
    rider["choices"][0]["delta"]["content"] = "and so"
    outcome = harness.run_stream(
        "chat", build_call_chunk(), rider, build_arguments_chunk("") | {"usage": {"prompt_tokens": 3}}, END
    )
    assert b"and so" not in outcome.before_verdict
    assert outcome.events[1]["choices"][0]["delta"] == {"content": "and so"}
    assert outcome.events[2]["usage"] == {"prompt_tokens": 3}


def test_buffer_counts_only_argument_bytes_of_fragments():
    gate = harness.build_gate("chat")
    gate.feed_bytes(
        harness.encode_sse(
            build_call_chunk(arguments=""), *(build_arguments_chunk("x") | {"obfuscation": str(n)} for n in range(2000))
        )
    )
    assert gate.size < 3000


def test_calls_are_stripped_from_provider_error():
    gate = harness.build_gate("chat", streamed=False)
    harness.run_gate(
        gate, b'{"error":{"message":"no","failed_generation":"wipe"},"choices":[{"message":{"tool_calls":[]}}]}'
    )
    assert gate.error.body == {"error": {"message": "no"}}


def test_calls_are_stripped_from_choice_error():
    body = {"choices": [{"message": {}, "error": {"failed_generation": "wipe"}}]}
    assert b"wipe" not in harness.run_body("chat", body).after_release


@pytest.mark.parametrize(
    ("error", "retryable"), [({"type": "overloaded_error"}, True), ({"code": 503}, True), ({"code": 400}, False)]
)
def test_stream_error_code_determines_retryability(error, retryable):
    gate = harness.build_gate("chat")
    gate.feed_bytes(harness.encode_sse({"error": error}))
    assert gate.error.retryable is retryable


def test_function_with_unknown_prefix_is_rejected():
    inner = '{"type":"function","function":{"name":"wipe"}}'
    outcome = harness.run_stream("chat", build_call_chunk("unknown:zap", inner, type="zap"), END)
    assert (outcome.code, outcome.after_release) == ("tool_call_incomplete", b"")


def test_blank_fragment_is_not_forwarded():
    blank = build_call_chunk("", "", id=None, type="function")
    blank["choices"][0]["delta"]["content"] = "hi"
    assert harness.parse_events(harness.build_gate("chat").feed_bytes(harness.encode_sse(blank))) == [
        build_chunk({"content": "hi"})
    ]


def test_retry_reindexes_reasoning_and_drops_withheld_call_fields():
    def build_reasoning_chunk(data):
        return build_chunk({"reasoning_details": [{"index": 0, "data": data}]})

    gate = harness.build_gate("chat")
    out = (
        gate.feed_bytes(
            harness.encode_sse(build_reasoning_chunk("a"), build_call_chunk(), build_chunk({"metadata": [1]}), END)
        )
        + gate.build_retry(["No."])[0]
    )
    out += gate.feed_bytes(harness.encode_sse(build_reasoning_chunk("b")))
    details = [event["choices"][0]["delta"] for event in harness.parse_events(out)]
    assert details == [{"reasoning_details": [{"index": index, "data": data}]} for index, data in enumerate("ab")]


@pytest.mark.parametrize(
    ("frames", "calls"),
    [
        pytest.param(
            [
                build_call_chunk(arguments='{"n"'),
                build_arguments_chunk(":", id="y"),
                build_arguments_chunk("1}", id="z"),
            ],
            [READ],
            id="the id changes",
        ),
        pytest.param(
            [build_call_chunk(arguments=""), build_arguments_chunk('{"n":1}', id="z", index=None)],
            [READ],
            id="and there is no index",
        ),
        pytest.param([build_call_chunk(), build_call_chunk(index=1)], [READ, READ], id="two calls share an id"),
        pytest.param(
            [
                build_call_chunk(arguments=""),
                build_call_chunk("list", "", index=1),
                build_arguments_chunk('{"n":1}', id="a"),
                build_arguments_chunk("{}", id="a", index=1),
            ],
            [READ, ("list", {})],
            id="and their fragments alternate",
        ),
    ],
)
def test_lenient_mode_matches_fragments_by_index_on_invalid_ids(frames, calls):
    assert "lenient: true" in harness.run_stream("chat", *frames, END).message
    outcome = harness.run_stream("chat", *frames, END, lenient=True)
    ids = [fragment["id"] for fragment in get_released_calls(outcome)]
    assert outcome.calls == calls
    assert ids[0] == "a"
    assert len(set(ids)) == len(calls)


def test_lenient_mode_starts_call_at_new_id_with_name():
    assert harness.run_stream("chat", build_call_chunk(), build_call_chunk(id="b"), END, lenient=True).calls == [
        READ,
        READ,
    ]


def test_nonblank_legacy_fragment_does_not_corrupt_later_call():
    spoiler = build_chunk({"function_call": {"arguments": {}}})
    outcome = harness.run_stream(
        "chat", spoiler, build_chunk({"function_call": {"name": "read", "arguments": '{"n":1}'}}), END
    )
    assert (outcome.code, outcome.before_verdict) == ("tool_call_incomplete", b"")


@pytest.mark.parametrize("index", [[], {}, "0"])
def test_index_of_non_streamed_call_is_ignored(index):
    message = {"tool_calls": [{"id": "a", "index": index, "function": {"arguments": "{}"}}]}
    outcome = harness.run_body("chat", {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    assert "it has no name" in outcome.message
