"""`ClientSocket` over a mock transport."""

from unittest.mock import Mock, call

import pytest

from callgate.net.client_socket import ClientSocket

pytestmark = pytest.mark.anyio


async def test_writes_are_coalesced_only_inside_context_manager():
    transport = Mock()
    socket = ClientSocket(transport, 1, bool)
    with socket.coalesce_writes():
        socket.write(b"head")
        socket.write(b"body")
    with socket.coalesce_writes():
        pass
    socket.write(b"more")
    assert transport.write.mock_calls == [call(b"headbody"), call(b"more")]
