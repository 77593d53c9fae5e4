"""Coverage-guided fuzzing of the wire package: `python -m dev.fuzz.wire framing|dialects -max_total_time=60`.

Invariants for any input: the gate raises no exception, its output is independent of chunk boundaries, output before the
decision contains no call, and the released output contains exactly the authorized calls.
"""

import copy
import json
import sys
from typing import Any

import atheris

with atheris.instrument_imports(include=["callgate.wire", "callgate.net.websocket"]):
    from callgate.config.limits import Limits
    from callgate.demo import mock_responses
    from callgate.wire.attempts import AttemptSequence
    from callgate.wire.dialects import DIALECTS
    from callgate.wire.gate import GateState
    from callgate.wire.request import RequestTarget
    from dev.fuzz import websocket_form
from dev.fuzz.mutation import mutate_bytes, mutate_json, pick_option

APIS = {dialect.name: dialect for dialect in DIALECTS}
FORMS = [(api, form) for api in mock_responses.APIS for form in ("events", "whole")]
FORMS += [("gemini", "array"), ("responses", "websocket")]
LIMITS = Limits(event_bytes=20_000, argument_bytes=5_000)
TURN = mock_responses.Turn("Hi", [("read", {"a": [1.5]}), ("list", {})], "Hm", fragment_length=6)
PARTIAL = {"partialArgs": [{"jsonPath": "$.a[0]", "stringValue": "x", "willContinue": False}], "willContinue": False}
MUTATION_VALUES: list[Any] = [
    *(None, True, False, -1, 0, 1, 2, 1.5, "", "x", "{}", "stop", "tool_calls", "STOP", "incomplete", "custom", [], {}),
    *("function_call", "message", "shell_call", "custom_tool_call", "computer_call", "tool_use", "server_tool_use"),
    *("response.completed", "response.output_item.done", "message_start", "ping", "in_progress", [{}], PARTIAL),
    *("step.start", "step.stop", "interaction.completed", "arguments_delta", "requires_action", "thought", "length"),
]
FRAGMENTS = [b"\n", b"\r", b"\r\n", b"\n\n", b"data:", b":", b"\xef\xbb\xbf", b"", b'"', b"\\"]
KEYS = [
    *("index", "id", "type", "name", "function_call", "functionCall", "custom", "incomplete", "output_index", "item"),
    *("item_id", "call_id", "namespace", "message", "content", "error", "status", "willContinue", "response"),
    *("action", "input", "arguments", "usage", "finish_reason"),
    *("event_type", "step", "steps", "outputs", "delta", "interaction", "tool_calls", "done"),
]


def create_gate(api: str, form: str, lenient: bool) -> AttemptSequence:
    target, body = mock_responses.build_request(api, streamed=form != "whole")
    query = {"alt": "sse"} if form == "events" else {}
    dialect = websocket_form.DIALECT if form == "websocket" else APIS[api]
    request = dialect.request(RequestTarget("POST", target.partition("?")[0], query), json.dumps(body).encode(), body)
    return AttemptSequence(dialect, request, LIMITS, request_id="id", lenient=lenient, accumulate=True)


def build_seed_events(api: str, form: str) -> list[Any]:
    if form == "whole":
        return [copy.deepcopy(mock_responses.build_body(api, TURN))]
    return list(json.loads(json.dumps(list(mock_responses.APIS[api].build_events(TURN)))))


def encode_events(api: str, form: str, events: list[Any]) -> bytes:
    if form == "websocket":
        return websocket_form.encode_text_frames([json.dumps(each).encode() for each in events])
    if form != "events":
        return json.dumps(events if form == "array" else events[0]).encode()
    scripted = mock_responses.APIS[api]
    frames = [
        scripted.encode_event(each) if isinstance(each, dict) else scripted.wrap_data(json.dumps(each).encode())
        for each in events
    ]
    return b"".join([*frames, *scripted.ending])


def get_gated_calls(gate: AttemptSequence) -> list[tuple[str, Any]]:
    return [(call.name, call.arguments) for call in gate.calls]


def check_invariants(api: str, form: str, data: bytes, source: Any) -> None:
    lenient = source.ConsumeBool()
    cut = source.ConsumeIntInRange(0, len(data))
    gate, split, reader = (create_gate(api, form, lenient) for _ in range(3))
    early = gate.feed_bytes(data) + gate.end_body()
    assert early == split.feed_bytes(data[:cut]) + split.feed_bytes(data[cut:]) + split.end_body()
    assert gate.state is split.state
    reader.feed_bytes(early)
    assert not reader.buffered_call_count
    if gate.state is GateState.FAILED:
        assert gate.error and gate.writer.encode_error(gate.error)
        return
    calls = get_gated_calls(gate)
    reader.feed_bytes(gate.release_calls())
    reader.end_body()
    if reader.state is GateState.DECIDING:
        assert sorted(map(repr, get_gated_calls(reader))) == sorted(map(repr, calls)), (get_gated_calls(reader), calls)
    if calls:
        assert isinstance(split.text, str)
        continuation = (
            split.build_notice("No.") if source.ConsumeBool() else (split.build_retry(["No."] * len(calls)) or [b""])[0]
        )
        reader = create_gate(api, form, lenient)
        reader.feed_bytes(early + (continuation or b""))
        reader.end_body()
        assert not reader.buffered_call_count
        if split.state is GateState.READING:
            split.feed_bytes(data)
            split.end_body()
            assert split.state is GateState.FAILED or split.release_calls() is not None


def fuzz_framing(data: bytes) -> None:
    source = atheris.FuzzedDataProvider(data)
    api, form = pick_option(source, FORMS)
    body = bytearray(encode_events(api, form, build_seed_events(api, form)))
    for _ in range(source.ConsumeIntInRange(1, 4)):
        mutate_bytes(body, source, FRAGMENTS)
    check_invariants(api, form, bytes(body), source)


def fuzz_dialects(data: bytes) -> None:
    source = atheris.FuzzedDataProvider(data)
    api, form = pick_option(source, FORMS)
    events = build_seed_events(api, form)
    for _ in range(source.ConsumeIntInRange(1, 5)):
        mutate_json(events, source, KEYS, MUTATION_VALUES)
    check_invariants(api, form, encode_events(api, form, events), source)


if __name__ == "__main__":
    target = {"framing": fuzz_framing, "dialects": fuzz_dialects}[sys.argv.pop(1)]
    atheris.Setup([*sys.argv, "-len_control=0", "-max_len=96"], target)
    atheris.Fuzz()
