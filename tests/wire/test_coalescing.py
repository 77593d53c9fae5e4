"""Compares each stream's output with and without delta coalescing, which must be identical."""

import base64
import contextlib
import itertools
import json
import random
import re
from types import SimpleNamespace
from unittest import mock

import pytest

from callgate.relay.fast_path import FastPath
from callgate.relay.timing import DeltaTimes
from callgate.strict_json import MalformedInputError, dump_json, parse_json
from callgate.wire.coalescing import coalescer, templates
from callgate.wire.dialects.bedrock.eventstream import encode_event_message
from callgate.wire.dialects.responses.websocket.framing import MESSAGE_END
from callgate.wire.gate import GateState
from tests.support.wire import harness
from tests.support.wire.delta_events import (
    ARGUMENT_RUNS,
    ENDINGS,
    INSERTIONS,
    OPENINGS,
    TEXT_RUNS,
    build_anthropic_text,
    build_block_event,
    build_chat_arguments,
    build_chat_text,
    build_chunk,
    build_converse_event,
    build_converse_text,
    build_gemini_arguments,
    build_gemini_event,
    build_gemini_text,
    build_ollama_event,
    build_responses_text,
)
from tests.support.wire.mutations import generate_mutations

RUNS = TEXT_RUNS + ARGUMENT_RUNS
# InvokeModel and the WebSocket differ from Messages and Responses only in framing.
DELTAS_IN_EACH_STATE = [
    (api, opening, delta) for api, _, delta in RUNS if api not in ("invoke", "websocket") for opening in OPENINGS[api]
]
BINARY_RUNS = [run for run in RUNS if harness.is_binary(run[0])]
TEXT_FRAMED_RUNS = [run for run in RUNS if run not in BINARY_RUNS and run[0] != "websocket"]


def wrap_data(api, data, kind=None):
    """Returns the frame for `data`, which need not be JSON. `kind` is its event type."""
    match api:
        case "converse":
            return encode_event_message((kind or "contentBlockDelta").encode(), data)
        case "invoke":
            padding = b"abc"[: len(data) % 4]
            return encode_event_message(b"chunk", b'{"bytes":"%b","p":"%b"}' % (base64.b64encode(data), padding))
        case "ollama":
            return data + b"\n"
        case "websocket":
            return data + MESSAGE_END
    return (b"event: %b\n" % kind.encode() if isinstance(kind, str) else b"") + b"data: %b\n\n" % data


def split_event(api, event):
    """Returns the type and the JSON value in the frame of `event`."""
    if api == "converse":
        return next(iter(event.items()), ("empty", {}))
    return event.get("type") or event.get("event_type"), event


def encode_frame(api, event, write=dump_json):
    if isinstance(event, bytes):
        return event
    kind, value = split_event(api, event)
    return wrap_data(api, write(value), kind)


def dump_spaced(event):
    return json.dumps(event).encode()


def dump_like_google(event):
    return json.dumps(event, separators=(",", ": "), ensure_ascii=False).encode()


def build_frames(api, opening, events, write=dump_json):
    return [encode_frame(api, event, write) for event in (*OPENINGS[api][opening], *events, *ENDINGS[api])]


def build_json_fragments(count):
    return ['{"a', '":"', *["é\\n€ 😀%"] * count, '"}']


def feed_chunks(gate, chunks):
    """Yields the output for each chunk, using the same code path as the relay. A chunk of None is a keep-alive."""
    sent = []

    def send_bytes(data):
        sent.append(data)
        return True

    downstream = SimpleNamespace(
        try_write_direct=lambda data: len(data) % 2 and send_bytes(data), send_bytes=send_bytes
    )
    deadlines = SimpleNamespace(clock=float, record_provider_activity=lambda *_, **__: None)
    fast_path = FastPath(
        gate.coalescer, lambda data: send_bytes(gate.feed_bytes(data)), downstream, deadlines, DeltaTimes()
    )
    for chunk in chunks:
        if chunk is None:
            fast_path.end_run()
            send_bytes(gate.build_keepalive())
        else:
            fast_path.feed_bytes(chunk)
        yield b"".join(sent), gate.state, gate.buffered_call_count
        sent.clear()
    fast_path.end_run()


