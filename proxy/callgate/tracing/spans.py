"""Creates a span per request, with a child span for each decision and each approval wait."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from callgate.audit import RequestLog
from callgate.audit.records import Record
from callgate.tracing import attributes


@dataclass(frozen=True, slots=True)
class TracedRequest:
    log: RequestLog
    span: Span
    start_ns: int


class SpanBuilder:
    """Ends each request span on its `done` or `error` record, one of which every request produces."""

    def __init__(self, tracer: Tracer, *, with_arguments: bool) -> None:
        self._tracer = tracer
        self._with_arguments = with_arguments
        self._open: dict[str, TracedRequest] = {}

    def start_request_span(self, log: RequestLog, headers: Mapping[str, str]) -> None:
        now = time.time_ns()
        caller = propagate.extract(headers, Context())
        span = self._tracer.start_span("request", caller, SpanKind.SERVER, start_time=now)
        if span.is_recording():
            self._open[log.request_id] = TracedRequest(log, span, now)

    def observe_record(self, record: Record) -> None:
        request = self._open.get(record.get("request_id", ""))
        if request is None:
            return
        if record["type"] == "tool_use":
            self._add_decision_span(request, record)
        elif record["type"] in ("done", "error"):
            del self._open[record["request_id"]]
            self._end_request_span(request, record)

    def _add_decision_span(self, request: TracedRequest, record: Record) -> None:
        """Adds a span that covers the time for which the call was buffered."""
        now = time.time_ns()
        wait_start_ns = request.log.approval_wait_starts.get(record.get("question", ""))
        held_ns = int(record.get("held_ms", 0) * 1e6)
        began_ns = max(request.start_ns, min(now - held_ns, wait_start_ns or now))
        values = attributes.build_decision_attributes(record, with_arguments=self._with_arguments)
        tool = values["gen_ai.tool.name"]
        parent = set_span_in_context(request.span)
        decision = self._tracer.start_span(f"decide {tool}", parent, attributes=values, start_time=began_ns)
        if wait_start_ns:
            parent = set_span_in_context(decision)
            values = attributes.build_approval_attributes(record)
            wait = self._tracer.start_span(
                f"await_approval {tool}", parent, attributes=values, start_time=wait_start_ns
            )
            wait.end(now)
        decision.end(now)

    def _end_request_span(self, request: TracedRequest, record: Record) -> None:
        span = request.span
        values = attributes.build_request_attributes(record, request.log.requested_model)
        span.set_attributes(values)
        if operation := values.get("gen_ai.operation.name"):
            span.update_name(f"{operation} {values.get('gen_ai.request.model', '')}".strip())
        if record["type"] == "error":
            span.set_status(StatusCode.ERROR, record["message"])
        span.end()
