"""Persistent grants (`remember: always`).

A replica's file is the source of truth for the grants created on it, so an edit of that file is never undone. Where
replicas share a store, each keeps a short-lived copy of its file there for the others to read.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Sequence
from pathlib import Path

from callgate.approvals.errors import GrantFileError
from callgate.approvals.grants.file import GrantEntry, GrantFile
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore, RecordType
from callgate.yamlfile import FileError

FILE_COPY = RecordType("filecopy", 1)
REVOCATION = RecordType("revocation", 1)
"""By grant id. Every replica ignores that grant and deletes it from its own file."""
FILE_COPY_GROUP = "remembered-files"
RENEW_INTERVAL_SECONDS = 10
COPY_TTL_SECONDS = 60  # Outlasts a restart, and limits how long the copy of an edited file can be stale.
REVOCATION_TTL_SECONDS = 365 * 86400  # Outlasts a replica's downtime.


class PersistentGrants:
    def __init__(self, path: Path, shared_store: EncryptedStore | None) -> None:
        self.file = GrantFile(path)
        self._store = shared_store
        self._file_id = shared_store.compute_digest(socket.gethostname(), str(path)) if shared_store else ""
        self._copied_entries: list[GrantEntry] | None = None
        self._copied_at = 0.0
        self._lock = asyncio.Lock()  # Serializes reads of the file, and writes of its copy.

    async def read_file_entries(self) -> list[GrantEntry]:
        async with self._lock:
            return await asyncio.to_thread(self.file.read_entries)

    async def list_entries(self) -> list[GrantEntry]:
        entries = await self.read_file_entries()
        if self._store is None:
            return entries
        file_ids = [each for each in await self._store.backend.list_members(FILE_COPY_GROUP) if each != self._file_id]
        for copy in (await self._store.get_many(FILE_COPY, file_ids)).values():
            if copy.fields:
                entries = entries + [GrantEntry.model_validate(record) for record in copy.fields["answers"]]
        revoked_ids = await _find_revoked_ids(self._store, entries)
        return list({entry.id: entry for entry in entries if entry.id not in revoked_ids}.values())

    async def add_entries(self, entries: Sequence[GrantEntry]) -> None:
        await self._update_file(add=entries)
        with contextlib.suppress(StoreUnavailableError):  # The periodic task retries.
            await self.synchronize_file()

    async def revoke_entry(self, grant_id: str) -> None:
        if self._store:
            await self._store.put(REVOCATION, grant_id, {}, REVOCATION_TTL_SECONDS)
            await self.synchronize_file()
        else:
            await self._update_file(remove=[grant_id])

    async def synchronize_file(self) -> None:
        """Copies the file to the shared store, if there is one, and deletes the revoked grants from the file."""
        if self._store is None:
            return
        async with self._lock:
            entries = await asyncio.to_thread(self.file.read_entries)
            if entries is not self._copied_entries or time.monotonic() - self._copied_at > RENEW_INTERVAL_SECONDS:
                fields = {"answers": [entry.to_record() for entry in entries]}
                await self._store.put(FILE_COPY, self._file_id, fields, COPY_TTL_SECONDS)
                await self._store.backend.lease_members(FILE_COPY_GROUP, [self._file_id], COPY_TTL_SECONDS)
                self._copied_entries = entries
                self._copied_at = time.monotonic()
        if revoked_ids := await _find_revoked_ids(self._store, entries):
            with contextlib.suppress(GrantFileError):  # The stored revocation also applies to a read-only file.
                await self._update_file(remove=revoked_ids)

    async def _update_file(self, *, add: Sequence[GrantEntry] = (), remove: Sequence[str] = ()) -> None:
        try:
            await asyncio.to_thread(self.file.update_entries, add=add, remove=remove)
        except FileError as error:
            raise GrantFileError(str(error)) from None


async def _find_revoked_ids(store: EncryptedStore, entries: Sequence[GrantEntry]) -> list[str]:
    revocations = await store.get_many(REVOCATION, [entry.id for entry in entries])
    return [grant_id for grant_id, revocation in revocations.items() if revocation.fields is not None]
