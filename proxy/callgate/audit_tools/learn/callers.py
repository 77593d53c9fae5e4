"""Selects the roles that a learned rule requires."""

import glob
from collections import Counter
from collections.abc import Collection

MAX_ROLE_SETS = 10_000

Roles = frozenset[str]


class RoleSets:
    """The distinct role sets of the callers in the log."""

    def __init__(self) -> None:
        self._seen: set[Roles] = set()
        self._role_counts: Counter[str] = Counter()

    def add(self, roles: Roles) -> None:
        if roles not in self._seen and len(self._seen) < MAX_ROLE_SETS:
            self._seen.add(roles)
            self._role_counts.update(roles)

    def build_who_clause(self, role_sets: Collection[Roles], users: Collection[str]) -> dict[str, list[str]]:
        """Returns a rule's `who`, which names the rarest role of each of `role_sets`, such as `admin` instead of
        `staff`.

        If two roles are equally rare, the required role is ambiguous, so `users` are listed too.
        """
        rarest = [self._find_rarest_roles(roles) for roles in role_sets]
        if not all(rarest):
            return {}
        who = {"role": sorted({glob.escape(role) for roles in rarest for role in roles})}
        if any(len(roles) > 1 for roles in rarest):
            who["user"] = sorted(map(glob.escape, users))
        return who

    def _find_rarest_roles(self, roles: Roles) -> list[str]:
        min_count = min((self._role_counts[role] for role in roles), default=0)
        return [role for role in roles if self._role_counts[role] == min_count]
