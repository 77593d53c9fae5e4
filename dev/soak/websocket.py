"""The mock provider and the client for WebSocket cases. A client reuses its connection until the proxy closes it."""

import asyncio
import contextlib
import itertools
import json
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator

from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.protocol import State

from callgate.demo.mock_responses import APIS, Json
from dev.bench.loopback import EVENTS, HOST, Message
from dev.soak.cases import Case
from dev.soak.provider import Provider, build_response_body

RESPONSES = APIS["responses"]
NON_CLOSING_ERRORS = ("tool_call_denied", "tool_call_incomplete")
TERMINAL_EVENTS = ("error", "response.completed", "response.incomplete", "response.failed")

DisconnectWaiter = Callable[[Callable[[], bool]], Awaitable[None]]
"""Returns when the client should disconnect. Its argument tests whether the response has ended."""


class SocketProvider:
    def __init__(self, provider: Provider) -> None:
        """`provider` stores the cases and counts their requests."""
        self._provider = provider
        self.left_open: set[int] = set()
        """The cases whose response stays open until the proxy disconnects."""
        self.cases_by_session: dict[str, list[Case]] = defaultdict(list)
        """The cases of each connection, by session id."""
        self.refused: dict[str, Case] = {}
        """The cases whose handshake was rejected, by session id."""

    @contextlib.asynccontextmanager
    async def listen_on_port(self, tls: ssl.SSLContext | None) -> AsyncIterator[int]:
        async with serve(
            self._serve_connection, HOST, 0, ping_interval=None, backlog=4096, ssl=tls, open_timeout=None
        ) as server:
            yield server.sockets[0].getsockname()[1]

    async def _serve_connection(self, connection: ServerConnection) -> None:
        with contextlib.suppress(ConnectionClosed):
            while True:
                await self._handle_request(connection, await connection.recv(decode=False))

    async def _handle_request(self, connection: ServerConnection, request: bytes) -> None:
        case, attempt = self._provider.record_request(request)
        lane = json.loads(request).get("stream_id")
        opening = b'{"stream_id":"%b",' % lane.encode() if lane else b"{"
        messages = RESPONSES.unwrap_frames(build_response_body(case, attempt))
        if case.kind_name == "provider error":
            messages = [json.dumps({"type": "error", "status": 500, "error": {"message": case.marker}}).encode()]
        rng = case.create_rng("writes")
        for index, message in enumerate(each.replace(b"{", opening, 1) for each in messages):
            if index == len(messages) // 2:
                await self._provider.may_finish.wait()
            if rng.random() < 0.1:
                await asyncio.sleep(rng.uniform(0, 0.3 if case.kind_name == "slow provider" else 0.02))
            cut = rng.randrange(len(message))
            await connection.send([message[:cut], message[cut:]] if rng.random() < 0.2 else message, text=True)
        if case.kind_name == "reset":
            connection.transport.abort()
        elif case.get_simulated_kind(attempt) == "cut off":
            await connection.close()
        elif case.kind_name in ("stall", "disconnect while waiting"):
            self.left_open.add(case.number)
            await connection.wait_closed()
            self.left_open.remove(case.number)

    def assign_records_to_cases(self, records: Iterable[Json]) -> Iterator[Json]:
        """Yields `records` with each turn's session id replaced by its case's marker, omitting handshakes."""
        requests: dict[str, list[str]] = defaultdict(list)
        for record in records:
            session = record.get("session_id", "")
            if session in self.refused:
                yield record | {"session_id": self.refused[session].marker}
                continue
            if session not in self.cases_by_session:
                yield record
                continue
            if record["request_id"] not in requests[session]:
                requests[session].append(record["request_id"])
            if turn := requests[session].index(record["request_id"]):
                yield record | {"session_id": self.cases_by_session[session][turn - 1].marker}


class WebSocketClient:
    _sessions = itertools.count()

    def __init__(self, port: int, provider: SocketProvider) -> None:
        self._port = port
        self._provider = provider
        self._connection: ClientConnection | None = None
        self._session = ""

    async def run_case(self, case: Case, response: Message, wait_for_disconnect: DisconnectWaiter) -> None:
        """Runs `case`, and stores its events in `response` as server-sent events so that the same checks apply."""
        try:
            connection = await self._get_connection(case)
        except InvalidStatus as refusal:
            self._provider.refused[self._session] = case
            response.status = refusal.response.status_code
            response.chunks.append((0.0, bytes(refusal.response.body)))
            response.complete = True
            return
        response.status = 200
        response.headers["content-type"] = EVENTS.decode()
        self._provider.cases_by_session[self._session].append(case)
        _, body = case.build_request()
        lane = {"stream_id": case.user} if case.number % 2 else {}
        await connection.send(json.dumps(json.loads(body) | lane | {"type": "response.create"}))
        read_task = asyncio.create_task(self._read_turn(connection, response))
        is_healthy = False
        try:
            if case.kind.disconnects:
                await wait_for_disconnect(read_task.done)
            else:
                is_healthy = await read_task
        finally:
            read_task.cancel()
            if not is_healthy:
                self.close()

    async def _get_connection(self, case: Case) -> ClientConnection:
        if self._connection and self._connection.state is State.OPEN:
            return self._connection
        self._session = f"socket{next(self._sessions)}"
        headers = {"x-callgate-session": self._session, "x-callgate-user": case.user}
        url = f"ws://{HOST}:{self._port}/{case.upstream}{RESPONSES.path}"
        self._connection = await connect(
            url, additional_headers=headers, proxy=None, max_size=None, ping_interval=None, open_timeout=None
        )
        return self._connection

    async def _read_turn(self, connection: ClientConnection, response: Message) -> bool:
        """Reads one turn, and returns whether the connection is reusable."""
        while True:
            try:
                message = await connection.recv(decode=False)
            except ConnectionClosed:
                return False
            response.chunks.append((0.0, RESPONSES.wrap_data(message)))
            event = json.loads(message)
            if event["type"] in TERMINAL_EVENTS:
                response.complete = True
                return event["type"] != "error" or event.get("code") in NON_CLOSING_ERRORS

    def close(self) -> None:
        if self._connection:
            self._connection.transport.abort()
        self._connection = None