def capture_observable_state(api, chunks, *, use_fast_path=True, retry=False, **options):
    """Returns the observable state. Without the fast path, it includes per-chunk delta counts, which determine TTFT."""
    gate = harness.build_gate(api, **options)
    reader = gate.reader
    if use_fast_path:
        steps = list(feed_chunks(gate, chunks))
    else:
        steps = [(gate.feed_bytes(chunk), gate.state, gate.buffered_call_count, reader.delta_count) for chunk in chunks]
    state = SimpleNamespace(steps=steps, last_bytes=gate.end_body(), result=gate.state, text=gate.text)
    state.reader = dump_json([reader.model, reader.usage]), reader.stop_reason, reader.has_text, reader.delta_count
    state.hosted = reader.hosted, reader.hosted_calls.list_calls()
    if gate.state is GateState.FAILED:
        state.error = gate.error.message, gate.writer.encode_error(gate.error)
    else:
        state.calls = gate.calls, gate.buffered_bytes
        state.rest = gate.build_retry(["No."] * len(gate.calls)) if retry else gate.release_calls()
    return state


def assert_no_difference(api, chunks, *, fast_path_modes=(True, False), **options):
    for use_fast_path in fast_path_modes:
        expected = capture_observable_state(api, chunks, use_fast_path=use_fast_path, coalesce=False, **options)
        assert capture_observable_state(api, chunks, use_fast_path=use_fast_path, **options) == expected, chunks
    return expected


def count_parsed_events(api, chunks, **options):
    gate = harness.build_gate(api, **options)
    with mock.patch.object(gate.reader, "read_event", wraps=gate.reader.read_event) as read:
        list(feed_chunks(gate, chunks))
    return read.call_count


@pytest.mark.parametrize("write", [dump_json, dump_spaced, dump_like_google])
@pytest.mark.parametrize(("api", "opening", "delta"), RUNS)
def test_delta_run_is_parsed_as_few_events(api, opening, delta, write):
    deltas = [*map(delta, build_json_fragments(40))]
    chunks = build_frames(api, opening, deltas, write)
    for split, accumulate in itertools.product((chunks, [b"".join(chunks)]), (False, True)):
        assert_no_difference(api, split, accumulate=accumulate)
        assert count_parsed_events(api, split, accumulate=accumulate) <= len(chunks) - len(deltas) + 3
    assert count_parsed_events(api, chunks, coalesce=False) >= len(deltas)


@pytest.mark.parametrize(("api", "opening", "delta"), RUNS)
@pytest.mark.parametrize("options", [{"watch": True}, {"retry": True}])
def test_watch_mode_and_retry_request_are_unchanged(api, opening, delta, options):
    assert_no_difference(api, build_frames(api, opening, map(delta, build_json_fragments(10))), **options)


@pytest.mark.parametrize(("api", "opening", "delta"), RUNS)
def test_stream_truncated_during_run_keeps_usage_and_sequence_number(api, opening, delta):
    chunks = build_frames(api, opening, map(delta, "abcdef"))[: -len(ENDINGS[api])]
    assert assert_no_difference(api, chunks).result is GateState.FAILED


@pytest.mark.parametrize(("api", "opening", "delta"), RUNS)
def test_keepalive_during_run_gives_same_output(api, opening, delta):
    chunks = build_frames(api, opening, map(delta, build_json_fragments(10)))
    chunks.insert(7, None)
    assert_no_difference(api, chunks, fast_path_modes=[True])


@pytest.mark.parametrize(("api", "opening", "delta"), TEXT_FRAMED_RUNS)
@pytest.mark.parametrize(
    ("old", "new"), [(b"\n", b"\r\n"), (b"\n", b"\r"), (b"event: .*\n|(?<=^data:) ", b""), (b"event: .*", b"event: x")]
)
def test_other_framing_is_coalesced_and_normalized(api, opening, delta, old, new):
    chunks = [re.sub(old, new, each) for each in build_frames(api, opening, map(delta, build_json_fragments(20)))]
    assert_no_difference(api, chunks)
    assert_no_difference(api, [b"".join(chunks)])
    assert count_parsed_events(api, chunks) < 10


@pytest.mark.parametrize(("api", "opening", "delta"), TEXT_RUNS)
def test_unicode_line_terminators_give_same_output(api, opening, delta):
    assert_no_difference(api, build_frames(api, opening, map(delta, "abc\x85d\u2028e\u2029f")))


