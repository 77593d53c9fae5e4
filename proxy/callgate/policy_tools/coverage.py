"""Finds the rules and conditions that no test decides.

A condition is covered if some test fails once the condition is removed, which is mutation testing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from callgate.policy import Policy
from callgate.policy.evaluation.policy_tests import evaluate_test, find_test_failure
from callgate.policy.evaluation.rules import Rule, build_rule
from callgate.policy.schema.policy_file import RuleEntry

UNREACHABLE_LIMIT = 10**18


@dataclass(frozen=True, slots=True)
class CoverageGap:
    rule: Rule
    condition: str | None
    """None if the whole rule decides no test."""

    def to_json(self) -> dict[str, Any]:
        return {"file": self.rule.file, "line": self.rule.line, "rule": self.rule.id, "condition": self.condition}


def find_coverage_gaps(policy: Policy, root_file: str) -> Iterator[CoverageGap]:
    """Yields the gaps among the rules of `root_file`. An included file's rules are covered by its own tests."""
    tests = policy.expanded_files[0].tests
    deciding_ids = {rule_id for test in tests for rule_id in evaluate_test(policy, test).decision.rules}
    tests_by_rule: dict[Rule, list[int]] = {}
    for index, test in enumerate(tests):
        for rule, _ in policy.find_rules(test.call):
            tests_by_rule.setdefault(rule, []).append(index)
    for rule in policy.rules:
        if rule.file != root_file:
            continue
        if rule.id not in deciding_ids:
            yield CoverageGap(rule, None)
            continue
        relevant_tests = [tests[index] for index in tests_by_rule.get(rule, ())]
        names = {call.call or test.call for test in relevant_tests for call in (test, *test.earlier)}
        others = {other: None for name in names for other, _ in policy.find_rules(name) if other is not rule}
        for condition, entry in _iter_mutations(rule.entry):
            mutant = replace(policy, rules=(*others, build_rule(entry, rule.id, rule.file, rule.line, rule.scope)))
            if not any(find_test_failure(mutant, test) for test in relevant_tests):
                yield CoverageGap(rule, condition)


def _iter_mutations(entry: RuleEntry) -> Iterator[tuple[str, RuleEntry]]:
    """Yields the name of each condition of `entry`, with a copy in which that condition has no effect."""

    def copy_entry(key: str, value: Any) -> RuleEntry:
        return entry.model_copy(update={key: value})

    for key in ("who", "after", "over_limit"):
        if getattr(entry, key) is not None:
            yield f"`{key}`", copy_entry(key, None)
    if entry.limit:
        yield "`limit`", copy_entry("limit", entry.limit.model_copy(update={"at_most": UNREACHABLE_LIMIT}))
    for key in ("if_", "unless", "only_if"):
        parts = [
            part
            for condition in getattr(entry, key) or ()
            for part in ([condition] if isinstance(condition, str) else [dict([item]) for item in condition.items()])
        ]
        for index, part in enumerate(parts):
            name = " ".join(part.split()) if isinstance(part, str) else next(iter(part))
            remaining = [*parts[:index], *parts[index + 1 :]] or (["true"] if key == "only_if" else None)
            yield f"`{name}` under `{key.rstrip('_')}`", copy_entry(key, remaining)
    requirements = entry.require or []
    for index, requirement in enumerate(requirements):
        satisfied = requirement.model_copy(update={"condition": ["true"]})
        mutated = [*requirements[:index], satisfied, *requirements[index + 1 :]]
        yield f"`require` entry {index + 1} ({requirement.message})", copy_entry("require", mutated)
