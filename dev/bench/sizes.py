"""Measures large turns at a base size and at ten times that: CPU, memory and the latency of a concurrent stream."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from dev.bench import workload
from dev.bench.load import build_request, send_requests, verify_responses, warm_up
from dev.bench.loopback import Message, open_client
from dev.bench.peers import Peer, run_peer
from dev.bench.process import MB
from dev.bench.provider import ResponseScript
from dev.bench.run import BenchmarkRun, MetricKey

CONCURRENT_STREAM_GAP = 0.002
WRITE_BYTES = 64 * 1024


@dataclass(frozen=True)
class LargeTurnCase:
    title: str
    size: int
    build: Callable[[int], tuple[int, Turn]]
    """Maps a size to the request's byte count and the response."""
    repeats: int = 3


CASES = {
    "request": LargeTurnCase("1 MB request", 1_000_000, lambda size: (size, workload.TURN)),
    "argument": LargeTurnCase(
        "800 KB argument in 20-byte fragments",
        800_000,
        lambda size: (workload.REQUEST_BYTES, workload.build_long_argument_turn(size)),
        repeats=1,
    ),
    "event": LargeTurnCase(
        "1 MB event", 1_000_000, lambda size: (workload.REQUEST_BYTES, workload.build_long_event_turn(size))
    ),
}


async def measure_large_turns(run: BenchmarkRun) -> None:
    for (name, case), api, factor in itertools.product(CASES.items(), run.apis, (1, 10)):
        # Each case needs a new process, because memory freed by an earlier case would hide its peak.
        async with run_peer("callgate", run.provider) as peer:
            await warm_up(run.provider, peer, api)
            for figure, value in (await _measure_case(run, peer, api, case, factor)).items():
                run.measurements.add(MetricKey(f"{name}_x{factor}_{figure}", case=api), value)


async def _measure_case(run: BenchmarkRun, peer: Peer, api: str, case: LargeTurnCase, factor: int) -> dict[str, float]:
    assert peer.process
    request_bytes, turn = case.build(round(case.size * run.scale) * factor)
    data = build_request(peer, api, workload.build_body(api, request_bytes))
    body = b"".join(workload.build_fragmented_frames(api, turn))
    run.provider.scripts["main"] = ResponseScript(
        [body[at : at + WRITE_BYTES] for at in range(0, len(body), WRITE_BYTES)]
    )
    peer.process.reset_peak()
    idle = peer.process.get_rss_bytes()
    responses = []
    costs = []
    peaks = []
    for _ in range(case.repeats):
        before = peer.process.get_cpu_seconds()
        responses += await send_requests(peer, data)
        await asyncio.sleep(0.02)
        costs.append(peer.process.get_cpu_seconds() - before)
        peaks.append(peer.process.get_peak_rss_bytes() - idle)
    run.provider.scripts["talk"] = ResponseScript(
        mock_responses.build_frames("chat", workload.TEXT_ONLY), CONCURRENT_STREAM_GAP
    )
    large_turn = asyncio.create_task(send_requests(peer, data, delay=0.02))
    max_gap = await _measure_max_gap(peer, large_turn)
    verify_responses(peer, api, turn, responses + await large_turn)
    return {
        "cpu_ms": min(costs) * 1e3,
        "peak_mb": peaks[0] / MB,
        "delay_ms": max(0, max_gap - CONCURRENT_STREAM_GAP) * 1e3,
    }


async def _measure_max_gap(peer: Peer, during: asyncio.Task[list[Message]]) -> float:
    """Returns the longest gap between chunks of a text-only stream while the task `during` runs."""
    data = build_request(peer, "chat", workload.build_body("chat", 0), "talk")
    responses = []
    async with open_client(peer.port) as client:
        while not (during.done() or client.closed.is_set()):
            responses.append(await client.send_request(data))
    verify_responses(peer, "chat", workload.TEXT_ONLY, responses)
    arrivals = [responses[0].started_at, *(arrival for response in responses for arrival, _ in response.chunks)]
    return max(later - earlier for earlier, later in itertools.pairwise(arrivals))
