"""Records a feature's cost beside that of its reference, and measures the CPU time of sequential requests."""

import asyncio
from collections.abc import Sequence

from dev.bench import loopback
from dev.bench.load import TIMEOUT_SECONDS
from dev.bench.peers import Peer
from dev.bench.process import BenchmarkError
from dev.bench.run import BenchmarkRun, MetricKey

REQUEST_COUNT = 100
TITLES = {
    "lookup": "CPU of a turn with a lookup, against one without",
    "keep": "CPU of a turn with `approvals.keep`, against one without",
    "stored_response": "CPU of replaying a stored response, against a turn without `keep`",
    "agents_turn": "CPU of the last agent's turn, against that with one agent",
    "agents_start": "Start to ready, against that with one agent",
    "history_page": "`/api/history`, the latest page, against `grep` for one session",
    "history_session": "`/api/history`, the oldest session, against the same",
    "tail_last": "`audit tail --last 100`, against the same",
    "tail_session": "`audit tail --last 100`, the oldest session, against the same",
    "mcp_http": "CPU of a `tools/call` over HTTP, against an unstreamed Chat turn",
    "mcp_stdio": "CPU of a `tools/call` over stdio, against the same",
    "evaluation": "CPU of an AuthZEN evaluation, against the same",
    "receipt_issue": "CPU of a turn that leaves a receipt, against the same",
    "receipt_use": "CPU of an evaluation that consumes a receipt, against the same",
    "first_snapshot": "A turn that waits for the first snapshot, against `--no-snapshots`",
    "later_snapshot": "A turn that waits for a later snapshot, against the same",
}


def record_comparison(run: BenchmarkRun, feature: str, size: str, cost_ms: float, reference_ms: float) -> None:
    """Records `cost_ms` and its ratio to `reference_ms`, under a key of `TITLES` and the description `size`."""
    run.measurements.add(MetricKey(f"{feature}_ms", case=size), cost_ms)
    run.measurements.add(MetricKey(f"{feature}_ratio", case=size), cost_ms / reference_ms)


async def measure_cpu_ms(peer: Peer, requests: Sequence[bytes], expected: bytes) -> float:
    """Returns the CPU milliseconds of `peer` per request. Each response must contain `expected`."""
    cpu_before = peer.get_cpu_seconds()
    async with asyncio.timeout(TIMEOUT_SECONDS), loopback.open_client(peer.port) as client:
        responses = [await client.send_request(request) for request in requests]
    cpu_seconds = peer.get_cpu_seconds() - cpu_before
    for response in responses:
        if response.status != 200 or expected not in response.body:
            raise BenchmarkError(f"a response lacks {expected!r} (status {response.status}): {response.body[-400:]!r}")
    return cpu_seconds / len(requests) * 1e3
