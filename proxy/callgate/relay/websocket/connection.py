"""Runs a WebSocket connection: starts a turn for each client event, and handles closing."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any

from websockets.frames import CloseCode

from callgate.errors import ProxyError
from callgate.net.upgraded_socket import UpgradedSocket
from callgate.net.upstream import UpstreamResponse
from callgate.relay.capacity import Slot
from callgate.relay.decoding import build_request_size_error
from callgate.relay.errors import report_internal_error
from callgate.relay.prompt import build_parse_error, run_in_thread_if_large
from callgate.relay.request import AdmittedRequest
from callgate.relay.services import Services
from callgate.relay.websocket.client import ClientWebSocket
from callgate.relay.websocket.provider import ProviderWebSocket
from callgate.relay.websocket.response_cache import ResponseCache
from callgate.relay.websocket.turn import ConnectionState, TurnExchange
from callgate.strict_json import MalformedInputError, parse_object
from callgate.wire.dialects.responses.websocket.events import ClientEvent

MAX_LANES = 64  # OpenAI allows 32.
MAX_TURNS = 256
"""The maximum number of running and queued turns per connection."""


class WebSocketConnection:
    """Waits for running turns before it closes, so that each receives its response or error."""

    def __init__(
        self, services: Services, handshake: AdmittedRequest, response: UpstreamResponse, socket: UpgradedSocket
    ) -> None:
        limits = services.limits
        self._services = services
        self._client = ClientWebSocket(socket, limits)
        self._provider = ProviderWebSocket(response, handshake.provider.client, limits.event_bytes)
        self._client.endpoint.on_heartbeat = self._provider.endpoint.send_ping
        self._provider.endpoint.on_heartbeat = self._client.endpoint.send_ping
        self._shared = ConnectionState(handshake, self._client, self._provider, ResponseCache())
        self._slot = Slot(self._interrupt_turns)
        self._lanes: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._turns: set[asyncio.Task[None]] = set()
        self._running: set[TurnExchange] = set()
        self._queued_bytes = 0
        self._error: ProxyError | None = None  # Queued turns fail with this error.
        self._interrupted = False
        self._close_status: tuple[int, str] | None = None
        self._is_slot_released = False
        self._changed = asyncio.Event()

    async def serve_connection(self) -> None:
        capacity = self._services.capacity
        background_functions = [
            self._read_client,
            self._read_provider,
            self._close_on_drain,
            self._close_on_listener_request,
        ]
        tasks = []
        try:
            capacity.acquire_slot(self._slot)
            tasks = [asyncio.create_task(function()) for function in background_functions]
            for task in tasks:
                task.add_done_callback(self._check_task_error)
            await self._wait_for_end()
        except ProxyError as proxy_error:
            self._interrupt_turns(proxy_error)
        finally:
            self._client.endpoint.close(*self._close_status or (CloseCode.SERVICE_RESTART, ""))
            self._provider.endpoint.close(CloseCode.NORMAL_CLOSURE)
            for task in (*tasks, *self._turns):
                task.cancel()
            self._is_slot_released = True
            capacity.release_slot(self._slot)

    async def _wait_for_end(self) -> None:
        while self._turns or not self._close_status:
            self._changed.clear()
            try:
                async with asyncio.timeout(None if self._turns else self._services.limits.total):
                    await self._changed.wait()
            except TimeoutError:
                self._request_close(CloseCode.GOING_AWAY, "Callgate: there was no turn for `limits.total`.")

    # Close conditions

    def _request_close(self, code: int, reason: str = "") -> None:
        self._close_status = self._close_status or (code, reason)
        self._changed.set()

    def _interrupt_turns(self, proxy_error: ProxyError) -> None:
        self._interrupted = True
        self._error = self._error or proxy_error
        self._request_close(CloseCode.TRY_AGAIN_LATER, proxy_error.message)
        for turn in self._running:
            turn.interrupt_turn(proxy_error)

    def _check_task_error(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._interrupt_turns(report_internal_error(error, self._shared.handshake.head.id))

    async def _close_on_drain(self) -> None:
        await self._services.capacity.wait_for_drain()
        self._request_close(CloseCode.SERVICE_RESTART, "Callgate is shutting down.")

    async def _close_on_listener_request(self) -> None:
        await self._client.socket.close_requested.wait()
        self._error = self._error or ProxyError("overloaded", "Callgate is closing this connection. Open a new one.")
        self._request_close(CloseCode.SERVICE_RESTART)

    async def _read_provider(self) -> None:
        proxy_error = await self._provider.read_events(self._count_response_bytes, self._forward_error)
        self._request_close(
            *self._provider.peer_close_status or (CloseCode.INTERNAL_ERROR, f"Callgate: {proxy_error.message}")
        )

    def _forward_error(self, lane: str, error: bytes) -> None:
        """Queues `error` behind the lane's running turn, which the client would otherwise consider ended."""
        self._enqueue_task(error, self._send_in_lane(error, self._lanes.get(lane) or asyncio.Lock()))

    async def _send_in_lane(self, message: bytes, lane: asyncio.Lock) -> None:
        async with lane:
            self._client.endpoint.send_messages([message])
            await self._client.socket.drain_buffer()
            self._queued_bytes -= len(message)

    # Client messages

    async def _read_client(self) -> None:
        try:
            async for messages in self._client.receive_messages():
                while messages:
                    # `pop` ensures that an idle connection retains no message.
                    await self._handle_message(messages.pop(0))
                self._count_request_bytes()
                if self._interrupted:
                    return
            if self._client.endpoint.protocol_error_code == CloseCode.MESSAGE_TOO_BIG:
                await self._reject_event(ClientEvent(b""), build_request_size_error())
        except ProxyError as proxy_error:
            self._interrupt_turns(proxy_error)
        finally:
            self._client.disconnected.set_result(None)
            self._request_close(CloseCode.INTERNAL_ERROR)

    async def _handle_message(self, message: bytes) -> None:
        try:
            event = ClientEvent.from_json(
                message, await run_in_thread_if_large(len(message), lambda: parse_object(message))
            )
        except MalformedInputError as error:
            await self._reject_event(ClientEvent(b""), build_parse_error(error))
            return
        if rejection := event.build_refusal():
            await self._reject_event(event, rejection)
        elif event.lane not in self._lanes and len(self._lanes) >= MAX_LANES:
            await self._reject_event(
                event, ProxyError("bad_request", f"A connection may use {MAX_LANES} values of `stream_id`.")
            )
        else:
            self._enqueue_task(message, self._run_in_lane(event, self._lanes[event.lane]))

    async def _reject_event(self, event: ClientEvent, proxy_error: ProxyError) -> None:
        """Rejects `event` with `error`. Reading pauses meanwhile, so rejections cannot accumulate."""
        turn = TurnExchange(self._services, self._shared, event, proxy_error, shares_slot=True)
        await self._start_task(self._serve_turn(turn))

    # Turns

    def _enqueue_task(self, message: bytes, coroutine: Coroutine[Any, Any, None]) -> None:
        self._queued_bytes += len(message)
        self._count_request_bytes()
        self._start_task(coroutine)
        if len(self._turns) > MAX_TURNS:
            raise ProxyError("overloaded", f"More than {MAX_TURNS} turns are open on this connection.")

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._turns.add(task)
        task.add_done_callback(self._handle_turn_end)
        self._changed.set()
        return task

    async def _run_in_lane(self, event: ClientEvent, lane: asyncio.Lock) -> None:
        async with lane:
            self._queued_bytes -= len(event.data)  # The turn's slot counts these bytes from now on.
            self._count_request_bytes()
            shares_slot = not any(turn.shares_slot for turn in self._running)
            turn = TurnExchange(self._services, self._shared, event, self._error, shares_slot=shares_slot)
            self._running.add(turn)
            try:
                await self._serve_turn(turn)
            finally:
                self._running.remove(turn)

    async def _serve_turn(self, turn: TurnExchange) -> None:
        await turn.handle_request()
        if turn.is_unauthenticated:
            self._request_close(CloseCode.POLICY_VIOLATION, "Callgate no longer accepts this connection's credential.")
        if self._provider.has_abandoned_response:
            self._request_close(CloseCode.INTERNAL_ERROR, "Callgate abandoned an incomplete response.")

    def _handle_turn_end(self, task: asyncio.Task[None]) -> None:
        self._turns.remove(task)
        self._count_request_bytes()
        self._changed.set()

    # Accounting for `limits.total_held_bytes`

    def _count_request_bytes(self) -> None:
        if self._is_slot_released:
            return
        size = self._client.endpoint.buffered_bytes + self._queued_bytes + self._shared.response_cache.size
        try:
            self._services.capacity.set_request_bytes(self._slot, size)
        except ProxyError as proxy_error:
            self._interrupt_turns(proxy_error)

    def _count_response_bytes(self, size: int) -> None:
        self._services.capacity.set_response_bytes(self._slot, size)
