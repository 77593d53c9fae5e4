"""Takes the snapshots of one run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from callgate.calls import ToolCall
from callgate.launch.snapshots import retention
from callgate.launch.snapshots.capture import Capture
from callgate.launch.snapshots.model import SnapshotError, SnapshotKind, WorkspaceTooLargeError, build_call_key
from callgate.launch.snapshots.status_scan import StatusScanner
from callgate.launch.snapshots.store import SnapshotStore
from callgate.launch.snapshots.workspace import Workspace
from callgate.policy import Policy

START_DELAY_SECONDS = 2
"""The first snapshot starts in the background after this delay, so that it does not slow the agent's startup."""
PROGRESS_DELAY_SECONDS = 2

type ProgressDisplay = Callable[[Callable[[], str]], contextlib.AbstractAsyncContextManager[None]]
"""Shows the text that its argument returns, for the duration of a block."""


class SnapshotRecorder:
    def __init__(self, workspace: Workspace, session_id: str, show_progress: ProgressDisplay) -> None:
        self.workspace = workspace
        self.store = SnapshotStore(workspace.store_directory)
        self._scanner = StatusScanner(self.store)
        self._show_progress = show_progress
        self._session_id = session_id
        self._executor = ThreadPoolExecutor(1, "snapshot")
        self._capture: Capture | None = None
        self._total_bytes: int | None = None
        self._size_error: WorkspaceTooLargeError | None = None
        self._is_cancelled = False
        self._has_call_snapshot = False
        self._last_problem = ""
        self._entered_worktree: Path | None = None

    @contextlib.asynccontextmanager
    async def record_run(self) -> AsyncIterator[None]:
        """Takes the first snapshot in the background, and on exit one that `callgate undo` compares with."""
        timer = asyncio.get_running_loop().call_later(START_DELAY_SECONDS, self._executor.submit, self._start_run)
        try:
            yield
            if self._has_call_snapshot:
                await self._wait_for_snapshot("end", ())
        finally:
            timer.cancel()
            self._is_cancelled = True
            await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)

    async def save_before_calls(self, request_id: str, calls: Sequence[ToolCall], policy: Policy) -> bool:
        """Takes a snapshot if one of `calls` may change files. Returns False if it failed or is incomplete."""
        from callgate.launch.snapshots import call_effects  # The shell parser is slow to import.

        for call in calls:
            self._entered_worktree = self._entered_worktree or call_effects.find_entered_worktree(call, self.workspace)
        if not await asyncio.to_thread(lambda: any(call_effects.may_change_files(call, policy) for call in calls)):
            return True
        return await self._wait_for_snapshot("call", [build_call_key(request_id, call.id) for call in calls])

    def format_summary(self) -> list[str]:
        lines = [f"A snapshot failed, so destructive commands needed approval. {self._last_problem}"]
        return lines * bool(self._last_problem) + ["`callgate undo` restores the files."] * self._has_call_snapshot

    async def _wait_for_snapshot(self, kind: SnapshotKind, call_keys: Sequence[str]) -> bool:
        result = asyncio.wrap_future(self._executor.submit(self._take_snapshot, kind, call_keys))
        if not (await asyncio.wait([result], timeout=PROGRESS_DELAY_SECONDS))[0]:
            async with self._show_progress(self._format_progress):
                await asyncio.wait([result])
        return await result

    def _format_progress(self) -> str:
        byte_count = self._capture.byte_count if self._capture else 0
        total = f" of {max(byte_count, self._total_bytes) >> 20:,}" if self._total_bytes else ""
        return f"Saving a snapshot for `callgate undo`: {byte_count >> 20:,}{total} MiB"

    def _start_run(self) -> None:
        retention.delete_unused_stores()
        if self._total_bytes is None:
            self._take_snapshot("start", ())
        with contextlib.suppress(SnapshotError), self.store.open_database(self._check_cancelled):
            retention.delete_old_snapshots(self.store, self._session_id)

    def _take_snapshot(self, kind: SnapshotKind, call_keys: Sequence[str]) -> bool:
        """Returns whether the snapshot was committed and covers the whole workspace."""
        try:
            if self._size_error:
                raise self._size_error.with_traceback(None)
            with self.store.open_database(self._check_cancelled):
                retention.enforce_size_limit(self.store, self._session_id)
                if self._total_bytes is None:  # An oversized workspace is refused before anything is copied.
                    dry_run = Capture(
                        self.workspace, self.store, self._check_cancelled, is_dry_run=True, scanner=self._scanner
                    )
                    dry_run.save_roots()
                    self._total_bytes = dry_run.byte_count
                capture = Capture(self.workspace, self.store, self._check_cancelled, scanner=self._scanner)
                self._capture = capture
                self.store.commit_snapshot(kind, self._session_id, call_keys, capture.save_roots())
            self._has_call_snapshot |= kind == "call"
            if self._entered_worktree:
                raise SnapshotError(f"The agent entered {self._entered_worktree}, which is outside the workspace.")
            if capture.uncovered_paths:
                raise SnapshotError(f"{capture.uncovered_paths[0]} is unreadable or outside the workspace.")
        except SnapshotError as error:
            if isinstance(error, WorkspaceTooLargeError):
                self._size_error = error
            if kind == "call":
                self._last_problem = str(error)
            return False
        return True

    def _check_cancelled(self) -> None:
        if self._is_cancelled:
            raise SnapshotError("The run has ended.")