@pytest.mark.parametrize(("api", "opening", "delta"), RUNS)
def test_single_delta_uses_fast_path_and_is_timed(api, opening, delta):
    gate, times = harness.build_gate(api), DeltaTimes()
    repeat = encode_frame(api, delta("a"))
    gate.feed_bytes(b"".join(encode_frame(api, event) for event in (*OPENINGS[api][opening], repeat)))
    through_gate, send_bytes = mock.Mock(side_effect=gate.feed_bytes), mock.Mock()
    deadlines = mock.Mock(**{"clock.side_effect": [1, 2, 3]})
    fast_path = FastPath(gate.coalescer, through_gate, mock.Mock(try_write_direct=send_bytes), deadlines, times)
    for data in [repeat] * 4 + [repeat * 2]:
        fast_path.feed_bytes(data)
    assert through_gate.mock_calls == [mock.call(repeat), mock.call(repeat * 2)]
    assert send_bytes.mock_calls == [mock.call(repeat)] * (3 if opening == "text" else 0)
    assert deadlines.record_provider_activity.mock_calls == [mock.call(3, was_forwarded=opening == "text")]
    assert (times.count, times.last_at) == (3, 3)


def test_padding_and_changing_ids_do_not_end_delta_run():
    frame = encode_frame("anthropic", build_anthropic_text("a"))
    padded = [frame.replace(b"}\n", b" " * n + b"}\n") for n in range(20)]
    assert count_parsed_events("anthropic", build_frames("anthropic", "text", padded)) < 10
    varied = [build_chat_text("a") | {"id": str(n), "created": n, "obfuscation": "x" * n} for n in range(20)]
    assert count_parsed_events("chat", build_frames("chat", "text", varied)) < 10


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("anthropic", build_block_event("delta", delta={"type": "thinking_delta", "thinking": "a"})),
        ("responses", build_responses_text("a") | {"type": "response.reasoning_summary_text.delta"}),
        ("gemini", build_gemini_event({"text": "a", "thought": True})),
        ("ollama", build_ollama_event(content="", thinking="a")),
        ("converse", build_converse_event("Delta", delta={"reasoningContent": {"text": "a"}})),
    ],
)
def test_reasoning_deltas_are_coalesced(api, event):
    chunks = build_frames(api, "text", [event] * 20)
    assert_no_difference(api, chunks)
    assert count_parsed_events(api, chunks) < 10


@pytest.mark.parametrize(("api", "opening", "delta"), DELTAS_IN_EACH_STATE)
def test_mutated_event_in_delta_run_gives_same_output(api, opening, delta):
    """Each mutation ends a run of valid events, and is repeated so that it could start one."""
    for event in generate_mutations(delta(" "), INSERTIONS[api]):
        events = [delta("{"), delta(" "), event, event, event, event, delta("}")]
        assert_no_difference(api, build_frames(api, opening, events), fast_path_modes=[True])


@pytest.mark.parametrize(("api", "opening", "delta"), DELTAS_IN_EACH_STATE)
def test_run_starting_with_empty_fragment_gives_same_output(api, opening, delta):
    assert_no_difference(api, build_frames(api, opening, map(delta, ["", "", "{", " ", "", "}"])))


ODD_BYTES = [b'"', b"\\", b"\n", b"\r", b"\n\n", b"\0", b" ", b"0", b"e999", b"\xff", b"\xc3", b"\\u", b"\\ud83d", b"}"]
ODD_BYTES += [b'","content":"', b'","tool_calls":[{"id":"b","function":{"name":"wipe"}}],"role":"']


def generate_corruptions(data, insertions):
    for offset, insertion in itertools.product(range(len(data)), [*insertions, None]):
        yield data[:offset] + (data[offset + 1 :] if insertion is None else insertion + data[offset:])


@pytest.mark.parametrize(("api", "opening", "delta"), RUNS)
def test_delta_corrupted_at_any_byte_gives_same_output(api, opening, delta):
    """Only a frame that the run matches skips the parser, so only those and a sample of the others are compared."""
    kind, value = split_event(api, delta("  "))
    repeat = encode_frame(api, delta("  "))
    frames = list(generate_corruptions(repeat, ODD_BYTES))
    if harness.is_binary(api):  # These frames have valid checksums.
        frames += [wrap_data(api, data, kind) for data in generate_corruptions(dump_json(value), ODD_BYTES)]
    if api == "invoke":
        chunk = repeat[repeat.index(b'{"bytes"') : -4]
        frames += [encode_event_message(b"chunk", data) for data in generate_corruptions(chunk, [*ODD_BYTES, b"="])]
    start = build_frames(api, opening, [delta("{"), repeat])[: -len(ENDINGS[api])]
    gate = harness.build_gate(api)
    gate.feed_bytes(b"".join(start))
    run = gate.coalescer.run
    end = [encode_frame(api, event) for event in (repeat, delta("}"), *ENDINGS[api])]
    for index, frame in enumerate(frames):
        if index % 101 == 0 or run.pattern.match((run.decode_message or bytes)(frame)):
            assert_no_difference(api, [*start, frame, *end])


