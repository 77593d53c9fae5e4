"""One workspace's snapshots, in a private SQLite file. A transaction makes each of them atomic."""

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from pathlib import Path

from callgate.config.state import get_state_directory
from callgate.launch.snapshots.model import Entry, Snapshot, SnapshotError, SnapshotKind, Tree

DATABASE_FILE = "snapshots-1.sqlite"
LOCK_POLL_SECONDS = 0.05
MIN_FREE_BYTES = 256 * 2**20
"""The disk space that snapshots leave for the agent's work and the audit log."""
FREE_SPACE_CHECK_BYTES = 16 * 2**20
SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE objects (digest TEXT NOT NULL UNIQUE, data BLOB NOT NULL);
CREATE TABLE snapshots (id TEXT NOT NULL UNIQUE, created_at, kind, session_id, call_keys, roots);
COMMIT;
"""


def get_stores_directory() -> Path:
    return get_state_directory() / "snapshots"


def list_store_directories() -> list[Path]:
    return [file.parent for file in get_stores_directory().glob(f"*/{DATABASE_FILE}")]


def find_call_snapshots(session_id: str) -> dict[str, str]:
    """Returns the id of the snapshot before each call of `session_id`, by call key."""
    snapshot_ids: dict[str, str] = {}
    for directory in list_store_directories():
        store = SnapshotStore(directory)
        with contextlib.suppress(SnapshotError), store.open_database(raise_busy_error):
            snapshots = [each for each in reversed(store.list_snapshots()) if each.session_id == session_id]
            snapshot_ids.update((key, each.id) for each in snapshots for key in each.call_keys)
    return snapshot_ids


def raise_busy_error() -> None:
    raise SnapshotError("Another process is using the snapshots.")


class SnapshotStore:
    """All methods but `open_database` require an open database."""

    _database: sqlite3.Connection

    def __init__(self, directory: Path) -> None:
        self.file = directory / DATABASE_FILE
        self._trees: dict[str, Tree] = {}
        self._earlier_trees: dict[str, Tree] = {}
        self._unchecked_bytes = 0
        self._compressor = zstd.ZstdCompressor(level=1)

    @contextlib.contextmanager
    def open_database(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Locks the store against other processes, and discards uncommitted writes on exit.

        `on_wait` is called while another process has the lock, and may raise to stop waiting.
        """
        # Only the trees that the previous use read or wrote stay cached.
        self._earlier_trees, self._trees = self._trees or self._earlier_trees, {}
        try:
            with contextlib.ExitStack() as stack:
                self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
                lock = os.open(self.file.parent, os.O_RDONLY)
                stack.callback(os.close, lock)
                while not _try_lock(lock):
                    on_wait()
                    time.sleep(LOCK_POLL_SECONDS)
                os.close(os.open(self.file, os.O_CREAT, 0o600))
                self._database = stack.enter_context(contextlib.closing(sqlite3.connect(self.file)))
                if not self._database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    self._database.executescript(SCHEMA)
                yield
        except (OSError, sqlite3.Error) as error:
            raise SnapshotError(f"Cannot use the snapshots in {self.file.parent}: {error}.") from error

    def write_object(self, data: bytes) -> str:
        """Stores `data` unless it is stored already, and returns its digest."""
        digest = hashlib.sha256(data).hexdigest()
        if not self._database.execute("SELECT 1 FROM objects WHERE digest = ?", [digest]).fetchone():
            self._check_free_space(len(data))
            compressed = self._compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
            self._database.execute("INSERT INTO objects VALUES (?, ?)", [digest, compressed])
        return digest

    def read_object(self, digest: str) -> bytes:
        row = self._database.execute("SELECT data FROM objects WHERE digest = ?", [digest]).fetchone()
        with contextlib.suppress(zstd.ZstdError):
            if row and hashlib.sha256(data := zstd.decompress(row[0])).hexdigest() == digest:
                return data
        raise SnapshotError(f"Object {digest} in {self.file} is missing or corrupt.")

    def write_tree(self, tree: Tree) -> str:
        digest = self.write_object(json.dumps(tree, sort_keys=True).encode())
        self._trees[digest] = tree
        return digest

    def read_tree(self, entry: Entry | None) -> Tree:
        """Returns the children of `entry`, which are none unless it is a saved directory."""
        if not entry or entry.kind != "directory":
            return {}
        digest = entry.content
        if digest not in self._trees:
            self._trees[digest] = self._earlier_trees.get(digest) or _parse_tree(self.read_object(digest))
        return self._trees[digest]

    def commit_snapshot(self, kind: SnapshotKind, session_id: str, call_keys: Sequence[str], roots: Tree) -> Snapshot:
        snapshot = Snapshot(secrets.token_hex(4), time.time(), kind, session_id, call_keys, roots)
        self._database.execute(
            "INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?)",
            [snapshot.id, snapshot.created_at, kind, session_id, json.dumps(call_keys), json.dumps(roots)],
        )
        self._database.commit()
        return snapshot

    def list_snapshots(self, limit: int = -1) -> list[Snapshot]:
        """Returns up to `limit` snapshots, the newest first."""
        rows = self._database.execute("SELECT * FROM snapshots ORDER BY rowid DESC LIMIT ?", [limit])
        return [
            Snapshot(snapshot_id, created_at, kind, session_id, json.loads(call_keys), _parse_tree(roots))
            for snapshot_id, created_at, kind, session_id, call_keys, roots in rows
        ]

    def delete_snapshots(self, is_obsolete: Callable[[Snapshot], bool]) -> None:
        """Deletes the snapshots that satisfy `is_obsolete`, and the objects that no other snapshot uses."""
        snapshots = self.list_snapshots()
        obsolete_ids = {snapshot.id for snapshot in snapshots if is_obsolete(snapshot)}
        if not obsolete_ids:
            return
        pending = [root for each in snapshots if each.id not in obsolete_ids for root in each.roots.values()]
        trees: set[str] = set()
        chunks: set[str] = set()
        while pending:
            entry = pending.pop()
            if entry.kind == "file":
                chunks.update(entry.content.split())
            elif entry.kind == "directory" and entry.content not in trees:
                trees.add(entry.content)
                pending += _parse_tree(self.read_object(entry.content)).values()
        unused = {digest for (digest,) in self._database.execute("SELECT digest FROM objects")} - trees - chunks
        self._database.executemany("DELETE FROM snapshots WHERE id = ?", zip(obsolete_ids))
        self._database.executemany("DELETE FROM objects WHERE digest = ?", zip(unused))
        self._database.commit()

    def _check_free_space(self, byte_count: int) -> None:
        self._unchecked_bytes += byte_count
        if self._unchecked_bytes >= FREE_SPACE_CHECK_BYTES:
            self._unchecked_bytes = 0
            if shutil.disk_usage(self.file).free < MIN_FREE_BYTES:
                raise SnapshotError(f"Less than {MIN_FREE_BYTES >> 20} MiB is free for {self.file.parent}.")


def _parse_tree(text: bytes | str) -> Tree:
    return {name: Entry(*fields) for name, fields in json.loads(text).items()}


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
