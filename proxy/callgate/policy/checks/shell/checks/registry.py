"""The shell check builders, keyed by their name in a policy."""

from collections.abc import Callable
from typing import Any

from callgate.policy.checks.base import Check
from callgate.policy.checks.shell.checks import command_checks, file_checks

BUILDERS: dict[str, Callable[[Any], Check]] = {
    "runs": command_checks.build_runs_check,
    "starts": command_checks.build_starts_check,
    "operand_of": command_checks.build_operand_of_check,
    "mentions": command_checks.build_mentions_check,
    "expands": command_checks.build_expands_check,
    "operands": file_checks.build_operands_check,
    "reads": file_checks.build_reads_check,
    "writes": file_checks.build_writes_check,
    "opens": file_checks.build_opens_check,
    "changes": file_checks.build_changes_check,
    "removes": file_checks.build_removes_check,
    "enters": file_checks.build_enters_check,
    "selects": file_checks.build_selects_check,
}
