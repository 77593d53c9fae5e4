"""Adapts a stored response to the relay, which reads it like a provider's."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable
from typing import Self

from callgate.relay.prompt import run_in_thread_if_large
from callgate.relay.request import AdmittedRequest


class ReplayedResponse:
    """A `ProviderResponse` whose body is `chunks`."""

    status = 200
    content_length = 0

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)

    @property
    def body(self) -> Self:
        return self

    async def stream_to(self, consumer: Callable[[bytes], bool]) -> bool:
        for chunk in self._chunks:
            if not consumer(chunk):
                return True
            await asyncio.sleep(0)  # Parsing megabytes at once would stall other streams.
        return False


async def describe_request(request: AdmittedRequest, body: bytes) -> list[object]:
    """Returns JSON values that are equal for identical requests. Headers are omitted, since retries change some."""
    body_digest = await run_in_thread_if_large(len(body), lambda: hashlib.sha256(body).hexdigest())
    target = request.route.target
    return [request.provider.name, target.method, target.path, target.query, body_digest]
