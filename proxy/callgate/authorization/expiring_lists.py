"""Lists of expiring entries in the store, which any replica can update atomically."""

import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore, Entry, Fields, RecordType
from callgate.store.operation_queue import OperationQueue

UPDATE_TIMEOUT_SECONDS = 10

type Update = Callable[[list[Fields]], list[Fields]]


class ExpiringLists:
    """Each entry has an `expires_at` in Unix seconds. Every method raises StoreUnavailableError."""

    def __init__(self, store: EncryptedStore, record_type: RecordType) -> None:
        self._store = store
        self._record_type = record_type
        self._queues: WeakValueDictionary[str, OperationQueue] = WeakValueDictionary()

    async def read_entries(self, key: str) -> list[Fields]:
        return _select_unexpired(await self._store.get(self._record_type, key))

    async def update_entries(self, key: str, update: Update, *, is_usually_absent: bool = False) -> None:
        """Replaces the entries at `key` with `update(entries)`, which runs again after a conflicting write.

        `is_usually_absent` skips the first read. It requires an `update` that changes an empty list.
        """
        # Without the queue, N concurrent updates of one key would take N² operations.
        queue = self._queues.setdefault(key, OperationQueue(self._store.backend.health, 1))
        try:
            async with queue.acquire_slot(UPDATE_TIMEOUT_SECONDS):
                stored = Entry() if is_usually_absent else await self._store.get(self._record_type, key)
                while not await self._try_update(key, stored, update):
                    stored = await self._store.get(self._record_type, key)
        except TimeoutError:
            raise StoreUnavailableError(f"the update of a `{self._record_type.tag}` record timed out") from None

    async def _try_update(self, key: str, stored: Entry, update: Update) -> bool:
        entries = _select_unexpired(stored)
        if (updated := update(entries)) == entries:
            return True
        ttl_seconds = max([1, *(entry["expires_at"] - time.time() for entry in updated)])
        fields = {"entries": updated} if updated else None
        return await self._store.compare_and_set(self._record_type, key, stored, fields, ttl_seconds)


def _select_unexpired(stored: Entry) -> list[Fields]:
    now = time.time()
    return [entry for entry in stored.fields["entries"] if entry["expires_at"] > now] if stored.fields else []
