"""The baseline for a proxy on Callgate's stack: it only parses each event's JSON and forwards it.

Usage: python -P dev/bench/relay.py PORT UPSTREAM_URL
"""

import sys

import aiohttp
import httpx
import jiter
import uvicorn
import uvloop
from httpx_aiohttp import AiohttpTransport
from starlette.requests import Request
from starlette.types import Receive, Scope, Send


async def run_relay(port: int, upstream: str) -> None:
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    client = httpx.AsyncClient(transport=AiohttpTransport(client=session), timeout=None, trust_env=False)

    async def relay_request(scope: Scope, receive: Receive, send: Send) -> None:
        body = await Request(scope, receive).body()
        url = f"{upstream}{scope['path']}?{scope['query_string'].decode()}"
        async with client.stream(scope["method"], url, headers=scope["headers"], content=body) as response:
            headers = [(b"content-type", response.headers["content-type"].encode())]
            await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            rest = b""
            async for data in response.aiter_raw():
                *frames, rest = (rest + data).split(b"\n\n")
                for frame in frames:
                    if (payload := frame.partition(b"data: ")[2]) != b"[DONE]":
                        jiter.from_json(payload)
                await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body"})

    config = uvicorn.Config(relay_request, port=port, lifespan="off", log_level="error", proxy_headers=False, ws="none")
    async with client:
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(run_relay(int(sys.argv[1]), sys.argv[2]))
