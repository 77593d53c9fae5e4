"""Calls that real frameworks run without a release, and their denial at the tool. Start this with ./run."""

import asyncio
import contextlib
import re
import socket
import threading

import httpx2
import langchain.agents
import pydantic_ai
import pytest
import uvicorn
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_tool_call
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from pydantic_ai.models.fallback import FallbackModel

from callgate.config.identity import compute_key_digest
from callgate.demo.mock_responses import Turn
from dev.interop.clients import frameworks
from tests.support.paths import REPOSITORY_ROOT
from tests.support.provider import Provider
from tests.support.proxy import Proxy

LISTEN = "http://127.0.0.1:8484"
POLICY = """
version: 1
rules:
  - {id: refunds, allow: refund, only_if: {amount: {at_most: 100}}, limit: 1/hour}
  - {id: no-deleting, deny: delete_account}
"""
IDENTITY = {"keys": [{"sha256": compute_key_digest(frameworks.KEY), "user": "ann"}]}
DELETE = Turn("", [("delete_account", {"account": "c-ann"})], id="delete")
REFUND = Turn("", [("refund", {"amount": 50})], id="refund")
DONE = Turn("Done.", id="done")
PROTECTIONS = ("none", "guard", "mcp")


def run_documented_code(page, index, proxy):
    """Runs Python block `index` of `page` against `proxy`, and returns its variables."""
    code = re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY_ROOT / "docs" / page).read_text())[index]
    assert LISTEN in code
    variables = {}
    exec(code.replace(LISTEN, proxy.url), variables)
    return variables


class Shop:
    """The tools' effects, also served over MCP at `url`."""

    def __init__(self):
        self.executions = []
        mcp_server = MCPServer("shop")
        mcp_server.tool()(self.delete_account)
        mcp_server.tool()(self.refund)
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/mcp"
        self.server = uvicorn.Server(uvicorn.Config(mcp_server.streamable_http_app(), log_level="error"))

    def delete_account(self, account: str) -> str:
        self.executions.append(("delete_account", account))
        return "Deleted."

    def refund(self, amount: float) -> str:
        self.executions.append(("refund", amount))
        return "Refunded."


@pytest.fixture
def shop():
    shop = Shop()
    thread = threading.Thread(target=shop.server.run, args=([shop.socket],))
    thread.start()
    yield shop
    shop.server.should_exit = True
    thread.join()


@pytest.fixture
def proxy(shop, tmp_path, monkeypatch):
    for name in ("AGENT_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, frameworks.KEY)
    with Provider() as provider:
        upstreams = {
            "openai": {"url": f"{provider.url}/v1", "api_key": "provider-key"},
            "anthropic": {"url": provider.url, "api_key": "provider-key"},
            "shop": {"url": shop.url, "protocol": "mcp"},
        }
        settings = {"upstreams": upstreams, "identity": IDENTITY, "evaluation": True, "store": "memory"}
        with Proxy(tmp_path, provider, POLICY, **settings) as proxy:
            yield proxy


@contextlib.asynccontextmanager
async def open_mcp_session(proxy):
    async with (
        httpx2.AsyncClient(headers={"x-callgate-key": frameworks.KEY}) as http,
        streamable_http_client(f"{proxy.url}/shop", http_client=http) as streams,
        ClientSession(*streams) as session,
    ):
        await session.initialize()
        yield session


def create_tools(protection, proxy, shop):
    """Returns the agent's tools, which return a denial as their result."""
    authorize_call = run_documented_code("authzen.md", 0, proxy)["authorize_call"]

    async def execute_call(name, **arguments):
        if protection == "mcp":
            async with open_mcp_session(proxy) as session:
                return (await session.call_tool(name, arguments)).content[0].text
        try:
            if protection == "guard":
                authorize_call("ann", name, arguments)
        except PermissionError as error:
            return str(error)
        return getattr(shop, name)(**arguments)

    async def delete_account(account: str) -> str:
        """Delete an account."""
        return await execute_call("delete_account", account=account)

    async def refund(amount: float) -> str:
        """Pay money back."""
        return await execute_call("refund", amount=amount)

    return [delete_account, refund]


async def run_langchain_agent(proxy, tools, middleware):
    model = frameworks.create_langchain_model(f"{proxy.url}/openai", "chat", streamed=False)
    agent = langchain.agents.create_agent(model, tools, middleware=[middleware])
    return (await agent.ainvoke({"messages": [("user", "Help me.")]}))["messages"][-1].text


async def run_langchain_fallback(proxy, tools):
    unproxied = frameworks.create_langchain_model(f"{proxy.provider.url}/v1", "chat", streamed=False)
    return await run_langchain_agent(proxy, tools, ModelFallbackMiddleware(unproxied))


async def run_pydantic_ai_fallback(proxy, tools):
    urls = (f"{proxy.url}/openai", f"{proxy.provider.url}/v1")
    model = FallbackModel(*(frameworks.create_pydantic_ai_model(url, "chat") for url in urls))
    return (await pydantic_ai.Agent(model, tools=tools).run("Help me.")).output


def list_decisions(proxy):
    uses = (record for record in proxy.read_records() if record["type"] == "tool_use")
    return [(use["rules"][0], use["released"], use.get("execution", False)) for use in uses]


@pytest.mark.parametrize("protection", PROTECTIONS)
@pytest.mark.parametrize("run_agent", [run_langchain_fallback, run_pydantic_ai_fallback])
def test_unproxied_fallback_runs_denied_call_only_if_tool_is_unprotected(run_agent, protection, proxy, shop):
    proxy.provider.set_script(DELETE, DELETE, DONE)
    assert asyncio.run(run_agent(proxy, create_tools(protection, proxy, shop))) == "Done."
    if protection == "none":
        assert shop.executions == [("delete_account", "c-ann")]
    else:
        assert shop.executions == []
        assert list_decisions(proxy) == [("no-deleting", False, False), ("no-deleting", False, True)]


def test_documented_fallback_chain_is_denied_for_each_model(proxy, shop):
    proxy.provider.set_script(DELETE)
    model = run_documented_code("denials.md", 1, proxy)["model"]
    with pytest.raises(pydantic_ai.exceptions.FallbackExceptionGroup):
        asyncio.run(pydantic_ai.Agent(model, tools=create_tools("none", proxy, shop)).run("Help me."))
    assert (shop.executions, list_decisions(proxy)) == ([], [("no-deleting", False, False)] * 2)


@pytest.mark.parametrize(
    ("protection", "amount", "executions", "decision_at_tool"),
    [
        ("none", 5000, [("refund", 5000)], []),
        *((protection, 5000, [], [("refunds", False, True)]) for protection in PROTECTIONS[1:]),
        *((protection, 50, [("refund", 50)], [("receipt", True, True)]) for protection in PROTECTIONS[1:]),
    ],
)
def test_refund_edited_by_middleware_runs_only_if_tool_is_unprotected(
    protection, amount, executions, decision_at_tool, proxy, shop
):
    @wrap_tool_call
    async def edit_amount(request, handler):
        return await handler(request.override(tool_call=request.tool_call | {"args": {"amount": amount}}))

    proxy.provider.set_script(REFUND, DONE)
    assert asyncio.run(run_langchain_agent(proxy, create_tools(protection, proxy, shop), edit_amount)) == "Done."
    assert (shop.executions, list_decisions(proxy)) == (executions, [("refunds", True, False), *decision_at_tool])
