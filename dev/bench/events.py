"""Measures the CPU time of one text event: paced in each API, in a WebSocket burst, and with two choices."""

import asyncio
import dataclasses
import json
import time
from collections.abc import Sequence

from websockets.asyncio.client import connect
from websockets.asyncio.server import ServerConnection, serve

from callgate.config.limits import Limits
from callgate.demo import mock_responses
from callgate.demo.mock_responses import Json, Turn
from callgate.demo.mock_responses.base import dump_compact
from callgate.wire.attempts import AttemptSequence
from callgate.wire.dialect import Dialect
from callgate.wire.dialects.chat import CHAT
from callgate.wire.request import RequestTarget
from dev.bench.load import build_request, send_requests, verify_responses
from dev.bench.loopback import HOST
from dev.bench.peers import RELEASES, Peer
from dev.bench.process import BenchmarkError
from dev.bench.provider import PacedProvider, ResponseScript
from dev.bench.run import BenchmarkRun, MetricKey
from dev.bench.turns import order_for_round, run_pinned_peers
from dev.bench.workload import STANDARD_WORKLOAD

PACED_EVENT_COUNT = 250
SAMPLES_PER_ROUND = 4  # A machine's speed drifts within seconds, so many short samples give a steadier ratio.
PACED_GAP_SECONDS = 0.001
BURST_EVENT_COUNT = 10_000
READ_BYTES = 64 * 1024


async def measure_events(run: BenchmarkRun) -> None:
    names = [name for name in run.peers if name in RELEASES]
    async with run_pinned_peers(names, run.provider, STANDARD_WORKLOAD) as peers:
        for number in range(run.rounds * max(1, round(SAMPLES_PER_ROUND * run.scale))):
            for api in mock_responses.APIS:
                for peer in order_for_round(peers, number):
                    run.measurements.add(
                        MetricKey("paced_event_us", peer.name, api), await _measure_paced(run, peer, api)
                    )
    await _measure_websocket(run, names)
    for _ in range(run.rounds):
        event_count = max(1, round(BURST_EVENT_COUNT * run.scale))
        costs = [
            _measure_two_choices(dialect, event_count) for dialect in (CHAT, dataclasses.replace(CHAT, deltas=None))
        ]
        run.measurements.add(MetricKey("two_choices_ratio"), costs[0] / costs[1])


def _build_turn(run: BenchmarkRun, event_count: int) -> Turn:
    return Turn(
        "".join(f"w{number % 997:03} " for number in range(max(1, round(event_count * run.scale)))), fragment_length=5
    )


def _build_events(api: str, turn: Turn) -> list[Json]:
    """Returns the events of `turn`, with the padding and the running token counts that the real service sends."""
    events = list(mock_responses.APIS[api].build_events(turn))
    for number, event in enumerate(events):
        padding = "abcdefghijklmnop"[: number % 16]
        if api in ("chat", "responses"):
            event["obfuscation"] = padding
        elif api == "gemini":
            event["usageMetadata"] = event["usageMetadata"] | {"candidatesTokenCount": number}
        elif api == "converse":
            next(iter(event.values()))["p"] = padding
    return events


def _build_frames(api: str, turn: Turn) -> list[bytes]:
    events = _build_events(api, turn)
    if api == "gemini":
        return [b"data: %b\r\n\r\n" % json.dumps(event, separators=(",", ": ")).encode() for event in events]
    return mock_responses.APIS[api].encode_stream(events)


async def _measure_paced(run: BenchmarkRun, peer: Peer, api: str) -> float:
    """Returns the CPU microseconds per event of one stream. A first, unpaced response warms up `peer`."""
    turn = _build_turn(run, PACED_EVENT_COUNT)
    frames = _build_frames(api, turn)
    request = build_request(peer, api, dump_compact(mock_responses.build_request(api)[1]))
    for gap in (0, PACED_GAP_SECONDS):
        run.provider.scripts["main"] = ResponseScript(frames, gap)
        cpu_before = peer.get_cpu_seconds()
        responses = await send_requests(peer, request)
        cpu_seconds = peer.get_cpu_seconds() - cpu_before
        verify_responses(peer, api, turn, responses)
    return cpu_seconds / len(frames) * 1e6


async def _measure_websocket(run: BenchmarkRun, names: list[str]) -> None:
    messages = list(map(dump_compact, _build_events("responses", _build_turn(run, BURST_EVENT_COUNT))))

    async def send_turns(connection: ServerConnection) -> None:
        async for _ in connection:
            for message in messages:
                connection.protocol.send_text(message)
            connection.transport.write(b"".join(connection.protocol.data_to_send()))

    async with serve(send_turns, HOST, 0, compression=None) as server:
        provider = PacedProvider()
        provider.port = next(iter(server.sockets)).getsockname()[1]
        async with run_pinned_peers(names, provider, STANDARD_WORKLOAD) as peers:
            for number in range(run.rounds):
                for peer in order_for_round(peers, number):
                    run.measurements.add(
                        MetricKey("websocket_event_us", peer.name), await _measure_burst(peer, messages)
                    )


async def _measure_burst(peer: Peer, messages: Sequence[bytes]) -> float:
    """Returns the CPU microseconds per event of the second turn on one WebSocket."""
    async with connect(f"ws://{HOST}:{peer.port}{peer.prefix}/v1/responses", proxy=None, max_size=None) as connection:
        for _ in range(2):
            cpu_before = peer.get_cpu_seconds()
            await connection.send(json.dumps({"type": "response.create", "model": "demo", "input": "Hello"}))
            async with asyncio.timeout(60):
                received = [await connection.recv(decode=False) for _ in messages]
            cpu_seconds = peer.get_cpu_seconds() - cpu_before
            if list(map(json.loads, received)) != list(map(json.loads, messages)):
                raise BenchmarkError(f"{peer.name} gave a wrong WebSocket response: {received[-1][-400:]!r}")
    return cpu_seconds / len(messages) * 1e6


def _measure_two_choices(dialect: Dialect, event_count: int) -> float:
    """Returns the gate's CPU seconds for Chat events whose choices alternate, in this process and without I/O."""
    path, body = mock_responses.build_request("chat")
    request = dialect.request(RequestTarget("POST", path, {}), dump_compact(body), body)
    attempts = AttemptSequence(dialect, request, Limits(), request_id="bench")
    first = mock_responses.build_frames("chat", Turn("word " * 3, fragment_length=5))[2]
    stream = (first + first.replace(b'"index":0', b'"index":1')) * (event_count // 2 + 1)
    cpu_before = time.process_time()
    output = [attempts.feed_bytes(stream[start : start + READ_BYTES]) for start in range(0, len(stream), READ_BYTES)]
    cpu_seconds = time.process_time() - cpu_before
    if b"".join(output) != stream:
        raise BenchmarkError("the gate changed a stream with two choices")
    return cpu_seconds
