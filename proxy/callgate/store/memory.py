"""The in-process store. No method awaits, so each call is atomic."""

import time
from collections.abc import Callable, Collection, Sequence

from callgate.store.health import StoreHealth
from callgate.store.sliding_window import Charge, SlidingWindow
from callgate.store.subscriptions import Subscriber, Subscriptions

MAX_KEYS = 100_000  # About 60 MB of counters. Eviction would reset a rate limit, so new keys are rejected.
SWEEP_INTERVAL_SECONDS = 10


class _ExpiringMap[Value]:
    def __init__(self, clock: Callable[[], float], capacity: int, health: StoreHealth) -> None:
        self._health = health
        self._clock = clock
        self._capacity = capacity
        self._entries: dict[str, tuple[float, Value]] = {}
        self._last_sweep_time = clock()

    def get(self, key: str) -> Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] > self._clock() else None

    def put(self, key: str, value: Value, ttl_seconds: float) -> None:
        now = self._clock()
        if now - self._last_sweep_time >= SWEEP_INTERVAL_SECONDS:
            self._entries = {name: entry for name, entry in self._entries.items() if entry[0] > now}
            self._last_sweep_time = now
        if key not in self._entries and len(self._entries) >= self._capacity:
            raise self._health.record_failure(f"the memory store reached its capacity of {self._capacity} keys")
        self._health.record_success()
        self._entries[key] = now + ttl_seconds, value

    def delete(self, key: str) -> None:
        self._entries.pop(key, None)


class MemoryStore:
    def __init__(self, clock: Callable[[], float] = time.monotonic, capacity: int = MAX_KEYS) -> None:
        self._clock = clock
        self.health = StoreHealth()
        self._windows = _ExpiringMap[SlidingWindow](clock, capacity, self.health)
        self._values = _ExpiringMap[bytes](clock, capacity, self.health)
        self._groups: dict[str, dict[str, float]] = {}  # Maps each member to its lease's expiry time.
        self._subscriptions = Subscriptions()

    async def reserve_charge(self, charge: Charge, max_units: int | None) -> bool:
        window = self._windows.get(charge.counter_key) or SlidingWindow()
        now = self._clock()
        if not window.has_capacity(charge, max_units, now):
            return False
        window.add(charge, now)
        self._windows.put(charge.counter_key, window, charge.window_seconds)
        return True

    async def refund_charge(self, charge: Charge) -> None:
        if window := self._windows.get(charge.counter_key):
            window.remove_charge(charge.id)
        if not window:
            self._windows.delete(charge.counter_key)

    async def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        self._values.put(key, value, ttl_seconds)

    async def compare_and_set(self, key: str, expected: bytes | None, value: bytes | None, ttl_seconds: float) -> bool:
        if self._values.get(key) != expected:
            return False
        if value is None:
            self._values.delete(key)
        else:
            self._values.put(key, value, ttl_seconds)
        return True

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self._values.get(key) for key in keys]

    async def delete(self, *keys: str) -> None:
        for key in keys:
            self._values.delete(key)

    async def lease_members(self, group: str, members: Collection[str], ttl_seconds: float) -> list[str]:
        current = self._get_active_leases(group)
        self._groups[group] = current | dict.fromkeys(members, self._clock() + ttl_seconds)
        return [member for member in members if member not in current]

    async def remove_member(self, group: str, member: str) -> None:
        self._groups.get(group, {}).pop(member, None)

    async def list_members(self, group: str) -> list[str]:
        return list(self._get_active_leases(group))

    async def publish_message(self, channel: str, message: bytes) -> None:
        self._subscriptions.dispatch_message(channel, message)

    def add_subscriber(self, channel: str, callback: Subscriber) -> None:
        self._subscriptions.add(channel, callback)

    async def aclose(self) -> None:
        """Does nothing: this store has no external resources."""

    def _get_active_leases(self, group: str) -> dict[str, float]:
        now = self._clock()
        return {member: expires_at for member, expires_at in self._groups.get(group, {}).items() if expires_at > now}