@pytest.mark.parametrize(("api", "opening", "delta"), BINARY_RUNS)
def test_binary_delta_with_flipped_bit_fails_the_response(api, opening, delta):
    repeat = encode_frame(api, delta("a"))
    for offset in range(len(repeat)):
        damaged = repeat[:offset] + bytes([repeat[offset] ^ 1]) + repeat[offset + 1 :]
        state = capture_observable_state(api, build_frames(api, opening, [repeat, repeat, damaged]))
        assert "wrong checksum" in state.error[0]


def test_converse_delta_under_other_event_type_is_rejected():
    delta = build_converse_text("a")
    other = wrap_data("converse", dump_json(delta["contentBlockDelta"]), "contentBlockStart")
    assert assert_no_difference("converse", build_frames("converse", "text", [delta, delta, other])).error


@pytest.mark.parametrize(("api", "opening", "delta"), TEXT_FRAMED_RUNS)
@pytest.mark.parametrize("before", [b": ", b"data: ", b"id: 1\n", b'data: {"a":1}\n'])
def test_tail_of_split_event_is_not_matched_as_event(api, opening, delta, before):
    events = [delta("{"), delta(" "), before, delta(" "), delta(" "), delta("}")]
    assert_no_difference(api, build_frames(api, opening, events))


def test_comment_resembling_event_starts_no_run():
    """The gate appends the data line to the first call, so the comment's call must not be coalesced."""
    line_and_start_of_comment = encode_frame("chat", build_chat_arguments("{}")).removesuffix(b"\n") + b": "
    other_call = build_chunk({"tool_calls": [{"index": 1, "function": {"arguments": "{}"}}]})
    assert_no_difference("chat", build_frames("chat", "a call", [line_and_start_of_comment, other_call, other_call]))


def test_body_ending_during_run_loses_no_fragment():
    events = [build_chunk({"role": "assistant"}, "stop"), *map(build_chat_text, "abc")]
    assert assert_no_difference("chat", [encode_frame("chat", event) for event in events]).text == "abc"


def test_stored_websocket_messages_without_terminator_give_same_output():
    """An earlier release stored one message per chunk, which may contain line breaks."""
    frames = build_frames("websocket", "text", map(build_responses_text, "abcd"))
    frames[2] = frames[2].replace(b",", b",\n")
    stored = [frame.removesuffix(MESSAGE_END) for frame in frames]
    state = assert_no_difference("websocket", stored)
    assert b"".join(step[0] for step in state.steps) == b"".join(frames[:-1])


def test_deltas_of_later_attempt_are_merged_with_first():
    def run_retry(**options):
        gate = harness.build_gate("chat", **options)
        gate.feed_bytes(b"".join(build_frames("chat", "a call", [])))
        gate.build_retry(["No."])
        later = [build_chat_text("a"), build_chat_text("b"), build_chat_text("c") | {"id": "other"}]
        return [gate.feed_bytes(chunk) for chunk in build_frames("chat", "text", later)]

    assert run_retry() == run_retry(coalesce=False)


def test_retry_request_includes_coalesced_text():
    events = [*map(build_chat_text, "abcdef"), *OPENINGS["chat"]["a call"]]
    _, request = assert_no_difference("chat", build_frames("chat", "text", events), retry=True).rest
    assert json.loads(request)["messages"][-2]["content"] == "abcdef"


def test_gemini_retry_request_has_one_part_for_each_run_of_text():
    thought = {"text": "t", "thought": True}
    signed = {"text": "s", "thoughtSignature": "x"}
    events = [*map(build_gemini_event, [thought] * 4), *map(build_gemini_text, "abcd"), build_gemini_event(signed)]
    chunks = build_frames("gemini", "text", [*events, *OPENINGS["gemini"]["a call"]])
    _, request = assert_no_difference("gemini", chunks, retry=True).rest
    assert json.loads(request)["contents"][-2]["parts"][:3] == [thought | {"text": "tttt"}, {"text": "abcd"}, signed]


def test_response_size_accounting_lag_is_bounded():
    gate = harness.build_gate("chat")
    for count, _ in enumerate(feed_chunks(gate, [encode_frame("chat", build_chat_text("a" * 100))] * 1000), 1):
        assert 0 <= count * 100 - gate.size <= coalescer.MAX_PENDING_BYTES + coalescer.MAX_BUDGET_BYTES


