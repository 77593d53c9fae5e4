"""Copies a workspace into its store. It follows no symbolic link, and reads only files whose status changed."""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from callgate.launch.host import host_paths
from callgate.launch.snapshots import git_layout
from callgate.launch.snapshots.model import Entry, SnapshotError, Tree, WorkspaceTooLargeError
from callgate.launch.snapshots.status_scan import StatusScan, StatusScanner
from callgate.launch.snapshots.store import SnapshotStore
from callgate.launch.snapshots.workspace import Workspace

MAX_WORKSPACE_BYTES = 5 * 2**30
MAX_ENTRY_COUNT = 500_000
MAX_DEPTH = 100
CHUNK_BYTES = 2**20
TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # FAT has the coarsest timestamps.


@contextlib.contextmanager
def open_directory(name: str, parent: int | None = None) -> Iterator[int]:
    """Yields a descriptor of the directory `name` in `parent`. Raises OSError if `name` is a symbolic link."""
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Capture:
    """One pass over `workspace`. `on_progress` is called for each directory and chunk, and may raise to cancel.

    If `is_dry_run`, it only counts bytes and enforces the limits. With a `scanner`, it visits only the entries that
    the scanner reports as changed, and new ones.
    """

    def __init__(
        self,
        workspace: Workspace,
        store: SnapshotStore,
        on_progress: Callable[[], None] = lambda: None,
        *,
        is_dry_run: bool = False,
        scanner: StatusScanner | None = None,
    ) -> None:
        self._workspace = workspace
        self._store = store
        self._on_progress = on_progress
        self._is_dry_run = is_dry_run
        self._scanner = scanner
        self._scan: StatusScan | None = None
        self._stable_before_ns = time.time_ns() - TIMESTAMP_RESOLUTION_NS
        self._entry_count = 0
        self.byte_count = 0
        self.uncovered_paths: list[str] = []
        """Paths at which a command could destroy data that the snapshot does not have."""

    def save_roots(self) -> Tree:
        """Returns the entry of each saved directory. The caller commits them."""
        previous = next((snapshot.roots for snapshot in self._store.list_snapshots(limit=1)), {})
        if scan := self._scanner and self._scanner.scan_roots(previous):
            self._scan, self._entry_count, self.byte_count = scan, scan.unchanged_count, scan.unchanged_bytes
        roots = {}
        for path in map(str, self._workspace.saved_directories):
            if os.path.realpath(path) != path:
                raise SnapshotError(f"A symbolic link has replaced {path} or one of its parents.")
            with open_directory(path) as descriptor:
                roots[path] = self._save_directory(descriptor, path, previous.get(path), 0)
        return roots

    def _save_directory(self, descriptor: int, path: str, previous: Entry | None, depth: int) -> Entry:
        self._on_progress()
        own_status = os.fstat(descriptor)
        version = self._get_version(own_status)
        previous = previous if previous and previous.kind == "directory" else None
        previous_tree = self._store.read_tree(previous)
        has_same_names = previous and previous.ctime_ns and previous[-len(version) :] == version
        names = list(previous_tree) if has_same_names else os.listdir(descriptor)
        # A directory that has been saved stays so, or else creating a marker file in it would remove it from snapshots.
        if depth and not previous and self._workspace.is_rebuildable(path, names):
            return Entry("rebuildable")
        if "/.git/" in f"{path}/":  # A restored lock file would block git.
            names = [name for name in names if not name.endswith(".lock")]
        elif depth and ".git" in names:
            self._check_nested_repository(path)
        tree = {}
        if self._scan:
            changed_names = self._scan.changed_names.get(path, ())
            tree = {name: previous_tree[name] for name in names if name in previous_tree and name not in changed_names}
            names = [name for name in names if name not in tree]
        self._entry_count += len(names)
        for name in names:
            entry = previous_tree.get(name)
            try:
                status = os.lstat(name, dir_fd=descriptor)
                self.byte_count += status.st_size
                if not (
                    entry
                    and entry.ctime_ns == status.st_ctime_ns != 0
                    and entry.mtime_ns == status.st_mtime_ns
                    and entry.inode == status.st_ino
                    and entry.size == status.st_size
                    and entry.kind != "directory"
                ):
                    entry = self._save_entry(descriptor, f"{path}/{name}", status, entry, depth + 1)
            except FileNotFoundError:
                continue
            except OSError:
                entry = Entry("unreadable")
                self.uncovered_paths.append(f"{path}/{name}")
            tree[name] = entry
        self._check_limits()
        if previous and tree == previous_tree:
            digest = previous.content
        else:
            digest = "" if self._is_dry_run else self._store.write_tree(tree)
        return Entry("directory", stat.S_IMODE(own_status.st_mode), digest, *version)

    def _get_version(self, status: os.stat_result) -> tuple[int, int, int, int]:
        """Returns the last four fields of an Entry."""
        ctime_ns = status.st_ctime_ns if status.st_ctime_ns < self._stable_before_ns else 0
        return status.st_size, status.st_ino, status.st_mtime_ns, ctime_ns

    def _save_entry(self, parent: int, path: str, status: os.stat_result, previous: Entry | None, depth: int) -> Entry:
        self._check_limits()
        name = path.rpartition("/")[2]
        if stat.S_ISDIR(status.st_mode):
            if depth > MAX_DEPTH:
                raise WorkspaceTooLargeError(f"The workspace has more than {MAX_DEPTH} levels of directories.")
            with open_directory(name, parent) as descriptor:
                return self._save_directory(descriptor, path, previous, depth)
        version = self._get_version(status)
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", 0, os.readlink(name, dir_fd=parent), *version)
        if not stat.S_ISREG(status.st_mode):
            return Entry("special")
        content = "" if self._is_dry_run else " ".join(self._save_chunks(parent, name, status.st_size))
        return Entry("file", stat.S_IMODE(status.st_mode), content, *version)

    def _save_chunks(self, parent: int, name: str, size: int) -> Iterator[str]:
        # The flags and the bound on `size` guard against a file that is replaced or extended after its `lstat`.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            while size > 0 and (chunk := os.read(descriptor, min(size, CHUNK_BYTES))):
                self._on_progress()
                size -= len(chunk)
                yield self._store.write_object(chunk)
        finally:
            os.close(descriptor)

    def _check_nested_repository(self, path: str) -> None:
        repository = git_layout.find_common_directory(Path(path))
        if repository and not host_paths.is_within(repository, self._workspace.saved_directories):
            self.uncovered_paths.append(str(repository))

    def _check_limits(self) -> None:
        if self.byte_count > MAX_WORKSPACE_BYTES or self._entry_count > MAX_ENTRY_COUNT:
            raise WorkspaceTooLargeError(
                f"The workspace exceeds {MAX_WORKSPACE_BYTES >> 30} GiB or {MAX_ENTRY_COUNT:,} files."
            )
