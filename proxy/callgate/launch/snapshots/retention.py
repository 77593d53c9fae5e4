"""Bounds the age and the size of the stored snapshots."""

import contextlib
import time

from callgate.launch.snapshots.model import SnapshotError
from callgate.launch.snapshots.store import SnapshotStore, list_store_directories, raise_busy_error

MAX_AGE_SECONDS = 14 * 24 * 3600
MIN_AGE_SECONDS = 24 * 3600
"""A younger snapshot is never deleted: it may be the only copy of what a command destroyed without approval."""
MAX_STORE_BYTES = 10 * 2**30


def enforce_size_limit(store: SnapshotStore, session_id: str) -> None:
    """Raises SnapshotError if `store` exceeds MAX_STORE_BYTES even without the old snapshots of other sessions."""
    if store.file.stat().st_size > MAX_STORE_BYTES:
        delete_old_snapshots(store, session_id, MIN_AGE_SECONDS)
    if store.file.stat().st_size > MAX_STORE_BYTES:
        raise SnapshotError(f"The last day's snapshots in {store.file} exceed {MAX_STORE_BYTES >> 30} GiB.")


def delete_old_snapshots(store: SnapshotStore, session_id: str, max_age_seconds: float = MAX_AGE_SECONDS) -> None:
    cutoff = time.time() - max_age_seconds
    store.delete_snapshots(lambda snapshot: snapshot.created_at < cutoff and snapshot.session_id != session_id)


def delete_unused_stores() -> None:
    """Deletes the store of each workspace that has had no snapshot for MAX_AGE_SECONDS."""
    for directory in list_store_directories():
        with contextlib.suppress(OSError, SnapshotError):
            if _is_expired(store := SnapshotStore(directory)):
                with store.open_database(raise_busy_error):
                    if _is_expired(store):
                        store.file.unlink()


def _is_expired(store: SnapshotStore) -> bool:
    return store.file.stat().st_mtime < time.time() - MAX_AGE_SECONDS
