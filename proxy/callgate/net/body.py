"""Reads an HTTP body with a size limit."""

from collections.abc import AsyncIterable


class BodyTooLargeError(Exception):
    def __init__(self, prefix: bytes) -> None:
        super().__init__("the body is over its limit")
        self.prefix = prefix
        """The first `limit` bytes of the body."""


async def read_body(chunks: AsyncIterable[bytes], limit: int) -> bytes:
    """Returns the concatenated `chunks`. Raises BodyTooLargeError as soon as they exceed `limit` bytes."""
    received_chunks = []
    size = 0
    async for chunk in chunks:
        received_chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            raise BodyTooLargeError(b"".join(received_chunks)[:limit])
    return b"".join(received_chunks)
