"""Versioned JSON records that are encrypted and authenticated, so that the store can neither read nor forge them."""

import hmac
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from callgate.store import Store, StoreUnavailableError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12
CLOCK_SKEW_SECONDS = 300

type Fields = dict[str, Any]


@dataclass(frozen=True, slots=True)
class RecordType:
    """The stored identity of a kind of record. Changing `tag` loses the records that users have stored."""

    tag: str
    version: int
    """The version that is written. Readers must also accept the fields of every earlier version."""

    def build_key(self, record_id: str) -> str:
        return f"{self.tag}:{record_id}"


@dataclass(frozen=True, slots=True)
class Entry:
    """The content of one key. `fields` is None if the key is absent, or its record is expired or not authentic."""

    ciphertext: bytes | None = None
    fields: Fields | None = None
    version: int = 0
    expires_at: float = 0


class EncryptedStore:
    """Uses AES-GCM under a key derived from `secret`. A record decrypts only under its own tag and id.

    The plaintext is `[expires_at, fields, version]`, where version 1 is omitted. The expiry limits replay.
    """

    def __init__(self, backend: Store, secret: str) -> None:
        self.backend = backend
        self._key = hmac.digest(secret.encode(), b"callgate approvals 2", "sha256")
        self._digest_key = hmac.digest(secret.encode(), b"callgate approval digests", "sha256")

    def compute_digest(self, *values: object) -> str:
        """Returns a keyed hash of the JSON `values`, from which the store cannot guess them."""
        return hmac.digest(self._digest_key, json.dumps(values, sort_keys=True).encode(), "sha256").hex()

    async def get(self, record_type: RecordType, record_id: str) -> Entry:
        entries = await self.get_many(record_type, [record_id])
        return entries.get(record_id, Entry())

    async def get_many(self, record_type: RecordType, record_ids: Sequence[str]) -> dict[str, Entry]:
        """Returns the entries of those `record_ids` whose keys exist."""
        values = await self.backend.get([record_type.build_key(record_id) for record_id in record_ids])
        return {
            record_id: self._decrypt_record(record_type, record_id, value)
            for record_id, value in zip(record_ids, values, strict=True)
            if value is not None
        }

    async def put(self, record_type: RecordType, record_id: str, fields: Fields, ttl_seconds: float) -> None:
        value = self._encrypt_record(record_type, record_id, fields, ttl_seconds)
        await self.backend.put(record_type.build_key(record_id), value, ttl_seconds)

    async def compare_and_set(
        self, record_type: RecordType, record_id: str, expected: Entry, fields: Fields | None, ttl_seconds: float = 0
    ) -> bool:
        """Atomically replaces `expected` with `fields`, or deletes it for None. Returns False if it has changed."""
        value = None if fields is None else self._encrypt_record(record_type, record_id, fields, ttl_seconds)
        key = record_type.build_key(record_id)
        return await self.backend.compare_and_set(key, expected.ciphertext, value, ttl_seconds)

    async def delete(self, record_type: RecordType, record_id: str) -> None:
        await self.backend.delete(record_type.build_key(record_id))

    def _encrypt_record(self, record_type: RecordType, record_id: str, fields: Fields, ttl_seconds: float) -> bytes:
        version = [record_type.version] if record_type.version > 1 else []
        text = json.dumps([time.time() + ttl_seconds, fields, *version], ensure_ascii=False)
        nonce = os.urandom(NONCE_BYTES)
        associated_data = record_type.build_key(record_id).encode()
        return nonce + self._cipher.encrypt(nonce, text.encode(errors="surrogatepass"), associated_data)

    def _decrypt_record(self, record_type: RecordType, record_id: str, value: bytes) -> Entry:
        from cryptography.exceptions import InvalidTag

        associated_data = record_type.build_key(record_id).encode()
        try:
            plaintext = self._cipher.decrypt(value[:NONCE_BYTES], value[NONCE_BYTES:], associated_data)
        except InvalidTag, ValueError:
            return Entry(value)
        expires_at, fields, *versions = json.loads(plaintext)
        version = versions[0] if versions else 1
        if version > record_type.version:  # If it were read as absent, it could be overwritten.
            raise StoreUnavailableError(f"a `{record_type.tag}` record has the unsupported version {version}")
        if time.time() >= expires_at + CLOCK_SKEW_SECONDS:
            return Entry(value)
        return Entry(value, fields, version, expires_at)

    @cached_property
    def _cipher(self) -> AESGCM:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Imported late to reduce idle memory.

        return AESGCM(self._key)
