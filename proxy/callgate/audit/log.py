"""The audit log of a running proxy."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import structlog

from callgate.audit.records import MAX_MESSAGE_LENGTH, Record, truncate_optional_text, truncate_text
from callgate.audit.request_log import RequestLog
from callgate.audit.writing.context_items import WrittenItems
from callgate.audit.writing.file_sink import FileSink
from callgate.audit.writing.outbox import Outbox
from callgate.audit.writing.serializer import RecordSerializer
from callgate.audit.writing.sinks import Sink, TerminalSink
from callgate.audit.writing.writer import AuditUnavailableError
from callgate.calls import ToolCall
from callgate.config.audit import Audit, Price
from callgate.yamlfile import FileError

if TYPE_CHECKING:
    from callgate.audit.integrity.signing import Signer

CLOSE_TIMEOUT_SECONDS = 2
OFFERED_TOOL_TTL_SECONDS = 86400  # A tool is recorded again after this, since rotation deletes old files.
MAX_NEW_TOOLS = 256  # Per request. The remaining tools are recorded with later requests.


class AuditLog:
    def __init__(self, settings: Audit, prices: Mapping[str, Price] = MappingProxyType({})) -> None:
        self.settings = settings
        self.recorder = RecordSerializer(settings)
        self._prices = prices
        self._written_items = WrittenItems()
        self._offered_tools = WrittenItems(OFFERED_TOOL_TTL_SECONDS)
        self._request_listeners: list[Callable[[RequestLog, Mapping[str, str]], None]] = []
        signer = None
        if settings.signing_key:
            from callgate.audit.integrity.signing import Signer

            signer = Signer(settings.signing_key)
        with contextlib.ExitStack() as cleanup:
            sinks = [cleanup.enter_context(contextlib.closing(self._open_sink(each, signer))) for each in settings.to]
            cleanup.pop_all()
        self._outbox = Outbox(self.recorder, sinks)
        self.file = next((Path(sink.name) for sink in sinks if isinstance(sink, FileSink)), None)
        """The first destination that is a regular file."""

    def _open_sink(self, destination: Literal["stdout"] | Path, signer: Signer | None) -> Sink:
        try:
            if not isinstance(destination, Path):
                fd = os.dup(1)
            elif destination.is_file() or not destination.exists():
                return FileSink(destination.resolve(), self.recorder, signer, self.settings)
            else:  # A device or named pipe. O_NONBLOCK prevents a hang at startup if it has no reader.
                fd = os.open(destination, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except BlockingIOError:
            cause = "another process is writing this audit log; give each its own file"
            raise FileError(f"{destination}: {cause}") from None
        except OSError as error:
            raise FileError(f"{destination}: cannot write the audit log: {error.strerror}") from None
        sink_class = TerminalSink if os.isatty(fd) else Sink
        return sink_class(str(destination), fd, self.recorder, signer, self.settings.checkpoint)

    @property
    def is_healthy(self) -> bool:
        """False while writes fail or stall, or the queue is full. Recovers automatically."""
        return self._outbox.is_healthy

    def subscribe_records(self, listener: Callable[[Record], None]) -> None:
        """Calls `listener` with each record on the producer's thread, without chain fields or deferred content."""
        self._outbox.add_subscriber(lambda record, _call: listener(record))

    def subscribe_calls(self, listener: Callable[[Record, ToolCall], None]) -> None:
        """Calls `listener` with each `tool_use` record and its unmasked call, regardless of `audit.content`."""

        def forward_call(record: Record, call: ToolCall | None) -> None:
            if call and record["type"] == "tool_use":
                listener(record, call)

        self._outbox.add_subscriber(forward_call)

    def subscribe_requests(self, listener: Callable[[RequestLog, Mapping[str, str]], None]) -> None:
        """Calls `listener` with the log and the headers of each new request."""
        self._request_listeners.append(listener)

    def mask_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Returns `arguments` masked as in the log. Thread-safe."""
        from callgate.audit.writing.masking import Masker

        return Masker(self.settings.mask).mask_arguments(arguments)

    def mask_message(self, text: str) -> str:
        """Returns `text` masked as a message's content is in the log. Thread-safe."""
        from callgate.audit.writing.masking import Masker

        return str(Masker(self.settings.mask)(None, "", {"content": text})["content"])

    def begin_request(self, request_id: str, headers: Mapping[str, str], session: str | None = None) -> RequestLog:
        log = RequestLog(self._outbox, self.settings, self._prices, self._written_items, request_id, headers, session)
        for listener in self._request_listeners:
            try:
                listener(log, headers)
            except Exception as error:  # noqa: BLE001 - a subscriber's error must not fail the request
                structlog.get_logger().error("an audit subscriber failed", error=type(error).__name__)
        return log

    def record_system_event(self, event: str, **fields: Any) -> None:
        self._outbox.enqueue_system_event(event, **fields)

    def record_offered_tools(self, digests: Mapping[str, str], user: str | None, agent: str | None = None) -> None:
        """Writes a `tool_offered` record for each entry of `digests` that `agent` has not offered recently."""
        tools = {f"{agent or ''}:{digest}{truncate_text(name)}": name for name, digest in digests.items()}
        new_keys = [key for key in tools if key not in self._offered_tools][:MAX_NEW_TOOLS]
        self._offered_tools.add(new_keys)
        for key in new_keys:
            record = self.recorder.create_record(
                "tool_offered",
                tool_name=truncate_text(tools[key]),
                definition_sha256=digests[tools[key]],
                user=truncate_optional_text(user),
                agent=agent,
            )
            self._outbox.enqueue_record(record)

    async def record_approval(self, event: str, **fields: str | bool | None) -> None:
        """Writes an `approval` record. Returns once it is written, or raises AuditUnavailableError."""
        if self.settings.content == "digests":
            fields["covers"] = None
        await self._commit_event("approval", event, fields)

    async def record_suspension(self, event: str, **fields: str | bool | None) -> None:
        """Writes a `suspension` record. Returns once it is written, or raises AuditUnavailableError."""
        await self._commit_event("suspension", event, fields)

    async def _commit_event(self, kind: str, event: str, fields: dict[str, str | bool | None]) -> None:
        if not self.is_healthy:  # A queued record would be written later, for an action that was rejected.
            raise AuditUnavailableError
        fields |= {
            key: truncate_text(text, MAX_MESSAGE_LENGTH) for key, text in fields.items() if isinstance(text, str)
        }
        await self._outbox.commit_records([self.recorder.create_record(kind, event=event, **fields)], [None])

    def close(self) -> None:
        """Writes the queued records and a final checkpoint, waiting at most `CLOSE_TIMEOUT_SECONDS`."""
        self._outbox.close(CLOSE_TIMEOUT_SECONDS)
