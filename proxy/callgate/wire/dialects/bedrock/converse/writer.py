"""Serializes ConverseStream events for the client."""

from callgate.strict_json import Json, dump_json
from callgate.wire.dialects.bedrock.eventstream import encode_event_message
from callgate.wire.dialects.bedrock.writer import BedrockWriter


class ConverseWriter(BedrockWriter):
    def encode_event(self, event: Json, data: bytes | None = None) -> bytes:
        ((name, payload),) = event.items()
        return encode_event_message(name.encode(), data or dump_json(payload))

    def build_keepalive(self) -> bytes:
        """Returns an event of unknown type, which AWS's SDKs must ignore. The format has no comments."""
        return self.encode_event({"keepAlive": {}})
