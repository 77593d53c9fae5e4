"""Policy resolution, for every entry point and for the console."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from callgate.calls import Identity
from callgate.policy import CallerSelector, Policy

MAX_CACHED_CALLERS = 1024


class AgentPolicy(NamedTuple):
    selector: CallerSelector
    get_current_policy: Callable[[], Policy]


class PolicyResolver:
    def __init__(
        self, get_current_policy: Callable[[], Policy], agents: Mapping[str, AgentPolicy] = MappingProxyType({})
    ) -> None:
        """`get_current_policy` returns the top-level policy. `agents` is in order of precedence."""
        self._get_current_policy = get_current_policy
        self._agents = agents
        self._find_agent_cached = functools.lru_cache(MAX_CACHED_CALLERS)(self._find_agent)

    def assign_agent(self, caller: Identity | None) -> Identity | None:
        """Returns `caller` with the first agent that matches its actor or, if it has none, its user."""
        if caller is None or not self._agents:
            return caller
        subject = replace(caller, user=caller.actor) if caller.actor else caller
        return replace(caller, agent=self._find_agent_cached(subject, repr(subject.claims)))

    def _find_agent(self, subject: Identity, _claims_text: str) -> str | None:
        """`_claims_text` completes the cache key, because identities that differ only in their claims are equal."""
        return next((name for name, agent in self._agents.items() if agent.selector.matches_caller(subject)), None)

    def resolve_policy(self, caller: Identity | None) -> Policy:
        """Returns the policy for a `caller` from `assign_agent`. It is the same object until a reload replaces it."""
        return self.get_policy(caller.agent if caller else None)

    def get_policy(self, agent: str | None) -> Policy:
        """Returns the current policy of `agent`, or the top-level policy for None."""
        return self._get_current_policy() if agent is None else self._agents[agent].get_current_policy()

    def get_agent_policies(self) -> dict[str, Policy]:
        return {name: agent.get_current_policy() for name, agent in self._agents.items()}
