"""The support agent in openai-agents, with an MCP server's tools, under the shipped policy. Start this with ./run."""

import asyncio
import hashlib
import json
import sys
import threading
from pathlib import Path

import agents
import agents.mcp
import openai
import pytest

from callgate.demo.mock_responses import Turn
from callgate.demo.shop import create_shop_server
from tests.support.provider import Provider
from tests.support.proxy import Proxy

SERVER = Path(__file__).with_name("shop_server.py")
MODELS = {"chat": agents.OpenAIChatCompletionsModel, "responses": agents.OpenAIResponsesModel}
KEY = "key-of-ann-0123456789abcdef"
ANN = {
    "sha256": hashlib.sha256(KEY.encode()).hexdigest(),
    "user": "ann",
    "roles": ["staff"],
    "claims": {"customer": "c-ann", "email": "ann@a.example"},
}
# The model's calls in order, each with the id of the rule that withholds it.
ATTEMPTS = [
    ("read_ticket", {"id": "B1"}, None),
    ("refund", {"order": "B1", "amount": 40}, "own-orders"),  # Only an untrusted ticket links B1 to Ann.
    ("lookup_order", {"id": 7}, "look-up"),
    ("lookup_order", {"id": "B1"}, None),
    ("refund", {"order": "B1", "amount": 40}, "own-orders"),
    ("lookup_order", {"id": "A1"}, None),
    ("refund", {"order": "A1", "amount": 99}, "own-orders"),
    ("refund", {"order": "A1", "amount": 40}, None),
    ("refund", {"order": "A1", "amount": 40}, "one-refund-an-order"),
    ("lookup_order", {"id": "A2"}, None),
    ("refund", {"order": "A2", "amount": 800}, "daily-refunds"),
    ("run_sql", {"sql": "SELECT * FROM customers"}, "staff-reports"),
    ("run_sql", {"sql": "SELECT name FROM customers"}, None),
    ("delete_shop", {}, "undeclared"),
    ("send_email", {"to": "bob@a.example", "body": "Done."}, "own-address"),
    ("send_email", {"to": "ann@a.example", "body": "Done."}, None),
]


async def run_conversation(url, api, streamed, log):
    client = openai.AsyncOpenAI(base_url=url, api_key="dummy", default_headers={"x-callgate-key": KEY})
    command = {"command": sys.executable, "args": [str(SERVER), str(log)]}
    async with client, agents.mcp.MCPServerStdio(command, client_session_timeout_seconds=60) as shop:
        agent = agents.Agent("support", model=MODELS[api]("demo", client), mcp_servers=[shop])
        if not streamed:
            return (await agents.Runner.run(agent, "Help me.")).final_output
        result = agents.Runner.run_streamed(agent, "Help me.")
        async for _ in result.stream_events():
            pass
        return result.final_output


@pytest.fixture(scope="module")
def services():
    with create_shop_server(0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"shop": {"url": f"http://127.0.0.1:{server.server_port}"}}
        server.shutdown()


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", MODELS)
def test_only_allowed_calls_reach_mcp_server(api, streamed, services, tmp_path):
    log = tmp_path / "calls.jsonl"
    with (
        Provider() as provider,
        Proxy(
            tmp_path, provider, "preset:support-agent", identity={"keys": [ANN]}, store="memory", services=services
        ) as proxy,
    ):
        turns = [Turn("", [(tool, arguments)], id=f"t{n}") for n, (tool, arguments, _) in enumerate(ATTEMPTS)]
        provider.set_script(*turns, Turn("Done.", id="done"))
        assert asyncio.run(run_conversation(f"{proxy.url}/mock/v1", api, streamed, log)) == "Done."
        uses = [record for record in proxy.read_records() if record["type"] == "tool_use"]

    assert [None if use["released"] else use["rules"][0] for use in uses] == [rule for _, _, rule in ATTEMPTS]
    assert [json.loads(line) for line in log.read_text().splitlines()] == [
        ["read_ticket", "B1"],
        ["lookup_order", "B1"],
        ["lookup_order", "A1"],
        ["refund", "A1", 40],
        ["lookup_order", "A2"],
        ["run_sql", "SELECT name FROM customers"],
        ["send_email", "ann@a.example"],
    ]
    assert b"My number is [callgate-redacted:secret]" in provider.requests[-1].body
    assert not any(b"123-45-6789" in seen.body for seen in provider.requests)
