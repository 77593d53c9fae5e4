"""Serializes Responses events and errors for the client."""

from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.dialects.chat.writer import ChatWriter
from callgate.wire.dialects.responses.reader import RESPONSE_EVENTS
from callgate.wire.errors import ProviderError
from callgate.wire.fields import coerce_object
from callgate.wire.request import Request
from callgate.wire.writer import ResponseWriter


class ResponsesWriter(ResponseWriter):
    build_error_body = staticmethod(ChatWriter.build_error_body)

    def __init__(self, request: Request, request_id: str) -> None:
        super().__init__(request, request_id)
        self._response: Json = {}
        self._created = False
        self._sequence = -1
        self._edited = False

    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        """Keeps the provider's sequence numbers, which resumption needs, and increases one only to preserve order."""
        self._edited = self._edited or data is None
        number = event.get("sequence_number")
        if self._edited and not (type(number) is int and number > self._sequence):
            number = self._sequence + 1
            event = event | {"sequence_number": number}
            data = None
        if type(number) is int:
            self._sequence = number
        if event["type"] in RESPONSE_EVENTS:
            response = coerce_object(event.get("response"))
            self._response = {key: response[key] for key in ("id", "created_at", "model") if key in response}
            self._created = self._created or event["type"] == "response.created"
        return self._encode_frame(event, data)

    def _encode_frame(self, event: Json, data: bytes | None) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), data or dump_json(event))

    @property
    def is_stateless(self) -> bool:
        return not self._edited

    def build_keepalive(self) -> bytes:
        """Returns an event, as Codex's idle timer ignores comments. The SDKs reject any before `response.created`."""
        return b'event: keepalive\ndata: {"type":"keepalive"}\n\n' if self._created else super().build_keepalive()

    def encode_error(self, proxy_error: ProxyError) -> list[bytes]:
        events = (build_error_event(proxy_error, self.request_id), self._build_failed_event(proxy_error))
        return [b"".join(map(self.encode_event, events))]

    def _build_failed_event(self, proxy_error: ProxyError) -> Json:
        error = build_error_event(proxy_error, self.request_id)["error"]
        failed: Json = {"id": f"resp_{self.request_id}", **self._response, "object": "response", "status": "failed"}
        return {"type": "response.failed", "response": {**failed, "output": [], "error": error}}


def build_error_event(proxy_error: ProxyError, request_id: str) -> Json:
    """Returns an event whose `error` the SDKs raise. Codex and opencode retry all but `invalid_prompt`."""
    error = ChatWriter.build_error_body(proxy_error, request_id)["error"]
    flat = {"type": "error", "code": error.get("code"), "message": error["message"], "param": error.get("param")}
    if not (proxy_error.retryable or isinstance(proxy_error, ProviderError)):
        error = error | {"code": "invalid_prompt"}
    return flat | {"error": error}
