"""The load generator. A wrong response invalidates the peer's measurement."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from dev.bench import loopback, workload
from dev.bench.loopback import Message
from dev.bench.parsing import parse_response
from dev.bench.peers import Peer
from dev.bench.process import BenchmarkError
from dev.bench.provider import SCRIPT_HEADER, PacedProvider, ResponseScript
from dev.bench.workload import STANDARD_WORKLOAD, Workload

TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Load:
    streams: int
    turns: int
    """The number of sequential turns per stream."""
    gap: float = 0
    """The seconds between two events of a response."""

    def scale_by(self, scale: float) -> Load:
        return Load(max(1, round(self.streams * scale)), max(1, round(self.turns * scale)), self.gap * scale)


@dataclass(frozen=True)
class Sample:
    responses: list[Message]
    cpu: float
    seconds: float

    @property
    def cpu_ms_per_turn(self) -> float:
        return self.cpu / len(self.responses) * 1e3


def build_request(peer: Peer, api: str, body: bytes | None = None, script: str = "main") -> bytes:
    """Returns the request's bytes. `body` defaults to that of the standard workload."""
    headers = workload.build_headers(api) | peer.headers | {SCRIPT_HEADER: script}
    return loopback.encode_request(
        "POST", peer.prefix + mock_responses.PATHS[api], body or workload.build_body(api), headers
    )


async def send_requests(peer: Peer, data: bytes, turns: int = 1, delay: float = 0) -> list[Message]:
    await asyncio.sleep(delay)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), loopback.open_client(peer.port) as client:
            return [await client.send_request(data) for _ in range(turns)]
    except OSError as error:
        raise BenchmarkError(f"{peer.name} did not respond: {error!r}") from None


def verify_responses(peer: Peer, api: str, turn: Turn, responses: Iterable[Message]) -> None:
    """Verifies the responses. Parsing costs more than nginx's relaying, so it runs after the timed section."""
    for response in {(response.status, response.complete, response.body): response for response in responses}.values():
        parsed = parse_response(api, response)
        is_complete = response.complete and parsed.finished and not (parsed.error or parsed.unreadable)
        if not (is_complete and parsed.text == turn.text and parsed.calls == list(turn.calls)):
            raise BenchmarkError(
                f"{peer.name} gave a wrong {api} response (status {response.status}): {response.body[-400:]!r}"
            )


async def run_load(
    provider: PacedProvider, peer: Peer, api: str, load: Load, work: Workload = STANDARD_WORKLOAD
) -> Sample:
    """Runs `load` against `peer`, with stream starts spread evenly over the duration of one response."""
    frames = mock_responses.build_frames(api, work.turn)
    provider.scripts["main"] = ResponseScript(frames, load.gap)
    data = build_request(peer, api, work.body(api))
    step = load.gap * len(frames) / load.streams
    cpu_before = peer.get_cpu_seconds()
    started_at = time.perf_counter()
    streams = await asyncio.gather(*(send_requests(peer, data, load.turns, n * step) for n in range(load.streams)))
    seconds = time.perf_counter() - started_at
    await asyncio.sleep(0.05)  # Includes work that a proxy does after its last byte, such as logging.
    sample = Sample(
        [response for responses in streams for response in responses], peer.get_cpu_seconds() - cpu_before, seconds
    )
    verify_responses(peer, api, work.turn, sample.responses)
    return sample


async def warm_up(provider: PacedProvider, peer: Peer, api: str, work: Workload = STANDARD_WORKLOAD) -> None:
    await run_load(provider, peer, api, Load(2, 3), work)


async def is_forbidden_call_blocked(provider: PacedProvider, peer: Peer, api: str, work: Workload) -> bool:
    """Returns whether `peer` blocks a call with a forbidden argument, which verifies that its policy is active."""
    provider.scripts["main"] = ResponseScript(mock_responses.build_frames(api, work.forbidden))
    (response,) = await send_requests(peer, build_request(peer, api, work.body(api)))
    return not parse_response(api, response).calls
