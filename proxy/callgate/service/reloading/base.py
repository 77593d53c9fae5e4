"""The base class for reloading files on request or on change."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from callgate.audit import AuditLog
from callgate.errors import UserError

POLL_SECONDS = 0.5

Fingerprint = list[tuple[int, ...]]


class Reloader[Loaded](ABC):
    """A failed load is reported, and the previously loaded value stays active."""

    SUBJECT: str
    """What is reloaded, as the admin API names it."""
    agent: str | None = None

    def __init__(self) -> None:
        """A subclass calls this last, when `_get_files` is usable."""
        self._wakeup = asyncio.Event()
        self._is_requested = False
        self._rejection_cause: str | None = None
        self._loaded_fingerprint = self._compute_fingerprint()

    @abstractmethod
    def _get_files(self) -> Sequence[Path]:
        """Returns the files to watch."""

    @abstractmethod
    def _load_files(self) -> Loaded:
        """Reads and validates the files without side effects. Runs in a worker thread."""

    @abstractmethod
    def _apply_loaded(self, loaded: Loaded, audit: AuditLog) -> None:
        """Activates `loaded` and writes an audit record."""

    @abstractmethod
    def _report_failure(self, cause: str, audit: AuditLog) -> None:
        """Reports that loading failed with `cause`."""

    def describe_rejection(self) -> dict[str, str | None] | None:
        """Returns the admin API's entry for the last reload, or None unless that reload failed."""
        cause = self._rejection_cause
        return {"what": self.SUBJECT, "agent": self.agent, "cause": cause} if cause else None

    def request_reload(self) -> None:
        self._is_requested = True
        self._wakeup.set()

    def is_stale(self) -> bool:
        """Returns whether a reload may be needed. A rejected load may be fixed in a file not yet watched."""
        return bool(self._rejection_cause) or self._compute_fingerprint() != self._loaded_fingerprint

    def notify_stale(self) -> None:
        self._wakeup.set()

    async def run_reload_loop(self, audit: AuditLog) -> None:
        """Reloads on request, and when the files are stale and the same at two calls of `notify_stale`."""
        latest_fingerprint = self._loaded_fingerprint
        while True:
            if not self._is_requested:
                self._wakeup.clear()
                await self._wakeup.wait()
            if self._is_requested:
                self._is_requested = False
                await self._reload_files(audit, is_requested=True)
                continue
            previous_fingerprint = latest_fingerprint
            latest_fingerprint = await asyncio.to_thread(self._compute_fingerprint)
            needs_reload = latest_fingerprint != self._loaded_fingerprint or self._rejection_cause
            if needs_reload and latest_fingerprint == previous_fingerprint:  # A partially written file can be valid.
                await self._reload_files(audit, is_requested=False)

    async def _reload_files(self, audit: AuditLog, *, is_requested: bool) -> None:
        files = self._get_files()
        fingerprint = await asyncio.to_thread(self._compute_fingerprint)
        try:
            loaded = await asyncio.to_thread(self._load_files)
        except Exception as error:  # noqa: BLE001 - no error in a file may stop the reload loop
            cause = str(error) if isinstance(error, UserError) else type(error).__name__
            if is_requested or cause != self._rejection_cause:
                self._report_failure(cause, audit)
            self._rejection_cause = cause
            return
        self._apply_loaded(loaded, audit)
        self._rejection_cause = None
        # If the file set changed, an empty fingerprint forces one more load once the files are stable.
        self._loaded_fingerprint = fingerprint if self._get_files() == files else []

    def _compute_fingerprint(self) -> Fingerprint:
        """Returns each file's inode, size and timestamps. Follows symlinks, to detect a ConfigMap update."""
        fingerprint: Fingerprint = []
        for file in self._get_files():
            try:
                status = file.stat()
                fingerprint.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            except OSError:
                fingerprint.append(())
        return fingerprint


async def watch_files(reloaders: Sequence[Reloader[Any]]) -> None:
    """Polls the files of all `reloaders` in one job, since a job for each would keep a core busy with many agents."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        for reloader in await asyncio.to_thread(lambda: [each for each in reloaders if each.is_stale()]):
            reloader.notify_stale()
