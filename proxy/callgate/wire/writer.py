"""The base class that serializes a dialect's events and errors for the client."""

from abc import ABC, abstractmethod

from callgate.errors import ProxyError
from callgate.strict_json import Json
from callgate.wire.request import Request


class ResponseWriter(ABC):
    """Serializes one client stream, which may span several provider responses."""

    content_type = "text/event-stream; charset=utf-8"
    retries_by_status = False
    """Whether the API's SDKs ignore `x-should-retry` and retry every 5xx status."""

    def __init__(self, request: Request, request_id: str) -> None:
        self.request_id = request_id

    @abstractmethod
    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        """Returns the frame for `event`. `data` is the provider's original bytes, if the event is unchanged."""

    @property
    def is_stateless(self) -> bool:
        """Whether the frames of the next unchanged events depend only on those events, as coalescing requires."""
        return True

    def build_keepalive(self) -> bytes:
        return b": keep-alive\n\n"

    def build_stream_end(self) -> bytes:
        return b""

    def encode_error(self, proxy_error: ProxyError) -> list[bytes]:
        """Returns the frames that make the dialect's SDKs raise. The relay pauses between the list's entries."""
        return [self.encode_event(self.build_error_body(proxy_error, self.request_id))]

    @classmethod
    def get_error_status(cls, proxy_error: ProxyError) -> int:
        """Returns the HTTP status for an error of Callgate's own."""
        needs_client_error = cls.retries_by_status and proxy_error.status >= 500 and not proxy_error.retryable
        return 400 if needs_client_error else proxy_error.status

    @staticmethod
    @abstractmethod
    def build_error_body(proxy_error: ProxyError, request_id: str) -> Json: ...
