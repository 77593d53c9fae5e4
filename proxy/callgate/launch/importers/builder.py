"""Accumulates the variables and rules of an imported policy, and the source rules that were skipped."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import yaml

from callgate.calls import ToolCall
from callgate.policy import Context, Policy, evaluate_policy

Verdict = Literal["allow", "ask", "deny"]

SHELL_TOOLS = "$shell_tools"
COMMAND_ARGUMENTS = "command, cmd, commands"
EXACT_MATCH_PREFIX = "exactly "
SHELL_METACHARACTERS = re.compile(r"[;&|<>*`${}\n]")


class UnsupportedRuleError(Exception):
    """A source rule that a policy cannot express. The message gives the reason."""


class PolicyBuilder:
    def __init__(self) -> None:
        self.skipped_rules: list[str] = []
        self.variables: dict[str, list[str]] = {}
        """The entries of each list variable, with absolute paths and no `$` escapes."""
        self._rules: list[dict[str, Any]] = []

    def extend_variable(self, variable: str, value: str) -> None:
        values = self.variables.setdefault(variable, [])
        if value not in values:
            values.append(value)

    def add_rule(
        self, verdict: Verdict, tools: str | list[str], reason: str, conditions: dict[str, Any] | None = None
    ) -> None:
        rule = {verdict: tools, **({"if": conditions} if conditions else {}), "reason": escape_variables(reason)}
        if rule not in self._rules:
            self._rules.append(rule)

    def add_command(self, verdict: Verdict, words: Sequence[str], reason: str, *, exact: bool = False) -> None:
        """Applies `verdict` to commands with the prefix `words`. With `exact`, an `allow` requires a full match."""
        if not words or not words[0] or "=" in words[0] or any(map(SHELL_METACHARACTERS.search, words)):
            raise UnsupportedRuleError("a policy lists a command's first words, with no wildcard, variable or operator")
        command = shlex.join(words)
        if verdict == "allow":
            # An `allow` rule would have no effect, because the preset's `ask` takes precedence.
            self.extend_variable("extra_project_commands", EXACT_MATCH_PREFIX + command if exact else command)
        else:
            self.add_rule(verdict, SHELL_TOOLS, reason, {COMMAND_ARGUMENTS: {"mentions": command, "optional": True}})

    def record_skipped_rule(self, source: str, rule: str, reason: str) -> None:
        self.skipped_rules.append(f"{source}: {rule}: {reason}")

    def record_overridden_commands(self, policy: Policy) -> None:
        """Reports each imported command that `policy` still does not allow, because the strictest verdict applies."""
        for command in self.variables.get("extra_project_commands", ()):
            decision = evaluate_policy(
                policy, ToolCall("Bash", {"command": command.removeprefix(EXACT_MATCH_PREFIX)}), Context()
            )
            if decision.verdict != "allow":
                rules = ", ".join(decision.rules)
                self.record_skipped_rule(
                    "the new policy", command, f"it is listed, but {rules} gives `{decision.verdict}`"
                )

    def to_yaml(self) -> str:
        variables = {
            name: values if name == "extra_project_commands" else [to_policy_path(value) for value in values]
            for name, values in self.variables.items()
        }
        sections = [{key: value} for key, value in (("vars", variables), ("rules", self._rules)) if value]
        return "".join("\n" + yaml.safe_dump(each, sort_keys=False, allow_unicode=True, width=120) for each in sections)


def escape_variables(text: str) -> str:
    """Escapes each `$` in `text` that would start a variable reference."""
    return re.sub(r"\$(?=[A-Za-z_{])", "$$", text)


def to_policy_path(path: str) -> str:
    """Returns `path` relative to `$cwd` if it is in the project, so that the policy works in other checkouts."""
    project = str(Path.cwd()).rstrip("/")
    if path == project or path.startswith(f"{project}/"):
        return "$cwd" + escape_variables(path.removeprefix(project))
    return escape_variables(path)
