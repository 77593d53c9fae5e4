"""The subscribers of one store, and the one task that receives messages for all of them."""

import asyncio
from collections.abc import Callable, Coroutine

type Subscriber = Callable[[bytes | None], object]


class Subscriptions:
    """Schedules each callback on the event loop, so one that raises affects neither the others nor the receiver."""

    def __init__(self, receive_messages: Callable[[], Coroutine[None, None, None]] | None = None) -> None:
        self._receive_messages = receive_messages
        self._receiver: asyncio.Task[None] | None = None
        self._subscribers: dict[str, list[Subscriber]] = {}

    def add(self, channel: str, callback: Subscriber) -> None:
        self._subscribers.setdefault(channel, []).append(callback)
        if self._receive_messages and not self._receiver:
            self._receiver = asyncio.create_task(self._receive_messages())

    def dispatch_message(self, channel: str, message: bytes | None) -> None:
        for callback in self._subscribers.get(channel, ()):
            asyncio.get_running_loop().call_soon(callback, message)

    def report_gap(self) -> None:
        """Tells every subscriber that messages may have been lost."""
        for channel in self._subscribers:
            self.dispatch_message(channel, None)

    async def aclose(self) -> None:
        if self._receiver:
            self._receiver.cancel()
            await asyncio.wait([self._receiver])
