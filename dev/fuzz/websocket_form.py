"""Adapts the Responses WebSocket dialect to the byte-stream interface that the fuzzer tests."""

import dataclasses
from collections.abc import Iterator

from websockets.frames import Frame as SocketFrame
from websockets.frames import Opcode
from websockets.protocol import Side

from callgate.net.websocket import WebSocketEndpoint
from callgate.strict_json import Json, MalformedInputError
from callgate.wire.dialects.responses.websocket import RESPONSES_OVER_WEBSOCKET
from callgate.wire.dialects.responses.websocket.framing import MessageFramer, TurnWriter, split_messages
from callgate.wire.framing import Frame


def encode_text_frames(messages: list[bytes]) -> bytes:
    return b"".join(SocketFrame(Opcode.TEXT, message).serialize(mask=False) for message in messages)


class WebSocketFramer(MessageFramer):
    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._end = WebSocketEndpoint(Side.CLIENT, lambda _: None, limit)

    def feed_bytes(self, data: bytes) -> Iterator[Frame]:
        for message in self._end.feed_bytes(data):
            yield from super().feed_bytes(message)
        if not self._end.is_open:
            raise MalformedInputError("a broken WebSocket frame")


class WebSocketWriter(TurnWriter):
    def _encode_frame(self, event: Json, data: bytes | None) -> bytes:
        messages = split_messages(super()._encode_frame(event, data))
        assert len(messages) == 1
        return encode_text_frames(messages)


DIALECT = dataclasses.replace(RESPONSES_OVER_WEBSOCKET, framer=WebSocketFramer, writer=WebSocketWriter, deltas=None)
