"""The SDK's export pipeline, which reads the OTEL_* variables and sends batches from a background thread."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import structlog
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import Tracer

from callgate import __version__

FLUSH_TIMEOUT_SECONDS = 2


@contextlib.contextmanager
def open_tracer(*, over_grpc: bool) -> Iterator[Tracer]:
    defaults = Resource.create({"service.name": "callgate", "service.version": __version__})
    provider = TracerProvider(resource=defaults.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(ReportingExporter(_create_otlp_exporter(over_grpc))))
    try:
        yield provider.get_tracer("callgate", __version__)
    finally:
        # The SDK waits 30 seconds for an unreachable collector, which exceeds the shutdown timeout.
        flushing = threading.Thread(target=provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(FLUSH_TIMEOUT_SECONDS)


def _create_otlp_exporter(over_grpc: bool) -> SpanExporter:
    if over_grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


class ReportingExporter(SpanExporter):
    """Logs one warning when exports start to fail, since Callgate suppresses library log messages."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter
        self._is_failing = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            failed = result is SpanExportResult.FAILURE
            if failed and not self._is_failing:
                structlog.get_logger().warning("spans are being lost: the OTLP endpoint does not take them")
            self._is_failing = failed
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()
