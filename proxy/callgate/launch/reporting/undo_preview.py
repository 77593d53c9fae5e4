"""Formats the output of `callgate undo`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from callgate.launch.snapshots.changes import Change
from callgate.launch.snapshots.model import Snapshot
from callgate.launch.snapshots.undo import UndoPlan

MAX_LISTED_PATHS = 40
KIND_LABELS = {
    "start": "at the start of run",
    "call": "before a call of run",
    "end": "at the end of run",
    "undo": "before an undo",
}


def format_snapshot(snapshot: Snapshot) -> str:
    created_at = datetime.fromtimestamp(snapshot.created_at)
    return f"{snapshot.id}  {created_at:%Y-%m-%d %H:%M:%S}  {KIND_LABELS[snapshot.kind]} {snapshot.session_id}".rstrip()


def format_plan(plan: UndoPlan) -> Iterator[str]:
    yield f"Workspace: {plan.root}"
    yield f"Snapshot:  {format_snapshot(plan.target)}"
    listed = [change for change in plan.changes if not _is_git_internal(plan.root, change.path)]
    yield from _limit_lines([f"  {_get_action(each):<8} {_format_path(plan.root, each.path)}" for each in listed])
    if internal_count := len(plan.changes) - len(listed):
        yield f"  and {internal_count} of git's other files, such as its index, reflogs and objects"
    if any(change.is_blocked for change in listed):
        yield "A skipped path is a rebuildable directory, a special file or unreadable, so snapshots do not have it."
    if plan.paths_changed_since_run is None:
        yield "Warning: the last run is still running or was killed, so these may include changes that you made."
    elif later := [each for each in listed if each.path in plan.paths_changed_since_run and not each.is_blocked]:
        yield "Warning: these changed after the last run ended, and the undo reverts them too:"
        yield from _limit_lines([f"  {_format_path(plan.root, change.path)}" for change in later])


def _get_action(change: Change) -> str:
    if change.is_blocked:
        return "skip"
    return "delete" if change.target is None else "recreate" if change.current is None else "revert"


def _is_git_internal(root: Path, path: Path) -> bool:
    """Returns whether `path` is in a git directory, and is not a ref, a hook or the config."""
    if path.is_relative_to(root) and ".git" not in path.relative_to(root).parts[:-1]:
        return False
    is_listed = path.name in ("HEAD", "packed-refs", "config") or not {"refs", "hooks"}.isdisjoint(path.parts)
    return not is_listed or "logs" in path.parts


def _format_path(root: Path, path: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path


def _limit_lines(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:MAX_LISTED_PATHS]
    if len(lines) > MAX_LISTED_PATHS:
        yield f"  and {len(lines) - MAX_LISTED_PATHS:,} more"
