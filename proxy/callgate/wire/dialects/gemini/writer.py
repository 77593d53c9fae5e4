"""Serializes generateContent events and errors for the client."""

from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.errors import ProviderError
from callgate.wire.request import Request
from callgate.wire.writer import ResponseWriter

STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 504: "DEADLINE_EXCEEDED"}
CHECKPOINT_KEY = b'"continuationToken"'


class GeminiWriter(ResponseWriter):
    """Writes server-sent events or one JSON array, as the client requested."""

    retries_by_status = True

    def __init__(self, request: Request, request_id: str) -> None:
        super().__init__(request, request_id)
        self._array = request.response_format == "array"
        self._opened = False  # True after the array's `[` or an event's `data: ` was sent.
        self._empty = True
        self._has_checkpoint = CHECKPOINT_KEY in request.data
        if self._array:
            self.content_type = "application/json; charset=utf-8"

    def _build_frame_prefix(self) -> bytes:
        if self._opened:
            return b""
        self._opened = True
        return b"[" if self._array else b"data: "

    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        opening = self._build_frame_prefix()
        data = data or dump_json(event)
        if CHECKPOINT_KEY in data:
            self._has_checkpoint = True
        if self._array:
            comma = b"" if self._empty else b",\n"
            self._empty = False
            return opening + comma + data
        self._opened = False
        return opening + data + b"\n\n"

    @property
    def is_stateless(self) -> bool:
        return not self._opened

    def build_keepalive(self) -> bytes:
        """Returns padding for the next event's line, since Google's SDKs fail on comments and empty events."""
        return self._build_frame_prefix() + b" "

    def build_stream_end(self) -> bytes:
        return self._build_frame_prefix() + b"]" if self._array else b""

    def encode_error(self, proxy_error: ProxyError) -> list[bytes]:
        """Returns the error event, then bare JSON: Gemini CLI's older SDK detects only that, in a separate read."""
        body = self.build_error_body(proxy_error, self.request_id)
        frames = b""
        if self._has_checkpoint and not (proxy_error.retryable or isinstance(proxy_error, ProviderError)):
            # After a checkpoint, google-genai suppresses an error and resumes, unless a finish reason precedes it.
            frames = self.encode_event({"candidates": [{"index": 0, "finishReason": "OTHER"}]})
        frames += self.encode_event(body)
        return [frames + self.build_stream_end()] if self._array else [frames, dump_json(body)]

    @staticmethod
    def build_error_body(proxy_error: ProxyError, request_id: str) -> Json:
        if isinstance(proxy_error, ProviderError):
            code = proxy_error.status if proxy_error.status >= 400 else 502
            return {"error": {"code": code, "status": "UNKNOWN"} | proxy_error.error}
        status = STATUSES.get(proxy_error.status, "UNAVAILABLE" if proxy_error.retryable else "INVALID_ARGUMENT")
        code = GeminiWriter.get_error_status(proxy_error)
        return {"error": {"code": code, "status": status, **proxy_error.to_error_fields(request_id)}}
