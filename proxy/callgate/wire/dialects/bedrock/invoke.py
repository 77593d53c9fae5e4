"""InvokeModel for Anthropic models: the Messages API, with each event wrapped in a binary `chunk` message."""

import base64
import binascii
import re

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError, dump_json, parse_object
from callgate.wire.coalescing.deltas import DeltaSpec
from callgate.wire.dialects.anthropic.deltas import find_fragment
from callgate.wire.dialects.anthropic.reader import AnthropicReader
from callgate.wire.dialects.anthropic.request import AnthropicRequest
from callgate.wire.dialects.anthropic.writer import AnthropicWriter
from callgate.wire.dialects.bedrock.eventstream import BedrockStreamError, decode_event_message, encode_event_message
from callgate.wire.dialects.bedrock.routes import get_model_id, get_response_format
from callgate.wire.dialects.bedrock.writer import BedrockWriter
from callgate.wire.errors import ProviderError
from callgate.wire.fields import get_string
from callgate.wire.request import RequestTarget, ResponseFormat

# The base64 is validated when it is decoded. `p` is padding.
_CHUNK = re.compile(rb'\{"bytes": ?"([^"]*+)"(?:, ?"p": ?"[a-zA-Z0-9]*+")?\}')


class InvokeRequest(AnthropicRequest):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        if not ("anthropic_version" in body and "messages" in body):
            message = (
                "InvokeModel is gated only in the format of Anthropic's Messages, and this request lacks "
                "`anthropic_version` or `messages`. Use Converse, or name a model without tools by its id."
            )
            raise ProxyError("route_refused", message)
        super().__init__(target, data, body)
        self.model = get_model_id(target)

    def read_response_format(self, body: Json) -> ResponseFormat:
        return get_response_format(self.target)


class InvokeReader(AnthropicReader):
    def decode_frame(self, kind: bytes, data: bytes) -> Json | None:
        event = parse_object(data)
        if not self.streamed:
            # An ARN can refer to another vendor's model, whose calls this reader would not detect.
            if event.get("type") not in ("message", "error"):
                raise MalformedInputError("a reply that is not a message of Anthropic's")
            return event
        if kind != b"chunk":
            return None
        encoded = get_string(event, "bytes")
        try:
            decoded = base64.b64decode(encoded, validate=True)
        except ValueError:
            raise MalformedInputError("a chunk that is not base64") from None
        return parse_object(decoded)


class InvokeWriter(BedrockWriter):
    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        """Returns the chunk message. `data` is the provider's original chunk, including its length-hiding padding."""
        return encode_event_message(b"chunk", data or b'{"bytes":"%b"}' % base64.b64encode(dump_json(event)))

    def build_keepalive(self) -> bytes:
        return self.encode_event({"type": "ping"})

    def encode_error(self, proxy_error: ProxyError) -> list[bytes]:
        if isinstance(proxy_error, ProviderError) and not isinstance(proxy_error, BedrockStreamError):
            # The model's error arrived in a chunk, and the client derives retryability from its type.
            return [self.encode_event(AnthropicWriter.build_error_body(proxy_error, self.request_id))]
        return super().encode_error(proxy_error)


def _decode_chunk(message: bytes) -> bytes:
    chunk = _CHUNK.fullmatch(decode_event_message(b"chunk", message))
    try:
        return binascii.a2b_base64(chunk[1], strict_mode=True) if chunk else b""
    except binascii.Error:
        return b""


INVOKE_DELTAS = DeltaSpec(find_fragment, decode_message=_decode_chunk)
