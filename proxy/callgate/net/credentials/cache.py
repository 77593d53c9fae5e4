"""Caches and refreshes an expiring credential from a cloud library."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import httpx
import structlog

from callgate.errors import ProxyError

# Each library refreshes minutes before expiry, so a snapshot stays valid for longer than this.
REUSE_SECONDS = 30
REFRESH_TIMEOUT_SECONDS = 30

SecretsListener = Callable[[Iterable[str]], None]


@dataclass(frozen=True, slots=True, repr=False)
class CredentialSnapshot:
    """The value of a credential at one point in time."""

    apply: Callable[[httpx.Request], None]
    secrets: Sequence[str | None]


class CloudCredential(Protocol):
    def fetch_snapshot(self) -> CredentialSnapshot:
        """Returns the current credential. May block, so it runs in a worker thread, one call at a time."""

    def clear_cache(self) -> None:
        """Makes the next snapshot resolve the credential again, without the library's cached token."""


class CredentialCache:
    def __init__(self, upstream: str, source: CloudCredential, on_secrets: SecretsListener) -> None:
        self.secrets: tuple[str, ...] = ()
        """The secrets of the last two snapshots: an in-flight request may use the earlier one."""
        self._upstream = upstream
        self._source = source
        self._on_secrets = on_secrets
        self._latest_secrets: tuple[str, ...] = ()
        self._snapshot: CredentialSnapshot | None = None
        self._fetched_at = 0.0
        self._refresh_task: asyncio.Task[CredentialSnapshot | str] | None = None
        self._is_cache_invalid = False
        self._invalidated_at = -math.inf

    def invalidate_snapshot(self) -> None:
        """Discards a credential that the provider rejected.

        Renewal is immediate at most once per REUSE_SECONDS, so repeated rejections cannot flood the token endpoint.
        """
        self._is_cache_invalid = True
        if time.monotonic() - self._invalidated_at >= REUSE_SECONDS:
            self._invalidated_at = time.monotonic()
            self._snapshot = None

    async def get_snapshot(self) -> CredentialSnapshot:
        """Returns a valid snapshot. Concurrent callers share one refresh, which survives their cancellation."""
        if self._snapshot and time.time() - REUSE_SECONDS < self._fetched_at <= time.time():
            return self._snapshot
        if self._refresh_task is None or self._refresh_task.done():
            self._refresh_task = asyncio.create_task(self._refresh_snapshot())
        outcome: CredentialSnapshot | str = "timeout"
        with contextlib.suppress(TimeoutError):
            outcome = await asyncio.wait_for(asyncio.shield(self._refresh_task), REFRESH_TIMEOUT_SECONDS)
        if isinstance(outcome, str):
            message = f"Callgate could not get its credentials for the upstream `{self._upstream}` ({outcome})."
            raise ProxyError("credentials_unavailable", message)
        return outcome

    async def _refresh_snapshot(self) -> CredentialSnapshot | str:
        """Returns a new snapshot, or the exception's class name: its message may contain a secret."""
        if self._is_cache_invalid:
            self._is_cache_invalid = False
            self._source.clear_cache()
        try:
            snapshot = await asyncio.to_thread(self._source.fetch_snapshot)
        except Exception as error:  # noqa: BLE001 - the libraries have no common exception type
            self._is_cache_invalid = True  # An assumed role's source keys may have been rotated.
            cause = type(error).__name__
            structlog.get_logger().error("no credentials for an upstream", upstream=self._upstream, error=cause)
            return cause
        secrets = tuple(filter(None, snapshot.secrets))
        self._on_secrets(secrets)
        self.secrets = (*self._latest_secrets, *secrets)
        self._latest_secrets = secrets
        self._snapshot = snapshot
        self._fetched_at = time.time()  # Wall-clock time: the monotonic clock stops during system suspend.
        return snapshot
