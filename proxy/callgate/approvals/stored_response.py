"""Stores the provider response that raised a durable approval request, for the client's identical retry.

A stored response permits nothing. The relay reads it as it would the provider's, so its calls are authorized again, and
each must consume an approval.
"""

import asyncio
import base64
import contextlib
import io
from collections.abc import Collection
from compression import zstd
from dataclasses import dataclass
from typing import Self

import structlog

from callgate.approvals.state_machine import Event
from callgate.approvals.waiter import ApprovalDependencies
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import Fields, RecordType

RESPONSE = RecordType("storedresponse", 1)
"""By the digest of the client's request: the StoredResponse."""
MAX_RESPONSE_BYTES = 8 * 2**20
MAX_COMPRESSED_BYTES = 2**20
LENGTH_BYTES = 4


@dataclass(frozen=True, slots=True)
class StoredResponse:
    client_request_id: str
    """The id of the request that received it from the provider."""
    approval_ids: frozenset[str]
    """The ids that its calls reserved. A call that joined another request, or had a grant, never used its id."""
    compressed_body: bytes

    def to_record(self) -> Fields:
        body = base64.b64encode(self.compressed_body).decode()
        return {"request_id": self.client_request_id, "questions": sorted(self.approval_ids), "body": body}

    @classmethod
    def from_record(cls, fields: Fields) -> Self:
        return cls(fields["request_id"], frozenset(fields["questions"]), base64.b64decode(fields["body"]))


class ResponseRecorder:
    """Loads, records and saves the response of one client request, whose digest is `key`."""

    def __init__(self, shared: ApprovalDependencies, key: str, request_id: str) -> None:
        self._store = shared.store
        self._repository = shared.repository
        self._tasks = shared.tasks
        self._key = key
        self._request_id = request_id
        # A request can be pending for `keep`, and then unconsumed for `keep`.
        self._ttl_seconds = 2 * (shared.settings.keep or 0)
        self._buffer: bytearray | None = bytearray()  # None after MAX_RESPONSE_BYTES.
        self._stored: StoredResponse | None = None  # The record that this request loaded or saved.
        self._has_loaded = False
        self._save_lock = asyncio.Lock()

    @property
    def size(self) -> int:
        """The number of response bytes in memory."""
        return len(self._buffer or b"")

    async def load_response(self) -> tuple[str, list[bytes]] | None:
        """Returns the original request's id and the chunks, if a response is stored and can still be released."""
        if not self._store.backend.health.available:  # A store timeout must not delay requests that need no approval.
            return None
        with contextlib.suppress(StoreUnavailableError):
            self._stored = await self._find_open_response()
            self._has_loaded = True
        if not self._stored:
            return None
        return self._stored.client_request_id, await asyncio.to_thread(_decode_chunks, self._stored.compressed_body)

    def record_chunk(self, data: bytes) -> None:
        """Appends `data`, one read from the provider. Its length is stored, since it delimits a WebSocket message."""
        if self._buffer is not None:
            self._buffer += len(data).to_bytes(LENGTH_BYTES)
            self._buffer += data
            if len(self._buffer) > MAX_RESPONSE_BYTES:
                self._buffer = None

    def clear_buffer(self) -> None:
        self._buffer = bytearray()

    async def save_response(self, approval_ids: Collection[str]) -> None:
        """Stores the response for the requests `approval_ids`. Call this before creating one of them."""
        async with self._save_lock:
            stored = self._stored or await self._build_response()
            if stored is None or stored.approval_ids.issuperset(approval_ids):
                return
            all_ids = stored.approval_ids.union(approval_ids)
            stored = StoredResponse(stored.client_request_id, all_ids, stored.compressed_body)
            await self._store.put(RESPONSE, self._key, stored.to_record(), self._ttl_seconds)
            self._stored = stored

    def start_deletion(self) -> None:
        """Runs `delete_response` in the background, so that a disconnect during it cannot lose a consumed approval."""
        if self._stored:
            self._tasks.start_task(self.delete_response(is_released=True))

    async def delete_response(self, *, is_released: bool) -> None:
        """Deletes the response after its final verdict, and closes the requests that its release did not need."""
        stored, self._stored = self._stored, None
        if stored is None:
            return
        with contextlib.suppress(StoreUnavailableError):  # The record is ignored once its requests are closed.
            if is_released and stored.client_request_id != self._request_id:
                for approval_id in await self._list_open_ids(stored):
                    await self._repository.apply_event(approval_id, Event.WITHDRAW)
                    await self._repository.apply_event(approval_id, Event.CONSUME)
            entry = await self._store.get(RESPONSE, self._key)
            if entry.fields == stored.to_record():  # A concurrent identical request may have saved it again.
                await self._store.compare_and_set(RESPONSE, self._key, entry, None)

    async def _build_response(self) -> StoredResponse | None:
        """Returns None if the recorded body is too large, or a concurrent identical request stored its own."""
        if await self._find_open_response():
            if self._has_loaded:
                return None
            raise StoreUnavailableError("the stored response could not be read before the provider was called")
        body = None if self._buffer is None else await asyncio.to_thread(zstd.compress, bytes(self._buffer))
        if body is None or len(body) > MAX_COMPRESSED_BYTES:
            self._buffer = None
            structlog.get_logger().warning("a response is too large to store for approval", request_id=self._request_id)
            return None
        return StoredResponse(self._request_id, frozenset(), body)

    async def _find_open_response(self) -> StoredResponse | None:
        fields = (await self._store.get(RESPONSE, self._key)).fields
        stored = StoredResponse.from_record(fields) if fields else None
        return stored if stored and await self._list_open_ids(stored) else None

    async def _list_open_ids(self, stored: StoredResponse) -> list[str]:
        return await self._repository.list_open_ids(sorted(stored.approval_ids))


def _decode_chunks(compressed_body: bytes) -> list[bytes]:
    reader = io.BytesIO(zstd.decompress(compressed_body))
    chunks = []
    while length := reader.read(LENGTH_BYTES):
        chunks.append(reader.read(int.from_bytes(length)))
    return chunks
