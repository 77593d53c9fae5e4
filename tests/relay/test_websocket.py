"""Responses over a WebSocket: turns, lanes, denials and bad input."""

import json
import threading
import uuid

import pytest
from openai.lib.responses_websocket import ResponsesWebSocketError
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Opcode

from callgate.demo.mock_responses import INPUT_TOKENS, OUTPUT_TOKENS, Turn
from callgate.relay.websocket.connection import MAX_TURNS
from tests.support.polling import wait_until
from tests.support.provider import build_raw_json
from tests.support.websocket import (
    CREATE,
    DISCONNECT,
    TERMINAL_EVENTS,
    SocketAgent,
    SocketProvider,
    build_error_event,
    build_events,
    encode_text_frame,
    open_connection,
    open_session,
    receive_close_code,
    receive_event,
    run_turn,
)

POLICY = """
version: 1
redact: ['PIN\\d{4}']
trust: {clock: all}
rules:
  - allow: [read, clock, publish]
  - {deny: publish, after: untrusted}
  - {deny: wipe, on_deny: retry, reason: Use the bin.}
  - {deny: mail, on_deny: notice, reason: No mail today.}
  - {deny: pay}
"""
READ = ("read", {"n": 1})
WIPE = ("wipe", {"n": "SECRET"})
MAIL = ("mail", {"n": "SECRET"})
PAY = ("pay", {"n": "SECRET"})


@pytest.fixture(scope="module")
def provider():
    with SocketProvider() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    limits = {"event_bytes": "100KB", "request_bytes": "1MB", "argument_bytes": "1KB", "keepalive": "100ms"}
    return module_proxy_factory(POLICY, limits=limits)


class SessionClient:
    """A WebSocket client with a unique session id, by which its audit records are filtered."""

    def __init__(self, proxy):
        self._proxy = proxy
        self._options = {"base_url": f"{proxy.url}/mock", "headers": {"x-callgate-session": uuid.uuid4().hex}}

    def open_session(self):
        return open_session(**self._options)

    def open_connection(self):
        return open_connection(**self._options)

    def wait_for_records(self, turn_count):
        """Waits until `turn_count` turns have ended, and returns the audit records after the handshake's."""

        def get_complete_records():
            name = self._options["headers"]["x-callgate-session"]
            session_records = [record for record in self._proxy.read_records() if record.get("session_id") == name][1:]
            return (
                session_records
                if sum(record["type"] in ("done", "error") for record in session_records) >= turn_count
                else None
            )

        return wait_until(get_complete_records)


@pytest.fixture
def client(proxy):
    yield SessionClient(proxy)
    assert "error" not in proxy.read_stderr().lower()


