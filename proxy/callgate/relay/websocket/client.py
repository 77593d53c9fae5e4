"""The client-facing side of a WebSocket connection and of its turns."""

import asyncio
from collections.abc import AsyncIterator

from websockets.protocol import Side

from callgate.config.limits import Limits
from callgate.errors import ProxyError
from callgate.net.transport import RawHeaders
from callgate.net.upgraded_socket import UpgradedSocket
from callgate.net.websocket import WebSocketEndpoint
from callgate.relay.downstream import Downstream, build_disconnect_error
from callgate.wire.dialects.responses.websocket.framing import split_messages


class ClientWebSocket:
    def __init__(self, socket: UpgradedSocket, limits: Limits) -> None:
        self.socket = socket
        self.endpoint = WebSocketEndpoint(Side.SERVER, socket.write_bytes, limits.request_bytes)
        self._message_timeout = limits.client
        self.disconnected: asyncio.Future[None] = asyncio.Future()

    async def receive_messages(self) -> AsyncIterator[list[bytes]]:
        """Yields the possibly empty list of messages that each read completes, until the client disconnects."""
        deadline = None
        while self.endpoint.is_open and (data := await self._read_bytes(deadline)):
            messages = self.endpoint.feed_bytes(data)
            has_messages = bool(messages)
            yield messages
            if not has_messages:
                await self.socket.drain_buffer()  # Backpressure for a client that sends pings and reads no pongs.
            if not self.endpoint.buffered_bytes:
                deadline = None
            elif has_messages or deadline is None:
                deadline = asyncio.get_running_loop().time() + self._message_timeout

    async def _read_bytes(self, deadline: float | None) -> bytes:
        try:
            async with asyncio.timeout_at(deadline):
                return await self.socket.read_bytes()
        except TimeoutError:
            raise ProxyError(
                "bad_request", "A message took longer than `limits.client` to arrive.", status=408
            ) from None


class TurnDownstream(Downstream):
    """The downstream of one turn. All turns share one socket, whose buffer preserves message order."""

    def __init__(self, client: ClientWebSocket, request: bytes) -> None:
        self.disconnected = client.disconnected
        self._client = client
        self._request = request

    async def read_request_chunks(self) -> AsyncIterator[bytes]:
        if self.disconnected.done():
            raise build_disconnect_error()
        yield self._request

    @property
    def has_started(self) -> bool:
        return True

    @property
    def has_backpressure(self) -> bool:
        return self._client.socket.has_backpressure

    def set_head(self, status: int, headers: RawHeaders) -> None:
        """Does nothing, because a turn has no HTTP head."""

    def send_bytes(self, data: bytes) -> bool:
        self._client.endpoint.send_messages(split_messages(data))
        return not self.has_backpressure

    async def flush_queue(self) -> None:
        await self._client.socket.drain_buffer()

    async def finish_response(self, data: bytes) -> None:
        self.send_bytes(data)
        await self.flush_queue()
