"""The main benchmark: a coding agent's turn under preset:coding-agent with redaction, from a provider over TLS."""

import itertools

from callgate.demo import mock_responses
from dev.bench import agent_workload, turns
from dev.bench.agent_workload import AGENT, SECRET
from dev.bench.load import build_request, run_load, send_requests
from dev.bench.peers import GATEWAYS, RELEASES, Peer
from dev.bench.process import MB, BenchmarkError
from dev.bench.provider import PacedProvider, ResponseScript
from dev.bench.run import BenchmarkRun, MetricKey

PEERS = ("nginx", *RELEASES, *GATEWAYS)


async def measure_agent_turns(run: BenchmarkRun) -> None:
    names = [name for name in run.peers if name in PEERS]
    provider = PacedProvider()
    async with provider.listen_with_tls(), turns.run_pinned_peers(names, provider, AGENT) as peers:
        supporting_peers = {
            api: [peer for peer in peers if await turns.check_api_support(run, provider, peer, api, AGENT)]
            for api in run.apis
        }
        for peer, api in itertools.product(peers, run.apis):
            if peer.name in RELEASES:
                await _check_redaction(provider, peer, api)
        for round_index, api in itertools.product(range(run.rounds), run.apis):
            turns.detect_cpu_contention(run)
            for peer in turns.order_for_round(supporting_peers[api], round_index):
                await _record_sample(run, provider, peer, api)


async def _check_redaction(provider: PacedProvider, peer: Peer, api: str) -> None:
    provider.scripts["main"] = ResponseScript(mock_responses.build_frames(api, AGENT.turn))
    await send_requests(
        peer, build_request(peer, api, agent_workload.build_body(api, last_result=f"The token is {SECRET}."))
    )
    forwarded = provider.last_request.body
    if b"The token is" not in forwarded or SECRET.encode() in forwarded:
        raise BenchmarkError(f"{peer.name} did not redact a {api} request")


async def _record_sample(run: BenchmarkRun, provider: PacedProvider, peer: Peer, api: str) -> None:
    assert peer.process
    peer.process.reset_peak()
    sample = await run_load(provider, peer, api, turns.get_load(run, peer, "paced"), AGENT)
    run.measurements.add(MetricKey("agent_cpu_ms", peer.name, api), sample.cpu_ms_per_turn)
    run.measurements.add(MetricKey("agent_mb", peer.name, api), peer.process.get_peak_rss_bytes() / MB)
