"""Routes HTTP requests to MCP upstreams, and admits them as those of any other upstream."""

from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from callgate.auth.cross_origin import reject_cross_origin
from callgate.config.model import Config
from callgate.errors import ProxyError
from callgate.mcp.http.oauth import METADATA_PATH, build_metadata_response, get_origin
from callgate.mcp.http.relay import JSON_TYPE, HttpRelay
from callgate.mcp.http.upstream import McpUpstream
from callgate.mcp.relay import CallCancelledError
from callgate.mcp.responses import build_error_response
from callgate.relay.downstream import HttpDownstream
from callgate.relay.errors import HEADERS_BY_STATUS
from callgate.relay.exchange import Exchange
from callgate.relay.headers import to_header_dict
from callgate.relay.provider import Provider
from callgate.relay.request import AdmittedRequest, RequestHead
from callgate.relay.routes import Route
from callgate.relay.services import Services
from callgate.wire.dialects import DEFAULT_DIALECT
from callgate.wire.request import RequestTarget
from callgate.wire.routing import RouteKind

METHODS = ("POST", "GET", "DELETE", "OPTIONS")


def add_mcp_routes(app: ASGIApp, services: Services, config: Config) -> ASGIApp:
    """Returns `app` with the routes of the MCP upstreams in `config`."""
    upstreams = {
        name: McpUpstream(services, config, name) for name, each in config.upstreams.items() if each.protocol == "mcp"
    }
    routes = {name.encode(): partial(_serve_endpoint, upstream) for name, upstream in upstreams.items()}
    metadata_routes = {
        f"{METADATA_PATH}/{name}".encode(): partial(_serve_metadata, upstream) for name, upstream in upstreams.items()
    }

    async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"]
        handler = routes.get(path.removeprefix(b"/").partition(b"/")[0]) or metadata_routes.get(path.rstrip(b"/"))
        await (handler or app)(scope, receive, send)

    return route_request


async def _serve_endpoint(upstream: McpUpstream, scope: Scope, receive: Receive, send: Send) -> None:
    head = RequestHead.from_scope(scope)
    downstream = HttpDownstream(scope, receive, send, head.id)
    await HttpExchange(upstream, head, downstream, get_origin(scope["scheme"], head.headers)).handle_request()


async def _serve_metadata(upstream: McpUpstream, scope: Scope, receive: Receive, send: Send) -> None:
    origin = get_origin(scope["scheme"], to_header_dict(scope["headers"]))
    await (await build_metadata_response(upstream, origin))(scope, receive, send)


class HttpExchange(Exchange):
    def __init__(self, upstream: McpUpstream, head: RequestHead, downstream: HttpDownstream, origin: str) -> None:
        super().__init__(upstream.services, head, downstream)
        self._upstream = upstream
        self._origin = origin

    def _resolve_route(self, provider: Provider, rest: str) -> Route:
        head, path = self._head, self._upstream.path
        if rest not in ("", "/"):
            raise ProxyError("route_refused", f"The MCP endpoint is /{provider.name}, with no more path.", status=404)
        if head.method not in METHODS or head.headers.get("upgrade", "").lower() == "websocket":
            raise ProxyError("route_refused", "An MCP upstream accepts only Streamable HTTP.", status=405)
        if self._upstream.is_local_only:
            self._reject_cross_origin()
        # The forwarder takes only the key header from the dialect: `Authorization: Bearer`.
        return Route(RouteKind.GATED, DEFAULT_DIALECT, RequestTarget(head.method, path, head.query), path)

    def _reject_cross_origin(self) -> None:
        """Replaces the server's own check for DNS rebinding, which cannot see the client's Host header."""
        try:
            reject_cross_origin(self._head.headers)
        except ProxyError:
            message = "Host or Origin is not local; use localhost, or set `identity.keys` or `identity.jwt`."
            raise ProxyError("route_refused", message) from None

    def _create_relay(self, request: AdmittedRequest) -> HttpRelay:
        return HttpRelay(
            self._upstream, request, self._origin, self._log, self._downstream, self._deadlines, self._slot
        )

    async def _fail_request(self, proxy_error: ProxyError) -> None:
        await super()._fail_request(proxy_error)
        if isinstance(proxy_error, CallCancelledError):  # The connection is still open, and its response must end.
            await self._send_error(proxy_error)

    def _record_error(self, proxy_error: ProxyError) -> None:
        if proxy_error.code == "client_closed" and isinstance(self._relay, HttpRelay) and self._relay.is_subscribed:
            self._log.record_done(*self._get_outcome())  # A disconnect is how a client unsubscribes.
        else:
            super()._record_error(proxy_error)

    async def _send_rejection(self, proxy_error: ProxyError) -> None:
        status = proxy_error.status
        self._downstream.set_head(status, [JSON_TYPE, *HEADERS_BY_STATUS.get(status, {}).items()])
        await self._downstream.finish_response(build_error_response(None, proxy_error, self._head.id))
