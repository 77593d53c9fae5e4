"""Plans and performs an undo."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from callgate.launch.snapshots.capture import Capture
from callgate.launch.snapshots.changes import Change, compute_changes
from callgate.launch.snapshots.git_layout import OtherCheckouts
from callgate.launch.snapshots.model import Snapshot, SnapshotError, Tree
from callgate.launch.snapshots.restore import apply_changes
from callgate.launch.snapshots.store import SnapshotStore
from callgate.launch.snapshots.workspace import Workspace, find_workspace


@dataclass(frozen=True, slots=True)
class UndoPlan:
    root: Path
    target: Snapshot
    changes: list[Change]
    """The leaves of the changes."""
    paths_changed_since_run: set[Path] | None
    """None if the last run has no final snapshot, because it is still running or was killed."""


@dataclass(frozen=True, slots=True)
class UndoResult:
    backup: Snapshot
    """The state before the undo."""
    errors: dict[Path, str]


def list_snapshots(directory: Path) -> list[Snapshot]:
    """Returns the snapshots of the workspace of `directory`, the newest first."""
    _, store = _find_store(directory)
    with store.open_database():
        return store.list_snapshots()


def undo_changes(directory: Path, snapshot_id: str | None, confirm: Callable[[UndoPlan], bool]) -> UndoResult | None:
    """Restores the snapshot `snapshot_id`, or the first of the last run. Returns None unless `confirm` accepts."""
    workspace, store = _find_store(directory)
    # The store is not locked while `confirm` waits, since that would block the calls of a concurrent run.
    with store.open_database():
        snapshots = store.list_snapshots()
        target = _select_target(snapshots, snapshot_id)
        current = Capture(workspace, store).save_roots()
        leaves = list(_iter_leaves(_compute_undo(workspace, store, current, target)))
        plan = UndoPlan(workspace.root, target, leaves, _find_later_changes(store, snapshots, current))
    if not confirm(plan):
        return None
    with store.open_database():
        backup = store.commit_snapshot("undo", "", (), Capture(workspace, store).save_roots())
        changes = _compute_undo(workspace, store, backup.roots, target)
        if _get_contents(_iter_leaves(changes)) != _get_contents(leaves):
            raise SnapshotError("Files changed after the preview, so nothing was restored. Run the command again.")
        OtherCheckouts(workspace.root, workspace.external_git_directory).unpack_branches()
        return UndoResult(backup, apply_changes(store, changes))


def _find_store(directory: Path) -> tuple[Workspace, SnapshotStore]:
    """Returns the workspace of `directory` or, if that has no store, the most recently saved one that contains it."""
    stores = {root: SnapshotStore(Workspace(root).store_directory) for root in (directory, *directory.parents)}
    saved_at = {root: store.file.stat().st_mtime_ns for root, store in stores.items() if store.file.exists()}
    if not saved_at:
        raise SnapshotError(f"There are no snapshots of {directory}. `callgate run` takes them.")
    root = find_workspace(directory).root
    if root not in saved_at:  # A command may have created or deleted a `.git`.
        root = max(saved_at, key=saved_at.__getitem__)
    with stores[root].open_database():
        paths = [Path(path) for snapshot in stores[root].list_snapshots(limit=1) for path in snapshot.roots]
    return Workspace(root, next((path for path in paths if path != root and path.is_dir()), None)), stores[root]


def _select_target(snapshots: list[Snapshot], snapshot_id: str | None) -> Snapshot:
    if snapshot_id is not None:
        if target := next((each for each in snapshots if each.id == snapshot_id), None):
            return target
        raise SnapshotError(f"This workspace has no snapshot {snapshot_id}. See `callgate undo --list`.")
    if run := _get_last_run(snapshots):
        return run[-1]
    raise SnapshotError("No run has made a call that can change files in this workspace.")


def _get_last_run(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Returns the `call` and `end` snapshots of the run that made the latest call, the newest first."""
    session_id = next((each.session_id for each in snapshots if each.kind == "call"), None)
    return [each for each in snapshots if each.session_id == session_id and each.kind != "start"]


def _compute_undo(workspace: Workspace, store: SnapshotStore, current: Tree, target: Snapshot) -> list[Change]:
    other_checkouts = OtherCheckouts(workspace.root, workspace.external_git_directory)
    return compute_changes(store, current, target.roots, other_checkouts.owns_path)


def _find_later_changes(store: SnapshotStore, snapshots: list[Snapshot], current: Tree) -> set[Path] | None:
    run = _get_last_run(snapshots)
    if not run or run[0].kind != "end":
        return None
    return {change.path for change in _iter_leaves(compute_changes(store, current, run[0].roots))}


def _iter_leaves(changes: list[Change]) -> Iterator[Change]:
    return (leaf for change in changes for leaf in change.iter_leaves())


def _get_contents(leaves: Iterable[Change]) -> set[object]:
    """Returns what `leaves` would replace, except git's index, which `git status` rewrites in the background."""
    return {
        (leaf.path, leaf.current and leaf.current.kind != "directory" and leaf.current.content)
        for leaf in leaves
        if not (leaf.path.name == "index" and ".git" in leaf.path.parts)
    }
