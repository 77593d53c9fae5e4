"""Serializes Chat Completions events and errors for the client."""

from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.errors import ProviderError
from callgate.wire.writer import ResponseWriter

ERROR_TYPES = {401: "authentication_error", 403: "permission_error"}


class ChatWriter(ResponseWriter):
    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        return b"data: " + (data or dump_json(event)) + b"\n\n"

    def build_stream_end(self) -> bytes:
        return b"data: [DONE]\n\n"

    @staticmethod
    def build_error_body(proxy_error: ProxyError, request_id: str) -> Json:
        if isinstance(proxy_error, ProviderError):
            return {"error": proxy_error.error}
        kind = ERROR_TYPES.get(proxy_error.status, "server_error" if proxy_error.retryable else "invalid_request_error")
        fields = proxy_error.to_error_fields(request_id)
        return {"error": {**fields, "type": kind, "code": proxy_error.code, "param": None}}
