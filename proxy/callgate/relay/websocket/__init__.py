"""The Responses API over a WebSocket. The handshake and each turn are separate requests.

This package is imported at the first handshake, so that `websockets` is loaded only when needed.
"""

from starlette.types import Receive, Scope, Send

from callgate.relay.request import RequestHead
from callgate.relay.services import Services
from callgate.relay.websocket.connection import WebSocketConnection
from callgate.relay.websocket.handshake import HandshakeDownstream, HandshakeExchange


async def serve_websocket(services: Services, scope: Scope, receive: Receive, send: Send) -> None:
    head = RequestHead.from_scope(scope)
    downstream = HandshakeDownstream(scope, receive, send, head.id)
    handshake = HandshakeExchange(services, head, downstream)
    try:
        await handshake.handle_request()
        if handshake.accepted and downstream.socket:
            await WebSocketConnection(services, *handshake.accepted, downstream.socket).serve_connection()
    finally:
        if downstream.socket:
            downstream.socket.close()
        if handshake.accepted:
            _, response = handshake.accepted
            await response.close(reuse=False)
