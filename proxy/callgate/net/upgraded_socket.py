"""A client connection after an HTTP upgrade to another protocol."""

import asyncio
from typing import Protocol

from callgate.net.client_socket import ClientSocket

READ_BYTES = 256 * 1024


class WriteFlow(Protocol):
    write_paused: bool

    async def drain(self) -> None: ...


class UpgradedSocket:
    def __init__(self, transport: ClientSocket, flow: WriteFlow) -> None:
        self._transport = transport
        self._flow = flow
        self._reader = asyncio.StreamReader(READ_BYTES)
        self._reader.set_transport(transport)
        self.close_requested = asyncio.Event()
        """Set when the listener requests that the connection close once idle."""

    def data_received(self, data: bytes) -> None:
        self._reader.feed_data(data)

    def connection_lost(self) -> None:
        self._reader.feed_eof()

    async def read_bytes(self) -> bytes:
        """Returns the next bytes, or b"" after the client disconnects."""
        return await self._reader.read(READ_BYTES)

    def write_bytes(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    @property
    def has_backpressure(self) -> bool:
        return self._flow.write_paused

    async def drain_buffer(self) -> None:
        """Waits until the write buffer is empty or the client disconnects."""
        await self._flow.drain()

    def close(self) -> None:
        self._transport.close()
