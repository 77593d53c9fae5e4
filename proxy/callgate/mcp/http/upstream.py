"""What all requests to one MCP upstream share."""

from collections.abc import Callable, Hashable, Mapping

import httpx

from callgate.calls import Identity
from callgate.config.model import Config
from callgate.errors import ProxyError
from callgate.mcp.http.headers import ParameterHeaders, find_parameter_headers
from callgate.mcp.responses import get_object
from callgate.mcp.server import McpServer
from callgate.relay.services import Services
from callgate.strict_json import Json

MAX_HEADER_TOOLS = 10_000


class McpUpstream(McpServer):
    def __init__(self, services: Services, config: Config, name: str) -> None:
        settings = config.upstreams[name]
        super().__init__(services, name, settings.tool_prefix or "")
        self.url = httpx.URL(settings.url)
        self.path = self.url.raw_path.decode()
        self.client = services.providers[name].client
        self.is_local_only = config.listen.is_loopback and not config.identity.required
        """Whether only the loopback address protects the server."""
        self.metadata_path: str | None = None
        """The path of the OAuth metadata that the server named last."""
        self.parameter_headers: dict[tuple[Identity | None, str], ParameterHeaders] = {}
        """By caller and tool name. Only the tools that have such headers are present."""
        self.interrupts: dict[Hashable, Callable[[ProxyError], None]] = {}
        """Ends the authorization of a call, by its caller, session id and JSON-RPC id."""

    async def _save_tools(self, caller: Identity | None, tools: Mapping[str, Json]) -> None:
        for name, tool in tools.items():
            self.parameter_headers.pop((caller, name), None)
            if key_paths := dict(find_parameter_headers(get_object(tool, "inputSchema"))):
                self.parameter_headers[caller, name] = key_paths
            if len(self.parameter_headers) > MAX_HEADER_TOOLS:
                del self.parameter_headers[next(iter(self.parameter_headers))]
        await super()._save_tools(caller, tools)
