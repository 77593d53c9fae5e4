"""The store's availability, for metrics and the log."""

import structlog

log = structlog.get_logger()


class StoreUnavailableError(Exception):
    """The store is unreachable, slow or full. The caller must fail closed."""


class StoreHealth:
    def __init__(self) -> None:
        self.available = True
        """False from a failed operation until one succeeds."""
        self.failure_count = 0
        self._last_cause = ""

    def record_failure(self, cause: str) -> StoreUnavailableError:
        """Counts a failed operation, logs `cause` if it is new, and returns the error to raise."""
        if self.available or cause != self._last_cause:
            log.error("store unavailable; calls that need it are withheld", cause=cause)
        self.available = False
        self._last_cause = cause
        self.failure_count += 1
        return StoreUnavailableError("the store is unavailable")

    def record_success(self) -> None:
        if not self.available:
            log.info("store available again")
        self.available = True
