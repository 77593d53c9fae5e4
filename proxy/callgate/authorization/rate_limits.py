"""Counts calls against the rate limits (`limit`) of the rules that allow them."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from callgate.calls import Identity
from callgate.policy import Quota
from callgate.store import Store, StoreUnavailableError
from callgate.store.sliding_window import MAX_AMOUNT, Charge, to_units

MAX_STORE_LATENCY_SECONDS = 5


def build_charge(quota: Quota, caller: Identity | None) -> Charge | None:
    """Returns None if `quota.amount` is negative or unknown, which exceeds every rate limit."""
    if quota.amount is None:
        return None
    if quota.key is not None:
        subject = f"by:{quota.key}"
    elif caller:
        subject = f"user:{caller.user}"
    else:
        subject = "anonymous"
    agent_prefix = f"agent:{caller.agent}:" if caller and caller.agent else ""
    return Charge(f"{agent_prefix}{len(quota.rule)}:{quota.rule}:{subject}", quota.seconds, to_units(quota.amount))


def get_max_units(quota: Quota) -> int:
    """Returns `quota.at_most` in units, capped below LARGEST so that an amount clamped to LARGEST exceeds it."""
    return min(to_units(quota.at_most), to_units(MAX_AMOUNT) - 1)


class Reservation(NamedTuple):
    """A `charge` that was within `quota` at `reserved_at`."""

    quota: Quota
    charge: Charge
    reserved_at: float

    def is_valid_for(self, quota: Quota) -> bool:
        return quota == self.quota and time.time() - self.reserved_at < quota.seconds - MAX_STORE_LATENCY_SECONDS


class Reservations:
    """The charges of one authorization request.

    A call is counted first and refunded if it is withheld, so that concurrent calls cannot overshoot a limit.
    """

    def __init__(self, store: Store, caller: Identity | None) -> None:
        self._store = store
        self._caller = caller
        self._charges: list[Charge] = []
        self._rejected_charges: list[tuple[Quota, Charge]] = []
        self._reservations: list[Reservation] = []
        self._earlier_reservations: list[Reservation] = []

    async def reserve_quotas(self, quotas: Iterable[Quota]) -> frozenset[str]:
        """Counts one call, and returns the ids of the rules subject limit it exceeds. Raises StoreUnavailable."""
        exhausted_rules = set()
        for quota in quotas:
            charge = build_charge(quota, self._caller)
            if charge is None:
                exhausted_rules.add(quota.rule)
            elif not await self._reserve_within_limit(quota, charge):
                exhausted_rules.add(quota.rule)
                self._rejected_charges.append((quota, charge))
        return frozenset(exhausted_rules)

    def start_recount(self) -> None:
        """Prepares to count the calls again. They keep their reservations, so that no other call takes them."""
        self._rejected_charges.clear()
        self._earlier_reservations += self._reservations
        self._reservations = []

    async def finish_recount(self) -> None:
        """Refunds the reservations that the recount did not renew."""
        while self._earlier_reservations:
            await self._refund_charge(self._earlier_reservations.pop().charge)

    async def force_reserve(self) -> None:
        """Counts the charges that exceeded their limits, after an approval. Raises StoreUnavailable."""
        while self._rejected_charges:
            await self._apply_charge(*self._rejected_charges.pop(), None)

    async def refund_all(self) -> None:
        while self._charges:
            await self._refund_charge(self._charges[-1])

    async def _reserve_within_limit(self, quota: Quota, charge: Charge) -> bool:
        """Returns whether `charge` is within `quota`. A recount charges again, so the window starts at release."""
        started_at = time.time()
        earlier = next((each for each in self._earlier_reservations if each.charge.key == charge.key), None)
        if earlier:
            self._earlier_reservations.remove(earlier)
        if earlier and earlier.is_valid_for(quota):
            is_within_limit = await self._apply_charge(quota, charge, None)
            await self._refund_charge(earlier.charge)
        else:
            if earlier:
                await self._refund_charge(earlier.charge)
            is_within_limit = await self._apply_charge(quota, charge, get_max_units(quota))
        if is_within_limit:
            self._reservations.append(Reservation(quota, charge, started_at))
        return is_within_limit

    async def _refund_charge(self, charge: Charge) -> None:
        await self._store.refund_charge(charge)
        self._charges.remove(charge)

    async def _apply_charge(self, quota: Quota, charge: Charge, at_most: int | None) -> bool:
        # Appended first, because the store may apply the charge although the operation fails or is cancelled.
        self._charges.append(charge)
        try:
            if await self._store.reserve_charge(charge, at_most):
                return True
        except StoreUnavailableError:
            if quota.is_watched:
                return True  # A rule in watch mode fails open.
            raise
        self._charges.remove(charge)
        return False
