"""What all requests to one MCP server share, whatever the transport."""

from collections.abc import Mapping
from functools import partial

from callgate.authorization.execution import save_tool_listing
from callgate.calls import Identity
from callgate.mcp.continuations import Continuations
from callgate.mcp.requests import ClientMessage, parse_client_messages
from callgate.mcp.responses import ServerOutput, get_object, parse_server_output
from callgate.relay.prompt import run_in_thread_if_large
from callgate.relay.services import Services
from callgate.strict_json import Json


class McpServer:
    def __init__(self, services: Services, name: str, tool_prefix: str) -> None:
        """`name` distinguishes the server from others in the store."""
        assert services.authorizer.receipts, "receipts are on wherever calls are authorized at their tools"
        self.services = services
        self.name = name
        self.continuations = Continuations(services.authorizer.receipts.store, name)
        self._tool_prefix = tool_prefix

    async def read_input(self, data: bytes) -> list[ClientMessage]:
        """Parses a client's `data`. Raises ProxyError if it must not be forwarded."""
        parse = partial(parse_client_messages, data, self._tool_prefix, self.services.limits.argument_bytes)
        return await run_in_thread_if_large(len(data), parse)

    async def read_output(self, data: bytes, caller: Identity | None) -> ServerOutput:
        """Redacts the server's `data` for `caller`, and saves the tools that it lists."""
        patterns = self.services.authorizer.policies.resolve_policy(caller).redact
        parse = partial(parse_server_output, data, self.services.redactor, patterns)
        output = await run_in_thread_if_large(len(data), parse)
        for message in output.messages:
            if type(tools := get_object(message, "result").get("tools")) is list and tools:
                named_tools = (tool for tool in tools if type(tool) is dict and type(tool.get("name")) is str)
                await self._save_tools(caller, {tool["name"]: tool for tool in named_tools})
        return output

    async def _save_tools(self, caller: Identity | None, tools: Mapping[str, Json]) -> None:
        annotations = {self._tool_prefix + name: get_object(tool, "annotations") for name, tool in tools.items()}
        await save_tool_listing(self.services.authorizer, caller, self.name, annotations)
