"""Records the directories that /add-dir adds to a session. The shell can stay in one, which a call does not show."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from callgate.launch.agents.claude.settings import SettingsLayer
from callgate.launch.agents.settings_files import Table, get_table, read_text

FILE_NAME = "directory-events.jsonl"
MIN_VERSION = (2, 1, 101)
"""An earlier version ignores a whole settings file that names an unknown hook event."""
DISABLING_FLAGS = ("--bare", "--safe-mode")
DISABLING_VARIABLES = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")
DISABLING_KEYS = ("disableAllHooks", "allowManagedHooksOnly")


def find_obstacle(layers: Iterable[SettingsLayer], version: str) -> str | None:
    """Returns the setting in `layers`, or the `version`, with which Claude Code does not run the hooks."""
    if (numbers := re.match(r"(\d+)\.(\d+)\.(\d+)", version)) and tuple(map(int, numbers.groups())) < MIN_VERSION:
        return f"Claude Code {numbers[0]}"
    return next((f"`{key}`" for layer in layers for key in DISABLING_KEYS if layer.settings.get(key)), None)


def build_hooks(file: Path) -> Table:
    # The hook runs outside the sandbox, so `command -p` ignores the agent-writable directories in PATH.
    command = f"printf '%s\\n' \"$(command -p cat)\" >>{shlex.quote(str(file))}"
    return {"DirectoryAdded": [{"hooks": [{"type": "command", "command": command}]}]}


def read_directories(file: Path) -> Iterator[str]:
    """Yields the directory of each event in `file`, or the root directory for an event that cannot be read."""
    for line in filter(None, read_text(file).split("\n")):
        try:
            yield str(get_table(json.loads(line))["directory"])
        except ValueError, KeyError:
            yield "/"
