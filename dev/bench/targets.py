"""Performance targets: the required limit (`must`) and the goal (`aim`) for each metric."""

from dataclasses import dataclass
from typing import Literal

from dev.bench.run import Measurements, MetricKey

Unit = Literal["times", "fraction", "share", "MB", "KB", "percent"]


@dataclass(frozen=True)
class CostTarget:
    title: str
    figure: str
    unit: Unit
    must: float | None
    """None for a figure that is only reported, such as a ratio to nginx, which differs between machines."""
    aim: float | None = None
    baseline_peer: str | None = None
    """The baseline peer. The baseline for the unit `share` is always Callgate's burst turn."""
    baseline_api: str | None = None

    def get_values(self, measurements: Measurements) -> dict[str, float]:
        """Returns the values by API name, or under the empty string for an API-independent metric."""
        found = {}
        for key in measurements.values:
            if key[:2] == ("burst_cpu_ms" if self.unit == "share" else self.figure, "callgate"):
                found[key.case] = self._get_value(measurements, key)
        return {case: value for case, value in found.items() if value is not None}

    def _get_value(self, measurements: Measurements, key: MetricKey) -> float | None:
        if self.unit == "share":
            return measurements.get_ratio(MetricKey(self.figure), key)
        if self.baseline_api:
            return measurements.get_ratio(key, key._replace(case=self.baseline_api))
        return (
            measurements.get_ratio(key, key._replace(peer=self.baseline_peer))
            if self.baseline_peer
            else measurements.get_median(key)
        )


BASELINE = "callgate_baseline"
TARGETS = (
    CostTarget("CPU per agent turn, against the baseline", "agent_cpu_ms", "times", 1.15, 0.8, BASELINE),
    CostTarget("CPU per turn, paced, against the baseline", "paced_cpu_ms", "times", 1.15, 0.8, BASELINE),
    CostTarget("CPU per turn, burst, against the baseline", "burst_cpu_ms", "times", 1.15, 0.8, BASELINE),
    CostTarget("CPU per WebSocket event, against the baseline", "websocket_event_us", "times", 0.5, None, BASELINE),
    CostTarget("CPU per agent turn, against nginx", "agent_cpu_ms", "times", None, None, "nginx"),
    CostTarget("CPU per turn, paced, against nginx", "paced_cpu_ms", "times", None, None, "nginx"),
    CostTarget("CPU per turn, burst, against nginx", "burst_cpu_ms", "times", None, None, "nginx"),
    CostTarget("CPU per turn, paced, against Portkey", "paced_cpu_ms", "times", None, None, "portkey"),
    CostTarget("CPU per turn, burst, against Portkey", "burst_cpu_ms", "times", None, None, "portkey"),
    CostTarget("Memory at 100 agent streams, against the baseline", "agent_mb", "times", 1.15, 0.8, BASELINE),
    CostTarget("CPU per turn, paced, against LiteLLM", "paced_cpu_ms", "fraction", None, None, "litellm"),
    CostTarget("CPU per turn, burst, against LiteLLM", "burst_cpu_ms", "fraction", None, None, "litellm"),
    CostTarget("CPU per paced event, against Chat", "paced_event_us", "times", 1.3, baseline_api="chat"),
    CostTarget("CPU with two choices, against no coalescing", "two_choices_ratio", "times", 1.6),
    CostTarget("First text of a lone stream, against the bare relay", "first_text_ms", "times", 1.75, 1.1, "relay"),
    CostTarget("Memory, idle, against the baseline", "idle_mb", "times", 1.15, 0.8, BASELINE),
    CostTarget("Memory per open stream, beyond its request", "stream_kb", "KB", 100, 40),
    CostTarget("Start to ready, against LiteLLM", "start_s", "fraction", None, None, "litellm"),
    CostTarget("Deciding over 1,000 name rules, of a burst turn", "name_rules_ms", "share", 0.1),
    CostTarget("The same for a name never seen before", "new_name_rules_ms", "share", 0.1),
    CostTarget("Audit hashing, of a burst turn", "hashing_ms", "share", 0.05),
    CostTarget("`check` with the coding preset, against the baseline", "check_ratio", "times", 2 / 3),
    CostTarget("A turn whose rule reads 500 results, against one that does not", "results_rule_ratio", "times", 10),
    CostTarget("Memory per CEL rule", "cel_rule_kb", "KB", 20),
    CostTarget("Loading 5,000 CEL rules, against `inside` rules", "load_cel_ratio", "times", 2),
    CostTarget("Loading 5,000 glob rules, against `inside` rules", "load_glob_ratio", "times", 2),
    CostTarget("CPU with 2,000 pending approvals, of one core", "pending_cpu", "percent", 5),
    CostTarget("CPU per MCP call over HTTP, against a Chat turn", "mcp_http_ratio", "times", 1.5),
    CostTarget("CPU per MCP call over stdio, against a Chat turn", "mcp_stdio_ratio", "times", 1.5),
)


@dataclass(frozen=True)
class TargetResult:
    """A target evaluated on the worst case's value. None means not measured, or no bound."""

    title: str
    unit: Unit
    values: dict[str, float]
    must: float | None
    must_met: bool | None
    aim: float | None
    aim_met: bool | None


def evaluate_targets(measurements: Measurements) -> list[TargetResult]:
    def evaluate_target(target: CostTarget) -> TargetResult:
        values = target.get_values(measurements)
        worst = max(values.values(), default=None)
        must_met = _is_within(worst, target.must)
        aim_met = _is_within(worst, target.aim)
        return TargetResult(target.title, target.unit, values, target.must, must_met, target.aim, aim_met)

    return [evaluate_target(target) for target in TARGETS]


def _is_within(value: float | None, bound: float | None) -> bool | None:
    return None if value is None or bound is None else value <= bound
