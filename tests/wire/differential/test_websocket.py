"""The differential test over a WebSocket. It uses a real proxy, since connection handling affects the output."""

import itertools
import json

import pytest
from openai.lib.responses_websocket import ResponsesWebSocketAccumulator
from websockets.exceptions import ConnectionClosed

from callgate.wire.dialects.responses.websocket.events import TERMINAL_EVENTS
from tests.support.websocket import CREATE, DISCONNECT, SocketProvider, open_connection
from tests.support.websocket import TERMINAL_EVENTS as ENDINGS
from tests.support.wire import harness
from tests.support.wire.differential import responses_api
from tests.support.wire.differential.api import get_entries, get_field
from tests.support.wire.differential.case import SECONDS, Case, generate_seeds

CASES = 100
POLICY = {"default": "allow", "rules": [{"deny": "ui.open", "on_deny": "retry"}, {"deny": "sql", "on_deny": "notice"}]}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def provider():
    with SocketProvider() as server:
        yield server


def build_mutated_turn(case):
    events = harness.parse_events(case.build_mutated_response())
    has_ending = any(isinstance(event.get("type"), str) and event["type"] in TERMINAL_EVENTS for event in events)
    return events if has_ending else [*events, DISCONNECT]


def read_all_events(connection):
    """Yields all events, including those after the turn's end, up to the response to one more client event."""
    try:
        for event in connection:
            if get_field(event, "type") == "response.interrupt.failed":
                return
            yield event
            if get_field(event, "type") in (*ENDINGS, "response.incomplete"):
                connection.send({"type": "response.interrupt"})
    except ConnectionClosed:
        return


def accumulate_response(events):
    """Returns the final response, if the SDK does not raise on the mutated events."""
    accumulator = ResponsesWebSocketAccumulator()
    try:
        for event in events:
            accumulator.add_event(event)
        return responses_api.find_item_calls(get_entries(accumulator.get_final_response(), "output"))
    except Exception:  # noqa: BLE001
        return []


@pytest.mark.timeout(SECONDS + 120)
def test_websocket_sdk_yields_only_calls_logged_as_released(proxy_factory, provider):
    proxy = proxy_factory(POLICY, audit={"content": "arguments"})
    seen = {}
    for seed in itertools.islice(generate_seeds(responses_api.API), None if SECONDS else CASES):
        case = Case(responses_api.API, seed)
        case.streamed = True
        provider.set_script(lambda _, case=case: build_mutated_turn(case))
        with open_connection(f"{proxy.url}/mock", headers={"x-callgate-session": str(seed)}) as connection:
            connection.send_raw(json.dumps(CREATE | ({"stream_id": "a"} if seed % 2 else {})))
            events = list(read_all_events(connection))
        groups = [group for event in events for group in responses_api.find_event_calls(event)]
        seen[case] = [*groups, accumulate_response(events)]

    assert proxy.stop_process() == 0
    released = {str(case.seed): [] for case in seen}
    for record in proxy.read_records():
        assert record.get("code") != "internal_error"
        if record["type"] == "tool_use" and record["released"]:
            released[record["session_id"]].append((record["tool_name"], record["input"]))
    for case, groups in seen.items():
        case.assert_calls_released(groups, released[str(case.seed)])
    delivered = sum(bool(groups[-1]) for groups in seen.values())
    print(f"websocket: {len(seen)} cases, of which {delivered} delivered a call")
    assert len(seen) < CASES or delivered > len(seen) / 10
