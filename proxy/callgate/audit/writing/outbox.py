"""Dispatches records to each sink's writer and to in-process subscribers."""

import asyncio
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import structlog

from callgate.audit.records import MAX_INLINE_BYTES, Record
from callgate.audit.writing import writer
from callgate.audit.writing.serializer import RecordSerializer
from callgate.audit.writing.sinks import Sink
from callgate.audit.writing.writer import AuditUnavailableError, QueuedRecords, SinkWriter, resolve_futures
from callgate.calls import ToolCall

RENDERING_THREADS = 4
ENTRY_OVERHEAD_BYTES = 256  # The approximate memory overhead of a queue entry.
RAW_CONTENT_FIELDS = ("content", "output", "output_sha256", "input", "lookups", "argument_names", "arguments_sha256")
"""The fields that contain raw text until the serializer has hashed or masked them."""

Subscriber = Callable[[Record, ToolCall | None], None]


class Outbox:
    def __init__(self, recorder: RecordSerializer, sinks: Sequence[Sink]) -> None:
        self.recorder = recorder
        self._writers = [SinkWriter(sink, recorder) for sink in sinks]
        self._subscribers: list[Subscriber] = []
        # A dedicated pool, so that serialization never queues behind unrelated work.
        self._threads = ThreadPoolExecutor(RENDERING_THREADS, "audit-render")

    @property
    def is_healthy(self) -> bool:
        return all(sink_writer.is_healthy for sink_writer in self._writers)

    def add_subscriber(self, subscriber: Subscriber) -> None:
        self._subscribers.append(subscriber)

    def enqueue_system_event(self, event: str, **fields: object) -> None:
        self.enqueue_record(self.recorder.create_system_record(event, **fields), high_priority=True)

    def enqueue_serialized(self, bodies: Sequence[bytes]) -> bool:
        """Enqueues serialized `bodies` without notifying subscribers. Returns False if any sink's queue is full."""
        size = sum(map(len, bodies)) + ENTRY_OVERHEAD_BYTES
        entry = QueuedRecords(lambda: bodies, len(bodies), size, time.monotonic())
        accepted = [sink_writer.put(entry, high_priority=False) for sink_writer in self._writers]
        return all(accepted)

    def enqueue_record(
        self,
        record: Record,
        *,
        call: ToolCall | None = None,
        content_size: int = 0,
        defer: bool = False,
        high_priority: bool = False,
    ) -> None:
        """Enqueues `record` without blocking. A `high_priority` record may use a full queue's reserve."""
        if not defer:
            masked_record, body = self.recorder.serialize_record(record)
            entry = QueuedRecords(lambda: (body,), 1, len(body) + ENTRY_OVERHEAD_BYTES, time.monotonic())
        else:
            masked_record = {field: value for field, value in record.items() if field not in RAW_CONTENT_FIELDS}
            render = functools.cache(lambda: (self.recorder.serialize_body(record),))
            entry = QueuedRecords(render, 1, content_size + 4 * ENTRY_OVERHEAD_BYTES, time.monotonic())
        for sink_writer in self._writers:
            sink_writer.put(entry, high_priority=high_priority)
        self._notify_subscribers(masked_record, call)

    async def commit_records(
        self, records: Sequence[Record], calls: Sequence[ToolCall | None], extra_bytes: int = 0
    ) -> None:
        """Returns once every sink has written `records`, or raises AuditUnavailableError. `calls` is parallel to
        `records`, and `extra_bytes` is the size of their other content.
        """
        healthy = self.is_healthy
        if not healthy:
            records = [_mark_withheld(record) for record in records]
        serialized = await self._serialize_records(records, calls, extra_bytes)
        bodies = [body for _, body in serialized]
        size = sum(map(len, bodies)) + ENTRY_OVERHEAD_BYTES
        now = time.monotonic()
        loop = asyncio.get_running_loop()
        futures: list[asyncio.Future[bool]] = [loop.create_future() for _ in self._writers]
        for sink_writer, future in zip(self._writers, futures, strict=True):
            entry = QueuedRecords(lambda: bodies, len(bodies), size, now, future)
            if not (sink_writer.put(entry, high_priority=False) and healthy):
                future.set_result(False)
        timer = loop.call_later(writer.WRITE_TIMEOUT_SECONDS, resolve_futures, futures, False)
        written = False
        try:
            for future in futures:
                if not await future:
                    raise AuditUnavailableError
            written = True
        finally:
            timer.cancel()
            for (masked_record, _), call in zip(serialized, calls, strict=True):
                self._notify_subscribers(masked_record if written else _mark_withheld(masked_record), call)

    async def _serialize_records(
        self, records: Sequence[Record], calls: Sequence[ToolCall | None], extra_bytes: int
    ) -> list[tuple[Record, bytes]]:
        """Hashes, masks and renders the records, off the event loop if they are large."""
        sizes = [ENTRY_OVERHEAD_BYTES + (len(call.text) if call else 0) for call in calls]
        serializations = map(self.recorder.serialize_record, records)
        if sum(sizes) + extra_bytes <= MAX_INLINE_BYTES:
            return list(serializations)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, list, serializations)
        except asyncio.CancelledError:  # The request was cancelled, but its calls must be recorded before its `error`.
            for record, call, size in zip(records, calls, sizes, strict=True):
                self.enqueue_record(_mark_withheld(record), call=call, content_size=size, defer=True)
            raise

    def _notify_subscribers(self, record: Record, call: ToolCall | None) -> None:
        for listener in self._subscribers:
            try:
                listener(record, call)
            except Exception as error:  # noqa: BLE001 - a subscriber's error must not affect a recorded decision
                structlog.get_logger().error("an audit subscriber failed", error=type(error).__name__)

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for sink_writer in self._writers:
            sink_writer.request_stop()
        for sink_writer in self._writers:
            sink_writer.join_thread(deadline)
        self._threads.shutdown(wait=False)


def _mark_withheld(record: Record) -> Record:
    return record | {"released": False} if "released" in record else record
