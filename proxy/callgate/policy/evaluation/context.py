"""The evaluation context of a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from callgate.calls import DeclaredTools, HistoryStep, Identity, ToolCall, resolve_hints
from callgate.policy.evaluation.decision import InputDependencies
from callgate.policy.evaluation.history import History, TrustedTools
from callgate.policy.lookups import LookupRequest, LookupResponse, LookupSource


@dataclass(frozen=True, slots=True)
class Context:
    """Shared by all calls of a response, so that the history is read and indexed once."""

    identity: Identity | None = None
    history: Callable[[], Sequence[HistoryStep]] = tuple
    """Called only when a rule needs it."""
    exhausted: frozenset[str] = frozenset()
    """The ids of rules whose rate limit is exhausted."""
    declared: Callable[[], DeclaredTools] = DeclaredTools
    now: float | None = None
    """Seconds since the epoch. The caller supplies it, so that evaluation is a pure function."""
    real_paths: Callable[[str, bool], Sequence[str]] | None = None
    """Resolves a path on the file system. Set only when Callgate runs on the same host as the tools."""
    approver: Identity | None = field(default=None, kw_only=True)
    """Set only for the evaluation of `approvers`."""
    lookups: LookupSource = field(default=lambda _: None, kw_only=True)
    cache: dict[object, History] = field(default_factory=dict, repr=False, compare=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class RuleSettings:
    """The file-level settings that rules depend on. An include with `who` or `mode` does not export its own."""

    trust: TrustedTools = field(default_factory=lambda: TrustedTools({}))
    workdir: str | None = None
    home: str | None = None


@dataclass(slots=True)
class InputTracker:
    """Tracks the inputs that rules have read. The verdict depends on no others."""

    arguments: dict[str, None] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    """Names of the boolean fields of `InputDependencies`."""
    lookups: dict[LookupRequest, LookupResponse | None] = field(default_factory=dict)
    missing_lookups: tuple[LookupRequest, ...] = ()
    """The lookups that expressions have lacked since `pop_missing_lookups`."""

    def pop_missing_lookups(self) -> tuple[LookupRequest, ...]:
        missing_lookups, self.missing_lookups = self.missing_lookups, ()
        return missing_lookups

    def to_dependencies(self) -> InputDependencies:
        return InputDependencies(tuple(self.arguments), **dict.fromkeys(self.flags, True))


@dataclass(slots=True)
class Evaluation:
    """The state of one call's evaluation. Rules read the context through it, so that their inputs are tracked."""

    call: ToolCall
    context: Context
    settings: RuleSettings = field(default_factory=RuleSettings)
    inputs: InputTracker = field(default_factory=InputTracker)
    memo: dict[object, Any] = field(default_factory=dict)
    """Lets several checks share one parse result."""

    def with_settings(self, settings: RuleSettings) -> Evaluation:
        """Returns an evaluation of the same call under `settings`."""
        return self if settings is self.settings else Evaluation(self.call, self.context, settings, self.inputs)

    def read_identity(self) -> Identity | None:
        self.inputs.flags.add("identity")
        return self.context.identity

    def read_claims(self) -> Mapping[str, Any] | None:
        self.inputs.flags.add("claims")
        return self.context.identity.claims if self.context.identity else None

    def read_annotations(self) -> dict[str, bool] | None:
        self.inputs.flags.add("annotations")
        return None if self.call.annotations is None else resolve_hints(self.call.annotations)

    def read_time(self) -> float | None:
        self.inputs.flags.add("time")
        return self.context.now

    def read_declared_schema(self) -> Any:
        self.inputs.flags.add("declared")
        return self.context.declared().schemas.get(self.call.name)

    def read_history(self) -> History:
        self.inputs.flags.add("history")
        cache = self.context.cache
        key = (self.context.history, self.settings.trust)
        if key not in cache:
            cache[key] = History(self.context.history(), self.settings.trust)
        return cache[key]
