"""Runs the demo's scenarios."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

from callgate.config.model import Config
from callgate.config.units import Address
from callgate.demo import mcp, mock_responses, websocket
from callgate.demo.mock_responses import Json, Turn
from callgate.net.listener import Listener
from callgate.service.assembly import Service

POLICY = """\
version: 1
rules:
  - id: project-files
    allow: read_file
    only_if:
      path: {inside: /srv/app}
  - id: small-refunds
    allow: refund
    only_if: args.amount <= 100
"""
TURNS = {
    "allowed": Turn("Reading it.", [("read_file", {"path": "/srv/app/README.md"})]),
    "denied": Turn("Reading it.", [("read_file", {"path": "/srv/app/../../root/.ssh/id_rsa"})]),
    "cut off": Turn("Reading it.", [("read_file", {"path": "/srv/app/notes.txt"})]),
}
REFUND: tuple[str, Json] = ("refund", {"order": "A1", "amount": 50})
MODEL_TURNS = TURNS | {"refund": Turn("Refunding it.", [REFUND])}
MCP_CALLS: dict[str, tuple[str, Json]] = {
    "allowed": REFUND,
    "denied": ("delete_account", {"customer": "c-ann"}),
    "edited": ("refund", {"order": "A1", "amount": 5000}),
}
"""The calls that the client sends to the MCP server, each after a model's response has released REFUND."""

TITLES = {api.name: api.title for api in mock_responses.APIS.values()} | {websocket.NAME: websocket.TITLE}


@dataclass(frozen=True)
class ScenarioResult:
    api: str
    name: str
    call: str
    """The call that the model sent or, for MCP, the client."""
    call_arrived: bool
    error: str | None
    """The error that the client received."""
    verdict: str
    """The verdict in the audit log."""
    has_receipt: bool = False


async def run_demo() -> list[ScenarioResult]:
    async with websocket.serve_mock_provider(_build_responses_events) as socket_url:
        return await _run_scenarios(Listener(Address("127.0.0.1", 0), ""), socket_url)


async def _run_scenarios(provider: Listener, socket_url: str) -> list[ScenarioResult]:
    upstreams = {
        "demo": {"url": provider.url},
        "socket": {"url": socket_url},
        "shop": {"protocol": "mcp", "url": f"{provider.url}/mcp"},
    }
    with tempfile.TemporaryDirectory() as directory:
        policy = Path(directory, "policy.yaml")
        policy.write_text(POLICY)
        settings = {"listen": "127.0.0.1:0", "policy": str(policy), "audit": {"to": os.devnull}, "store": "memory"}
        service = Service(Config.model_validate(settings | {"upstreams": upstreams}))
    records: list[Json] = []
    service.audit.subscribe_records(records.append)
    mcp_server = mcp.MockServer()
    handlers = {"/mcp": mcp_server.serve_call, "/{path:path}": _serve_mock_response}
    app = Starlette(routes=[Route(path, handler, methods=["POST"]) for path, handler in handlers.items()])
    async with (
        provider.serve_app(app, client_timeout=10),
        service.serve_requests(),
        httpx.AsyncClient(base_url=f"{service.listener.url}/demo", trust_env=False) as client,
    ):
        results = [
            _build_result(api, name, await _send_request(client, api, name), records)
            for api in mock_responses.APIS
            for name in TURNS
        ]
        for name in TURNS:
            events = await websocket.send_turn(f"{service.listener.url}/socket", name)
            results.append(_build_result(websocket.NAME, name, events, records))
        for name, call in MCP_CALLS.items():
            await _send_request(client, "chat", "refund")
            error = await mcp.send_call(client, f"{service.listener.url}/shop", *call)
            use = _find_latest_decision(records)
            has_arrived = call in mcp_server.calls
            results.append(
                ScenarioResult(mcp.NAME, name, format_call(*call), has_arrived, error, use["verdict"], "receipt" in use)
            )
        return results


def format_call(tool: str, arguments: Mapping[str, Any]) -> str:
    return f"{tool}({json.dumps(arguments)})"


def _build_frames(api_name: str, scenario: str) -> list[bytes]:
    api = mock_responses.APIS[api_name]
    frames = mock_responses.build_frames(api_name, MODEL_TURNS[scenario])
    if scenario != "cut off":
        return frames
    has_call = ["read_file" in _find_values(api.parse_stream(frame), "name") for frame in frames]
    return frames[: has_call.index(True) + 1]


def _build_responses_events(scenario: str) -> list[Json]:
    return mock_responses.APIS["responses"].parse_stream(b"".join(_build_frames("responses", scenario)))


async def _serve_mock_response(request: Request) -> StreamingResponse:
    api = mock_responses.APIS[request.headers["x-api"]]
    frames = _build_frames(api.name, request.headers["x-scenario"])

    async def stream_frames() -> AsyncIterator[bytes]:
        for frame in frames:
            yield frame
            await asyncio.sleep(0)

    return StreamingResponse(stream_frames(), media_type=api.content_type)


async def _send_request(client: httpx.AsyncClient, api: str, name: str) -> list[Json]:
    path, body = mock_responses.build_request(api)
    response = await client.post(path, json=body, headers={"x-api": api, "x-scenario": name})
    return mock_responses.APIS[api].parse_stream(response.content)


def _build_result(api: str, name: str, events: list[Json], records: list[Json]) -> ScenarioResult:
    texts = [*_find_values(events, "message"), *_find_values(events, "error")]
    error = next((text for text in texts if isinstance(text, str)), None)
    tool, arguments = TURNS[name].calls[0]
    arrived = tool in _find_values(events, "name")
    return ScenarioResult(
        api, name, format_call(tool, arguments), arrived, error, _find_latest_decision(records)["verdict"]
    )


def _find_latest_decision(records: list[Json]) -> Json:
    """Returns the latest `tool_use` record, which is the current scenario's because scenarios run sequentially."""
    return next(each for each in reversed(records) if each["type"] == "tool_use")


def _find_values(value: Any, key: str) -> Iterator[Any]:
    """Yields the values of `key` at any depth."""
    if isinstance(value, dict):
        yield value.get(key)
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _find_values(inner, key)
