"""The mock provider and lookup service, which identify the case by the marker in the request."""

import asyncio
import contextlib
import json
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Literal

from callgate.demo import mock_responses
from callgate.demo.mock_responses.base import Json, dump_compact
from dev.bench import workload
from dev.bench.loopback import HOST, JSON, Message, Responder, Server
from dev.soak.cases import MARKER, Case

MALFORMED_EVENTS = (
    b'{"type":"ping","a":1,"a":2}',
    b'{"type":"ping","a":NaN}',
    b'{"type":"ping","a":"\xff\xfe"}',
    b'{"type":"ping","a":' + b"[" * 500 + b"]" * 500 + b"}",
    b'{"type":',
    b"<html>Bad gateway</html>",
    b"\x00\x01\x02",
)
OUT_OF_TOKENS = {
    b'"finish_reason":"tool_calls"': b'"finish_reason":"length"',
    b'"stop_reason":"tool_use"': b'"stop_reason":"max_tokens"',
    b'"stopReason":"tool_use"': b'"stopReason":"max_tokens"',
    b'"finishReason":"STOP"': b'"finishReason":"MAX_TOKENS"',
    b'"status":"completed"': b'"status":"incomplete"',
    b'"status":"requires_action"': b'"status":"incomplete"',
    b'"done_reason":"stop"': b'"done_reason":"length"',
    b"response.completed": b"response.incomplete",
}
OPEN_ORDER = b'{"is_open":true}'
LOOKUP_RESPONSES: dict[str, list[tuple[int, bytes | Literal["reset", "stall"]]]] = {
    "lookup allows": [(200, OPEN_ORDER)],
    "lookup denies": [(200, b'{"is_open":false}'), (404, OPEN_ORDER)],
    "lookup fails": [(500, OPEN_ORDER), (302, OPEN_ORDER), (200, OPEN_ORDER[:-1]), (200, "reset"), (200, "stall")],
}
"""Each has a status, and the body or the fault that follows an open order in place of the body's terminator."""
FLOOD_BYTES = 64 * 2**20  # Much larger than the kernel's socket buffers.


class MockServer(Server):
    @contextlib.asynccontextmanager
    async def listen_on_port(self, tls: ssl.SSLContext | None) -> AsyncIterator[int]:
        """Listens on an additional port, and yields its number."""
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Responder(self), HOST, 0, backlog=4096, ssl=tls)
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            self.close_connections()


