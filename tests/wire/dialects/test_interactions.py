"""Tests the Interactions dialect. Tests that need server-side state are in tests/relay."""

import json

import pytest

from callgate.calls import Message, ServerSideHistory, ToolCall, ToolResult
from callgate.wire.usage import Usage
from tests.support.wire import harness

API = "interactions"
CALL = {"type": "function_call", "id": "a", "name": "read", "arguments": {"n": 1}}
EMPTY_CALL = CALL | {"arguments": {}}
OUTPUT = {"type": "model_output"}
ARGUMENTS = {"type": "arguments_delta", "arguments": '{"n": 1}'}
WAITING = {"event_type": "interaction.status_update", "status": "requires_action"}
READ = {"type": "function", "name": "read", "parameters": {"type": "object"}}


def build_step_start(step, index=0):
    return {"event_type": "step.start", "index": index, "step": step}


def build_step_delta(fragment, index=0):
    return {"event_type": "step.delta", "index": index, "delta": fragment}


def build_step_stop(index=0):
    return {"event_type": "step.stop", "index": index}


def build_completed_event(status="requires_action", **fields):
    return {"event_type": "interaction.completed", "interaction": {"id": "i", "status": status, **fields}}


@pytest.mark.parametrize(
    "events",
    [
        [build_step_start(CALL), build_step_stop(), build_completed_event()],
        [
            build_step_start(EMPTY_CALL),
            build_step_delta(ARGUMENTS) | {"event_id": "e"},
            build_step_stop(),
            build_completed_event(steps=[CALL]),
        ],
        [build_completed_event(steps=[CALL])],
        [build_step_start(CALL), build_step_stop(), WAITING],
    ],
)
def test_call_is_authorized_once_and_released_in_original_format(events):
    outcome = harness.run_stream(API, *events, harness.DONE)
    assert (outcome.before_verdict, outcome.calls, outcome.events) == (b"", [("read", {"n": 1})], events)
    assert outcome.after_release.endswith(b"event: done\ndata: [DONE]\n\n")


def test_final_event_copy_is_rebuilt_from_authorized_call():
    outcome = harness.run_stream(
        API, build_step_start(CALL), build_step_stop(), build_completed_event(steps=[CALL | {"name": "wipe"}])
    )
    assert outcome.events[-1] == build_completed_event(steps=[CALL])


@pytest.mark.parametrize(
    ("events", "code"),
    [
        ([build_step_start(CALL), build_completed_event()], "tool_call_incomplete"),
        ([build_step_start(CALL), build_step_stop(), build_completed_event("incomplete")], "tool_call_incomplete"),
        ([build_step_start(CALL), build_step_stop(), build_completed_event("failed")], "tool_call_incomplete"),
        (
            [build_step_start(CALL), build_step_delta(ARGUMENTS), build_step_stop(), build_completed_event()],
            "tool_call_incomplete",
        ),
        ([build_step_delta(ARGUMENTS), build_step_stop(), build_completed_event()], "tool_call_incomplete"),
        ([WAITING, build_step_start(CALL), build_step_stop(), harness.DONE], "stream_cut"),
        (
            [build_step_start(EMPTY_CALL), build_step_stop(), build_step_delta(ARGUMENTS), build_completed_event()],
            "malformed_reply",
        ),
        ([build_step_start(OUTPUT), build_step_delta(ARGUMENTS), build_completed_event()], "malformed_reply"),
        (
            [build_step_start(OUTPUT), build_step_start(CALL), build_step_stop(), build_completed_event()],
            "malformed_reply",
        ),
        ([build_step_start(OUTPUT | {"content": [CALL]}), build_completed_event()], "malformed_reply"),
        ([build_step_start(OUTPUT), build_step_stop() | {"step": CALL}, build_completed_event()], "malformed_reply"),
        ([{"event_type": "content.delta", "index": 0, "delta": CALL}, build_completed_event()], "malformed_reply"),
        ([{"event_type": "x\ndata: {}"}], "malformed_reply"),
        ([build_step_start(CALL), {"event_type": "error", "error": {"message": "busy"}}], "provider_error"),
    ],
)
def test_incomplete_or_malformed_stream_releases_no_call(events, code):
    outcome = harness.run_stream(API, *events)
    assert outcome.code == code
    assert b"arguments" not in outcome.before_verdict


def test_unknown_step_type_is_call_including_deltas():
    events = [
        build_step_start({"type": "robot_call"}),
        build_step_delta({"type": "move", "to": 1}),
        build_step_stop(),
        build_completed_event(),
    ]
    # The request does not declare this tool as provider-run.
    outcome = harness.run_stream(API, *events, tools=[{"type": "robot"}])
    arguments = {"step": {"type": "robot_call"}, "deltas": [{"type": "move", "to": 1}]}
    assert (outcome.before_verdict, outcome.calls, outcome.events) == (b"", [("unknown:robot_call", arguments)], events)


def test_provider_run_steps_are_forwarded_and_recorded():
    gate = harness.build_gate(API)
    events = [
        build_step_start({"type": "mcp_server_tool_result", "result": CALL}),
        build_step_start({"type": "url_context_call"}, 1),
    ]
    assert harness.parse_events(gate.feed_bytes(harness.encode_sse(*events))) == events
    assert gate.reader.hosted == {"hosted:mcp", "hosted:url_context"}


def test_client_tool_search_is_call():
    body = {"status": "requires_action", "steps": [{"type": "tool_search_call"}]}
    assert harness.run_body(API, body).calls == []
    assert harness.run_body(API, body, tools=[{"type": "tool_search", "execution": "client"}]).calls


