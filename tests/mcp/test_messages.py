"""The parsing of client messages and the redaction of server messages."""

import json

import pytest

from callgate.errors import ProxyError
from callgate.mcp.http.events import ResumableEventFramer, encode_event
from callgate.mcp.requests import parse_client_messages
from callgate.mcp.responses import parse_server_output
from callgate.redaction import Redactor
from tests.support.mcp_messages import SECRET, build_call, build_request, build_response, build_text_result

CALL = build_call("read")
RESULT = build_text_result(SECRET)


def parse_messages(message):
    return parse_client_messages(message if isinstance(message, bytes) else json.dumps(message).encode(), "", 1000)


def redact_output(message):
    redactor = Redactor()
    redactor.add_values([SECRET])
    return parse_server_output(json.dumps(message).encode(), redactor, ())


@pytest.mark.parametrize(
    "message",
    [
        [build_request("ping"), CALL],
        [[CALL]],
        *(CALL | {"id": value} for value in (None, True, 1.5, [7])),
        {"jsonrpc": "2.0", "method": "tools/call", "params": CALL["params"]},
        *(CALL | {"method": name} for name in ("Tools/Call", "tools/call ", "tools/call\0", "tool\u017f/call")),
        CALL | {"method": ["tools/call"]},
        CALL | {"params": ["wipe", {}]},
        build_request("ping") | {"Method": "tools/call"},
        CALL | {"param\u017f": {"name": "wipe"}},
        *(build_call("read", **{key: "x"}) for key in ("Name", "name\0", "argument\u017f", "request_state")),
        build_request("tasks/get", {"taskId": "own", "TaskID": "other"}),
        *(build_call(name) for name in ("", "wipe ", "wipe\0read", 5, "hosted:web_search")),
        build_call("read", '{"path": "a"}'),
        b'{"id":7,"method":"ping","m\\u0065thod":"tools/call"}',
        b'{"id":7,"method":"tools/call","params":{"name":"pay","arguments":{"n":1,"n":2}}}',
        b'{"id":7,"method":"ping"}{"id":8,"method":"tools/call"}',
        json.dumps(CALL).encode("utf-16"),
        b"",
    ],
)
def test_ambiguous_message_is_refused(message):
    with pytest.raises(ProxyError) as caught:
        parse_messages(message)
    assert caught.value.code == "bad_request"


@pytest.mark.parametrize(
    "message", [[build_request("ping"), build_response({})], build_response({}), build_request("x/custom", {"Name": 1})]
)
def test_message_without_a_call_is_accepted(message):
    assert not any(each.call for each in parse_messages(message))


def test_escaped_method_is_a_call_whose_text_keeps_every_digit():
    [message] = parse_messages(b'{"id":0,"method":"tools\\/call","params":{"name":"pay","arguments":{"n":1.100}}}')
    assert (message.call.name, message.call.arguments, message.call.text) == ("pay", {"n": 1.1}, '{"n":1.100}')


@pytest.mark.parametrize(
    "message",
    [
        build_response(RESULT),
        [build_response(RESULT)],
        build_response({"structuredContent": {"env": [SECRET]}}),
        build_response({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": SECRET}}]}),
        build_response({"content": [{"type": "resource_link", "uri": f"https://{SECRET}@example.com"}]}),
        build_response({"status": "completed", "result": RESULT}),
        build_response({"status": "failed", "error": {"message": SECRET}, "statusMessage": SECRET}),
        {"jsonrpc": "2.0", "method": "notifications/tasks", "params": {"result": RESULT}},
        {"jsonrpc": "2.0", "id": 7, "error": {"code": 1, "message": SECRET, "data": {"key": SECRET}}},
        build_response(build_text_result(f"{SECRET} \ud83d")),
    ],
)
def test_secret_in_a_tool_result_is_redacted_wherever_it_arrives(message):
    output = redact_output(message)
    assert json.loads(output.data) == json.loads(json.dumps(message).replace(SECRET, "[callgate-redacted:known-value]"))
    assert output.redacted and output.messages


@pytest.mark.parametrize(
    "result", [{"content": [{"type": "image", "data": SECRET}]}, {"requestState": SECRET}, {"nextCursor": SECRET}]
)
def test_opaque_value_is_not_redacted(result):
    assert redact_output(build_response(result)).data == json.dumps(build_response(result)).encode()


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_events_keep_their_fields_however_the_stream_is_split(size):
    stream = b': ping\n\nid: 1\ndata:\n\nretry: 9\n\ndata: {"a":1}\n\nevent: message\nid: 2\ndata: [1]\n\n'
    framer = ResumableEventFramer(100)
    chunks = (stream[start : start + size] for start in range(0, len(stream), size))
    events = [encode_event(data, fields) for chunk in chunks for fields, data in framer.feed_bytes(chunk)]
    assert b"".join(events) == stream


@pytest.mark.parametrize("prefix", [b"\xef\xbb\xbf" * 2, b":\n\n\xef\xbb\xbf"])
def test_data_line_after_extra_byte_order_mark_is_not_forwarded_as_another_field(prefix):
    frames = ResumableEventFramer(100).feed_bytes(prefix + b"data: secret\n\n")
    assert not any(b"secret" in fields for fields, _ in frames)


def test_event_id_after_initial_byte_order_mark_is_kept():
    frames = ResumableEventFramer(100).feed_bytes(b"\xef\xbb\xbfid: 1\ndata: {}\n\n")
    assert [encode_event(data, fields) for fields, data in frames] == [b"id: 1\ndata: {}\n\n"]
