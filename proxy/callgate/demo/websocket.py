"""The demo's provider and client for Responses over a WebSocket."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable

from websockets.asyncio.client import connect
from websockets.asyncio.server import ServerConnection, serve

from callgate.demo.mock_responses import Json

NAME = "responses_websocket"
TITLE = "Responses, WebSocket"


@contextlib.asynccontextmanager
async def serve_mock_provider(get_events: Callable[[str], list[Json]]) -> AsyncIterator[str]:
    """Yields the mock provider's URL. It serves one turn, whose input is the scenario name, and then closes."""

    async def handle_connection(connection: ServerConnection) -> None:
        for event in get_events(json.loads(await connection.recv())["input"]):
            await connection.send(json.dumps(event))

    async with serve(handle_connection, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def send_turn(base_url: str, scenario: str) -> list[Json]:
    events = []
    async with connect(f"ws{base_url.removeprefix('http')}/v1/responses", proxy=None) as connection:
        await connection.send(json.dumps({"type": "response.create", "model": "demo", "input": scenario}))
        async for message in connection:
            events.append(json.loads(message))
            if events[-1]["type"] in ("response.completed", "error"):
                break
    return events
