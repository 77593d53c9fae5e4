"""The upstream `Connection`, driven through its protocol callbacks."""

import asyncio
from unittest.mock import Mock

import httpx
import pytest

from callgate.net.transport.connection import READ_AHEAD_BYTES, Connection

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


async def create_connection_with_response(*reads):
    connection = Connection(Mock(**{"fileno.return_value": 0}))
    connection.connection_made(Mock(**{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0}))
    request_task = asyncio.create_task(connection.send_request(b"POST"))
    await asyncio.sleep(0)
    for data in reads:
        connection.data_received(data) if data else connection.eof_received()
    await request_task
    return connection


@pytest.mark.parametrize(
    ("reads", "reusable"),
    [
        ([HEAD + b"2\r\nhi\r\n0\r\n\r\n"], True),
        ([b"HTTP/1.1 103 Early Hints\r\n\r\n", b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi"], True),
        ([b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nhi"], False),
        ([b"HTTP/1.0 200 OK\r\n\r\nhi", b""], False),
        ([HEAD + b"2\r\nhi\r\n0\r\n\r\n" + HEAD + b"2\r\nno\r\n"], False),
    ],
    ids=["chunked", "interim", "close", "to the end", "a second reply"],
)
def test_connection_is_reusable_only_after_clean_keepalive_response(reads, reusable):
    async def read_response():
        connection = await create_connection_with_response(*reads)
        return connection.status, [chunk async for chunk in connection], connection.is_reusable

    assert asyncio.run(read_response()) == (200, [b"hi"], reusable)


@pytest.mark.parametrize(
    "reads",
    [[b"junk"], [HEAD + b"2\r\nhi\r\n", b""], [HEAD + b"zz\r\n"], [b"HTTP/1.1 200 OK\r\nx: " + b"x" * 300_000]],
    ids=["junk", "cut", "bad chunk", "endless head"],
)
def test_invalid_or_truncated_response_raises_read_error(reads):
    async def read_response():
        return [chunk async for chunk in await create_connection_with_response(*reads)]

    with pytest.raises(httpx.ReadError):
        asyncio.run(read_response())


def test_small_read_is_consumed_in_callback_and_large_read_is_deferred():
    async def stream_response():
        connection, sizes = await create_connection_with_response(HEAD), []
        stream_task = asyncio.create_task(connection.stream_to(lambda data: not sizes.append(len(data))))
        await asyncio.sleep(0)
        for size in (1, READ_AHEAD_BYTES):
            connection.data_received(b"%x\r\n%b\r\n" % (size, b"x" * size))
        assert (sizes, connection.transport.pause_reading.called) == ([1], True)
        connection.data_received(b"0\r\n\r\n")
        assert (await stream_task, sizes) == (False, [1, READ_AHEAD_BYTES])

    asyncio.run(stream_response())


def test_stopped_consumer_receives_no_further_chunks():
    async def stream_response():
        connection, consumed_chunks = await create_connection_with_response(HEAD), []
        stream_task = asyncio.create_task(connection.stream_to(consumed_chunks.append))
        await asyncio.sleep(0)
        connection.data_received(b"2\r\nhi\r\n")
        connection.data_received(b"4\r\nmore\r\n")
        assert (await stream_task, consumed_chunks, await anext(connection)) == (True, [b"hi"], b"more")

    asyncio.run(stream_response())


def test_chunks_before_invalid_chunk_are_delivered_before_error():
    async def stream_response():
        connection, consumed_chunks = await create_connection_with_response(HEAD), []
        stream_task = asyncio.create_task(connection.stream_to(lambda data: not consumed_chunks.append(data)))
        await asyncio.sleep(0)
        connection.data_received(b"2\r\nhi\r\nzz\r\n")
        with pytest.raises(httpx.ReadError):
            await stream_task
        assert consumed_chunks == [b"hi"]

    asyncio.run(stream_response())
