"""Tracks lower and upper bounds on the rate limit usage of replayed calls."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from callgate.authorization.rate_limits import build_charge, get_max_units
from callgate.calls import Identity
from callgate.policy import Quota
from callgate.store.sliding_window import SlidingWindow

MAX_REORDER_SECONDS = 5  # A larger timestamp inversion indicates logs that were read consecutively.
MIN_SWEEP_SIZE = 4096


@dataclass
class _Bounds:
    lower: SlidingWindow = field(default_factory=SlidingWindow)
    upper: SlidingWindow = field(default_factory=SlidingWindow)
    """The upper bound, which includes the charges of the lower bound."""
    expires_at: float = 0


class RateLimitBounds:
    def __init__(self) -> None:
        self._counters: dict[str, _Bounds] = {}
        self._unknown_until: dict[str, float] = {}
        self._latest = 0.0
        self._sweep_at = MIN_SWEEP_SIZE

    def check_quotas(
        self, quotas: Iterable[Quota], caller: Identity | None, now: float
    ) -> tuple[frozenset[str], frozenset[str]]:
        """Returns the ids of the rules whose rate limit is exhausted, and of those whose limit may be exhausted."""
        exhausted = set()
        possibly_exhausted = set()
        for quota in quotas:
            if not (charge := build_charge(quota, caller)):
                continue  # The policy has already determined that the call exceeds the limit.
            bounds = self._counters.get(charge.key, _Bounds())
            ceiling = get_max_units(quota)
            if now < self._latest - MAX_REORDER_SECONDS:
                possibly_exhausted.add(quota.rule)
            elif not bounds.lower.has_capacity(charge, ceiling, now):
                exhausted.add(quota.rule)
            elif now < self._unknown_until.get(quota.rule, 0) or not bounds.upper.has_capacity(charge, ceiling, now):
                possibly_exhausted.add(quota.rule)
        return frozenset(exhausted), frozenset(possibly_exhausted)

    def add_charge(self, quota: Quota, caller: Identity | None, now: float, *, sure: bool) -> None:
        if not (charge := build_charge(quota, caller)):
            return
        self._latest = max(self._latest, now)
        bounds = self._counters.setdefault(charge.key, _Bounds())
        bounds.expires_at = self._latest + charge.window_seconds + MAX_REORDER_SECONDS
        bounds.upper.add(charge, now)
        if sure:
            bounds.lower.add(charge, now)
        if len(self._counters) > self._sweep_at:
            self._counters = {key: each for key, each in self._counters.items() if each.expires_at > self._latest}
            self._sweep_at = 2 * len(self._counters) + MIN_SWEEP_SIZE

    def add_unknown_charge(self, rule: str, until: float) -> None:
        """Marks all totals of `rule` as unknown before the time `until`."""
        self._unknown_until[rule] = max(until, self._unknown_until.get(rule, 0))