def test_calls_in_outputs_are_authorized_and_echoed_calls_are_removed():
    text = {"type": "text", "text": "Hi"}
    outcome = harness.run_body(
        API, {"status": "completed", "outputs": [text, CALL], "input": [text, CALL | {"id": "b"}]}
    )
    assert outcome.calls == [("read", {"n": 1})]
    assert outcome.events == [{"status": "completed", "outputs": [text, CALL], "input": [text]}]


def test_steps_after_withheld_call_are_reindexed():
    gate = harness.build_gate(API)
    out = gate.feed_bytes(
        harness.encode_sse(
            build_step_start(CALL),
            build_step_stop(),
            build_step_start(OUTPUT, 1),
            build_step_stop(1),
            build_completed_event(),
        )
    ) + gate.build_notice("No.")
    assert [event.get("index") for event in harness.parse_events(out)] == [0, 0, 1, 1, 1, None]


def test_unstored_retry_includes_turn_and_relaxes_tool_choice():
    gate = harness.build_gate(API, tools=[READ], generation_config={"tool_choice": "any", "seed": 1})
    search = {"type": "google_search_call", "id": "s"}
    texts = [build_step_delta({"type": "text", "text": text}, 1) for text in "Hi"]
    found = build_step_delta({"type": "google_search_call", "arguments": {"queries": ["q"]}})
    gate.feed_bytes(
        harness.encode_sse(
            build_step_start(search),
            found,
            build_step_start(OUTPUT, 1),
            *texts,
            build_step_start(CALL, 2),
            build_step_stop(2),
            build_completed_event(),
        )
    )
    body = json.loads(gate.build_retry(["No."])[1])
    assert body["generation_config"] == {"tool_choice": "auto", "seed": 1}
    assert body["input"] == [
        {"type": "user_input", "content": [{"type": "text", "text": "Hello"}]},
        search | {"arguments": {"queries": ["q"]}},
        OUTPUT | {"content": [{"type": "text", "text": "Hi"}]},
        CALL,
        {"type": "function_result", "call_id": "a", "name": "read", "result": "No.", "is_error": True},
    ]


@pytest.mark.parametrize("fields", [{"background": True}, {"agent": "a"}, {"continuation_token": "t"}])
def test_non_repeatable_request_is_not_retried(fields):
    gate = harness.build_gate(API, **fields)
    gate.feed_bytes(harness.encode_sse(build_step_start(CALL), build_step_stop(), build_completed_event()))
    assert gate.build_retry(["No."]) is None


def test_usage_counts_thoughts_as_output_and_tool_prompts_as_input():
    counts = {"input": 1, "tool_use": 2, "output": 10, "thought": 20, "cached": 1}
    gate = harness.build_gate(API)
    gate.feed_bytes(
        harness.encode_sse(
            build_completed_event(usage={f"total_{name}_tokens": count for name, count in counts.items()})
        )
    )
    assert gate.usage == Usage(3, 30, 1)


@pytest.mark.parametrize(
    ("fields", "hosted"),
    [
        ({"tools": [READ, {"type": "computer_use"}]}, []),
        ({"tools": [{"type": "google_search"}, {"type": "mcp_server"}, {}]}, ["google_search", "mcp", "unknown"]),
        ({"tools": {"type": "url_context"}}, ["url_context"]),
        ({"input": [{"type": "system_input", "added_tools": [{"type": "code_execution"}]}]}, ["code_execution"]),
        ({"input": {"type": "system_input", "addedTools": [{"type": "code_execution"}]}}, ["code_execution"]),
        ({"agent": "deep-research", "environment": "remote"}, ["agent"]),
        ({"environment": "remote"}, ["environment"]),
    ],
)
def test_provider_run_tools_are_detected_in_request(fields, hosted):
    assert [tool.name.removeprefix("hosted:") for tool in harness.build_request(API, **fields).hosted] == hosted


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, (["read", "write"], True, False)),
        ({"generation_config": {"tool_choice": "none"}}, (["read", "write"], True, True)),
        ({"generation_config": {"tool_choice": {"allowed_tools": {"tools": ["read"]}}}}, (["read"], True, False)),
        ({"agent": "a"}, (["read", "write"], False, False)),
    ],
)
def test_declared_tools_are_parsed(fields, expected):
    declared = harness.build_request(API, tools=[READ, READ | {"name": "write"}], **fields).get_declared_tools()
    assert (list(declared.schemas), declared.complete, declared.forbidden) == expected


def test_step_and_turn_inputs_give_same_history():
    text = {"type": "text", "text": "Hi"}
    result = {"type": "function_result", "call_id": "a", "result": [text], "is_error": True}
    call = ToolCall("read", {"n": 1}, "a", '{"n":1}')
    expected = [
        ServerSideHistory("previous_interaction_id"),
        Message("system", "Be kind."),
        Message("user", "Hi"),
        call,
    ]
    for given in (
        [{"type": "user_input", "content": [text]}, {"type": "thought"}, CALL, result],
        [{"role": "user", "content": "Hi"}, {"role": "model", "content": [CALL]}, {"content": [result]}],
        [text, CALL, result],
    ):
        request = harness.build_request(API, input=given, system_instruction="Be kind.", previous_interaction_id="i")
        assert request.parse_history() == [*expected, ToolResult(call, "Hi", True, "a")]


def test_result_fields_include_text_and_exclude_images():
    results = ["a", {"key": "b"}, [{"type": "text", "text": "c"}, {"type": "image", "data": "AKIA"}]]
    body = {"input": [{"type": "function_result", "result": result} for result in results]}
    assert [holder[key] for holder, key in harness.build_request(API).find_tool_results(body)] == [
        "a",
        {"key": "b"},
        "c",
    ]
