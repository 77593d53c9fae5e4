"""Finds the entries of a large snapshot whose status has changed, on several cores."""

import marshal
import os
from dataclasses import dataclass, field
from typing import NamedTuple

from callgate.launch.host.workers import Worker
from callgate.launch.snapshots import status_worker
from callgate.launch.snapshots.model import Entry, Tree
from callgate.launch.snapshots.store import SnapshotStore

MIN_ENTRY_COUNT = 20_000
"""Below this count, starting the workers takes about as long as they save."""
MAX_WORKER_COUNT = 4
WORKER_TIMEOUT_SECONDS = 10


@dataclass
class StatusScan:
    unchanged_count: int
    unchanged_bytes: int
    changed_names: dict[str, set[str]] = field(default_factory=dict)
    """By directory path, the entries that changed or that have a changed descendant."""


class _TreeSummary(NamedTuple):
    statuses: bytes
    """A marshalled list of `status_worker.FileStatus`."""
    subdirectories: list[tuple[str, Entry]]
    byte_count: int


class StatusScanner:
    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._summaries: dict[str, _TreeSummary] = {}

    def scan_roots(self, roots: Tree) -> StatusScan | None:
        """Compares `roots` with the file system. Returns None if the caller has to check every entry itself."""
        trees: dict[str, Tree] = {}
        requests = []
        byte_count = 0
        earlier_summaries, self._summaries = self._summaries, {}
        pending = list(roots.items())
        while pending:
            path, entry = pending.pop()
            if path in trees:  # One root contains the other.
                return None
            trees[path] = self._store.read_tree(entry)
            summary = earlier_summaries.get(entry.content) or _summarize_tree(trees[path])
            self._summaries[entry.content] = summary
            requests.append((path, summary.statuses))
            byte_count += summary.byte_count
            pending += [(f"{path}/{name}", child) for name, child in summary.subdirectories]
        scan = StatusScan(sum(map(len, trees.values())), byte_count)
        if scan.unchanged_count < MIN_ENTRY_COUNT:
            return None
        worker_count = min(os.process_cpu_count() or 1, MAX_WORKER_COUNT)
        workers = [Worker(status_worker, requests[index::worker_count]) for index in range(worker_count)]
        results = [worker.read_result(WORKER_TIMEOUT_SECONDS) for worker in workers]
        if None in results:
            return None
        for directory, names in (change for result in results for change in result.items()):
            for name in names:
                _mark_changed(scan, trees, directory, name)
        return scan


def _mark_changed(scan: StatusScan, trees: dict[str, Tree], directory: str, name: str) -> None:
    """Adds `name` in `directory`, and each of its ancestors, to the changes of `scan`."""
    while name in trees.get(directory, ()) and name not in (names := scan.changed_names.setdefault(directory, set())):
        names.add(name)
        scan.unchanged_count -= 1
        scan.unchanged_bytes -= trees[directory][name].size
        directory, _, name = directory.rpartition("/")


def _summarize_tree(tree: Tree) -> _TreeSummary:
    # A ctime of 0 never matches. `.git` gets one, because each capture checks where a nested repository is.
    statuses = [
        (name, entry.size, entry.inode, entry.mtime_ns, 0 if name == ".git" else entry.ctime_ns)
        for name, entry in tree.items()
    ]
    subdirectories = [(name, entry) for name, entry in tree.items() if entry.kind == "directory"]
    return _TreeSummary(marshal.dumps(statuses), subdirectories, sum(entry.size for entry in tree.values()))
