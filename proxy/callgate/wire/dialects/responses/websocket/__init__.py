"""Responses over a WebSocket. The events equal those of an HTTP stream, so the reader is shared.

A turn is one `response.create` and its response events. A lane is the sequence of turns that share a `stream_id`. The
provider stores each lane's latest response, so a turn sends only new input.
"""

import dataclasses

from callgate.wire.dialects.responses import RESPONSES
from callgate.wire.dialects.responses.websocket.framing import MessageFramer, TurnWriter
from callgate.wire.dialects.responses.websocket.request import TurnRequest
from callgate.wire.dialects.responses.websocket.retry import WebSocketAccumulator, WebSocketMerger

RESPONSES_OVER_WEBSOCKET = dataclasses.replace(
    RESPONSES,
    request=TurnRequest,
    writer=TurnWriter,
    accumulator=WebSocketAccumulator,
    merger=WebSocketMerger,
    framer=MessageFramer,
)
