"""Locates and reads Claude Code's settings files."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from callgate.launch.agents.settings_files import Table, read_json
from callgate.launch.host import host_paths

MANAGED_DIRECTORY = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")


class SettingsLayer(NamedTuple):
    source: Path | str
    settings: Table
    in_project: bool = False


def is_enabled(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def get_config_directory(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CLAUDE_CONFIG_DIR") or host_paths.get_home_directory() / ".claude")


def read_user_layers(environ: Mapping[str, str]) -> list[SettingsLayer]:
    """Returns the user and project settings in ascending precedence."""
    user_file = get_config_directory(environ) / "settings.json"
    in_project = [
        Path(name) for name in PROJECT_FILES if host_paths.resolve_path(name) != host_paths.resolve_path(user_file)
    ]
    return [
        SettingsLayer(user_file, read_json(user_file)),
        *(SettingsLayer(file, read_json(file), True) for file in in_project),
    ]


def read_managed_layers(environ: Mapping[str, str]) -> list[SettingsLayer]:
    """Returns the managed settings, and the local settings that a repository's worktrees share."""
    shared_files = [checkout / PROJECT_FILES[1] for checkout in host_paths.list_worktrees(environ)]
    managed_files = [
        get_config_directory(environ) / "remote-settings.json",
        MANAGED_DIRECTORY / "managed-settings.json",
        *sorted(MANAGED_DIRECTORY.glob("managed-settings.d/*.json")),
    ]
    return [SettingsLayer(file, read_json(file), file in shared_files) for file in (*shared_files, *managed_files)]


def resolve_rule_path(pattern: str, source: Path | str) -> str:
    """Makes a permission rule's `pattern` absolute. `//` is the root, and `/` the project or user config directory."""
    if pattern.startswith("//"):
        return pattern[1:]
    if pattern == "~" or pattern.startswith("~/"):
        return f"{host_paths.get_home_directory()}{pattern[1:]}"
    is_user_file = isinstance(source, Path) and source.is_absolute() and not source.is_relative_to(Path.cwd())
    start = Path(source).parent if is_user_file and pattern.startswith("/") else Path.cwd()
    return f"{start}/{pattern.removeprefix('./').lstrip('/')}"
