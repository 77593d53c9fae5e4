import pytest

from callgate.demo import mock_responses
from tests.support.wire import harness

CALL = {
    "type": "function_call",
    "id": "fc",
    "call_id": "c",
    "name": "read",
    "arguments": '{"n":1}',
    "status": "completed",
}
READ = ("read", {"n": 1})
MESSAGE = {"type": "message", "id": "m", "role": "assistant", "content": []}
CONTAINER = {"type": "shell_call", "action": {"commands": ["ls"]}, "environment": {"type": "container_reference"}}
RESUME = "GET /v1/responses/r?stream=true&starting_after=5"


def build_event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def build_response(*output, status="completed"):
    return {"id": "r", "status": status, "output": list(output)}


def build_item_added(item, index=0):
    return build_event("output_item.added", output_index=index, item=item)


def build_item_done(item, index=0):
    return build_event("output_item.done", output_index=index, item=item)


def build_completed_event(*output):
    return build_event("completed", response=build_response(*output))


def build_arguments_delta(text, index=0):
    return build_event("function_call_arguments.delta", output_index=index, delta=text)


@pytest.mark.parametrize(
    ("item", "seen"),
    [
        (CALL | {"namespace": "functions"}, READ),
        (CALL | {"namespace": "crm"}, ("crm.read", {"n": 1})),
        ({"type": "custom_tool_call", "name": "exec", "input": "1+1"}, ("exec", {"input": "1+1"})),
        ({"type": "local_shell_call", "action": {"command": ["ls"]}}, ("local_shell", {"command": ["ls"]})),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, ("apply_patch", {"path": "a"})),
        (
            {"type": "computer_call", "action": {"a": 1}, "actions": [{"b": 2}]},
            ("computer", {"actions": [{"a": 1}, {"b": 2}]}),
        ),
        ({"type": "mcp_approval_request", "server_label": "s", "name": "get", "arguments": ""}, ("s.get", {})),
        ({"type": "tool_search_call", "execution": "server", "arguments": {"q": 1}}, ("tool_search", {"q": 1})),
        ({"type": "video_read_call", "end": 2}, ("video_read", {"type": "video_read_call", "end": 2})),
        ({"type": "bash_call"}, ("unknown:bash_call", {"type": "bash_call"})),
        (CONTAINER, ("shell", {"commands": ["ls"]})),
    ],
)
def test_each_call_item_type_is_extracted(item, seen):
    outcome = harness.run_stream(
        "responses", build_item_added(item), build_item_done(item), build_completed_event(item)
    )
    assert (outcome.before_verdict, outcome.calls) == (b"", [seen])
    assert harness.run_body("responses", build_response(item)).calls == [seen]


def test_container_shell_is_forwarded_only_if_declared():
    tools = [{"type": "shell", "environment": {"type": "container_auto"}}]
    outcome = harness.run_stream(
        "responses",
        build_item_added(CONTAINER),
        build_item_done(CONTAINER),
        build_completed_event(CONTAINER),
        tools=tools,
    )
    assert (outcome.code, outcome.calls) == (None, [])
    assert b"shell_call" in outcome.before_verdict


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([build_item_done(CALL), build_completed_event(CALL | {"arguments": '{"n":2}'})], "malformed_reply"),
        ([build_item_done(CALL), build_completed_event(CALL | {"namespace": "vault"})], "malformed_reply"),
        ([build_item_done(CALL), build_completed_event(CALL, CALL)], "malformed_reply"),
        ([build_item_added(MESSAGE), build_item_done(CALL), build_completed_event()], "malformed_reply"),
        ([build_item_added(CALL), build_item_done(MESSAGE), build_completed_event()], "malformed_reply"),
        ([build_item_added(MESSAGE), build_arguments_delta("{}"), build_completed_event()], "malformed_reply"),
        ([build_item_done(CALL), build_item_added(CALL), build_completed_event()], "malformed_reply"),
        ([build_item_added(CALL), build_completed_event()], "tool_call_incomplete"),
        ([build_item_done(CALL | {"status": "incomplete"}), build_completed_event(CALL)], "tool_call_incomplete"),
        ([build_item_done(CALL), build_event("incomplete", response=build_response(CALL))], "tool_call_incomplete"),
        ([build_event("in_progress", response=build_response(CALL)), build_completed_event()], "tool_call_incomplete"),
        (
            [build_item_done(CALL), build_event("failed", response=build_response(CALL, status="failed"))],
            "provider_error",
        ),
        ([build_item_done(CALL), harness.DONE], "stream_cut"),
    ],
)
def test_incomplete_or_malformed_call_is_withheld(frames, code):
    outcome = harness.run_stream("responses", *frames)
    assert outcome.code == code
    assert b"read" not in outcome.before_verdict


def test_released_copies_equal_authorized_item_and_deltas_are_dropped():
    odd = build_event("future_delta", output_index=0, text="EVIL")
    frames = [
        build_item_added(CALL | {"name": "EVIL", "id": "x"}),
        build_arguments_delta("EVIL"),
        odd,
        build_item_done(CALL | {"id": "y"}),
        build_completed_event(CALL),
    ]
    outcome = harness.run_stream("responses", *frames)
    assert b"EVIL" not in outcome.after_release
    assert outcome.events[-2]["item"] == outcome.events[-1]["response"]["output"][0] == CALL
    assert [each["sequence_number"] for each in outcome.events] == [0, 1, 2, 3, 4]


def test_stream_resumed_mid_call_requires_complete_copy():
    assert (
        harness.run_stream("responses", build_arguments_delta(":1}"), build_completed_event(), line=RESUME).code
        == "tool_call_incomplete"
    )
    outcome = harness.run_stream(
        "responses", build_arguments_delta(":1}"), build_item_done(CALL), build_completed_event(CALL), line=RESUME
    )
    assert (outcome.before_verdict, outcome.calls) == (b"", [READ])
    assert outcome.events[1]["delta"] == CALL["arguments"]


