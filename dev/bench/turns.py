"""Measures a standard turn through each peer: CPU time, paced and in bursts, and time to first token."""

import contextlib
import itertools
import os
import statistics
import sys
from collections.abc import AsyncIterator

import psutil

from callgate.demo import mock_responses
from dev.bench import workload
from dev.bench.load import (
    Load,
    build_request,
    is_forbidden_call_blocked,
    run_load,
    send_requests,
    verify_responses,
    warm_up,
)
from dev.bench.loopback import Message
from dev.bench.peers import GATES, GATEWAYS, TITLES, Peer, run_peer
from dev.bench.process import BenchmarkError
from dev.bench.provider import PacedProvider, ResponseScript
from dev.bench.run import BenchmarkRun, MetricKey
from dev.bench.workload import STANDARD_WORKLOAD, Workload

BUSY_CORE_NOTE = "Other programs kept a core busy. nginx then reads in batches and costs far less, so run this again."
FIRST_TEXT = workload.FIRST_WORD.encode()
LOADS = {"paced": Load(100, 2, 0.02), "burst": Load(8, 50), "lone": Load(1, 40)}
# LiteLLM needs about 0.2 s per turn. These loads saturate its core and keep the run short.
LITELLM_LOADS = {"paced": Load(40, 1, 0.02), "burst": Load(8, 2), "lone": Load(1, 3)}


async def measure_turns(run: BenchmarkRun, kinds: list[str]) -> None:
    async with run_pinned_peers(run.peers, run.provider, STANDARD_WORKLOAD) as peers:
        supporting_peers = {
            api: [peer for peer in peers if await check_api_support(run, run.provider, peer, api, STANDARD_WORKLOAD)]
            for api in run.apis
        }
        for number, api, kind in itertools.product(range(run.rounds), run.apis, kinds):
            detect_cpu_contention(run)
            for peer in order_for_round(supporting_peers[api], number):
                # Paced loads dominate the run time. A direct connection uses no CPU, and no target needs the relay's
                # value.
                is_skipped = kind == "paced" and (peer.name == "direct" or (peer.name == "relay" and number > 0))
                if not is_skipped:
                    await _record_sample(run, peer, api, kind)


@contextlib.asynccontextmanager
async def run_pinned_peers(names: list[str], provider: PacedProvider, work: Workload) -> AsyncIterator[list[Peer]]:
    """Starts the peers pinned to one core, and pins the load generator to another.

    Otherwise nginx is sometimes scheduled on the generator's core, where it reads whole responses at once and uses half
    the CPU.
    """
    async with contextlib.AsyncExitStack() as stack:
        cores = os.sched_getaffinity(0)
        stack.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {max(cores)})  # Child processes inherit the affinity.
        peers = [await stack.enter_async_context(run_peer(name, provider, work)) for name in names]
        os.sched_setaffinity(0, {min(cores)})
        yield peers


def order_for_round(peers: list[Peer], number: int) -> list[Peer]:
    """Returns `peers`, reversed in odd rounds to cancel ordering effects. LiteLLM is slow, so it has one round."""
    peers = [peer for peer in peers if peer.name != "litellm" or number == 0]
    return peers[::-1] if number % 2 else peers


def get_load(run: BenchmarkRun, peer: Peer, kind: str) -> Load:
    return (LITELLM_LOADS if peer.name == "litellm" else LOADS)[kind].scale_by(run.scale)


def detect_cpu_contention(run: BenchmarkRun) -> None:
    """Adds a note if a core is busy between samples, when the peers are idle."""
    if BUSY_CORE_NOTE not in run.measurements.notes and max(psutil.cpu_percent(0.2 * run.scale, percpu=True)) > 50:
        run.measurements.notes.append(BUSY_CORE_NOTE)


async def check_api_support(run: BenchmarkRun, provider: PacedProvider, peer: Peer, api: str, work: Workload) -> bool:
    """Warms up `peer` and returns whether it supports `api`. A failure aborts the run, except for `GATEWAYS`."""
    try:
        await warm_up(provider, peer, api, work)
        if peer.name in GATES and not await is_forbidden_call_blocked(provider, peer, api, work):
            raise BenchmarkError(f"{peer.name} delivered a forbidden {api} call")
    except BenchmarkError as error:
        if peer.name not in GATEWAYS:
            raise
        print(error, file=sys.stderr)
        note = f"{TITLES[peer.name]} is left out for `{api}`: it does not serve it in this configuration."
        if note not in run.measurements.notes:
            run.measurements.notes.append(note)
        return False
    return True


async def _record_sample(run: BenchmarkRun, peer: Peer, api: str, kind: str) -> None:
    load = get_load(run, peer, kind)
    if kind == "lone":
        run.measurements.add(
            MetricKey("first_text_ms", peer.name, api), await _measure_first_text_ms(run, peer, api, load)
        )
        return
    sample = await run_load(run.provider, peer, api, load)
    if peer.process:
        run.measurements.add(MetricKey(f"{kind}_cpu_ms", peer.name, api), sample.cpu_ms_per_turn)
    if kind == "burst":
        run.measurements.add(MetricKey("burst_turns_per_s", peer.name, api), len(sample.responses) / sample.seconds)


async def _measure_first_text_ms(run: BenchmarkRun, peer: Peer, api: str, load: Load) -> float:
    """Returns the median time to first text. The provider pauses there so later frames do not delay the client."""
    frames = mock_responses.build_frames(api, workload.TURN)
    first = 1 + next(number for number, frame in enumerate(frames) if FIRST_TEXT in frame)
    run.provider.scripts["main"] = ResponseScript([b"".join(frames[:first]), b"".join(frames[first:])], gap=0.01)
    responses = await send_requests(peer, build_request(peer, api), load.turns)
    verify_responses(peer, api, workload.TURN, responses)
    return statistics.median(map(_get_first_text_latency, responses)) * 1e3


def _get_first_text_latency(response: Message) -> float:
    return next(arrival for arrival, data in response.chunks if FIRST_TEXT in data) - response.started_at
