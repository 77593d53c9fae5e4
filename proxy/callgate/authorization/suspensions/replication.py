"""Replicates the set of suspensions through one key of the store.

It is a two-phase set: a merge is the union of the suspensions, minus the union of the resumed ids. A store that loses
its data or fails over therefore resumes nothing, because each replica writes back what it knows.
"""

import contextlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from callgate.authorization.suspensions.models import Suspension
from callgate.store import Store, StoreUnavailableError

KEY = CHANNEL = "suspensions"
VERSION = 1
TTL_SECONDS = 10 * 365 * 86400  # The store requires a TTL, and a suspension must not expire.
TOMBSTONE_SECONDS = 30 * 86400  # A replica that is partitioned for longer can restore a resumed suspension.


@dataclass(frozen=True, slots=True)
class SuspensionState:
    active: Mapping[str, Suspension] = field(default_factory=dict)
    tombstones: Mapping[str, float] = field(default_factory=dict)
    """The Unix time at which each suspension was resumed, by id."""

    def merge_state(self, other: SuspensionState) -> SuspensionState:
        tombstones = {**self.tombstones, **other.tombstones}
        active = {key: each for key, each in {**self.active, **other.active}.items() if key not in tombstones}
        cutoff = time.time() - TOMBSTONE_SECONDS
        return SuspensionState(active, {key: when for key, when in tombstones.items() if when > cutoff})

    def to_bytes(self) -> bytes:
        active = [each.to_record() for each in self.active.values()]
        return json.dumps({"version": VERSION, "active": active, "resumed": self.tombstones}).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError, LookupError or TypeError unless `data` is a record of VERSION."""
        fields = json.loads(data)
        if fields["version"] != VERSION:
            raise ValueError("unsupported version")
        active = {each["id"]: Suspension.from_record(each) for each in fields["active"]}
        return cls(active, {key: float(when) for key, when in dict(fields["resumed"]).items()})


class SuspensionReplica:
    """This process's copy of the state. Only a merge changes it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.state = SuspensionState()
        self.is_loaded = False
        """Whether the stored state has been read at least once."""

    def apply_change(self, change: SuspensionState) -> None:
        self.state = self.state.merge_state(change)

    async def synchronize_state(self) -> None:
        """Merges the stored state with this one, in both directions. Raises StoreUnavailableError."""
        while True:
            [data] = await self._store.get([KEY])
            try:
                stored = SuspensionState.from_bytes(data) if data else SuspensionState()
            except ValueError, LookupError, TypeError:
                raise self._store.health.record_failure(f"the key `{KEY}` has an unsupported format") from None
            self.apply_change(stored)
            self.is_loaded = True
            if self.state == stored:
                return
            if await self._store.compare_and_set(KEY, data, self.state.to_bytes(), TTL_SECONDS):
                with contextlib.suppress(StoreUnavailableError):  # An ACL may deny it. Other replicas then poll.
                    await self._store.publish_message(CHANNEL, b"changed")
                return
