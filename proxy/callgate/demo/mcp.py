"""The demo's MCP server and client."""

from dataclasses import dataclass, field

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse

from callgate.demo.mock_responses import Json

NAME = "mcp"


@dataclass
class MockServer:
    calls: list[tuple[str, Json]] = field(default_factory=list)
    """The name and arguments of each call that the server received."""

    async def serve_call(self, request: Request) -> JSONResponse:
        message = await request.json()
        self.calls.append((message["params"]["name"], message["params"]["arguments"]))
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": {"content": []}})


async def send_call(client: httpx.AsyncClient, url: str, name: str, arguments: Json) -> str | None:
    """Sends a `tools/call` to `url`, and returns the text of its result if that is an error."""
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    result = (await client.post(url, json=message)).json()["result"]
    return str(result["content"][0]["text"]) if result.get("isError") else None
