"""Finds the file paths in a value whose argument names the policy does not know."""

import json
import re
from collections.abc import Iterator
from typing import Any

from callgate.policy.checks.base import MAX_DEPTH, Check, Value
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth
from callgate.policy.matching.pathnames import MAX_LENGTH

MAX_PATHS = 10_000
COMMAND_NAMES = ("command", "cmd", "commands")

# These two match the last word of an argument name in snake case.
PATH_NAME = re.compile(
    r"(?:path|file|file_?name|dir|directory|folder|attachment|(?:^|_)(?:source|src|destination|dest|dst))s?$"
)
TEXT_NAME = re.compile(
    r"(?:^|_)(?:content|text|body|message|comment|title|subject|summary|description|prompt|question|answer|label|note"
    r"|code|line|str|string|replacement|query|queries|pattern|regex|glob|include|exclude|ignore)s?$"
)
WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[- ]")
PATH_PREFIX = re.compile(r"(?:file://[^/]*|~[\w.-]*|\$\{?[\w:]+\}?|%\w+%|[a-z]:)(?=/)", re.IGNORECASE)
"""A URI's scheme, a home directory, a variable or a drive."""
NON_PATH = re.compile(r"[\w.-]*\w\.(?:key|env|keystore)|(?!\.{0,2}/|~/).*\s.*")
"""A property such as `process.env`, or prose."""
POWERSHELL_NAME = re.compile(r"powershell|pwsh", re.IGNORECASE)
WINDOWS_LAUNCHER = re.compile(r"\s*(?:powershell|pwsh|cmd)(?:\.exe)?\s", re.IGNORECASE)
CMDLET = re.compile(r"[\s(]*(?:\$\w+ *=[ (]*)?(?i:(?:get|set|add|copy|move|select|import|out|invoke)-[a-z]+)\s")
COMMAND_WORD = re.compile(r""""([^"]*)"|'([^']*)'|([^\s"';|&(),<>=]+)""")
COMMAND_KEY = re.compile(rf'(?:{"|".join(COMMAND_NAMES)}|script)\\*"|\\u', re.IGNORECASE)
"""Matches JSON text that may have a command, in which each word is a candidate path. An escape may spell any key."""

Candidate = tuple[str, bool]
"""A string, and whether its argument name says that it is a path."""


def build_names_path_check(nested: Check) -> Check:
    def check_paths(value: Value, evaluation: Evaluation) -> Truth:
        cache_key = ("named paths", id(value.item))
        if cache_key not in evaluation.memo:  # The entry retains `value.item`, so that its id is not reused.
            evaluation.memo[cache_key] = (value.item, _collect_paths(value.item, evaluation.call.name))
        paths = evaluation.memo[cache_key][1]
        result = INDETERMINATE if len(paths) > MAX_PATHS else NO
        for path, is_certain in paths[:MAX_PATHS]:
            # An indeterminate result does not count: most strings that are not paths would give one.
            if nested(Value(path, path), evaluation) is YES:
                if is_certain:
                    return YES
                result = INDETERMINATE
        return result

    return check_paths


def _collect_paths(value: Any, tool_name: str) -> list[Candidate]:
    paths: dict[Candidate, None] = {}
    for text, is_certain in _find_candidates(value, "", 0, is_powershell=bool(POWERSHELL_NAME.search(tool_name))):
        path = text.strip().replace("\\", "/")
        if prefix := PATH_PREFIX.match(path):
            path = "~" * (prefix[0][0] in "~$%") + path[prefix.end() :]
        if path and "\n" not in path and "://" not in path and (is_certain or not NON_PATH.fullmatch(path)):
            paths[path, is_certain] = None
            if path != path.lower():  # Windows and macOS ignore case.
                paths[path.lower(), False] = None
        if len(paths) > MAX_PATHS:
            break
    return list(paths)


def _find_candidates(value: Any, name: str, depth: int, *, is_powershell: bool) -> Iterator[Candidate]:
    """Yields the strings in `value` that may be paths. `name` is the nearest enclosing key, in snake case."""
    if depth > MAX_DEPTH:
        raise ValueError(f"the value is nested deeper than {MAX_DEPTH} levels")
    if isinstance(value, dict):
        for key, child in value.items():
            child_name = WORD_BOUNDARY.sub("_", key[-64:]).lower()
            yield from _find_candidates(child, child_name, depth + 1, is_powershell=is_powershell)
    elif isinstance(value, list):
        if name in COMMAND_NAMES and value and WINDOWS_LAUNCHER.match(f"{value[0]} "):
            value = [" ".join(map(str, value))]
        for child in value:
            yield from _find_candidates(child, name, depth + (name not in COMMAND_NAMES), is_powershell=is_powershell)
    elif not isinstance(value, str) or TEXT_NAME.search(name):
        return
    elif (parsed := _parse_container(value)) is not None:
        yield from _find_candidates(parsed, name, depth + 1, is_powershell=is_powershell)
    elif name in COMMAND_NAMES or (name == "script" and is_powershell):
        # A top-level POSIX command is left to the shell checks, which know what each program does with its operands.
        if depth > 1 or is_powershell or WINDOWS_LAUNCHER.match(value) or CMDLET.match(value):
            yield from ((word, False) for word in _split_command(value))
    elif len(value) <= MAX_LENGTH:
        yield value, bool(PATH_NAME.search(name))


def _parse_container(text: str) -> Any:
    """Returns the JSON array or object that `text` encodes, or None."""
    try:
        return json.loads(text) if text.lstrip().startswith(("[", "{")) else None
    except ValueError:
        return None


def _split_command(command: str) -> Iterator[str]:
    """Yields the words of `command`. A quoted string is one word, unless it is a script for `powershell` or `cmd`."""
    if WINDOWS_LAUNCHER.match(command):
        command = command.replace('"', " ").replace("'", " ")
    return ("".join(match.groups("")) for match in COMMAND_WORD.finditer(command))
