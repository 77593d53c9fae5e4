"""Codex's `prefix_rule` statements."""

import ast
import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path

from callgate.errors import UserError
from callgate.launch.agents.codex.rules import has_allow_rule, list_rules_files, parse_rules_file
from callgate.launch.agents.codex.settings import get_config_directory
from callgate.launch.importers.builder import PolicyBuilder, UnsupportedRuleError, Verdict
from callgate.yamlfile import FileError

VERDICTS: dict[str, Verdict] = {"allow": "allow", "prompt": "ask", "forbidden": "deny"}
PARAMETERS = ("pattern", "decision")
MAX_COMMANDS = 1000
"""The limit for one rule, after its alternatives are expanded."""


def import_rules(draft: PolicyBuilder) -> None:
    directories = dict.fromkeys([get_config_directory(os.environ).absolute(), Path.cwd() / ".codex"])
    if not sum(_import_file(draft, file) for file in list_rules_files(directories)):
        searched = " or ".join(str(directory / "rules") for directory in directories)
        raise UserError(f"Found no .rules file with a rule in {searched}.")


def import_user_allow_rules(draft: PolicyBuilder, environ: Mapping[str, str]) -> list[Path]:
    """Imports the user-level files that have an allow rule, and returns them."""
    files = list(filter(has_allow_rule, list_rules_files([get_config_directory(environ).absolute()])))
    for file in files:
        try:
            _import_file(draft, file)
        except FileError as error:  # Codex reports it too, and starts.
            draft.record_skipped_rule(str(file), "every rule", str(error))
    return files


def _import_file(draft: PolicyBuilder, file: Path) -> int:
    """Imports the rules of `file`, and returns its statement count."""
    statements = parse_rules_file(file)
    for statement in statements:
        try:
            _import_statement(draft, statement)
        except UnsupportedRuleError as error:
            draft.record_skipped_rule(
                f"{file}:{statement.lineno}", ast.unparse(statement).partition("\n")[0], str(error)
            )
    return len(statements)


def _import_statement(draft: PolicyBuilder, statement: ast.stmt) -> None:
    match statement:
        case ast.Expr(ast.Call(ast.Name("prefix_rule"), positional, keywords)):
            nodes = dict(zip(PARAMETERS, positional, strict=False)) | {str(each.arg): each.value for each in keywords}
        case _:
            raise UnsupportedRuleError("only calls of prefix_rule are read")
    try:
        arguments = {name: ast.literal_eval(node) for name, node in nodes.items()}
    except ValueError, TypeError:
        raise UnsupportedRuleError("its arguments are not literals") from None
    verdict = VERDICTS.get(str(arguments.get("decision", "allow")))
    if verdict is None:
        raise UnsupportedRuleError(f"`decision` must be one of {', '.join(VERDICTS)}")
    reason = str(arguments.get("justification") or "").strip() or "Codex's rules say so."
    for words in itertools.product(*_parse_alternatives(arguments.get("pattern"))):
        draft.add_command(verdict, words, reason)


def _parse_alternatives(pattern: object) -> list[list[str]]:
    """Returns the alternative words for each position of `pattern`."""
    positions = [each if isinstance(each, list) else [each] for each in pattern] if isinstance(pattern, list) else []
    if not positions or not all(
        alternatives and all(isinstance(word, str) for word in alternatives) for alternatives in positions
    ):
        raise UnsupportedRuleError("`pattern` must be a list of words, or of lists of words")
    if math.prod(map(len, positions)) > MAX_COMMANDS:
        raise UnsupportedRuleError(f"it expands to more than {MAX_COMMANDS} commands")
    return positions