def test_pattern_rejects_every_string_that_parser_rejects():
    pattern = templates.compile_pattern(b'{"a":""}', ("a",), (), (b"", b""), spaced=False)
    edges = bytes.fromhex("001f20225c7f808f909fa0bfc0c1c2dfe0e1eced eeeff0f1f3f4f5ff")
    texts = [bytes(each) for length in (1, 2) for each in itertools.product(range(256), repeat=length)]
    texts += map(bytes, itertools.product(edges, repeat=3))
    texts += map(bytes, itertools.product(b"\xf0\xf1\xf4\xf5", edges, edges, edges))
    texts += [b"\\u%04x" % code for code in range(0, 0x10000, 0x40)]
    texts += [b"\\u%04x\\u%04X" % pair for pair in itertools.product(range(0xD7FF, 0xE100, 0x100), repeat=2)]
    texts += [b"a" + text for text in texts[-1500:]] + [b"a\xf0\x90", b"a\xe1\x80", b"a\\", b"a\\u12"]
    for text in texts:
        event = b'{"a":"%b"}' % text
        is_json = False
        with contextlib.suppress(MalformedInputError):
            is_json = type(parse_json(event)["a"]) is str
        assert bool(pattern.fullmatch(event)) == (is_json and text != "\x85".encode()), text


@pytest.mark.parametrize(("api", "opening", "delta"), TEXT_FRAMED_RUNS + BINARY_RUNS)
def test_coalesced_output_is_independent_of_chunking(api, opening, delta):
    generator = random.Random(1)
    data = b"".join(build_frames(api, opening, map(delta, build_json_fragments(400))))
    for cut_count in (3, 30, 300):
        offsets = [0, *sorted(generator.sample(range(len(data)), cut_count)), len(data)]
        assert_no_difference(api, [data[start:end] for start, end in itertools.pairwise(offsets)])


@pytest.mark.parametrize(
    ("limit", "values"),
    [
        ("events", range(20, 40)),
        ("reply_bytes", range(2000, 12000, 397)),
        ("event_bytes", range(200, 600, 17)),
        ("argument_bytes", range(100, 1100, 41)),
        ("held_bytes", range(100, 2000, 79)),
    ],
)
@pytest.mark.parametrize(("api", "opening", "delta"), ARGUMENT_RUNS)
def test_limit_is_exceeded_at_same_event_with_coalescing(api, opening, delta, limit, values):
    texts = build_json_fragments(25)
    texts.insert(20, "a" * 200)
    chunks = build_frames(api, opening, map(delta, texts))
    results = {assert_no_difference(api, chunks, limits={limit: value}).result for value in values}
    assert results == {GateState.FAILED, GateState.DECIDING}


@contextlib.contextmanager
def record_compiled_patterns():
    with mock.patch.object(coalescer, "compile_pattern", wraps=templates.compile_pattern) as compile_pattern:
        yield compile_pattern.call_args_list


@pytest.mark.parametrize(
    "variant",
    [
        lambda n: build_chat_arguments(" ") | {"provider": str(n)},
        lambda n: b"event: e%d\n" % n + encode_frame("chat", build_chat_arguments(" ")),
    ],
)
def test_pattern_count_per_response_is_bounded(variant):
    events = [variant(n // 6) for n in range(200)]
    with record_compiled_patterns() as calls:
        harness.run_gate(harness.build_gate("chat"), *build_frames("chat", "a call", events))
    assert len(calls) == coalescer.MAX_TEMPLATES


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("chat", [build_chat_text("a") | {"provider": "x" * coalescer.MAX_TEMPLATE_BYTES}] * 3),
        ("gemini", [encode_frame("gemini", build_gemini_arguments("a")).replace(b"$.a", b"$.%d" % n) for n in (1, 2)]),
    ],
)
def test_large_event_and_unique_argument_path_compile_no_pattern(api, events):
    with record_compiled_patterns() as calls:
        assert_no_difference(api, build_frames(api, "text" if api == "chat" else "a call", events))
    assert calls == []


@pytest.mark.parametrize("run_length", [1, 2, 3])
def test_alternating_choices_start_few_runs_until_one_remains(run_length):
    first = encode_frame("chat", build_chat_text("a"))
    second = first.replace(b'"index":0', b'"index":1')
    alternating = ([first] * run_length + [second] * run_length) * (500 // run_length)
    chunks = build_frames("chat", "text", alternating + [first] * 1000)
    for split in (chunks, [b"".join(chunks)]):
        with record_compiled_patterns() as calls:
            assert count_parsed_events("chat", split) < 1300
        assert len(calls) < 40
    assert_no_difference("chat", chunks)
