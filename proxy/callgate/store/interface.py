"""The protocol of all store backends. Every entry has a TTL, so a crashed replica leaks no state."""

from collections.abc import Collection, Sequence
from typing import Protocol

from callgate.store.health import StoreHealth
from callgate.store.sliding_window import Charge
from callgate.store.subscriptions import Subscriber


class Store(Protocol):
    health: StoreHealth

    async def reserve_charge(self, charge: Charge, max_units: int | None) -> bool:
        """Atomically adds `charge` to its counter and returns True, unless the total would exceed `max_units`."""

    async def refund_charge(self, charge: Charge) -> None:
        """Removes `charge` if it was counted. Never raises: a lost refund only makes a rate limit stricter."""

    async def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        """Writes `value` at `key` with a TTL of `ttl_seconds`."""

    async def compare_and_set(self, key: str, expected: bytes | None, value: bytes | None, ttl_seconds: float) -> bool:
        """Atomically writes `value` if `key` holds `expected`, and returns whether it did. None means absent.

        After StoreUnavailableError, the write may or may not have been applied.
        """

    async def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def delete(self, *keys: str) -> None: ...

    async def lease_members(self, group: str, members: Collection[str], ttl_seconds: float) -> list[str]:
        """Adds or renews `members` in `group` for `ttl_seconds`, and returns those that were absent."""

    async def remove_member(self, group: str, member: str) -> None:
        """Removes `member` from `group` before its lease expires."""

    async def list_members(self, group: str) -> list[str]: ...

    async def publish_message(self, channel: str, message: bytes) -> None:
        """Sends `message` to the subscribers of `channel` in every process, including this one."""

    def add_subscriber(self, channel: str, callback: Subscriber) -> None:
        """Calls `callback` on the running event loop with each message on `channel`, until the store is closed.

        The argument is None when messages may have been lost, as before a connection is established or restored. The
        subscriber must then re-read its state.
        """

    async def aclose(self) -> None: ...
