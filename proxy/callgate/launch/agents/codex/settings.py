"""Codex's settings: its TOML files and its `-c` overrides."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from callgate.launch.agents.settings_files import Table, get_table
from callgate.launch.host import host_paths

SYSTEM_DIRECTORY = Path("/etc/codex")


def get_config_directory(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CODEX_HOME") or host_paths.get_home_directory() / ".codex")


def parse_override(pair: str) -> Table:
    """Parses an override such as `a.b=1` into a nested table. A value that is not valid TOML is a string."""
    path, _, text = pair.partition("=")
    value: Any
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return get_table(value)


def to_arguments(overrides: Table) -> list[str]:
    return [word for key, value in overrides.items() for word in ("-c", f"{key}={_format_inline_toml(value)}")]


def _format_inline_toml(value: Any) -> str:
    """Formats `value` as inline TOML, whose strings, numbers and booleans have JSON syntax."""
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{_format_inline_toml(key)} = {_format_inline_toml(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_inline_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
