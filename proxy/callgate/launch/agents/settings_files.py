"""Parsers for the agents' settings files. A missing file is treated as empty."""

import io
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import dotenv.parser
import json5

from callgate.yamlfile import FileError

Table = dict[str, Any]


def read_json(file: Path) -> Table:
    return parse_json(read_text(file), file)


def parse_json(text: str, source: Path | str) -> Table:
    """Parses a JSON object, allowing comments and trailing commas."""
    if not text.strip():
        return {}
    try:
        value = json.loads(text)  # Hundreds of times faster than json5, which matters for a model catalog.
    except ValueError, RecursionError:
        value = _parse_json5(text, source)
    if not isinstance(value, dict):
        raise FileError(f"{source}: expected a JSON object")
    return value


def _parse_json5(text: str, source: Path | str) -> Any:
    try:
        return json5.loads(text)
    except (ValueError, RecursionError) as error:
        # The library's message quotes the input, so only its line number is used.
        line = re.match(r"<string>(:\d+)", str(error))
        raise FileError(f"{source}{line[1] if line else ''}: not valid JSON") from None


def read_toml(file: Path) -> Table:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise FileError(f"{file}: not valid TOML: {error}") from None


def read_dotenv(file: Path) -> dict[str, str]:
    """Parses `file` if it is a regular file. Reading a password manager's named pipe would consume it."""
    return parse_dotenv(read_text(file)) if os.path.isfile(file) else {}  # noqa: PTH113 - it never raises


def parse_dotenv(text: str) -> dict[str, str]:
    """Returns the settings in `text`. Like the Node.js and Ruby libraries, it also accepts `NAME: value`."""
    text = re.sub(r"(?m)^([ \t]*(?:export[ \t]+)?[\w.-]+):[ \t]", r"\1=", text)
    return {line.key: line.value for line in dotenv.parser.parse_stream(io.StringIO(text)) if line.key and line.value}


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:  # The agent runs as the same user, so it cannot read the file either.
        return ""


def get_table(value: Any, *path: str) -> Table:
    """Returns the table at key path `path` in `value`, or an empty table."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def get_list(value: Any, *path: str) -> list[Any]:
    """Returns the list at key path `path` in `value`, or an empty list."""
    found = get_table(value, *path[:-1]).get(path[-1])
    return found if isinstance(found, list) else []


def merge_tables(*layers: Table, join_lists: bool = False) -> Table:
    """Merges `layers` recursively. Later layers take precedence."""
    result: Table = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict):
                result[key] = merge_tables(get_table(result, key), value, join_lists=join_lists)
            elif isinstance(value, list) and join_lists:
                result[key] = [*get_list(result, key), *value]
            else:
                result[key] = value
    return result
