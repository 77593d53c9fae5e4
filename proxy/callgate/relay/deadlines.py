"""Tracks a request's timeouts, and when a keep-alive or progress record is due.

The relay updates timestamps and the watchdog polls them, so an event costs one clock read and no timer.
"""

import math
from collections.abc import Callable

from callgate.config.limits import Limits
from callgate.errors import ProxyError

Clock = Callable[[], float]
NEVER = math.inf


class Deadlines:
    def __init__(self, limits: Limits, clock: Clock) -> None:
        self._idle = limits.idle
        self._keepalive = limits.keepalive
        self._progress = limits.progress
        self.clock = clock
        self._total_at = clock() + limits.total
        # Each is NEVER while its timer is stopped.
        self._provider_idle_since = NEVER
        self._client_idle_since = NEVER
        self._progress_at = NEVER
        self._holding_since: float | None = None

    # Updates from the relay

    def start_idle_timer(self) -> None:
        """Restarts the `limits.idle` timer."""
        self._provider_idle_since = self.clock()

    def record_provider_activity(self, timestamp: float, *, was_forwarded: bool) -> None:
        """Restarts the `limits.idle` timer and, if `was_forwarded`, the keep-alive timer."""
        self._provider_idle_since = timestamp
        if was_forwarded and self._client_idle_since != NEVER:
            self._client_idle_since = timestamp

    def stop_idle_timer(self) -> None:
        """Stops the `limits.idle` timer, which excludes time spent on a slow client or on authorization."""
        self._provider_idle_since = NEVER

    def disable_timeouts(self) -> None:
        """Exempts a subscription, which has no end and can be silent, from `limits.total` and `limits.idle`."""
        self._total_at = self._idle = NEVER

    def start_keepalives(self) -> None:
        """Starts the keep-alive timer, unless it is already running from an earlier attempt."""
        self._client_idle_since = min(self._client_idle_since, self.clock())

    def record_client_write(self) -> None:
        if self._client_idle_since != NEVER:
            self._client_idle_since = self.clock()

    def start_hold_timer(self) -> None:
        """Starts the hold and progress timers at the response's first tool call. Later calls have no effect."""
        if self._holding_since is None:
            self._holding_since = self.clock()
            self._progress_at = self._holding_since + self._progress

    def stop_progress_timer(self) -> None:
        self._progress_at = NEVER

    def stop_hold_timer(self) -> None:
        self._holding_since = None
        self.stop_progress_timer()

    def get_held_ms(self) -> float | None:
        if self._holding_since is None:
            return None
        return (self.clock() - self._holding_since) * 1000

    # Queries from the watchdog

    @property
    def _idle_at(self) -> float:
        return self._provider_idle_since + self._idle

    @property
    def _keepalive_at(self) -> float:
        return self._client_idle_since + self._keepalive

    def exclude_pause(self, slept_seconds: float) -> None:
        """Restarts `limits.idle` if `slept_seconds` shows that the process or its event loop was paused.

        The watchdog sleeps for at most a quarter of `limits.idle`. After a much longer sleep, the provider's data may
        be unread in the socket, or the request may not have been sent yet.
        """
        if slept_seconds > self._idle / 2 and self._provider_idle_since != NEVER:
            self.start_idle_timer()

    def get_timeout_error(self) -> ProxyError | None:
        now = self.clock()
        if now >= self._total_at:
            return ProxyError("upstream_timeout", "The request exceeded `limits.total`.", limit="total")
        if now >= self._idle_at:
            return ProxyError("upstream_timeout", "The provider sent no data within `limits.idle`.", limit="idle")
        return None

    def poll_keepalive(self) -> bool:
        """Returns whether a keep-alive is due, and if so schedules the next."""
        if self.clock() < self._keepalive_at:
            return False
        self.record_client_write()
        return True

    def poll_progress(self) -> bool:
        """Returns whether a progress record is due, and if so schedules the next."""
        now = self.clock()
        if now < self._progress_at:
            return False
        self._progress_at = now + self._progress
        return True

    def get_sleep_seconds(self) -> float:
        """Returns the watchdog's sleep time. It is capped at the shortest interval, as new deadlines do not wake it."""
        next_at = min(self._total_at, self._idle_at, self._keepalive_at, self._progress_at)
        until_first_progress = self._progress if self._holding_since is None else NEVER
        return min(next_at - self.clock(), self._idle / 4, self._keepalive, until_first_progress)
