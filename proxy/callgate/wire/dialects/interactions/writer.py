"""Serializes Interactions events and errors for the client."""

from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.errors import ProviderError
from callgate.wire.writer import ResponseWriter


class InteractionsWriter(ResponseWriter):
    retries_by_status = True

    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (event["event_type"].encode(), data or dump_json(event))

    def build_stream_end(self) -> bytes:
        return b"event: done\ndata: [DONE]\n\n"

    def encode_error(self, proxy_error: ProxyError) -> list[bytes]:
        """Returns an `error` event. Google's SDKs yield it without raising, as for Google's own errors."""
        return [self.encode_event({"event_type": "error", **self.build_error_body(proxy_error, self.request_id)})]

    @staticmethod
    def build_error_body(proxy_error: ProxyError, request_id: str) -> Json:
        if isinstance(proxy_error, ProviderError):
            return {"error": proxy_error.error}
        return {"error": {"code": proxy_error.code, **proxy_error.to_error_fields(request_id)}}
