"""Audit log destinations. Each sink is used by one thread, and may block it."""

import json
import os
import select
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from callgate.audit.integrity.chain import CheckpointCause, HashChain
from callgate.audit.reading.formatting import REPLAY_ONLY_TYPES, format_coloured
from callgate.audit.writing.serializer import RecordSerializer

if TYPE_CHECKING:
    from callgate.audit.integrity.signing import Signer

CHECKPOINT_BYTES = 2 * 2**20  # Bounds the data after the last checkpoint, which a restart must reread.


class Sink:
    """An output stream, on which each process start begins a new tree.

    `add_records` chains lines and `flush` writes them. The unwritten bytes of a failed write stay pending, so a later
    `flush` completes the line and the chain has no gap.
    """

    def __init__(self, name: str, fd: int, recorder: RecordSerializer, signer: Signer | None, interval: float) -> None:
        self.name = name
        self._fd = fd
        self._recorder = recorder
        self._interval = interval
        self._sign = signer.sign_line if signer else None
        self._chain = HashChain(recorder.instance)
        self._pending = b""
        self._written_bytes = 0
        self._bytes_since_checkpoint = 0
        self.checkpoint_due: float | None = time.monotonic() if signer else None

    def add_records(self, bodies: Sequence[bytes]) -> None:
        lines = b"".join(map(self._chain.append_record, bodies))
        self._pending += lines
        self._bytes_since_checkpoint += len(lines)
        now = time.monotonic()
        if self.checkpoint_due is None:
            self.checkpoint_due = now + self._interval
        if now >= self.checkpoint_due or self._bytes_since_checkpoint >= CHECKPOINT_BYTES:
            self.add_checkpoint("interval")

    def add_checkpoint(self, cause: CheckpointCause) -> None:
        self._pending += self._chain.append_checkpoint(self._recorder, cause, self._sign)
        self._bytes_since_checkpoint = 0
        self.checkpoint_due = None

    def prepare_write(self) -> None:
        """Runs before each `add_records`. Like `flush`, it is retried if it raises OSError."""

    def flush(self) -> None:
        while self._written_bytes < len(self._pending):
            try:
                self._written_bytes += os.write(self._fd, memoryview(self._pending)[self._written_bytes :])
            except BlockingIOError:  # Another process that shares the stream set O_NONBLOCK.
                poll = select.poll()
                poll.register(self._fd, select.POLLOUT)
                poll.poll()
        self._pending = b""
        self._written_bytes = 0

    def close(self) -> None:
        os.close(self._fd)


class TerminalSink(Sink):
    """Writes short human-readable lines, which cannot be verified."""

    def add_records(self, bodies: Sequence[bytes]) -> None:
        records = (json.loads(body + b"}") for body in bodies)
        lines = (format_coloured(record) + "\n" for record in records if record["type"] not in REPLAY_ONLY_TYPES)
        self._pending += "".join(lines).encode()
        self.checkpoint_due = None

    def add_checkpoint(self, cause: CheckpointCause) -> None:
        pass
