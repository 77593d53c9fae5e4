"""A suspension and the calls that it covers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from callgate.calls import Identity
from callgate.errors import ProxyError
from callgate.policy.matching.tool_names import NameIndex


@dataclass(frozen=True, kw_only=True)
class Suspension:
    """Covers the calls that match all of `agent`, `user`, `session_id` and `tool`. None matches any value."""

    id: str
    agent: str | None
    user: str | None
    session_id: str | None
    tool: str | None
    reason: str
    actor: str
    is_verified: bool
    """Whether `actor` came from a key or JWT."""
    created_at_ms: int

    @property
    def covers_all(self) -> bool:
        return not (self.agent or self.user or self.session_id or self.tool)

    def matches_caller(self, caller: Identity | None, session_id: str | None) -> bool:
        """`user` matches the user or the actor of `caller`, in any letter case."""
        if self.session_id not in (None, session_id):
            return False
        if caller is None:
            return not (self.agent or self.user)
        names = (caller.user.casefold(), (caller.actor or "").casefold())
        return self.agent in (None, caller.agent) and (self.user is None or self.user.casefold() in names)

    def matches_tool(self, name: str) -> bool:
        """Matches `name` as a deny rule does: by glob, in any letter case, and with or without an MCP namespace."""
        return bool(self._tool_index.find_matches(name))

    @cached_property
    def _tool_index(self) -> NameIndex:
        return NameIndex([[self.tool or "*"]])

    def to_record(self) -> dict[str, Any]:
        return {name: getattr(self, attribute) for name, attribute in _ATTRIBUTES_BY_FIELD.items()}

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> Self:
        return cls(**{attribute: fields[name] for name, attribute in _ATTRIBUTES_BY_FIELD.items()})


# The keys are external names, in the store and in the admin API.
_ATTRIBUTES_BY_FIELD = {
    "id": "id",
    "agent": "agent",
    "user": "user",
    "session": "session_id",
    "tool": "tool",
    "reason": "reason",
    "actor": "actor",
    "verified": "is_verified",
    "created_at": "created_at_ms",
}


class SuspendedError(ProxyError):
    """The message omits the suspension's reason, which is for operators and not for the suspended caller."""

    def __init__(self, suspension_id: str) -> None:
        super().__init__("suspended", f"Suspension {suspension_id} is active.", suspension=suspension_id)
        self.suspension_id = suspension_id
