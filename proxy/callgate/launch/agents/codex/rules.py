"""Codex's `.rules` files. They are Starlark, so they are parsed with `ast` and never executed."""

import ast
from collections.abc import Iterable
from pathlib import Path

from callgate.launch.agents.settings_files import read_text
from callgate.yamlfile import FileError


def list_rules_files(config_directories: Iterable[Path]) -> list[Path]:
    return [file for directory in config_directories for file in sorted(directory.glob("rules/*.rules"))]


def parse_rules_file(file: Path) -> list[ast.stmt]:
    try:
        return ast.parse(read_text(file)).body
    except SyntaxError as error:
        raise FileError(f"{file}:{error.lineno or 1}: not valid Starlark: {error.msg}") from None
    except ValueError, RecursionError, MemoryError:
        raise FileError(f"{file}: not valid Starlark") from None


def has_allow_rule(file: Path) -> bool:
    """Returns False only if every statement in `file` is a literal rule that prompts or forbids."""
    try:
        return not all(map(_is_restriction, parse_rules_file(file)))
    except FileError:
        return True


def _is_restriction(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name("prefix_rule"), _, keywords) as call):
            decisions = [ast.unparse(keyword.value) for keyword in keywords if keyword.arg == "decision"]
            call_count = sum(isinstance(node, ast.Call) for node in ast.walk(call))
            return call_count == 1 and decisions in (["'prompt'"], ["'forbidden'"])
    return False
