"""The simulated client."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from dev.bench import loopback
from dev.bench.loopback import Client, Message
from dev.soak import execution
from dev.soak.cases import Case
from dev.soak.provider import Provider
from dev.soak.websocket import WebSocketClient

SMALL_WINDOW = 64 * 1024


class SoakClient:
    """One concurrent stream. It reuses its connection between turns whenever a real client could."""

    def __init__(
        self, port: int, provider: Provider, timeout_seconds: float, websocket: WebSocketClient | None = None
    ) -> None:
        """If `websocket` is None, every case uses HTTP."""
        self._port = port
        self._provider = provider
        self._timeout_seconds = timeout_seconds
        self._websocket = websocket
        self._client: Client | None = None

    async def run_case(self, case: Case, disconnect: asyncio.Event | None = None) -> Message:
        """Runs `case` and returns the response, which is incomplete if the turn timed out.

        A disconnecting client waits for the `disconnect` event, if given, and then for a short random delay.
        """
        self._provider.cases[case.number] = case
        if self._websocket and case.over_websocket:
            response = Message()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._timeout_seconds):
                    await self._websocket.run_case(
                        case, response, lambda has_ended: _wait_for_disconnect(case, disconnect, has_ended)
                    )
            return response
        if not self._client or self._client.closed.is_set():
            self._client = await loopback.connect_client(self._port)
        request = _encode_request(case.original)
        response = self._client.expect_response()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timeout_seconds):
                await self._simulate_client(case, self._client, request, disconnect)
        if case.kind.disconnects and case.create_rng("leaving").random() < 0.5:
            self._client.reset_connection()
        if case.kind.disconnects or not response.complete or case.kind.unsent:
            self._close_http()
        return response

    async def _simulate_client(
        self, case: Case, client: Client, request: bytes, disconnect: asyncio.Event | None
    ) -> None:
        rng = case.create_rng("client")
        provider = self._provider
        if case.kind_name in ("slow reader", "never reads"):
            client.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_WINDOW)
        while case.kind_name == "slow sender" and len(request) > 500:
            size = rng.randint(1, 500)
            await client.write_bytes(request[:size])
            request = request[size:]
            await asyncio.sleep(0.03)
        await client.write_bytes(request[: -rng.randint(1, 1000)] if case.kind.unsent else request)
        match case.kind_name:
            case "disconnect while waiting" | "disconnect while executing":
                await wait_until(lambda: case.number in provider.left_open or client.ended.is_set())
            case "never reads":
                client.transport.pause_reading()
                await wait_until(lambda: case.number in provider.left_open)
                await provider.left_open[case.number].closed.wait()
            case "slow reader":
                while not client.ended.is_set():
                    client.transport.pause_reading()
                    await asyncio.sleep(0.05)
                    client.transport.resume_reading()
                    await asyncio.sleep(0.001)
            case _ if case.kind.disconnects:
                await _wait_for_disconnect(case, disconnect, client.ended.is_set)
            case _:
                await client.ended.wait()

    def close(self) -> None:
        self._close_http()
        if self._websocket:
            self._websocket.close()

    def _close_http(self) -> None:
        if self._client:
            self._client.transport.close()
        self._client = None


def _encode_request(case: Case) -> bytes:
    headers = {"x-callgate-session": case.session, "x-callgate-user": case.user}
    if case.is_execution:
        return execution.encode_request(case, headers)
    path, body = case.build_request()
    return loopback.encode_request("POST", f"/{case.upstream}{path}", body, headers)


async def _wait_for_disconnect(case: Case, disconnect: asyncio.Event | None, has_ended: Callable[[], bool]) -> None:
    if disconnect:
        await wait_until(lambda: disconnect.is_set() or has_ended())
    await asyncio.sleep(case.create_rng("moment").uniform(0, 0.15))


async def wait_until(condition: Callable[[], object]) -> None:
    """Polls `condition` without a timeout, which the caller must apply."""
    while not condition():
        await asyncio.sleep(0.02)


async def wait_with_timeout(condition: Callable[[], object], seconds: float) -> bool:
    """Returns whether `condition` became true within `seconds`."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wait_until(condition)
    return bool(condition())
