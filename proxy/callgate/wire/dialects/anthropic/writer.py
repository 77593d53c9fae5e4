"""Serializes Messages events and errors for the client."""

from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.errors import ProviderError
from callgate.wire.writer import ResponseWriter

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 413: "request_too_large", 503: "overloaded_error"}


class AnthropicWriter(ResponseWriter):
    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), data or dump_json(event))

    def build_keepalive(self) -> bytes:
        return self.encode_event({"type": "ping"})

    @staticmethod
    def build_error_body(proxy_error: ProxyError, request_id: str) -> Json:
        """Returns the error body. Only retryable errors use `api_error`, which Claude Code retries for minutes."""
        if isinstance(proxy_error, ProviderError):
            return {"type": "error", "error": {"type": "api_error"} | proxy_error.error}
        kind = ERROR_TYPES.get(proxy_error.status, "api_error" if proxy_error.retryable else "invalid_request_error")
        error = {"type": kind, "code": proxy_error.code, **proxy_error.to_error_fields(request_id)}
        return {"type": "error", "error": error}
