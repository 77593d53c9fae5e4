"""Benchmarks policy evaluation with 1,000 name rules, and with a tenfold increase in input size."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from callgate.calls import HistoryStep, Message, ToolCall, ToolResult
from callgate.policy import Context, Policy, evaluate_policy, load_policy

KB = 1000
LINE = "Line {} of a long message that explains the change.\n"
CallBuilder = Callable[[int], tuple[ToolCall, list[HistoryStep]]]

CHECKS = {
    "trust": {"contacts": "all", "ledger": ["payee"]},
    "rules": [
        {"allow": "shell", "only_if": {"command": {"runs": ["grep", "wc", "git commit"]}}},
        {"allow": "query", "only_if": {"sql": {"read_only_sql": "postgres"}}},
        {"allow": "pay", "only_if": {"to": {"comes_from": ["user", "trusted"]}}},
        {"allow": "post", "only_if": {"text": {"links_come_from": ["user", "trusted"]}}},
    ],
}


def _build_policy(content: dict[str, Any]) -> Policy:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "policy.yaml").write_text(json.dumps(content))
        return load_policy("policy.yaml", cwd=Path(directory))


def _measure_decision_cpu(policy: Policy, calls: list[ToolCall], history: list[HistoryStep]) -> float:
    """Returns the CPU seconds per decision. Each must be `allow`, because an early denial would be faster."""
    start = time.process_time()
    verdicts = {evaluate_policy(policy, call, Context(history=lambda: history)).verdict for call in calls}
    elapsed = time.process_time() - start
    if verdicts != {"allow"}:
        raise RuntimeError(f"{calls[0].name} was not allowed")
    return elapsed / len(calls)


def measure_name_rules_cpu(*, repeated: bool = True) -> float:
    """Returns the CPU seconds of one decision over 1,000 rules (750 globs), for a repeated or a new tool name."""
    shapes = ("tool_{}", "service_{}_*", "*_action_{}", "*_part_{}_*")
    policy = _build_policy({"rules": [{"allow": shapes[n % 4].format(n)} for n in range(1000)]})
    rounds = [[f"service_501_{0 if repeated else f'{round_}{n}'}" for n in range(2000)] for round_ in range(3)]
    return min(_measure_decision_cpu(policy, [ToolCall(name, {}) for name in names], []) for names in rounds)


def _repeat_to_size(size: int, line: str) -> str:
    return "".join(line.format(f"{n:07}") for n in range(size // len(line.format("0" * 7))))


def _build_history(size: int) -> list[HistoryStep]:
    steps: list[HistoryStep] = [
        Message("user", _repeat_to_size(size // 2, "Please read https://docs.example/page?id={} today. "))
    ]
    for tool, line in (("contacts", "Someone, p{}@a.example\n"), ("ledger", "- payee: ACCOUNT{}\n  note: rent\n")):
        call = ToolCall(tool, {})
        steps += [call, ToolResult(call, _repeat_to_size(size // 4, line))]
    return steps


CASES: dict[str, tuple[int, CallBuilder]] = {
    "shell, one heredoc": (
        200 * KB,
        lambda size: (ToolCall("shell", {"command": f"git commit -F - <<'END'\n{_repeat_to_size(size, LINE)}END"}), []),
    ),
    # The shell and SQL parsers have their own input limits, so these two cases use smaller sizes.
    "shell, many commands": (
        5 * KB,
        lambda size: (
            ToolCall("shell", {"command": _repeat_to_size(size, "grep -n word src/file_{}.py && wc -l a\n")}),
            [],
        ),
    ),
    "SQL, many statements": (
        20 * KB,
        lambda size: (
            ToolCall("query", {"sql": _repeat_to_size(size, "SELECT a, count(*) FROM t{} GROUP BY a;\n")}),
            [],
        ),
    ),
    "provenance, one value": (200 * KB, lambda size: (ToolCall("pay", {"to": "ACCOUNT0000007"}), _build_history(size))),
    "provenance, links growing with the history": (
        200 * KB,
        lambda size: (
            ToolCall("post", {"text": _repeat_to_size(size // 4, "https://docs.example/page?id={} ")}),
            _build_history(size),
        ),
    ),
}


def measure_scaling(name: str) -> tuple[float, float]:
    """Returns the CPU seconds of case `name` at its base size and at ten times that size."""
    policy = _build_policy(CHECKS)
    size, build = CASES[name]

    def measure_minimum(size: int) -> float:
        inputs = [build(size - 100 * n) for n in range(3)]  # Distinct inputs avoid cache hits.
        return min(_measure_decision_cpu(policy, [call], history) for call, history in inputs)

    return measure_minimum(size), measure_minimum(10 * size)
