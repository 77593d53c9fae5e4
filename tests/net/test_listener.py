import asyncio
import contextlib
import socket

import uvloop
from starlette.responses import PlainTextResponse

from callgate.config.units import Address
from callgate.net.listener import Listener

CLIENT_COUNT = 90


def test_simultaneous_connections_are_accepted_in_batches():
    served = []

    async def handle_request(scope, receive, send):
        await PlainTextResponse("hello")(scope, receive, send)
        served.append(scope["client"])

    async def count_loop_iterations(stack):
        listener = Listener(Address("127.0.0.1", 0), "")
        async with listener.serve_app(handle_request, 10), asyncio.timeout(10):
            clients = [stack.enter_context(socket.create_connection(listener.address)) for _ in range(CLIENT_COUNT)]
            for client in clients:
                client.sendall(b"GET / HTTP/1.1\r\nhost: here\r\n\r\n")
            iteration_count = 0
            while len(served) < CLIENT_COUNT:
                iteration_count += 1
                await asyncio.sleep(0)
            assert set(served) == {client.getsockname() for client in clients}
            assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}
            return iteration_count

    with contextlib.ExitStack() as stack:
        assert uvloop.run(count_loop_iterations(stack)) < CLIENT_COUNT / 3
