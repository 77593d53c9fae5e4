"""A per-request timer that handles disconnects, timeouts, keep-alives and progress records."""

import asyncio
from types import TracebackType
from typing import Self

from callgate.errors import ProxyError
from callgate.relay.base import RequestHandler
from callgate.relay.deadlines import Deadlines
from callgate.relay.downstream import Downstream, build_disconnect_error

TIMER_SLACK_SECONDS = 0.001  # A timer can fire this much early, which would cause a spurious wakeup.


class Watchdog:
    """Cancels the body of its `async with` block when interrupted, and raises the interrupting ProxyError."""

    def __init__(self, downstream: Downstream, deadlines: Deadlines) -> None:
        self._downstream = downstream
        self._deadlines = deadlines
        self._scope = asyncio.timeout(None)
        self._active = False
        self._timer: asyncio.TimerHandle | None = None
        self._flush_task: asyncio.Task[None] | None = None
        self._error: ProxyError | None = None

    async def __aenter__(self) -> Self:
        await self._scope.__aenter__()
        self._active = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._active = False
        self._downstream.disconnected.remove_done_callback(self._handle_disconnect)
        if self._timer:
            self._timer.cancel()
        if self._flush_task:
            self._flush_task.cancel()
            self._flush_task = None
        try:
            await self._scope.__aexit__(kind, error, trace)
        except TimeoutError:
            raise self._error or build_disconnect_error() from None
        finally:
            self._error = None  # Its traceback would retain the whole request.

    def start_timer(self, relay: RequestHandler) -> None:
        """Starts the timer. Until the request body is read, its reader handles timeouts and disconnects."""
        self._downstream.disconnected.add_done_callback(self._handle_disconnect)
        self._schedule_check(relay)

    def interrupt_request(self, proxy_error: ProxyError) -> None:
        if self._active and not self._error:
            self._error = proxy_error
            self._scope.reschedule(0)

    def _handle_disconnect(self, _disconnected: asyncio.Future[None]) -> None:
        self.interrupt_request(build_disconnect_error())

    def _schedule_check(self, relay: RequestHandler) -> None:
        seconds = self._deadlines.get_sleep_seconds() + TIMER_SLACK_SECONDS
        self._timer = asyncio.get_running_loop().call_later(
            seconds, self._check_deadlines, relay, self._deadlines.clock()
        )

    def _check_deadlines(self, relay: RequestHandler, slept_at: float) -> None:
        relay.sync_deadlines()
        self._deadlines.exclude_pause(self._deadlines.clock() - slept_at)
        if proxy_error := self._deadlines.get_timeout_error():
            self.interrupt_request(proxy_error)
            return
        if self._deadlines.poll_progress():
            relay.report_progress()
        # A client with unread bytes needs no keep-alive.
        if self._deadlines.poll_keepalive() and not self._downstream.has_backpressure:
            self._downstream.send_bytes(relay.build_keepalive())
            self._flush_task = asyncio.create_task(self._downstream.flush_queue())
        self._schedule_check(relay)
