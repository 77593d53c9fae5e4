"""Forwarding of heartbeats between the two WebSockets of a relayed connection."""

import pytest
from websockets.frames import Frame, Opcode
from websockets.protocol import Side

from callgate.net.websocket import WebSocketEndpoint


@pytest.mark.parametrize("opcode", [Opcode.PING, Opcode.PONG])
def test_heartbeat_is_forwarded_with_at_most_one_unanswered_ping(opcode):
    to_client, to_provider = [], []
    client = WebSocketEndpoint(Side.SERVER, to_client.append, 100)
    provider = WebSocketEndpoint(Side.CLIENT, to_provider.append, 100)
    client.on_heartbeat, provider.on_heartbeat = provider.send_ping, client.send_ping
    heartbeat = Frame(opcode, b"").serialize(mask=True)

    assert client.feed_bytes(heartbeat * 3) == []
    assert [data[0] for data in to_provider] == [0x80 | Opcode.PING]
    provider.feed_bytes(Frame(Opcode.PONG, b"").serialize(mask=False))
    client.feed_bytes(heartbeat)
    assert len(to_provider) == 2
    assert all(data[0] == 0x80 | Opcode.PONG for data in to_client)
