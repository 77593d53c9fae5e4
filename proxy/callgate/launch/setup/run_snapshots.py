"""Connects a run's snapshots to its policy: the policy relies on a snapshot only if that snapshot succeeded."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from callgate.launch.agents import AgentLauncher
from callgate.launch.host import host_paths
from callgate.launch.setup.run_policy import RunPolicy
from callgate.launch.snapshots.model import SnapshotError
from callgate.launch.snapshots.progress import show_progress
from callgate.launch.snapshots.recorder import SnapshotRecorder
from callgate.launch.snapshots.store import get_stores_directory
from callgate.launch.snapshots.workspace import Workspace, find_workspace
from callgate.launch.terminal.pseudo_terminal import PseudoTerminal
from callgate.policy import Policy

if TYPE_CHECKING:
    from callgate.authorization.models import AuthorizationRequest


class RunSnapshots:
    """Takes snapshots if `is_enabled`, the policy has a `snapshots` variable, and the workspace can be saved.

    The policy relies on them only while every directory in which the agent's shell can stay is in the workspace.
    """

    def __init__(self, policy: RunPolicy, session_id: str, launcher: AgentLauncher, *, is_enabled: bool) -> None:
        self._policy = policy
        self._launcher = launcher
        self._recorder: SnapshotRecorder | None = None
        self._terminal: PseudoTerminal | None = None
        self._later_gap: str | None = None
        self.notices: list[str] = []
        if not is_enabled or "snapshots" not in policy.initial.vars:
            return
        try:
            directory = get_stores_directory()
            if not directory.is_absolute() or host_paths.is_within(directory, policy.writable):
                raise SnapshotError(f"{directory} is unusable or agent-writable.")
            workspace = find_workspace(Path.cwd())
        except SnapshotError as error:
            self.notices.append(f"No snapshots, so `callgate undo` cannot restore this run. {error}")
            policy.disable_snapshots()
            return
        self._recorder = SnapshotRecorder(
            workspace, session_id, lambda get_text: show_progress(self._terminal, get_text)
        )
        if gap := self._describe_gap(workspace):
            self.notices.append(gap)
        elif obstacle := launcher.find_directory_tracking_obstacle():
            self.notices.append(f"With {obstacle}, a run cannot see /add-dir, so destructive commands need approval.")
        if self.notices or not workspace.includes_repository:
            policy.disable_snapshots()
        else:
            policy.enable_snapshots(self._recorder.store.file)

    def _describe_gap(self, workspace: Workspace) -> str | None:
        """Returns a notice if the agent's shell can stay in a directory outside `workspace`."""
        project = host_paths.resolve_path(str(self._policy.initial.vars.get("project", workspace.root)))
        for directory in (project, *self._launcher.list_added_directories()):
            if not directory.is_relative_to(workspace.root):
                return f"Snapshots do not include {directory}, so destructive commands need approval."
        return None

    def record_run(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._recorder.record_run() if self._recorder else contextlib.nullcontext()

    @contextlib.contextmanager
    def show_progress_on(self, terminal: PseudoTerminal) -> Iterator[None]:
        self._terminal = terminal
        try:
            yield
        finally:
            self._terminal = None

    def format_summary(self) -> list[str]:
        return [*filter(None, [self._later_gap]), *self._recorder.format_summary()] if self._recorder else []

    async def prepare_policy(self, request: AuthorizationRequest, policy: Policy) -> Policy:
        """Takes the snapshot for `request`. Returns `policy`, with `snapshots: false` unless that covers its calls."""
        if not self._recorder:
            return policy
        is_saved = await self._recorder.save_before_calls(request.log.request_id, request.calls, policy)
        if not policy.vars.get("snapshots"):
            return policy
        self._later_gap = self._describe_gap(self._recorder.workspace)
        if is_saved and not self._later_gap:
            return policy
        return await asyncio.to_thread(self._policy.load_without_snapshots, policy)