class Provider(MockServer):
    def __init__(self) -> None:
        super().__init__(self._handle_request)
        self.cases: dict[int, Case] = {}
        self.requests: Counter[int] = Counter()
        self.mixed: set[int] = set()
        """The cases whose request contained another case's marker."""
        self.retries_without_denial: set[int] = set()
        """The cases whose retry request did not mention the denial."""
        self.left_open: dict[int, Responder] = {}
        """The responses that stay open until the proxy disconnects."""
        self.open_orders: set[str] = set()
        """The sessions whose lookup was answered with an open order."""
        self.may_finish = asyncio.Event()
        """While this event is clear, each response pauses before its second half."""
        self.may_finish.set()

    def record_request(self, body: bytes) -> tuple[Case, int]:
        """Records a request, and returns its case and its attempt index."""
        number, *others = map(int, MARKER.findall(body))
        if set(others) - {number}:
            self.mixed.add(number)
        attempt = self.requests[number]
        if attempt and self.cases[number].kind.max_requests > 1 and b"was denied" not in body:
            self.retries_without_denial.add(number)
        self.requests[number] += 1
        return self.cases[number], attempt

    async def _handle_request(self, request: Message, responder: Responder) -> None:
        if request.path.startswith("/orders"):
            await self._handle_lookup(self.cases[int(MARKER.findall(request.path.encode())[0])], responder)
            return
        case, attempt = self.record_request(request.body)
        match case.kind_name:
            case "reset at once":
                responder.reset_connection()
            case "provider error":
                await responder.send_headers(JSON, 500)
                await responder.send_chunk(
                    json.dumps({"error": {"message": f"Sorry, {case.marker}."}}).encode(), last=True
                )
            case "never reads":
                await self._send_oversized_body(case, responder)
            case _:
                await responder.send_headers(
                    mock_responses.APIS[case.api].content_type.encode() if case.streamed else JSON
                )
                await self._send_body(case, build_response_body(case, attempt), responder)

    async def _handle_lookup(self, case: Case, responder: Responder) -> None:
        status, body = case.create_rng("lookup").choice(LOOKUP_RESPONSES[case.kind_name])
        if case.kind_name == "lookup allows":
            self.open_orders.add(case.session)
        await responder.send_headers(JSON, status)
        await responder.send_chunk(body if isinstance(body, bytes) else OPEN_ORDER, last=isinstance(body, bytes))
        if body == "reset":
            responder.reset_connection()
        elif body == "stall":
            self.left_open[case.number] = responder

    async def _send_body(self, case: Case, body: bytes, responder: Responder) -> None:
        """Sends `body` in chunks with random boundaries, including inside a frame or a UTF-8 character."""
        rng = case.create_rng("writes")
        cuts = sorted(rng.randint(0, len(body)) for _ in range(rng.randint(0, 6)))
        for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True):
            await asyncio.sleep(rng.uniform(0, 0.6 if case.kind_name == "slow provider" else 0.02))
            if end > len(body) // 2:
                await self.may_finish.wait()
            await responder.send_chunk(body[start:end])
        if case.kind_name == "reset":
            responder.reset_connection()
        elif case.kind_name in ("stall", "disconnect while waiting"):
            self.left_open[case.number] = responder
        else:
            await responder.send_chunk(last=True)

    async def _send_oversized_body(self, case: Case, responder: Responder) -> None:
        self.left_open[case.number] = responder
        text = case.build_turn().text.ljust(60_000)
        frames = mock_responses.build_frames(
            case.api, replace(case.build_turn(), text=text, calls=(), fragment_length=len(text))
        )
        index = next(index for index, frame in enumerate(frames) if len(frame) > len(text))
        await responder.send_headers(mock_responses.APIS[case.api].content_type.encode())
        for frame in frames[:index] + [frames[index]] * (FLOOD_BYTES // len(text)):
            await responder.send_chunk(frame)
            await asyncio.sleep(0)


def build_response_body(case: Case, attempt: int) -> bytes:
    return _inject_fault(case, case.get_simulated_kind(attempt), _build_frames(case, attempt))


def _build_frames(case: Case, attempt: int) -> list[bytes]:
    turn = case.build_turn(attempt)
    api = mock_responses.APIS[case.api]
    out_of_tokens = case.kind_name == "out of tokens"
    if not case.streamed:
        return [
            dump_compact(_set_length_finish_reason(api.build_body(turn)) if out_of_tokens else api.build_body(turn))
        ]
    has_only_text = all(isinstance(value, str) for _, arguments in turn.calls for value in arguments.values())
    in_fragments = has_only_text and case.create_rng("form").random() < 0.5
    frames = (workload.build_fragmented_frames if in_fragments else mock_responses.build_frames)(case.api, turn)
    return (
        api.encode_stream(map(_set_length_finish_reason, api.parse_stream(b"".join(frames))))
        if out_of_tokens
        else frames
    )


def _set_length_finish_reason(event: Json) -> Json:
    text = dump_compact(event)
    for good, bad in OUT_OF_TOKENS.items():
        text = text.replace(good, bad)
    return dict(json.loads(text))


def _inject_fault(case: Case, script: str, frames: list[bytes]) -> bytes:
    """Injects the fault `script`. Half occur late, when a call is complete and only the final events are missing."""
    rng = case.create_rng("fault")
    body = b"".join(frames)
    last = len(frames) - 1
    index = rng.randint(rng.choice([0, max(0, last - 2)]), last)
    before = b"".join(frames[:index])
    match script:
        case "reset" | "stall" | "cut off" | "disconnect while waiting":
            return before + frames[index][: rng.choice([0, rng.randrange(len(frames[index]) - 2)])]
        case "malformed event":
            garbage = rng.choice(MALFORMED_EVENTS)
            return (
                before
                + (mock_responses.APIS[case.api].wrap_data(garbage) if case.streamed else garbage)
                + body[len(before) :]
            )
    return body
