"""Serializes Ollama events and errors for the client."""

from callgate.errors import ProxyError
from callgate.strict_json import Json, dump_json
from callgate.wire.errors import ProviderError
from callgate.wire.fields import omit_keys, to_text
from callgate.wire.writer import ResponseWriter

# These characters are valid in JSON strings, but the Python SDK treats them as line terminators.
LINE_ENDS = {"\x85".encode(): rb"\u0085", "\u2028".encode(): rb"\u2028", "\u2029".encode(): rb"\u2029"}


class OllamaWriter(ResponseWriter):
    content_type = "application/x-ndjson"

    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        line = data or dump_json(event)
        if not line.isascii():
            for character, escape in LINE_ENDS.items():
                line = line.replace(character, escape)
        return line + b"\n"

    def build_keepalive(self) -> bytes:
        """Returns a space that prefixes the next event's line, since the SDKs fail on a blank line."""
        return b" "

    @staticmethod
    def build_error_body(proxy_error: ProxyError, request_id: str) -> Json:
        """Returns the error body. `error` is a string, so Callgate's other fields are at the top level."""
        if isinstance(proxy_error, ProviderError):
            return {"error": to_text(proxy_error.error["message"]) or proxy_error.message}
        fields = proxy_error.to_error_fields(request_id)
        return {"error": fields["message"], **omit_keys(fields, "message")}
