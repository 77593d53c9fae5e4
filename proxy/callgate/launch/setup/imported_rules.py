"""Applies the allow rules in an agent's user-level settings to a run, as values of the preset's `imported_*` lists."""

from pathlib import Path

from callgate.launch.agents import AgentLauncher
from callgate.launch.agents.claude import ClaudeLauncher
from callgate.launch.agents.codex import CodexLauncher
from callgate.launch.host import host_paths
from callgate.launch.importers import claude, codex
from callgate.launch.importers.builder import PolicyBuilder

IMPORTED_VARIABLES = {
    "extra_project_commands": "imported_commands",
    "extra_tools": "imported_tools",
    "extra_readable": "imported_readable",
    "extra_writable": "imported_writable",
    "extra_fetch_hosts": "imported_fetch_hosts",
}
"""The `extra_*` lists are not reused: they belong to the user's policy, and can exempt a call that publishes."""


class ImportedRules:
    """The agent enforces its own ask and deny rules, so only allow rules are imported."""

    def __init__(self, launcher: AgentLauncher) -> None:
        builder = PolicyBuilder()
        self._files: list[Path] = []
        self._caveat = ""
        if isinstance(launcher, ClaudeLauncher):
            self._files = claude.import_user_allow_rules(builder, launcher.environ)
        elif isinstance(launcher, CodexLauncher):
            self._files = codex.import_user_allow_rules(builder, launcher.environ)
            self._caveat = " Codex runs those commands outside its sandbox, on any path."
        self._skipped_rules = builder.skipped_rules
        self.variables = {
            imported: builder.variables[name]
            for name, imported in IMPORTED_VARIABLES.items()
            if name in builder.variables
        }

    def find_writable_file(self, writable: list[Path]) -> Path | None:
        """Returns a source file of the rules that is under one of the `writable` directories."""
        return next((file for file in self._files if host_paths.is_within(file, writable)), None)

    def format_notice(self) -> str | None:
        rule_count, skipped_count = sum(map(len, self.variables.values())), len(self._skipped_rules)
        if not rule_count and not skipped_count:
            return None
        skipped = f"; {skipped_count} not applied (`callgate init --from` lists why)" if skipped_count else ""
        return f"Allow rules from {', '.join(map(str, self._files))}: {rule_count} applied{skipped}.{self._caveat}"
