"""`callgate mcp` and `callgate serve` with one config file, and so one store."""

import sys

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.approvals.proxy import script_call
from tests.support.paths import REPOSITORY_ROOT
from tests.support.proxy import CALLGATE, build_clean_environment

POLICY = """
version: 1
rules:
  - {allow: "*", limit: 1/hour}
  - {deny: "*", if: annotations.destructiveHint}
"""


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_annotations_and_receipts_are_shared_between_processes(proxy_factory, anyio_backend):
    def is_released(tool, **arguments):
        script_call(proxy.provider, tool, arguments)
        return proxy.send_request(streamed=False).status_code == 200

    proxy = proxy_factory(POLICY, evaluation=True)
    assert not is_released("read", path="a")
    server = [sys.executable, "-m", "tests.support.mcp_server"]
    command, *arguments = [*CALLGATE, "mcp", "--config", str(proxy.config_file), "--", *server]
    parameters = StdioServerParameters(
        command=command, args=arguments, env=build_clean_environment(), cwd=REPOSITORY_ROOT
    )
    async with stdio_client(parameters) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await session.list_tools()
        assert [is_released("wipe"), is_released("read", path="a")] == [False, True]
        assert [(await session.call_tool("read", {"path": "a"})).is_error for _ in range(2)] == [False, True]