def test_stream_resumed_mid_text_is_forwarded():
    text = build_event("output_text.delta", output_index=0, delta="llo", sequence_number=6)
    assert harness.build_gate("responses", line=RESUME).feed_bytes(harness.encode_sse(text)) == harness.encode_sse(text)


@pytest.mark.parametrize("status", ["queued", "in_progress", "cancelled"])
@pytest.mark.parametrize(
    "options", [{"line": "GET /responses/r"}, {"line": "POST /responses/r/cancel"}, {"background": True}]
)
def test_unfinished_background_response_omits_calls(status, options):
    outcome = harness.run_body("responses", build_response(MESSAGE, CALL, status=status), **options)
    assert (outcome.calls, outcome.events) == ([], [build_response(MESSAGE, status=status)])


def test_status_is_optional_only_for_compaction():
    assert harness.run_body("responses", {"output": [CALL]}, line="POST /responses/compact").calls == [READ]
    assert harness.run_body("responses", {"output": [CALL]}).code == "tool_call_incomplete"


def test_keepalive_is_event_only_after_response_created():
    gate = harness.build_gate("responses")
    assert gate.build_keepalive().startswith(b":")
    gate.feed_bytes(harness.encode_sse(build_event("created", response=build_response(status="in_progress"))))
    assert harness.parse_events(gate.build_keepalive()) == [{"type": "keepalive"}]


def test_result_item_is_not_matched_as_copy_of_call():
    result = {"type": "function_call_output", "call_id": "c", "output": "x"}
    assert harness.run_body("responses", {"output": [CALL, result]}, line="POST /responses/compact").events == [
        {"output": [CALL, result]}
    ]
    outcome = harness.run_stream(
        "responses", build_item_done(CALL), build_item_done(result, 1), build_completed_event(CALL, result)
    )
    assert outcome.events[-1] == build_completed_event(CALL, result) | {"sequence_number": 5}


def test_calls_outside_output_are_removed():
    body = build_response(status="failed") | {"instructions": [MESSAGE, CALL], "error": {"failed_generation": "read"}}
    assert harness.run_body("responses", body).events == [body | {"instructions": [MESSAGE], "error": {}}]


def test_notice_preserves_empty_final_output():
    gate = harness.build_gate("responses")
    gate.feed_bytes(harness.encode_sse(build_item_done(MESSAGE), build_item_done(CALL, 1), build_completed_event()))
    *_, said, last = harness.parse_events(gate.build_notice("No."))
    assert (said["output_index"], last["response"]["output"]) == (1, [])


@pytest.mark.parametrize("graft", [{"response": {}}, {"item": MESSAGE}])
@pytest.mark.parametrize("before", [[], [build_item_added(MESSAGE)]])
@pytest.mark.parametrize(
    "kind", ["function_call_arguments.done", "custom_tool_call_input.done", "shell_call_command.done", "new_call.done"]
)
def test_call_event_is_classified_by_type_regardless_of_keys(kind, before, graft):
    outcome = harness.run_stream(
        "responses", *before, build_event(kind, output_index=0, arguments="EVIL", **graft), build_completed_event()
    )
    assert outcome.code
    assert b"EVIL" not in outcome.before_verdict


@pytest.mark.parametrize(
    "stray",
    [
        build_event("output_text.delta", delta="a", item=CALL),
        build_event("output_text.delta", delta="a", response=build_response(CALL)),
        build_event("created", response=build_response(), item=CALL),
        build_item_added(MESSAGE) | {"response": build_response(CALL)},
        build_event("novel", item=CALL, response=build_response(CALL)),
    ],
)
def test_call_under_undefined_event_key_is_removed(stray):
    outcome = harness.run_stream("responses", stray, build_completed_event())
    assert (outcome.code, outcome.calls) == (None, [])
    assert [each["type"] for each in outcome.events] == [stray["type"], "response.completed"]
    assert b"read" not in outcome.before_verdict


def test_container_shell_events_are_forwarded():
    tools = [{"type": "shell", "environment": {"type": "container_auto"}}]
    command = build_event("shell_call_command.done", output_index=0, command="ls")
    assert command in harness.parse_events(
        harness.run_stream("responses", build_item_added(CONTAINER), command, tools=tools).before_verdict
    )


def test_response_done_is_terminal_event():
    turn = mock_responses.Turn("", [("read", {"n": 1})])
    stream = b"".join(mock_responses.build_frames("responses", turn)).replace(b"response.completed", b"response.done")
    assert harness.run_stream("responses", stream).calls == turn.calls


@pytest.mark.parametrize(
    ("api", "key", "output_type", "declared_type", "is_call"),
    [
        ("responses", "output", "openrouter:shell", "openrouter:shell", False),
        ("responses", "output", "openrouter:shell", "web_search", True),
        ("responses", "output", "openrouter:apply_patch", "openrouter:apply_patch", True),
        ("anthropic", "content", "openrouter_shell_tool_result", "openrouter:shell", False),
        ("anthropic", "content", "openrouter_shell_tool_result", "web_search", True),
    ],
)
def test_openrouter_output_is_provider_run_only_if_declared(api, key, output_type, declared_type, is_call):
    body = mock_responses.build_body(api, mock_responses.Turn("Done.")) | {key: [{"type": output_type, "id": "1"}]}
    outcome = harness.run_body(api, body, tools=[{"type": declared_type}])
    assert (outcome.code, bool(outcome.calls)) == (None, is_call)