def test_each_turn_has_own_request_id_and_audit_records(client, provider):
    provider.set_script(Turn("Reading.", [READ], "Hm."), Turn("Done.", id="two"))
    with client.open_session() as opened:
        agent = SocketAgent(opened.default)
        assert agent.send_prompt() == "Done."
    assert agent.executed_calls == [READ]
    assert len(provider.handshakes) == 1
    records = client.wait_for_records(2)
    assert [record["type"] for record in records] == ["tool_use", "done", "tool_result", "done"]
    use, first, result, second = records
    assert use["request_id"] == first["request_id"] != second["request_id"]
    assert (use["verdict"], use["released"], result["tool_name"]) == ("allow", True, "read")
    assert (second["stats"]["input_tokens"], second["stats"]["output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert provider.disconnected.wait(10)


def test_denial_raises_in_sdk_and_connection_stays_open(client, provider):
    provider.set_script(Turn("", [READ]), Turn("Paying.", [READ, PAY], id="two"), Turn("Hello.", id="three"))
    with client.open_session() as opened:
        agent = SocketAgent(opened.default)
        with pytest.raises(ResponsesWebSocketError) as raised:
            agent.send_prompt()
        assert SocketAgent(opened.default).send_prompt() == "Hello."
    assert agent.executed_calls == [READ]
    assert (raised.value.event.status, raised.value.event.error.callgate_code) == (400, "tool_call_denied")
    uses = [record for record in client.wait_for_records(3) if record["type"] == "tool_use"]
    assert [(use["tool_name"], use["released"]) for use in uses] == [("read", True), ("read", False), ("pay", False)]


def test_text_and_keepalives_are_sent_while_call_is_buffered(client, provider):
    resume = threading.Event()

    def generate_delayed_events():
        *start, last = build_events(Turn("Hi.", [READ]))
        yield from start
        resume.wait(10)
        yield last

    provider.set_script(generate_delayed_events())
    with client.open_connection() as connection:
        connection.send(CREATE | {"stream_id": "a"})
        received = []
        while "response.output_item.done" not in received or received[-1] != "keepalive":
            event = connection.recv()
            assert (event.stream_id, "read" in event.to_json(warnings=False)) == ("a", False)
            received.append(event.type)
        resume.set()
        released = [receive_event(connection) for _ in range(5)]
    assert [event["stream_id"] for event in released] == ["a"] * 5
    assert released[1]["delta"] == '{"n": 1}'


@pytest.mark.parametrize("first", [[], [Turn("", [READ], id="zero")]], ids=["first turn", "later turn"])
def test_retry_continues_denied_response_and_maps_client_response_id(client, provider, first):
    attempts = [Turn("First.", [WIPE], "Hm."), Turn("", [WIPE], id="two"), Turn("Then.", [READ], id="three")]
    provider.set_script(*first, *attempts, Turn("Done.", id="four"))
    with client.open_session() as opened:
        agent = SocketAgent(opened.lane("main"))
        assert agent.send_prompt() == "Done."
    assert agent.executed_calls == [READ] * (len(first) + 1)
    assert (agent.responses[-2].id, agent.responses[-2].output_text) == ("resp_one", "First.Then.")
    continued = [seen.json["previous_response_id"] for seen in provider.requests[-3:]]
    assert continued == ["resp_one", "resp_two", "resp_three"]
    assert b"Use the bin." in provider.requests[-2].body


def test_rejected_retry_returns_original_denial(client, provider):
    provider.set_script(Turn("", [WIPE]), [build_error_event("previous_response_not_found")])
    with client.open_connection() as connection:
        assert run_turn(connection)[-1]["code"] == "tool_call_denied"


@pytest.mark.parametrize("first", [Turn("", [READ], id="zero"), Turn("", [WIPE], id="zero")], ids=["plain", "retried"])
def test_turn_after_notice_sends_result_for_withheld_call(client, provider, first):
    provider.set_script(first, Turn("", [MAIL]), Turn("Fine.", id="two"), Turn("Bye.", id="three"))
    with client.open_session() as opened:
        agent = SocketAgent(opened.default)
        assert "No mail today." in agent.send_prompt()
        assert [agent.send_prompt("Why?"), agent.send_prompt("Thanks")] == ["Fine.", "Bye."]
    result, user_message = provider.requests[2].json["input"]
    assert (result["call_id"], user_message["content"]) == ("call_one_0", "Why?")


def test_notice_becomes_error_for_stored_turn(client, provider):
    provider.set_script(Turn("", [MAIL]))
    with client.open_connection() as connection:
        assert run_turn(connection, store=True)[-1]["code"] == "tool_call_denied"


@pytest.mark.parametrize(("earlier", "allowed"), [("clock", True), ("read", False)])
def test_policy_history_includes_earlier_turns(client, provider, earlier, allowed):
    provider.set_script(Turn("", [(earlier, {})]), Turn("Ok.", id="two"), Turn("", [("publish", {})], id="three"))
    with client.open_session() as opened:
        agent = SocketAgent(opened.default)
        agent.send_prompt()
        fork = opened.lane("fork")
        fork.send(CREATE | {"previous_response_id": "resp_two"})
        use = client.wait_for_records(3)[-2]
    assert (use["tool_name"], use["released"], use["verdict"]) == ("publish", allowed, "allow" if allowed else "deny")


@pytest.mark.parametrize("stored", [{"previous_response_id": "resp_stored"}, {"prompt": {"id": "stored"}}])
def test_uncached_history_is_treated_as_server_side(client, provider, stored):
    provider.set_script(build_events(Turn("Ok.")), build_events(Turn("", [("publish", {})], id="two")))
    with client.open_connection() as connection:
        run_turn(connection, **stored)
        assert run_turn(connection, previous_response_id="resp_one")[-1]["type"] == "error"


def test_tool_declarations_from_earlier_turn_still_apply(client, provider):
    declaring = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "clock"}]}
    provider.set_script(Turn(), Turn("", [READ], id="two"))
    with client.open_connection() as connection:
        run_turn(connection, input=[declaring], generate=False)
        assert run_turn(connection, previous_response_id="resp_one")[-1]["code"] == "tool_call_denied"


def test_tool_results_are_redacted_and_hosted_tools_are_authorized(client, provider, proxy):
    provider.set_script(Turn("", [READ]), Turn("Done.", id="two"))
    with client.open_session() as opened:
        SocketAgent(opened.default).send_prompt(result="It is PIN4711")
        with pytest.raises(ResponsesWebSocketError):
            SocketAgent(opened.lane("web"), tools=[{"type": "web_search"}]).send_prompt()
    _, second = provider.requests
    assert second.json["input"][0]["output"] == "It is [callgate-redacted:secret]"
    assert client.wait_for_records(3)[-2]["tool_name"] == "hosted:web_search"


