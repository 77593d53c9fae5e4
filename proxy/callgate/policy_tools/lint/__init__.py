"""Finds the parts of a policy that cannot do what their author meant. Each module has one family of checks."""

from collections.abc import Collection
from pathlib import Path

from callgate.policy import load_policy
from callgate.policy.loading.sources import read_sources
from callgate.policy_tools.lint.contradictions import find_contradictions
from callgate.policy_tools.lint.definitions import find_unused_definitions
from callgate.policy_tools.lint.finding import Finding
from callgate.policy_tools.lint.shadowing import find_shadowed_rules
from callgate.policy_tools.lint.tool_names import collect_offered_tools, find_unoffered_tools, find_wildcard_limits
from callgate.policy_tools.normal_form import normalize_rules

__all__ = ["Finding", "collect_offered_tools", "lint_policy"]


def lint_policy(source: str, cwd: Path, offered_tools: Collection[str] | None = None) -> list[Finding]:
    """Returns the findings in `source` and its includes. An included preset is skipped, as users cannot edit it."""
    policy = load_policy(source, cwd=cwd)
    root = read_sources(source, cwd)
    rules = normalize_rules(policy)
    own_rules = [each for each in rules if root.preset or not each.rule.file.startswith("preset:")]
    findings = [
        *find_contradictions(own_rules),
        *find_shadowed_rules(own_rules, rules, root.format_name(cwd)),
        *find_wildcard_limits(own_rules, policy.default),
        *find_unused_definitions(root, cwd),
        *(() if offered_tools is None else find_unoffered_tools(own_rules, offered_tools)),
    ]
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.file, finding.line))
