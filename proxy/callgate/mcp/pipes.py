"""Line I/O on this process's standard streams, which can be pipes, sockets, terminals or files."""

import asyncio
import contextlib
import os
import select
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from callgate.wire.framing import BOM

CHUNK_BYTES = 256 * 1024
MAX_QUEUED_BYTES = 2**20


async def read_lines(read_chunk: Callable[[int], Awaitable[bytes]], max_bytes: int) -> AsyncIterator[bytes | None]:
    """Yields each line that is not blank. A line over `max_bytes` is discarded, and yields None."""
    buffer = bytearray()
    is_discarding = False
    while True:
        chunk = await read_chunk(CHUNK_BYTES)
        for index, fragment in enumerate((chunk or b"\n").split(b"\n")):
            if index:
                line = bytes(buffer).removeprefix(BOM).strip()
                buffer.clear()
                is_discarding = False
                if line:
                    yield line
            if not is_discarding:
                buffer += fragment
            if len(buffer) > max_bytes:
                buffer.clear()
                is_discarding = True
                yield None
        if not chunk:
            return


class ClientPipes:
    """Takes over stdin and stdout. Whatever else this process writes to stdout then goes to stderr."""

    def __init__(self) -> None:
        self._input_descriptor, self._output_descriptor = os.dup(0), os.dup(1)
        os.dup2(2, 1)
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._reader: threading.Thread | None = None
        self._writer = ThreadPoolExecutor(1, "stdout")
        self._last_write: Future[None] | None = None
        self._queued_bytes = 0

    async def read_chunk(self, max_bytes: int) -> bytes:
        if not self._reader:
            arguments = (asyncio.get_running_loop(), max_bytes)
            self._reader = threading.Thread(target=self._read_until_eof, args=arguments, daemon=True)
            self._reader.start()
        return await self._chunks.get()

    def write_line(self, line: bytes) -> None:
        self._queued_bytes += len(line)
        self._last_write = self._writer.submit(self._write_bytes, line + b"\n")

    async def flush_output(self, max_queued_bytes: int = MAX_QUEUED_BYTES) -> None:
        """Waits until the queued lines are written, if they may exceed `max_queued_bytes`."""
        if self._last_write and self._queued_bytes > max_queued_bytes:
            self._queued_bytes = 0
            await asyncio.shield(asyncio.wrap_future(self._last_write))

    def _read_until_eof(self, loop: asyncio.AbstractEventLoop, max_bytes: int) -> None:
        chunk = b"\n"
        with contextlib.suppress(RuntimeError, CancelledError):  # The event loop has closed.
            while chunk:
                select.select([self._input_descriptor], [], [])  # The client may have made it non-blocking.
                try:
                    chunk = os.read(self._input_descriptor, max_bytes)
                except OSError:
                    chunk = b""
                asyncio.run_coroutine_threadsafe(self._chunks.put(chunk), loop).result()

    def _write_bytes(self, data: bytes) -> None:
        remaining = memoryview(data)
        with contextlib.suppress(OSError):  # A client that has exited also closes stdin, which ends the relay.
            while remaining:
                try:
                    remaining = remaining[os.write(self._output_descriptor, remaining) :]
                except BlockingIOError:
                    select.select([], [self._output_descriptor], [])
