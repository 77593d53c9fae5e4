"""A transport wrapper for client connections that adds timeouts and a lingering close."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable, Iterator
from typing import Any

MIN_READ_BYTES = 256 * 1024
"""The minimum number of bytes that a client must read per timeout interval."""
MAX_DISCARD_BYTES = 64 * 1024 * 1024
"""The maximum input discarded during a lingering close, while the client finishes its upload."""


class ClientSocket(asyncio.Transport):
    def __init__(self, transport: asyncio.Transport, timeout: float, is_sending: Callable[[], bool]) -> None:
        """`is_sending` returns whether the client may still be sending a request."""
        super().__init__()
        self._transport = transport
        self._timeout = timeout
        self._is_sending = is_sending
        self._loop = asyncio.get_running_loop()
        self._receive_timer: asyncio.TimerHandle | None = None
        self._send_timer: asyncio.TimerHandle | None = None
        self._is_lingering = False
        self._discarded_bytes = 0
        self.write = transport.write  # type: ignore[method-assign]  # Hot path: avoids a Python frame.
        transport.set_write_buffer_limits(high=0)  # Any buffered byte pauses writing and starts the send timer.

    @contextlib.contextmanager
    def coalesce_writes(self) -> Iterator[None]:
        """Coalesces the writes in the block into one. The block must not await or close the connection."""
        fragments: list[bytes] = []
        self.write = fragments.append  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            self.write = self._transport.write  # type: ignore[method-assign]
            if fragments:
                self.write(b"".join(fragments))

    def start_receive_timer(self) -> None:
        """Aborts the connection unless the timer is stopped within the timeout. Does not restart a running timer."""
        if not self._receive_timer:
            self._receive_timer = self._loop.call_later(self._timeout, self.abort)

    def stop_receive_timer(self) -> None:
        if self._receive_timer:
            self._receive_timer.cancel()
            self._receive_timer = None

    def start_send_timer(self) -> None:
        """Aborts the connection if the client reads less than MIN_READ_BYTES per timeout interval."""
        unread = self._transport.get_write_buffer_size()
        self._send_timer = self._loop.call_later(self._timeout, self._check_progress, unread)

    def stop_send_timer(self) -> None:
        if self._send_timer:
            self._send_timer.cancel()
            self._send_timer = None

    def _check_progress(self, unread_before: int) -> None:
        if unread_before - self._transport.get_write_buffer_size() < MIN_READ_BYTES:
            self.abort()
        else:
            self.start_send_timer()

    def close(self) -> None:
        """Closes the connection, with a lingering half-close if the client is still sending.

        Closing a socket with unread input sends a TCP reset, and an uploading client would never read the error
        response.
        """
        if self.is_closing():
            return
        if not self._is_sending():
            self._transport.close()
            return
        self._is_lingering = True
        self._transport.write_eof()
        self._transport.resume_reading()
        self.stop_receive_timer()
        self.start_receive_timer()

    def discard_input(self, data: bytes) -> None:
        self._discarded_bytes += len(data)
        if self._discarded_bytes > MAX_DISCARD_BYTES:
            self.abort()

    def reset_connection(self) -> None:
        """Sends a TCP reset, which no client interprets as the end of a response."""
        if not self._transport.is_closing():
            zero_linger = struct.pack("ii", 1, 0)
            self.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, zero_linger)
            self.abort()

    def connection_lost(self) -> None:
        self.stop_receive_timer()
        self.stop_send_timer()
        self._is_sending = bool  # Breaks the reference cycle with the protocol.

    def abort(self) -> None:
        self._transport.abort()

    def is_closing(self) -> bool:
        return self._is_lingering or self._transport.is_closing()

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_closing():
            self._transport.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._transport.get_extra_info(name, default)
