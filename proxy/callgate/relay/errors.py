"""Sends an error to the client: as an HTTP status before the response starts, and as a stream event after."""

import asyncio
import traceback

import structlog

from callgate.errors import ProxyError
from callgate.net.transport import RawHeaders
from callgate.relay.downstream import Downstream
from callgate.strict_json import dump_json
from callgate.wire.dialect import Dialect
from callgate.wire.errors import ProviderError
from callgate.wire.writer import ResponseWriter

PAUSE_SECONDS = 0.2  # Long enough for a client to receive two writes as separate reads.
HEADERS_BY_STATUS = {401: {b"www-authenticate": b"Bearer"}, 503: {b"retry-after": b"1"}}


def report_internal_error(error: BaseException, request_id: str) -> ProxyError:
    """Logs the exception's type and location, but not its message, which can contain a key or an argument."""
    locations = [f"{frame.name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-6:]]
    structlog.get_logger().error("internal error", request_id=request_id, error=type(error).__name__, at=locations)
    return ProxyError("internal_error", "An internal error ended the request.")


async def send_error_event(downstream: Downstream, error: ProxyError, writer: ResponseWriter) -> None:
    *earlier, last = writer.encode_error(error)
    for frames in earlier:
        downstream.send_bytes(frames)
        await downstream.flush_queue()
        await asyncio.sleep(PAUSE_SECONDS)
    await downstream.finish_response(last)


async def send_error_status(
    downstream: Downstream, error: ProxyError, dialect: Dialect, request_id: str, provider_headers: RawHeaders
) -> None:
    callgate_headers = {b"content-type": b"application/json"}
    if isinstance(error, ProviderError):
        status, body = error.status, error.body
    else:
        status = dialect.writer.get_error_status(error)
        body = dialect.writer.build_error_body(error, request_id)
        callgate_headers[b"x-should-retry"] = b"true" if error.retryable else b"false"
        callgate_headers |= HEADERS_BY_STATUS.get(error.status, {})
    forwarded_headers = [(name, value) for name, value in provider_headers if name not in callgate_headers]
    downstream.set_head(status, [*forwarded_headers, *callgate_headers.items()])
    await downstream.finish_response(dump_json(body))
