"""One writer thread per sink, so that a slow or failed sink blocks neither the event loop nor other sinks."""

import asyncio
import contextlib
import queue
import select
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import structlog

from callgate.audit.writing.serializer import RecordSerializer
from callgate.audit.writing.sinks import Sink

WRITE_TIMEOUT_SECONDS = 5.0
RETRY_SECONDS = 0.1
QUEUE_BYTES = 128 * 2**20
RESERVE_BYTES = 16 * 2**20  # Additional queue capacity for high-priority records, such as `done` and `error`.
BATCH_BYTES = 2**20
STDERR = 2


class AuditUnavailableError(Exception):
    """The records were not written within the timeout, so their calls must be withheld."""


class QueuedRecords(NamedTuple):
    """Records that are written together."""

    bodies: Callable[[], Sequence[bytes]]
    record_count: int
    size: int
    queued_at: float
    written: asyncio.Future[bool] | None = None


class SinkWriter:
    def __init__(self, sink: Sink, recorder: RecordSerializer) -> None:
        self._sink = sink
        self._recorder = recorder
        self._queue: queue.SimpleQueue[QueuedRecords | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # Guards the backlog size and the dropped record count.
        self._backlog_bytes = 0
        self._dropped_count = 0
        self._busy_since: float | None = None
        self._failing = False
        self._drained = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_write_loop, name="audit", daemon=True)
        self._thread.start()

    @property
    def is_healthy(self) -> bool:
        since = self._busy_since
        stalled = since is not None and time.monotonic() - since >= WRITE_TIMEOUT_SECONDS
        return not (self._failing or stalled or self._backlog_bytes >= QUEUE_BYTES or self._closing.is_set())

    def put(self, entry: QueuedRecords, *, high_priority: bool) -> bool:
        with self._lock:
            if self._backlog_bytes >= QUEUE_BYTES + high_priority * RESERVE_BYTES:
                self._dropped_count += entry.record_count
                return False
            self._backlog_bytes += entry.size
        self._queue.put(entry)
        return True

    def request_stop(self) -> None:
        self._closing.set()
        self._queue.put(None)

    def join_thread(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))
        if not self._drained:
            _log_warning("stopping with audit records unwritten", to=self._sink.name)

    def _run_write_loop(self) -> None:
        try:
            more = True
            while more:
                batch, more = self._dequeue_batch()
                self._write_batch(batch, last=not more)
            self._drained = True
        except OSError:
            pass  # The sink was closed while failing, which `join_thread` reports.
        finally:
            self._failing = True
            self._sink.close()

    def _dequeue_batch(self) -> tuple[list[QueuedRecords], bool]:
        """Returns the next batch, and False once the writer is stopped. It can be empty if a checkpoint is due."""
        batch: list[QueuedRecords] = []
        due = self._sink.checkpoint_due
        size = 0
        with contextlib.suppress(queue.Empty):
            entry = self._queue.get(timeout=None if due is None else max(due - time.monotonic(), RETRY_SECONDS))
            while entry is not None:
                batch.append(entry)
                size += entry.size
                if size >= BATCH_BYTES or self._queue.empty():
                    break
                entry = self._queue.get()
            else:
                return batch, False
        return batch, True

    def _write_batch(self, batch: list[QueuedRecords], *, last: bool) -> None:
        self._busy_since = batch[0].queued_at if batch else time.monotonic()
        waiters = [entry.written for entry in batch if entry.written]
        self._retry_until_success(self._sink.prepare_write, waiters)
        bodies = [body for entry in batch for body in entry.bodies()]
        if self._dropped_count:
            with self._lock:
                lost = self._dropped_count
                self._dropped_count = 0
            record = self._recorder.create_system_record("records_lost", count=lost)
            bodies.append(self._recorder.serialize_body(record))
        self._sink.add_records(bodies)
        if last:
            self._sink.add_checkpoint("stop")
        self._retry_until_success(self._sink.flush, waiters)
        with self._lock:
            self._backlog_bytes -= sum(entry.size for entry in batch)
        self._busy_since = None
        _notify_waiters(waiters, True)

    def _retry_until_success(self, step: Callable[[], None], waiters: list[asyncio.Future[bool]]) -> None:
        """Retries `step` until it succeeds. Waiters are notified on the first failure."""
        while True:
            last_try = self._closing.is_set()
            try:
                step()
                break
            except OSError as error:
                first = not self._failing
                self._failing = True
                _notify_waiters(waiters, False)
                if first:
                    event = "cannot write the audit log; calls are withheld"
                    _log_warning(event, to=self._sink.name, cause=error.strerror)
                if last_try:
                    raise
                self._closing.wait(RETRY_SECONDS)
        if self._failing:
            self._failing = False
            _log_warning("the audit log can be written again", to=self._sink.name)


def _log_warning(event: str, **fields: object) -> None:
    """Logs a warning only if stderr is writable, since it may be the same blocked pipe or full disk."""
    with contextlib.suppress(OSError):
        if select.select([], [STDERR], [], 0)[1]:
            structlog.get_logger().warning(event, **fields)


def _notify_waiters(waiters: list[asyncio.Future[bool]], written: bool) -> None:
    """Resolves the waiters' futures with one event loop wake-up per batch."""
    for loop in {future.get_loop() for future in waiters}:
        futures = [future for future in waiters if future.get_loop() is loop]
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(resolve_futures, futures, written)
    waiters.clear()


def resolve_futures(futures: Sequence[asyncio.Future[bool]], written: bool) -> None:
    for future in futures:
        if not future.done():
            future.set_result(written)
