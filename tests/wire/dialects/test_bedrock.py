"""Tests the binary event stream and the Converse dialect."""

import json
import struct
import zlib

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from callgate.calls import Message, ServerSideHistory, ToolCall, ToolResult
from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.wire.dialects.bedrock.eventstream import BinaryEventFramer, encode_event_message
from tests.support.wire import harness
from tests.support.wire.differential.bedrock_api import SEARCH, build_block_events, build_stream, build_tool_use

CONVERSE = mock_responses.APIS["converse"]
EVENT = b"\x0d:message-type\x07\x00\x05event\x0b:event-type\x07\x00\x01x"


def encode_message(headers, payload=b"{}", header_length=None):
    """Encodes a message with arbitrary `headers` and valid checksums."""
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), header_length or len(headers))
    data = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return data + struct.pack(">I", zlib.crc32(data))


def run_converse(events, **options):
    return harness.run_stream("converse", *events, **options)


def build_tool_config(*entries, **more):
    return {"toolConfig": {"tools": list(entries), **more}}


def build_tool_spec(name):
    return {"toolSpec": {"name": name, "inputSchema": {"json": {"type": "object"}}}}


@given(payload=st.binary())
def test_botocore_decodes_encoded_messages(payload):
    buffer = EventStreamBuffer()
    buffer.add_data(encode_event_message(b"chunk", payload))
    (read,) = buffer
    assert (read.headers[":event-type"], read.headers[":message-type"], read.payload) == ("chunk", "event", payload)


def test_all_header_types_are_parsed_like_botocore():
    values = [
        b"\0",
        b"\1",
        b"\2a",
        b"\3ab",
        b"\4abcd",
        b"\5" + bytes(8),
        b"\6\0\1a",
        b"\x08" + bytes(8),
        b"\t" + bytes(16),
    ]
    data = encode_message(b"".join(b"\1%d%b" % pair for pair in enumerate(values)) + EVENT)
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    assert next(buffer).headers[":event-type"] == "x"
    assert list(BinaryEventFramer(1000).feed_bytes(data)) == [(b"x", b"{}")]


@pytest.mark.parametrize(
    "data",
    [
        encode_message(EVENT + EVENT),
        encode_message(EVENT[:-1]),
        encode_message(EVENT + b"\5ab"),
        encode_message(EVENT + b"\1a\x0a"),
        encode_message(EVENT, header_length=999),
        encode_message(EVENT.replace(b"\x01x", b"\x01\xff")),
        encode_message(b""),
    ],
)
def test_invalid_message_is_malformed(data):
    assert run_converse([data]).code == "malformed_reply"


@pytest.mark.parametrize("api", ["converse", "invoke"])
def test_every_bit_flip_is_detected(api):
    sent = b"".join(mock_responses.build_frames(api, Turn("", [("read", {})])))
    for place in range(0, len(sent), 3):
        damaged = sent[:place] + bytes([sent[place] ^ 1 << place % 8]) + sent[place + 1 :]
        assert harness.run_gate(harness.build_gate(api), damaged).code == "malformed_reply"


def test_error_message_is_forwarded_as_exception():
    gate = harness.build_gate("converse")
    gate.feed_bytes(encode_message(b"\x0d:message-type\x07\x00\x05error\x0e:error-message\x07\x00\x04Oops", b""))
    assert CONVERSE.parse_stream(b"".join(gate.writer.encode_error(gate.error))) == [
        {"error": {"message": "Error: Oops"}}
    ]


def test_model_error_is_forwarded_as_chunk():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
    gate = harness.build_gate("invoke")
    gate.feed_bytes(mock_responses.APIS["invoke"].encode_event(error))
    assert mock_responses.APIS["invoke"].parse_stream(b"".join(gate.writer.encode_error(gate.error))) == [error]


@pytest.mark.parametrize(
    ("reasons", "code"),
    [
        (["end_turn"], None),
        (["max_tokens"], "tool_call_incomplete"),
        (["tool_use", "guardrail_intervened"], "tool_call_incomplete"),
        (["guardrail_intervened", "tool_use"], "tool_call_incomplete"),
    ],
)
def test_call_is_released_only_for_qualifying_stop_reason(reasons, code):
    *events, _, metadata = build_stream(build_block_events(0, build_tool_use("read"), "{}"))
    assert run_converse([*events, *({"messageStop": {"stopReason": each}} for each in reasons), metadata]).code == code


def test_missing_metadata_requires_lenient_upstream():
    events = build_stream(build_block_events(0, build_tool_use("read"), "{}"))[:-1]
    assert "lenient: true" in run_converse(events).message
    assert run_converse(events, lenient=True).calls == [("read", {})]


