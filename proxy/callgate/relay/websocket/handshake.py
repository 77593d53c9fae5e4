"""The WebSocket handshake. The provider's runs first, so that its rejection is forwarded to the client."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from starlette.types import Receive, Scope, Send

from callgate.errors import ProxyError
from callgate.net.protocol import SWITCH_PROTOCOLS
from callgate.net.transport import RawHeaders
from callgate.net.transport.response import SWITCHING_PROTOCOLS
from callgate.net.upgraded_socket import UpgradedSocket
from callgate.net.upstream import UpstreamResponse
from callgate.net.websocket import ClientHandshake, build_accept_headers, is_valid_handshake
from callgate.relay.base import Relay
from callgate.relay.deadlines import Deadlines
from callgate.relay.downstream import HttpDownstream
from callgate.relay.exchange import Exchange
from callgate.relay.forwarder import Forwarder
from callgate.relay.headers import to_header_dict
from callgate.relay.provider import Provider
from callgate.relay.request import AdmittedRequest
from callgate.relay.routes import Route, build_websocket_error
from callgate.wire.dialects.responses import RESPONSES
from callgate.wire.dialects.responses.websocket import RESPONSES_OVER_WEBSOCKET
from callgate.wire.routing import RouteKind


class HandshakeDownstream(HttpDownstream):
    def __init__(self, scope: Scope, receive: Receive, send: Send, request_id: str) -> None:
        super().__init__(scope, receive, send, request_id)
        self._switch: Callable[[RawHeaders], UpgradedSocket | None] = scope["extensions"][SWITCH_PROTOCOLS]
        self.socket: UpgradedSocket | None = None

    async def finish_response(self, data: bytes) -> None:
        if self._status == SWITCHING_PROTOCOLS:
            self.socket = self._switch([*self._headers, self._request_id_header])
        else:
            await super().finish_response(data)


class HandshakeForwarder(Forwarder):
    """Sends the handshake with the same headers, credential, proxy and trust store as an HTTP request."""

    def __init__(self, request: AdmittedRequest, deadlines: Deadlines) -> None:
        super().__init__(request, deadlines)
        self._handshake = ClientHandshake()
        self.accepted: UpstreamResponse | None = None
        """The provider's 101 response, whose body is the connection. The caller must close it."""

    @property
    def response_headers(self) -> RawHeaders:
        return _strip_handshake_headers(super().response_headers)

    def _build_headers(self, rewritten: bool) -> RawHeaders:
        return [*_strip_handshake_headers(super()._build_headers(rewritten)), *self._handshake.headers]

    async def _check_response(self, response: UpstreamResponse) -> None:
        if response.status != SWITCHING_PROTOCOLS:
            await super()._check_response(response)
            raise ProxyError("route_refused", "The provider does not offer a WebSocket here.", status=426)
        if not self._handshake.is_accepted(to_header_dict(response.headers)):
            raise ProxyError("malformed_reply", "The provider's WebSocket handshake is not valid.")
        self.accepted = response

    async def close(self, *, reuse: bool) -> None:
        if not self.accepted:
            await super().close(reuse=reuse)


class HandshakeRelay(Relay[HandshakeForwarder]):
    async def relay_request(self, body: bytes) -> bytes:
        await self._forwarder.send_request(b"", rewritten=True)
        headers = [*self._forwarder.response_headers, *build_accept_headers(self._request.head.headers)]
        self._downstream.set_head(SWITCHING_PROTOCOLS, headers)
        return b""


class HandshakeExchange(Exchange):
    _request: AdmittedRequest | None = None
    _forwarder: HandshakeForwarder | None = None

    @property
    def accepted(self) -> tuple[AdmittedRequest, UpstreamResponse] | None:
        if self._request and self._forwarder and self._forwarder.accepted:
            return self._request, self._forwarder.accepted
        return None

    def _resolve_route(self, provider: Provider, rest: str) -> Route:
        """Returns the route of `POST .../responses`, which each turn is equivalent to."""
        head = self._head
        route = None
        if head.method == "GET" and rest.lower().rstrip("/").endswith("/responses"):
            headers = {name: value for name, value in head.headers.items() if name != "upgrade"}
            with contextlib.suppress(ProxyError):
                route = provider.routes.resolve_route("POST", rest, headers, head.query)
        if not (route and route.kind is RouteKind.GATED and route.dialect is RESPONSES):
            raise build_websocket_error()
        if not is_valid_handshake(head.headers):
            raise ProxyError("bad_request", "The WebSocket handshake needs a valid key and version 13.")
        return dataclasses.replace(route, dialect=RESPONSES_OVER_WEBSOCKET)

    def _create_relay(self, request: AdmittedRequest) -> Relay[Any]:
        forwarder = HandshakeForwarder(request, self._deadlines)
        self._request = request
        self._forwarder = forwarder
        return HandshakeRelay(
            self._services, request, self._log, self._downstream, forwarder, self._deadlines, self._slot
        )


def _strip_handshake_headers(headers: RawHeaders) -> RawHeaders:
    """Returns `headers` without `sec-websocket-*`, which are per hop. Browsers send API keys as a subprotocol."""
    return [(name, value) for name, value in headers if not name.startswith(b"sec-websocket-")]
