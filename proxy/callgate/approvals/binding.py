"""Fingerprints, which bind an approval to one caller, conversation and call."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from callgate.calls import ToolCall, ToolResult, normalize_numbers
from callgate.store.encrypted import EncryptedStore

MAX_CONTINUATION_STEPS = 200
"""Without a session id, an approval applies until its history has grown by this many steps."""


@dataclass(frozen=True, slots=True)
class Fingerprints:
    """The index keys under which a call can find an approval request."""

    by_history: Sequence[str]
    """One for the call's conversation, followed by one for each shorter history that it continues."""
    legacy: str
    """The key of requests that were stored without a conversation. It covers all arguments."""
    is_partial: bool
    """Whether `by_history` ignores some arguments, so that an approved call can differ from this one."""

    @property
    def own(self) -> str:
        """The key of a request that this call creates."""
        return self.by_history[0]

    @property
    def candidates(self) -> list[str]:
        return [*self.by_history, self.legacy]

    def select_occurrence(self, index: int) -> Fingerprints:
        """Returns the keys of a call that follows `index` matching calls in its batch. Each needs its own approval."""
        if not index:
            return self
        *by_history, legacy = (f"{key}.{index}" for key in self.candidates)
        return Fingerprints(by_history, legacy, self.is_partial)


@dataclass(frozen=True, slots=True)
class Binding:
    """The caller and conversation of a batch of calls."""

    store: EncryptedStore
    user: str | None
    session_id: str | None
    history_digests: Sequence[str]
    """The result of `hash_history_prefixes`. With a `session_id`, that of an empty history."""
    is_durable: bool
    agent: str | None

    def compute_fingerprints(
        self, call: ToolCall, approvers: list[dict[str, Any]], match_arguments: Collection[str]
    ) -> Fingerprints:
        """Uses all arguments of `call` if it has none of `match_arguments`, as when those names are misspelled."""
        compute_digest = partial(self.store.compute_digest, *get_agent_prefix(self.agent))
        matched = {name: value for name, value in call.arguments.items() if name in match_arguments}
        arguments = normalize_numbers(matched or call.arguments)
        call_digest = compute_digest(self.user, self.session_id, call.name, arguments, bool(matched), approvers)
        legacy_caller = [self.user] if self.user and self.is_durable else [self.user, self.session_id]
        return Fingerprints(
            by_history=[compute_digest(call_digest, history_digest) for history_digest in self.history_digests],
            legacy=compute_digest(legacy_caller, call.name, call.arguments, approvers),
            is_partial=bool(matched),
        )


def get_agent_prefix(agent: str | None) -> list[dict[str, str]]:
    """Returns the leading values of a digest that is bound to `agent`. The top-level policy has none."""
    return [{"agent": agent}] if agent else []


def hash_history_prefixes(steps: Iterable[object]) -> list[str]:
    """Returns a digest of each non-empty prefix of `steps`, longest first, or one digest if there are no steps."""
    running_hash = hashlib.sha256()
    digests = []
    for step in steps:
        running_hash.update(repr(_select_stable_fields(step)).encode())
        digests.append(running_hash.hexdigest())
    return digests[::-1][: MAX_CONTINUATION_STEPS + 1] or [""]


def _select_stable_fields(step: object) -> object:
    """Omits a call's argument text, which a framework may serialize differently in each request."""
    match step:
        case ToolCall():
            return step.id, step.name, normalize_numbers(step.arguments)
        case ToolResult():
            return step.id, step.text
    return step
