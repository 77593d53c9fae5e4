"""Properties that hold for every dialect, response and chunking of its bytes."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.wire.gate import GateState
from tests.support.wire import harness

FORMS = [*harness.DIALECTS, "gemini array"]
MARK = "zq"  # Occurs only in each tool's name and arguments.

texts = st.text(st.sampled_from('ab "\\\n\r\u2028é🙂{}[]:,'), max_size=12)
values = st.recursive(st.none() | st.booleans() | st.integers() | texts, lambda inner: st.lists(inner, max_size=2))
calls = st.tuples(st.sampled_from(["zq_read", "zq_write"]), st.fixed_dictionaries({MARK: values}))
turns = st.builds(Turn, texts, st.lists(calls, min_size=1, max_size=3), texts, fragment_length=st.integers(3, 20))
line_ends = st.sampled_from([b"\n", b"\r\n", b"\r"])


def build_gate(form):
    if form == "gemini array":
        return harness.build_gate("gemini", line="POST /models/m:streamGenerateContent")
    return harness.build_gate(form)


def encode_response(form, turn, line_end=b"\n"):
    data = b"".join(mock_responses.build_frames(form.split()[0], turn))
    if form == "gemini array":
        data = json.dumps(harness.parse_events(data), indent=1, ensure_ascii=False).encode()
    return data if harness.is_binary(form) else data.replace(b"\n", line_end)


def split_into_chunks(data, draw):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=30)))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


@pytest.mark.parametrize("form", FORMS)
@given(turn=turns, line_end=line_ends, data=st.data())
def test_output_is_independent_of_chunking(form, turn, line_end, data):
    sent = encode_response(form, turn, line_end)
    outcome = harness.run_gate(build_gate(form), *split_into_chunks(sent, data.draw))
    assert outcome == harness.run_gate(build_gate(form), sent)
    assert outcome.calls == list(turn.calls)
    assert MARK.encode() not in harness.decode_stream(form, outcome.before_verdict)


@pytest.mark.parametrize("form", FORMS)
@given(turn=turns, data=st.data())
def test_corrupted_response_outcome_is_independent_of_chunking(form, turn, data):
    sent = bytearray(encode_response(form, turn))
    for place in data.draw(st.lists(st.integers(0, len(sent) - 1), min_size=1, max_size=3)):
        sent[place] = data.draw(st.sampled_from(b'\n\r"{}[]:,x0\xff'))
    assert harness.run_gate(build_gate(form), *split_into_chunks(bytes(sent), data.draw)) == harness.run_gate(
        build_gate(form), bytes(sent)
    )


@pytest.mark.parametrize("form", FORMS)
@given(turn=turns, data=st.data())
def test_truncated_stream_releases_no_call(form, turn, data):
    sent = encode_response(form, turn).rstrip()
    outcome = harness.run_gate(build_gate(form), sent[: data.draw(st.integers(0, len(sent) - 1))])
    assert outcome.code == "stream_cut"
    assert MARK.encode() not in harness.decode_stream(form, outcome.before_verdict)


@pytest.mark.parametrize("form", FORMS)
def test_stream_truncated_near_end_releases_no_call(form):
    sent = encode_response(form, Turn("Hi", [("zq_read", {})])).rstrip()
    assert {harness.run_gate(build_gate(form), sent[:-short]).code for short in range(1, 400)} == {"stream_cut"}


@pytest.mark.parametrize("form", FORMS)
@given(turn=turns)
def test_released_output_parses_to_same_calls(form, turn):
    first = harness.run_gate(build_gate(form), encode_response(form, turn))
    assert harness.run_gate(build_gate(form), first.before_verdict + first.after_release).calls == first.calls


@pytest.mark.parametrize("api", harness.DIALECTS)
@given(turn=turns)
def test_streamed_and_non_streamed_responses_yield_same_calls(api, turn):
    outcome = harness.run_body(api, mock_responses.build_body(api, turn))
    assert outcome.calls == list(turn.calls)
    assert outcome.events == [mock_responses.build_body(api, turn)]


@pytest.mark.parametrize("form", FORMS)
@given(turn=turns, how=st.sampled_from(["notice", "retry"]))
def test_withheld_call_is_absent_from_continued_response(form, turn, how):
    gate = build_gate(form)
    out = gate.feed_bytes(encode_response(form, turn)) + gate.end_body()
    if how == "notice":
        out += gate.build_notice("No.")
    else:
        out += gate.build_retry(["No."] * len(turn.calls))[0]
        rest = harness.run_gate(gate, encode_response(form, Turn("No.", id="two")))
        out += rest.before_verdict + rest.after_release
    assert MARK.encode() not in harness.decode_stream(form, out)
    assert b"No." in harness.decode_stream(form, out)
    again = harness.run_gate(build_gate(form), out)
    assert (again.code, again.calls) == (None, [])


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_text_is_forwarded_immediately_and_unchanged(api):
    gate = harness.build_gate(api)
    for frame in mock_responses.build_frames(api, Turn("Some words, streamed."))[:3]:
        spaced = harness.replace_in_stream(api, frame, b'":', b'" : ')
        assert gate.feed_bytes(spaced) == spaced


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_failed_state_is_terminal(api):
    gate, frames = harness.build_gate(api), mock_responses.build_frames(api, Turn("", [("read", {})]))
    gate.feed_bytes(b"".join(frames[:-1]) + mock_responses.APIS[api].wrap_data(b"{broken"))
    assert gate.feed_bytes(frames[-1]) + gate.end_body() == b""
    assert gate.state is GateState.FAILED
    with pytest.raises(RuntimeError):
        gate.release_calls()


@pytest.mark.parametrize("api", harness.DIALECTS)
@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("events", 3),
        ("calls", 1),
        ("event_bytes", 90),
        ("argument_bytes", 500),
        ("held_bytes", 1500),
        ("reply_bytes", 999),
    ],
)
def test_exceeded_limit_fails_response_and_is_named(api, limit, value):
    frames = mock_responses.build_frames(
        api, Turn("Hello there", [("read", {"text": "x" * 900})] * 2, fragment_length=50)
    )
    outcome = harness.run_gate(harness.build_gate(api, limits={limit: value}), *frames)
    assert outcome.code == "limit_exceeded"
    assert f"limits.{limit}" in outcome.message


@pytest.mark.parametrize("api", harness.DIALECTS)
@pytest.mark.parametrize("streamed", [True, False])
def test_number_precision_is_preserved(api, streamed):
    turn, exact = Turn("", [("pay", {"amount": 0.5})], fragment_length=99), b"0.10000000000000000000010"
    sent = (
        b"".join(mock_responses.build_frames(api, turn))
        if streamed
        else json.dumps(mock_responses.build_body(api, turn)).encode()
    )
    form = api if streamed else "whole"
    outcome = harness.run_gate(
        harness.build_gate(api, streamed=streamed), harness.replace_in_stream(form, sent, b"0.5", exact)
    )
    assert outcome.calls == [("pay", {"amount": 0.1})]
    assert exact in harness.decode_stream(form, outcome.after_release)


@pytest.mark.parametrize("api", harness.SERVER_SENT)
def test_null_data_is_skipped_at_any_position(api):
    frames = mock_responses.build_frames(api, Turn("Hi", [("read", {})]))
    assert harness.run_stream(api, b"data: null\n\n".join([b"", *frames])) == harness.run_stream(api, *frames)


@pytest.mark.parametrize("api", harness.DIALECTS)
@pytest.mark.parametrize("streamed", [True, False])
def test_lenient_mode_reassigns_duplicate_call_ids(api, streamed):
    turn = Turn("", [("read", {"n": 1}), ("list", {"n": 2})])
    sent = (
        b"".join(mock_responses.build_frames(api, turn))
        if streamed
        else json.dumps(mock_responses.build_body(api, turn)).encode()
    )
    form = api if streamed else "whole"
    sent = harness.replace_in_stream(form, sent, b"call_one_1", b"call_one_0")
    sent = harness.replace_in_stream(form, sent, b'"args"', b'"id":"call_one_0","args"')
    assert "lenient: true" in harness.run_gate(harness.build_gate(api, streamed=streamed), sent).message

    first = harness.build_gate(api, streamed=streamed, lenient=True)
    out = first.feed_bytes(sent) + first.end_body()
    judged = [(call.id, call.name, call.arguments) for call in first.calls]
    assert judged == [("call_one_0", "read", {"n": 1}), ("call_abc01", "list", {"n": 2})]

    strict = harness.build_gate(api, streamed=streamed)
    strict.feed_bytes(out + first.release_calls())
    strict.end_body()
    assert [(call.id, call.name, call.arguments) for call in strict.calls] == judged


@pytest.mark.parametrize("api", ["anthropic", "converse"])
@pytest.mark.parametrize(("lenient", "expected_code"), [(True, None), (False, "tool_call_incomplete")])
def test_unclosed_call_block_is_released_only_for_lenient_upstream(api, lenient, expected_code):
    frames = mock_responses.build_frames(api, Turn("", [("read", {"n": 1})]))
    without_stops = [frame for frame in frames if b"block_stop" not in frame and b"BlockStop" not in frame]
    outcome = harness.run_stream(api, *without_stops, lenient=lenient)
    assert (outcome.code, len(outcome.calls)) == (expected_code, int(lenient))
