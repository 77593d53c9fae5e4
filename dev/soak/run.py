"""The settings and result types that all scenarios share."""

from dataclasses import dataclass, field

from dev.soak.checks import Violation


@dataclass(frozen=True)
class Settings:
    turns: int
    minutes: float
    streams: int
    seed: int
    timeout: float
    """The proxy's timeout in seconds for an idle provider or client. The approval timeout is at least as long."""
    slack: float
    """The allowed memory growth in MB after the first wave, since a later peak may be higher."""
    sqlite: bool


@dataclass
class Result:
    invariants: tuple[str, ...]
    """The invariants that the run checks."""
    figures: dict[str, object] = field(default_factory=dict)
    violations: list[Violation] = field(default_factory=list)
