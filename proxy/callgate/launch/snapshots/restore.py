"""Applies changes to the file system. Every access is relative to a directory descriptor and follows no link."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from callgate.launch.snapshots.capture import open_directory
from callgate.launch.snapshots.changes import Change
from callgate.launch.snapshots.model import UNSAVED_KINDS, Entry, SnapshotError
from callgate.launch.snapshots.store import SnapshotStore


def apply_changes(store: SnapshotStore, changes: list[Change]) -> dict[Path, str]:
    """Applies `changes`, whose `current` side must be committed to `store`. Returns the error at each failed path."""
    restorer = _Restorer(store)
    for change in changes:
        restorer.apply_change(None, str(change.path), change)
    return restorer.errors


class _Restorer:
    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self.errors: dict[Path, str] = {}

    def apply_change(self, parent: int | None, name: str, change: Change) -> None:
        try:
            if not change.is_blocked:
                self._replace_entry(parent, name, change)
            elif change.target and change.target.kind not in UNSAVED_KINDS:
                raise SnapshotError("What is there now cannot be saved. Move it or make it readable, and undo again")
        except OSError as error:
            self.errors[change.path] = error.strerror or str(error)
        except SnapshotError as error:
            self.errors[change.path] = str(error)

    def _replace_entry(self, parent: int | None, name: str, change: Change) -> None:
        current, target = change.current, change.target
        is_directory = current is not None and current.kind == "directory"
        if target and target.kind == "directory":
            if not is_directory:
                _unlink_saved_entry(parent, name, current)
                os.mkdir(name, 0o700, dir_fd=parent)
            self._apply_children(parent, name, change, target.mode)
            return
        if current and is_directory:
            self._apply_children(parent, name, change, current.mode)
            try:
                os.rmdir(name, dir_fd=parent)
            except OSError as error:
                if target or error.errno != errno.ENOTEMPTY:  # A directory with unsaved entries stays.
                    raise
            current = None
        if target is None:
            _unlink_saved_entry(parent, name, current)
            return
        with self._create_temporary_entry(parent, target) as temporary_name:
            _check_unchanged(parent, name, current)
            os.rename(temporary_name, name, src_dir_fd=parent, dst_dir_fd=parent)

    def _apply_children(self, parent: int | None, name: str, change: Change, final_mode: int) -> None:
        with open_directory(name, parent) as descriptor:
            mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
            writable_mode = mode if os.access(".", os.W_OK, dir_fd=descriptor) else mode | stat.S_IRWXU
            if writable_mode != mode:
                os.fchmod(descriptor, writable_mode)
            for child in change.children:
                self.apply_change(descriptor, child.path.name, child)
            if writable_mode != final_mode:
                os.fchmod(descriptor, final_mode)

    @contextlib.contextmanager
    def _create_temporary_entry(self, parent: int | None, entry: Entry) -> Iterator[str]:
        """Yields the name of a complete copy of `entry`, so that an interruption never leaves a partial file."""
        name = f".callgate-undo-{secrets.token_hex(8)}"
        try:
            if entry.kind == "link":
                os.symlink(entry.content, name, dir_fd=parent)
            else:
                descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines(map(self._store.read_object, entry.content.split()))
                    file.flush()
                    os.fchmod(file.fileno(), entry.mode)
            yield name
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)


def _unlink_saved_entry(parent: int | None, name: str, saved: Entry | None) -> None:
    if saved:
        _check_unchanged(parent, name, saved)
        os.unlink(name, dir_fd=parent)


def _check_unchanged(parent: int | None, name: str, saved: Entry | None) -> None:
    """Raises SnapshotError if `name` exists and differs from `saved`, because replacing it would lose data."""
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(name, dir_fd=parent)
        # The ctime is not compared, since deleting another hard link to the file changes it.
        version = (status.st_ino, status.st_size, status.st_mtime_ns)
        if not saved or version != (saved.inode, saved.size, saved.mtime_ns):
            raise SnapshotError("It changed during the undo")
