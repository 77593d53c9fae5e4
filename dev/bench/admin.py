"""Configures and calls Callgate's admin API."""

import json

from callgate.demo.mock_responses import Json
from dev.bench import loopback
from dev.bench.process import BenchmarkError

TOKEN = "benchmark-admin-token"
HEADERS = {"authorization": f"Bearer {TOKEN}"}


def build_config(port: int) -> Json:
    return {"admin": {"listen": f"{loopback.HOST}:{port}", "token": TOKEN}}


async def call_api(port: int, path: str, body: Json | None = None) -> Json:
    """Returns the response to a GET of `path`, or to a POST if `body` is given."""
    method, data = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
    async with loopback.open_client(port) as client:
        response = await client.send_request(loopback.encode_request(method, path, data, HEADERS))
    if response.status != 200:
        raise BenchmarkError(f"{path} failed (status {response.status}): {response.body[-400:]!r}")
    return dict(json.loads(response.body))
