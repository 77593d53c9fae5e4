"""Computes the changes that turn one snapshot into another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from callgate.launch.snapshots.model import UNSAVED_KINDS, Entry, Tree
from callgate.launch.snapshots.store import SnapshotStore


@dataclass(frozen=True, slots=True)
class Change:
    """Replaces `current` with `target` at `path`. None stands for a path that does not exist."""

    path: Path
    current: Entry | None
    target: Entry | None
    children: tuple[Change, ...] = ()

    @property
    def is_blocked(self) -> bool:
        """Whether the change is impossible, because one of its sides is not saved."""
        return any(entry and entry.kind in UNSAVED_KINDS for entry in (self.current, self.target))

    def iter_leaves(self) -> Iterator[Change]:
        """Yields the changes of files, links, empty directories and directory modes."""
        is_only_parent = self.children and (
            (self.current is None or self.target is None) or self.current[:2] == self.target[:2]
        )
        if not is_only_parent:
            yield self
        for child in self.children:
            yield from child.iter_leaves()


def compute_changes(
    store: SnapshotStore, current: Tree, target: Tree, is_preserved: Callable[[Path], bool] = lambda _: False
) -> list[Change]:
    """Returns the changes to the roots that both `current` and `target` have, except where `is_preserved`."""

    def compare_entries(path: Path, old: Entry | None, new: Entry | None, is_append_only: bool) -> Change | None:
        if (old and old[:3]) == (new and new[:3]) or is_preserved(path):
            return None
        if (not new or new.kind in UNSAVED_KINDS) and (is_append_only or (old and old.kind in UNSAVED_KINDS)):
            return None
        if (change := Change(path, old, new)).is_blocked:
            return change
        old_tree, new_tree = store.read_tree(old), store.read_tree(new)
        is_git_directory = "HEAD" in new_tree and "refs" in new_tree and "objects" in new_tree
        # Deletions come first: on a case-insensitive file system, a deleted and a created name can be the same file.
        names = sorted(old_tree.keys() - new_tree.keys()) + sorted(new_tree)
        children = tuple(
            child
            for name in names
            if old_tree.get(name) != new_tree.get(name)
            # Other checkouts may need newer git objects, so none is deleted.
            for keeps_new_files in [is_append_only or (is_git_directory and name in ("objects", "lfs"))]
            if (child := compare_entries(path / name, old_tree.get(name), new_tree.get(name), keeps_new_files))
        )
        if old and new and old.kind == new.kind == "directory" and old.mode == new.mode and not children:
            return None
        if old_tree and not new and not children:  # The directory has only entries that must stay.
            return None
        return Change(path, old, new, children)

    changes = (compare_entries(Path(path), current[path], target[path], False) for path in target if path in current)
    return [change for change in changes if change]
