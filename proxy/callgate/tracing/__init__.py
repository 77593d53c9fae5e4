"""OpenTelemetry traces derived from audit records. The SDK is imported only if the OTEL_* variables enable tracing."""

import contextlib
import os
from collections.abc import Iterator

import structlog

from callgate.audit import AuditLog


@contextlib.contextmanager
def export_traces(audit: AuditLog) -> Iterator[None]:
    """Exports spans until the context exits.

    Platforms set the OTEL_* variables for every process, so an invalid value never stops the proxy.
    """
    with contextlib.ExitStack() as stack:
        if _is_tracing_enabled():
            try:
                _start_tracing(audit, stack)
            except ImportError:
                structlog.get_logger().warning("tracing is off: install Callgate with its `otel` extra")
            except Exception as error:  # noqa: BLE001 - the message can contain a header value, so only the type is logged
                structlog.get_logger().warning("tracing is off: check the OTEL_* variables", error=type(error).__name__)
        yield


def _is_tracing_enabled() -> bool:
    if _read_env_variable("OTEL_SDK_DISABLED") == "true":
        return False
    if exporters := _read_env_variable("OTEL_TRACES_EXPORTER"):
        names = {name.strip() for name in exporters.split(",")}
        if names - {"otlp", "none"}:  # The console exporter would corrupt an audit log on stdout.
            structlog.get_logger().warning("OTEL_TRACES_EXPORTER: only `otlp` and `none` are supported")
        return "otlp" in names
    return bool(_read_otlp_setting("ENDPOINT"))


def _start_tracing(audit: AuditLog, stack: contextlib.ExitStack) -> None:
    from callgate.tracing.export import open_tracer
    from callgate.tracing.spans import SpanBuilder

    protocol = _read_otlp_setting("PROTOCOL")
    if protocol not in ("", "http/protobuf", "grpc"):
        structlog.get_logger().warning("tracing is off: the OTLP protocol must be `http/protobuf` or `grpc`")
        return
    capture = _read_env_variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    tracer = stack.enter_context(open_tracer(over_grpc=protocol == "grpc"))
    builder = SpanBuilder(tracer, with_arguments=capture in ("true", "span_only", "span_and_event"))
    audit.subscribe_requests(builder.start_request_span)
    audit.subscribe_records(builder.observe_record)


def _read_otlp_setting(name: str) -> str:
    return _read_env_variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _read_env_variable(f"OTEL_EXPORTER_OTLP_{name}")


def _read_env_variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