def test_lanes_run_concurrently_and_preserve_turn_order(client, provider):
    resume = threading.Event()

    def generate_events(seen):
        name = seen.json["input"]
        *start, last = build_events(Turn(name, [PAY if name == "pay" else READ], id=name))
        yield from start
        if name == "slow":
            resume.wait(10)
        yield last

    provider.set_script(generate_events)
    with client.open_connection() as connection:
        connection.send(CREATE | {"stream_id": "a", "input": "slow"})
        connection.send(CREATE | {"stream_id": "a", "input": "next"})
        received = run_turn(connection, stream_id="b", input="pay")
        assert (received[-1]["type"], received[-1]["stream_id"], len(provider.requests)) == ("error", "b", 2)
        resume.set()
        ended = []
        while len(ended) < 2:
            received.append(event := receive_event(connection))
            ended += [(event["stream_id"], event["response"]["id"])] if event["type"] in TERMINAL_EVENTS else []
    assert ended == [("a", "resp_slow"), ("a", "resp_next")]
    assert "SECRET" not in str(received)


@pytest.mark.parametrize(
    ("event", "answer"),
    [
        ({"type": "response.steer", "previous_response_id": "r", "input": "No"}, "response.steer.failed"),
        ({"type": "response.inject", "response_id": "r", "input": []}, "response.inject.failed"),
        ({"type": "response.interrupt", "response_id": "r"}, "response.interrupt.failed"),
        ({"type": "content_part_buffer.create", "buffer_id": "b", "content": {}}, "error"),
        ({"type": "content_part_buffer.append", "buffer_id": "b", "data": "AA=="}, "error"),
        ({"type": "content_part_buffer.delete", "buffer_id": "b"}, "error"),
        ({"type": "session.update", "session": {"tools": [{"type": "mcp"}]}}, "error"),
        (CREATE | {"stream_id": "no spaces"}, "error"),
        ('{"type": "response.create", "tools": [], "tools": [{"type": "web_search"}]}', "error"),
        ("[]", "error"),
        ("{", "error"),
    ],
)
def test_unsupported_client_events_are_rejected_audited_and_not_forwarded(client, provider, event, answer):
    provider.set_script(Turn("Hi."))
    with client.open_connection() as connection:
        connection.send_raw(event if isinstance(event, str) else json.dumps(event))
        refused = receive_event(connection)
        assert run_turn(connection)[-1]["type"] == "response.completed"
    assert refused["type"] == answer
    assert client.wait_for_records(2)[0]["request_id"] == refused["error"]["request_id"]
    assert [seen.json for seen in provider.requests] == [CREATE]


CALL = build_events(Turn("", [("read", {"n": "SECRET"})]))
LAST = encode_text_frame(json.dumps(CALL[-1]).encode())


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([DISCONNECT], "stream_cut"),
        ([LAST[:-1], DISCONNECT], "stream_cut"),
        ([encode_text_frame(b"\x03\xe8", opcode=Opcode.CLOSE), LAST], "stream_cut"),
        ([b"\xf1\x00", LAST], "malformed_reply"),
        ([encode_text_frame(b"{"), LAST], "malformed_reply"),
        ([encode_text_frame(b'{"type":"x","t":"\xff"}'), LAST], "malformed_reply"),
        ([encode_text_frame(b'{"type":"x"}\n{"type":"y"}'), LAST], "malformed_reply"),
        ([CALL[0] | {"stream_id": "unasked"}, LAST], "malformed_reply"),
        ([b"\x81\x7f" + (2**40).to_bytes(8)], "limit_exceeded"),
        (
            [encode_text_frame(b" " * 60_000, fin=False), encode_text_frame(b" " * 60_000, opcode=Opcode.CONT)],
            "limit_exceeded",
        ),
        ([CALL[2] | {"delta": "x" * 2000}], "limit_exceeded"),
    ],
)
def test_invalid_response_releases_no_call_and_closes_both_connections(client, provider, ending, code):
    provider.set_script([*CALL[:-1], *ending])
    with client.open_connection() as connection:
        received = run_turn(connection)
        receive_close_code(connection)
    assert [(event["type"], event.get("code")) for event in received] == [("response.created", None), ("error", code)]
    use, end = client.wait_for_records(1)
    assert (use["released"], end["code"]) == (False, code)
    assert provider.disconnected.wait(10)


def test_events_between_turns_deliver_no_tool_call(client, provider):
    item = CALL[-2]["item"]
    out_of_turn_events = [
        *CALL[1:],
        {"type": "brand.new", "call": item},
        build_error_event("limit") | {"output": [item]},
    ]
    provider.set_script([*build_events(Turn("Hi.")), *out_of_turn_events])
    with client.open_connection() as connection:
        run_turn(connection)
        assert receive_event(connection) == build_error_event("limit")


