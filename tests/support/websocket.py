"""A mock provider that also serves Responses over a WebSocket, and the openai SDK's client for it."""

import contextlib
import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.lib.responses_websocket import ResponsesWebSocketLimits, ResponsesWebSocketSession
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis.base import check_results_match, get_call_ids
from tests.support.provider import Handler, Provider, RecordedRequest
from tests.support.reasoning import filter_objects

DISCONNECT = object()
"""A sentinel in a list of events that closes the connection."""
CREATE = {"type": "response.create", "model": "m", "input": "Go", "store": False}
TERMINAL_EVENTS = ("error", "response.failed", "response.completed")
LIMITS = ResponsesWebSocketLimits(
    max_lanes=8, max_events_per_lane=999, max_events=999, max_bytes_per_lane=2**24, max_bytes=2**24
)


def build_events(turn):
    return list(mock_responses.APIS["responses"].build_events(turn))


def encode_text_frame(data, *, fin=True, opcode=Opcode.TEXT):
    return Frame(opcode, data, fin).serialize(mask=False)


def build_error_event(code, message="No."):
    error = {"type": "invalid_request_error", "code": code, "message": message}
    return {"type": "error", "status": 400, "error": error}


class SocketHandler(Handler):
    """Like OpenAI with `store: false`, it serves each lane in order and keeps only its latest response."""

    def do_GET(self):
        if "upgrade" not in self.headers or self.server.refuses_upgrades:
            self.serve_request()
            return
        self.close_connection = True
        self._headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.handshakes.append(RecordedRequest("GET", self.path, self._headers, b"", self.client_address[1]))
        self.send_response(101)
        accept = accept_key(self.headers["sec-websocket-key"])
        for name, value in {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-accept": accept}.items():
            self.send_header(name, value)
        self.send_header("x-request-id", "theirs")
        self.end_headers()
        self._latest = {}  # Maps each lane to its response id and the calls without results.
        self._writing = threading.Lock()
        disconnected = self.server.disconnected
        self._read_requests()
        disconnected.set()

    def _read_requests(self):
        protocol = Protocol(Side.SERVER, max_size=None)
        lanes = defaultdict(lambda: ThreadPoolExecutor(1))
        with contextlib.suppress(OSError):
            while protocol.state is State.OPEN and (data := self.rfile.read1(65536)):
                protocol.receive_data(data)
                self._write_bytes(b"".join(protocol.data_to_send()))
                for frame in protocol.events_received():
                    self.server.opcodes.append(frame.opcode)
                    if frame.opcode is Opcode.TEXT:
                        seen = RecordedRequest(
                            "GET", self.path, self._headers, bytes(frame.data), self.client_address[1]
                        )
                        lanes[seen.json.get("stream_id")].submit(
                            self._send_response, seen, self.server.pop_script_entry(seen)
                        )
        for lane in lanes.values():
            lane.shutdown(wait=False)

    def _send_response(self, seen, entry):
        lane = {"stream_id": seen.json["stream_id"]} if "stream_id" in seen.json else {}
        entry = entry(seen) if callable(entry) else entry
        for event in self._build_turn_events(seen.json, entry) if isinstance(entry, Turn) else entry:
            if event is DISCONNECT:
                self.connection.shutdown(2)
            else:
                self._write_bytes(
                    event if isinstance(event, bytes) else encode_text_frame(json.dumps(event | lane).encode())
                )

    def _build_turn_events(self, body, turn):
        previous = body.get("previous_response_id")
        known = dict(self._latest.values())
        if previous and previous not in known:
            return [build_error_event("previous_response_not_found")]
        items = [item for item in filter_objects(body.get("input")) if "call_id" in item]
        calls = [item["call_id"] for item in items if item["type"].endswith("_call")]
        results = [item["call_id"] for item in items if item["type"].endswith("_output")]
        if error_message := check_results_match(known.get(previous, []) + calls, results):
            return [build_error_event(None, error_message)]
        self._latest[body.get("stream_id")] = (f"resp_{turn.id}", get_call_ids(turn))
        return build_events(turn)

    def _write_bytes(self, data):
        with self._writing:
            self.wfile.write(data)


class SocketProvider(Provider):
    """A WebSocket script entry is a Turn, or an iterable of events and of raw bytes."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.RequestHandlerClass = SocketHandler

    def set_script(self, *entries):
        super().set_script(*entries)
        self.handshakes = []
        self.opcodes = []
        self.refuses_upgrades = False

    def pop_script_entry(self, seen):
        with self._lock:
            self.requests.append(seen)
            return self._entries.popleft() if len(self._entries) > 1 else self._entries[0]


@contextlib.contextmanager
def open_connection(base_url, api_key="theirs", headers=None, **options):
    options = {"proxy": None, "max_size": None, "close_timeout": 1, **options}
    with (
        openai.OpenAI(base_url=f"{base_url}/v1", api_key=api_key) as client,
        client.responses.connect(extra_headers=headers or {}, websocket_connection_options=options) as connection,
    ):
        yield connection


def receive_event(connection):
    while (event := json.loads(connection.recv_bytes()))["type"] == "keepalive":
        pass
    return event


def run_turn(connection, **fields):
    connection.send(CREATE | fields)
    received = [receive_event(connection)]
    while received[-1]["type"] not in TERMINAL_EVENTS:
        received.append(receive_event(connection))
    return received


def receive_close_code(connection):
    with pytest.raises(ConnectionClosed) as closed:
        receive_event(connection)
    return closed.value.rcvd.code


class SocketAgent:
    """An agent loop on the SDK's session helper, which raises on an `error` event. It sends only new input."""

    def __init__(self, lane, **options):
        self.lane = lane
        self.options = {"type": "response.create", "model": "m", "store": False, **options}
        self.executed_calls = []
        self.responses = []

    def send_input(self, new_input):
        previous = {"previous_response_id": self.responses[-1].id} if self.responses else {}
        self.lane.send(self.options | previous | {"input": new_input})

    def receive_response(self):
        self.responses.append(self.lane.get_final_response(timeout=20))
        return self.responses[-1]

    def send_prompt(self, prompt="Go", result="result"):
        """Runs the loop for `prompt`, and returns the last turn's text."""
        self.send_input(prompt)
        while calls := [item for item in self.receive_response().output if item.type == "function_call"]:
            self.executed_calls += [(call.name, json.loads(call.arguments)) for call in calls]
            self.send_input(
                [{"type": "function_call_output", "call_id": call.call_id, "output": result} for call in calls]
            )
        return self.responses[-1].output_text


@contextlib.contextmanager
def open_session(base_url, **options):
    with (
        open_connection(base_url, **options) as connection,
        ResponsesWebSocketSession(connection, limits=LIMITS) as opened,
    ):
        yield opened