@pytest.mark.parametrize(
    "events",
    [
        build_stream(build_block_events(0, None, "{}")),
        build_stream(build_block_events(0, build_tool_use("read"), "{}"), build_block_events(0, None, "{}")),
        build_stream(build_block_events(0, build_tool_use("read") | {"text": "a"}, "{}")),
        build_stream([{"later": {"start": build_tool_use("read")}}]),
        build_stream([{"chunk": {"bytes": "e30="}}]),
        build_stream(
            build_block_events(0, {"toolUse": SEARCH})[:1],
            build_block_events(1, build_tool_use("read"), "{}"),
            build_block_events(0, None, "{}"),
        ),
        build_stream() + build_block_events(0, build_tool_use("read"), "{}"),
    ],
)
def test_misplaced_call_is_malformed(events):
    assert run_converse(events).code == "malformed_reply"


@pytest.mark.parametrize(
    ("name", "offered", "is_judged"),
    [
        ("nova_grounding", build_tool_config(), False),
        ("lookup", build_tool_config({"systemTool": {"name": "lookup"}}), False),
        ("pay", build_tool_config({"systemTool": {"name": "lookup"}}), True),
        ("nova_grounding", build_tool_config(build_tool_spec("nova_grounding")), True),
    ],
)
def test_server_tool_use_type_alone_does_not_skip_authorization(name, offered, is_judged):
    outcome = run_converse(
        build_stream(build_block_events(0, build_tool_use(name, type="server_tool_use"), "{}")), **offered
    )
    assert (outcome.code, outcome.calls) == (None, [(name, {})] if is_judged else [])


def test_unknown_block_kind_is_authorized_as_call():
    events = build_stream(build_block_events(0, {"action": {"do": "this"}}))
    outcome = run_converse(events)
    assert outcome.calls == [("unknown:action", {"action": {"do": "this"}, "deltas": [{"text": "a"}]})]
    assert CONVERSE.parse_stream(outcome.before_verdict + outcome.after_release) == events


def test_notice_keeps_block_indexes_contiguous():
    gate = harness.build_gate("converse")
    out = (
        gate.feed_bytes(
            b"".join(
                CONVERSE.encode_stream(
                    build_stream(
                        build_block_events(0), build_block_events(1, build_tool_use("pay"), "{}"), build_block_events(2)
                    )
                )
            )
        )
        + gate.end_body()
    )
    stops = [
        event["contentBlockStop"]
        for event in CONVERSE.parse_stream(out + gate.build_notice("No."))
        if "contentBlockStop" in event
    ]
    assert [stop["contentBlockIndex"] for stop in stops] == [0, 1, 2]


def test_retry_includes_turn_and_relaxes_tool_choice():
    turn = Turn("Paying.", [("pay", {"sum": 1})], "Hm, let me see.")
    gate = harness.build_gate(
        "converse", **build_tool_config(build_tool_spec("pay"), toolChoice={"tool": {"name": "pay"}})
    )
    gate.feed_bytes(b"".join(mock_responses.build_frames("converse", turn)))
    gate.end_body()
    request = json.loads(gate.build_retry(["No."])[1])
    result = {"toolResult": {"toolUseId": "call_one_0", "content": [{"text": "No."}]}}
    assert request["messages"][1:] == [
        CONVERSE.build_body(turn)["output"]["message"],
        {"role": "user", "content": [result]},
    ]
    assert request["toolConfig"] == {"tools": [build_tool_spec("pay")]}


def test_request_tools_are_parsed():
    native = {"tools": [{"type": "bash_20250124", "name": "bash"}, {"type": "web_search_20250305", "name": "search"}]}
    offered = build_tool_config(
        build_tool_spec("read"), build_tool_spec("pay"), {"cachePoint": {}}, {"systemTool": {"name": "nova_grounding"}}
    )
    messages = [{"role": "system", "content": [{"toolRemoval": {"tool": {"name": "pay"}}}]}]
    request = harness.build_request("converse", additionalModelRequestFields=native, messages=messages, **offered)
    assert [tool.name for tool in request.hosted] == ["hosted:web_search", "hosted:nova_grounding"]
    assert dict(request.get_declared_tools().schemas) == {"bash": None, "read": {"type": "object"}}
    assert request.get_declared_tools().complete


def test_request_history_is_parsed():
    result = {"toolUseId": "id_read", "content": [{"text": "a"}, {"json": {"b": 1}}], "status": "error"}
    messages = [
        {"role": "user", "content": [{"guardContent": {"text": {"text": "Go"}}}, {"image": {}}, {"cachePoint": {}}]},
        {"role": "assistant", "content": [build_tool_use("read", input={"n": 1})]},
        {"role": "user", "content": [{"toolResult": result}]},
    ]
    line = "POST /model/arn:aws:bedrock:us-east-1:1:prompt/P/converse"
    call = ToolCall("read", {"n": 1}, "id_read", '{"n":1}')
    assert harness.build_request(
        "converse", line=line, system=[{"text": "Be good"}], messages=messages
    ).parse_history() == [
        ServerSideHistory("prompt"),
        Message("system", "Be good"),
        Message("user", "Go", ("image",)),
        call,
        ToolResult(call, 'a\n{"b":1}', True, "id_read"),
    ]