def test_fragmented_binary_and_multiline_messages_with_pings_are_accepted(client, provider):
    frames = []
    for event in build_events(Turn("Héllo.", [READ])):
        data = json.dumps(event, indent=1, ensure_ascii=False).encode()
        frames.append(encode_text_frame(data[:9], fin=False, opcode=Opcode.BINARY))
        frames += [encode_text_frame(b"", opcode=Opcode.PING), encode_text_frame(data[9:], opcode=Opcode.CONT)]
    provider.set_script(frames)
    with client.open_session() as opened:
        agent = SocketAgent(opened.default)
        agent.send_input("x" * 500_000)
        assert agent.receive_response().output_text == "Héllo."
    wait_until(lambda: Opcode.PONG in provider.opcodes)


FAILED = {"type": "response.failed", "response": {"id": "resp_one", "error": {"code": "too_long", "message": "No."}}}


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ([build_error_event("too_long")], ["error"]),
        ([*CALL[:-1], build_error_event("too_long"), FAILED], ["response.created", "error"]),
        ([*CALL[:-1], FAILED], ["response.created", "response.failed"]),
        ([CALL[0], {"type": "error", "code": "too_long"}, FAILED], ["response.created", "error", "response.failed"]),
    ],
)
def test_provider_error_ends_only_its_turn(client, provider, sent, expected):
    provider.set_script(sent, Turn("Hi."))
    with client.open_connection() as connection:
        connection.send(CREATE)
        received = [receive_event(connection) for _ in expected]
        assert run_turn(connection)[-1]["type"] == "response.completed"
    assert [event["type"] for event in received] == expected
    assert received[-1].get("response", received[-1])["error"]["code"] == "too_long"
    assert "SECRET" not in str(received)


def test_provider_close_is_forwarded_after_response(client, provider):
    provider.set_script([*build_events(Turn("", [READ])), encode_text_frame(b"\x03\xe9", opcode=Opcode.CLOSE)])
    with client.open_connection() as connection:
        assert run_turn(connection)[-1]["type"] == "response.completed"
        assert receive_close_code(connection) == 1001


def test_client_disconnect_closes_upstream_and_audits_buffered_call(client, provider):
    provider.set_script(CALL[:-1])
    with client.open_connection() as connection:
        connection.send(CREATE)
        while connection.recv().type != "keepalive":
            pass
    use, end = client.wait_for_records(1)
    assert (use["released"], end["code"]) == (False, "client_closed")
    assert provider.disconnected.wait(10)


def test_oversized_request_closes_connection(client, provider):
    provider.set_script(Turn("Hi."))
    with client.open_connection() as connection, pytest.raises(ConnectionClosed, match="1009"):
        run_turn(connection, input="x" * 2_000_000)
    assert (client.wait_for_records(1)[0]["code"], provider.requests) == ("limit_exceeded", [])


@pytest.mark.parametrize("status", [401, 404, 426])
def test_provider_upgrade_rejection_is_forwarded_unchanged(client, provider, status):
    provider.set_script(build_raw_json({"error": {"message": "No."}}, status, x_request_id="theirs"))
    provider.refuses_upgrades = True
    with pytest.raises(InvalidStatus) as raised, client.open_connection():
        pass
    response = raised.value.response
    assert (response.status_code, response.headers["x-request-id"]) == (status, "theirs")
    assert json.loads(response.body) == {"error": {"message": "No."}}


def test_ignored_upgrade_returns_426_without_provider_body(client, provider):
    provider.set_script(build_raw_json(CALL[-1]))
    provider.refuses_upgrades = True
    with pytest.raises(InvalidStatus) as raised, client.open_connection():
        pass
    assert (raised.value.response.status_code, b"SECRET" in raised.value.response.body) == (426, False)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("realtime", 426),
        ("live/sessions", 426),
        ("responses/r1", 426),
        ("realtime/../responses", 426),
        ("responses", 400),
    ],
)
def test_unsupported_upgrade_paths_and_invalid_handshake_are_rejected(proxy, provider, path, status):
    provider.set_script(Turn("Hi."))
    headers = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    response = proxy.http.get(proxy.url, headers=headers, extensions={"target": f"/mock/v1/{path}".encode()})
    assert (response.status_code, provider.handshakes, provider.requests) == (status, [], [])


def test_connection_closes_when_queued_turns_exceed_limit(client, provider):
    provider.set_script(CALL[:1])
    with client.open_connection() as connection:
        for _ in range(MAX_TURNS + 1):
            connection.send_raw(json.dumps(CREATE))
        received = []
        with pytest.raises(ConnectionClosed, match="1013"):
            received.extend(iter(lambda: receive_event(connection).get("code"), "never"))
    assert received.count("overloaded") == MAX_TURNS + 1
