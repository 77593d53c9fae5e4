"""Compares each parser fast path with the general path on single-field mutations of its input."""

import itertools
from unittest import mock

import pytest

from callgate.strict_json import dump_json
from callgate.wire.dialects.gemini import reader as gemini
from callgate.wire.framing import ServerSentEventFramer
from tests.support.wire import harness
from tests.support.wire.differential.api import encode_server_sent_event
from tests.support.wire.mutations import generate_mutations

GEMINI_CALL = {"functionCall": {"name": "read"}}


def capture_observable_state(gate, frames):
    """Returns the observable state, including the per-event counters, which determine the time to first token."""
    reader = gate.reader
    steps = [(gate.feed_bytes(frame), reader.delta_count, reader.has_text, gate.size) for frame in frames]
    return steps, harness.run_gate(gate), dump_json([reader.model, reader.usage]), reader.stop_reason, reader.hosted


def build_gemini_event(*parts, **fields):
    return {"candidates": [{"index": 0, "content": {"role": "model", "parts": list(parts)}, **fields}]}


GEMINI_INSERTIONS = [
    *(GEMINI_CALL, {"function_call": {"name": "read"}}, {"thought": True}, {"executableCode": {}}),
    *({"finishReason": "STOP"}, {"finish_reason": "SAFETY"}, {"groundingMetadata": {"a": 1}}),
    *({"parts": [{"text": "a"}, GEMINI_CALL]}, {"parts": [GEMINI_CALL]}, {"index": 1024}),
    {"candidates": [*build_gemini_event({"text": "a"})["candidates"], *build_gemini_event(GEMINI_CALL)["candidates"]]},
]


@pytest.mark.parametrize("opening", [[], [build_gemini_event({"text": ""})], [build_gemini_event(GEMINI_CALL)]])
def test_gemini_text_fast_path_matches_general_path(opening):
    for event in generate_mutations(build_gemini_event({"text": "a"}), GEMINI_INSERTIONS):
        frames = [
            *map(
                encode_server_sent_event,
                [*opening, event, build_gemini_event({"text": ""}, finishReason="STOP", index=1)],
            )
        ]
        short_way = harness.build_gate("gemini")
        long_way = harness.build_gate("gemini")
        with mock.patch.object(gemini, "_is_only_text", return_value=False):
            expected = capture_observable_state(long_way, frames)
        assert capture_observable_state(short_way, frames) == expected, event
        assert short_way.reader.candidates.keys() == long_way.reader.candidates.keys(), event


def test_sse_fast_path_matches_general_path():
    lines = [b"data: {}", b"data: {} ", b"data:{}", b"data: 1", b"event: a", b"event:b ", b": c", b"id: {", b"data:  "]
    for count in (1, 2, 3):
        for chosen in itertools.product(lines, repeat=count):
            frame = b"\n".join(chosen)
            expected = ServerSentEventFramer(99)._read_fields(frame)
            assert list(ServerSentEventFramer(99).feed_bytes(frame + b"\n\n")) == ([expected] if expected else []), (
                frame
            )
