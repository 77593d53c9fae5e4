"""Builds the audit records of one request."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import structlog

from callgate.audit.records import (
    MAX_INLINE_BYTES,
    MAX_MESSAGE_LENGTH,
    Record,
    truncate_names,
    truncate_optional_text,
    truncate_text,
    truncate_value,
)
from callgate.audit.stats import Stats, build_stats_fields
from callgate.audit.tool_use import ToolUse
from callgate.audit.writing.context_items import ContextItemBuilder, WrittenItems
from callgate.audit.writing.outbox import Outbox
from callgate.calls import DeclaredTools, HistoryStep, HostedCall, Identity, Message, ToolCall, ToolResult
from callgate.config.audit import Audit, Price

# In order of precedence: Callgate's header, then those of Claude Code, Codex and opencode.
SESSION_HEADERS = (
    "x-callgate-session",
    "x-claude-code-session-id",
    "session-id",
    "session_id",
    "x-opencode-session-id",
    "x-session-id",
    "x-session-affinity",
)
TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?")
MAX_STEPS = 1000  # Limits the event loop time that one request can spend creating records.


class RequestLog:
    """Only `record_tool_uses` and `record_approval_request` raise. Only the first `done` or `error` is recorded."""

    def __init__(
        self,
        outbox: Outbox,
        settings: Audit,
        prices: Mapping[str, Price],
        written_items: WrittenItems,
        request_id: str,
        headers: Mapping[str, str],
        session: str | None,
    ) -> None:
        self._outbox = outbox
        self._records_arguments = settings.content != "digests"
        self._prices = prices
        self._written_items = written_items
        self.request_id = request_id
        self.session_id = truncate_optional_text(session or next(filter(None, map(headers.get, SESSION_HEADERS)), None))
        trace = TRACEPARENT.fullmatch(headers.get("traceparent", ""))
        self.trace_id = trace[1] if trace else None
        self.records_messages = settings.content == "all"
        self.requested_model: str | None = None
        self.approval_wait_starts: dict[str, int] = {}
        """The start time of each approval wait in Unix nanoseconds, by approval request id."""
        self.stored_from: str | None = None
        """The id of the request whose stored response this one replays, instead of calling the provider."""
        self._caller: Identity | None = None
        self._upstream: str | None = None
        self._api: str | None = None
        self._model: str | None = None
        self._recorded_results: set[tuple[str | None, int]] = set()
        self._templates: dict[str, str] = {}
        self._call_count = 0
        self._unconfirmed_indexes: list[int] = []
        self._latest_indexes: list[int] = []
        self._ended = False

    @property
    def caller(self) -> Identity | None:
        return self._caller

    def set_caller(self, caller: Identity | None) -> None:
        self._caller = caller

    def set_upstream(self, name: str) -> None:
        self._upstream = name

    def set_api(self, name: str | None) -> None:
        self._api = name

    def set_model(self, name: str | None) -> None:
        """Sets the model. The response's model overrides the requested one, unless `name` is None."""
        self.requested_model = self.requested_model or name
        self._model = name or self._model

    def register_template(self, reason: str, template: str) -> None:
        """Records `template` in place of `reason` from now on, since interpolated values cannot be masked."""
        self._templates[reason] = template

    def _format_message(self, text: str) -> str:
        for reason in sorted(self._templates, key=len, reverse=True):
            text = text.replace(reason, self._templates[reason])
        return truncate_text(text, MAX_MESSAGE_LENGTH)

    def begin_approval_wait(self, question: str) -> None:
        self.approval_wait_starts.setdefault(question, time.time_ns())

    async def record_tool_uses(self, uses: Sequence[ToolUse]) -> None:
        """Writes a `tool_use` record for each of `uses`. Returns once they are written, or raises
        AuditUnavailableError.
        """
        if not uses:
            return
        records = [self._build_tool_use_record(use, index) for index, use in enumerate(uses, self._call_count)]
        self._call_count += len(uses)
        self._latest_indexes = [record["index"] for record in records]
        lookup_bytes = sum(use.lookup_bytes for use in uses)
        with self.withhold_on_error():  # After a failure or cancellation, the records may still be written.
            await self._outbox.commit_records(records, [use.call for use in uses], lookup_bytes)

    @contextlib.contextmanager
    def withhold_on_error(self) -> Iterator[None]:
        """Lists the calls of the latest `record_tool_uses` as `withheld` in the `error` record if the block raises."""
        earlier = self._unconfirmed_indexes
        self._unconfirmed_indexes = earlier + self._latest_indexes
        yield
        self._unconfirmed_indexes = earlier

    def _build_tool_use_record(self, use: ToolUse, index: int) -> Record:
        call, fields, _ = use
        omitted = () if self.records_messages else ("result",) if self._records_arguments else ("result", "arguments")
        lookups = [
            {key: value for key, value in each.items() if key not in omitted} for each in fields.get("lookups", ())
        ]
        truncated_fields = {
            "reason": self._format_message(fields["reason"]),
            "approver": truncate_optional_text(fields.get("approver")),
            "remembered": truncate_names(fields.get("remembered", ())) or None,
            "watched": truncate_value(fields.get("watched")),
            "lookups": lookups or None,
        }
        return self._create_record(
            "tool_use",
            index=index,
            tool_id=truncate_optional_text(call.id),
            tool_name=truncate_text(call.name),
            stored_from=self.stored_from,
            **{**fields, **truncated_fields},
            **({} if fields["verdict"] == "incomplete" else self._build_argument_fields(call)),
        )

    async def record_approval_request(
        self,
        call: ToolCall,
        *,
        question: str,
        rules: Sequence[str],
        reason: str,
        policy: str,
        expires_at: int | None,
        kept: bool,
    ) -> None:
        """Writes the `question` record of an approval request. Returns once it is written, or raises
        AuditUnavailableError.
        """
        record = self._create_record(
            "question",
            question=question,
            tool_id=truncate_optional_text(call.id),
            tool_name=truncate_text(call.name),
            rules=list(rules),
            reason=self._format_message(reason),
            policy=policy,
            expires_at=expires_at,
            kept=kept,
            **self._build_argument_fields(call),
        )
        await self._outbox.commit_records([record], [call])
        self.begin_approval_wait(question)

    def record_hosted_calls(self, calls: Sequence[HostedCall]) -> None:
        size = 0
        for each in calls:
            size += len(each.call.text)
            record = self._create_record(
                "hosted_tool_use",
                tool_id=truncate_optional_text(each.call.id),
                tool_name=truncate_text(each.call.name),
                mcp_server=truncate_optional_text(each.mcp_server),
                mcp_tool=truncate_optional_text(each.mcp_tool),
                **(self._build_argument_fields(each.call) if each.has_arguments else {}),
            )
            self._outbox.enqueue_record(record, content_size=len(each.call.text), defer=size > MAX_INLINE_BYTES)

    def _build_argument_fields(self, call: ToolCall) -> Record:
        return {
            "argument_names": truncate_names(call.arguments),
            "arguments_sha256": call.text,
            "input": call.arguments if self._records_arguments else None,
        }

    def record_turn(self, steps: Sequence[HistoryStep]) -> None:
        """Records the tool results and messages that the request appends to its conversation."""
        recorded_steps = [
            step
            for step in steps
            if isinstance(step, ToolResult)
            or (self.records_messages and isinstance(step, Message) and step.role != "assistant")
        ]
        size = 0  # Cumulative, so that many short steps are deferred like one long step.
        for step in recorded_steps[-MAX_STEPS:]:
            size += len(step.text)
            record = (
                self._build_result_record(step) if isinstance(step, ToolResult) else self._build_message_record(step)
            )
            self._outbox.enqueue_record(record, content_size=len(step.text), defer=size > MAX_INLINE_BYTES)
        if len(recorded_steps) > MAX_STEPS:
            self._outbox.enqueue_system_event(
                "records_lost", count=len(recorded_steps) - MAX_STEPS, request_id=self.request_id
            )

    def _build_result_record(self, result: ToolResult) -> Record:
        self._recorded_results.add((result.id, len(result.text)))
        return self._create_record(
            "tool_result",
            tool_id=truncate_optional_text(result.id or (result.call.id if result.call else None)),
            tool_name=truncate_text(result.call.name) if result.call else None,
            success=None if result.failed is None else not result.failed,
            output_sha256=result.text,
            output=result.text if self.records_messages else None,
        )

    def _build_message_record(self, message: Message) -> Record:
        attachments = truncate_names(message.attachments) or None
        return self._create_record("user_message", role=message.role, attachments=attachments, content=message.text)

    async def record_context(
        self,
        calls: Sequence[ToolCall],
        history: Callable[[], Sequence[HistoryStep]],
        declared: Callable[[], DeclaredTools],
    ) -> None:
        """Records the policy's inputs for `calls`, if `audit.content` is `all`."""
        if not (self.records_messages and calls):
            return
        caller = self._caller
        items = ContextItemBuilder(self._written_items, repr((caller, self.session_id)), self._recorded_results)

        def serialize_context() -> tuple[list[str], list[bytes]]:
            steps = items.add_history(history())
            tools = items.add_tools(declared(), {call.name for call in calls})
            new_ids = list(items.new_items)[:MAX_STEPS]
            records = [
                self._create_record("context_item", item=item_id, **items.new_items[item_id]) for item_id in new_ids
            ]
            records.append(
                self._create_record("context", steps=steps, tools=tools, claims=dict(caller.claims) if caller else None)
            )
            return new_ids, [self._outbox.recorder.serialize_body(record) for record in records]

        try:
            # Serializing a long history is slow, so it must not occupy the threads that decisions wait for.
            new_ids, bodies = await asyncio.to_thread(serialize_context)
        except Exception as error:  # noqa: BLE001 - only replay needs the context, so the request continues
            structlog.get_logger().error("a call's context was not recorded", error=type(error).__name__)
            return
        if self._outbox.enqueue_serialized(bodies):
            self._written_items.add(new_ids)

    def record_assistant_message(self, text: str) -> None:
        if self.records_messages and text:
            record = self._create_record("assistant_message", content=text)
            self._outbox.enqueue_record(record, content_size=len(text), defer=len(text) > MAX_INLINE_BYTES)

    def record_redaction(self, kinds: Mapping[str, int]) -> None:
        """Records the number of redacted secrets of each kind."""
        self._outbox.enqueue_record(self._create_record("redaction", kinds=truncate_value(dict(kinds))))

    def record_partial_call(self, index: int, held_bytes: int) -> None:
        self._outbox.enqueue_record(self._create_record("partial", index=index, held_bytes=held_bytes))

    def record_done(self, stop_reason: str | None, stats: Stats) -> None:
        self._record_end("done", stop_reason, stats)

    def record_error(
        self, code: str, message: str, retryable: bool, details: dict[str, Any], stop_reason: str | None, stats: Stats
    ) -> None:
        self._record_end(
            "error",
            stop_reason,
            stats,
            code=code,
            message=self._format_message(message),
            retryable=retryable,
            details=truncate_value(details),
            released=False if self._unconfirmed_indexes else None,
            withheld=self._unconfirmed_indexes or None,
        )

    def _record_end(self, kind: str, stop_reason: str | None, stats: Stats, **fields: Any) -> None:
        if self._ended:
            return
        self._ended = True
        model = truncate_optional_text(self._model)
        record = self._create_record(
            kind,
            upstream=truncate_optional_text(self._upstream),
            api=self._api,
            stored_from=self.stored_from,
            model=model,
            stop_reason=truncate_optional_text(stop_reason),
            stats=build_stats_fields(stats, model, self._prices),
            **fields,
        )
        self._outbox.enqueue_record(record, high_priority=True)

    def _create_record(self, kind: str, /, **fields: Any) -> Record:
        caller = self._caller
        return self._outbox.recorder.create_record(
            kind,
            request_id=self.request_id,
            session_id=self.session_id,
            trace_id=self.trace_id,
            user=truncate_text(caller.user) if caller else None,
            roles=truncate_names(caller.roles) if caller else None,
            actor=truncate_text(caller.actor) if caller and caller.actor else None,
            agent=caller.agent if caller else None,
            **fields,
        )
