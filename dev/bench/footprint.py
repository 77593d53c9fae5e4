"""Measures startup time, idle memory and memory per open stream."""

import asyncio

from callgate.demo import mock_responses
from dev.bench import workload
from dev.bench.load import TIMEOUT_SECONDS, build_request, send_requests, verify_responses, warm_up
from dev.bench.peers import GATEWAYS, run_peer
from dev.bench.process import MB
from dev.bench.provider import ResponseScript
from dev.bench.run import BenchmarkRun, MetricKey

STREAMS = 500


async def measure_start(run: BenchmarkRun) -> None:
    """Measures idle memory after a warm-up, so that lazily loaded modules are included."""
    for name in run.peers + [name for name in run.peers if name != "litellm"] * (run.rounds - 1):
        async with run_peer(name, run.provider) as peer:
            if peer.process:
                run.measurements.add(MetricKey("start_s", name), peer.start_seconds)
                for api in ["chat"] if name in GATEWAYS else run.apis:
                    await warm_up(run.provider, peer, api)
                run.measurements.add(MetricKey("idle_mb", name), peer.process.get_rss_bytes() / MB)


async def measure_streams(run: BenchmarkRun) -> None:
    for api in run.apis:
        for name in filter(run.peers.__contains__, ("relay", "callgate")):
            run.measurements.add(
                MetricKey("stream_kb", name, api), await _measure_bytes_per_stream(run, name, api) / 1024
            )


async def _measure_bytes_per_stream(run: BenchmarkRun, name: str, api: str) -> float:
    """Returns the memory per stream, with each paused before its last event so that its call is buffered."""
    count = max(2, round(STREAMS * run.scale))
    frames = mock_responses.build_frames(api, workload.TURN)
    async with run_peer(name, run.provider) as peer:
        assert peer.process
        await warm_up(run.provider, peer, api)
        script = run.provider.scripts["main"] = ResponseScript(frames, pause_at=len(frames) - 1)
        idle = peer.process.get_rss_bytes()
        data = build_request(peer, api)
        streams = []
        async with asyncio.timeout(TIMEOUT_SECONDS):
            for _ in range(count):
                streams.append(asyncio.create_task(send_requests(peer, data)))
                await script.paused.acquire()
        await asyncio.sleep(0.5 * run.scale)
        growth = peer.process.get_rss_bytes() - idle
        script.resume.set()
        verify_responses(peer, api, workload.TURN, [response for (response,) in await asyncio.gather(*streams)])
    return growth / count - len(workload.build_body(api))
