"""Infers the `runs` entries for a logged shell command."""

import re
from collections.abc import Iterable

from callgate.policy.checks.shell.budget import WorkBudget
from callgate.policy.checks.shell.checks.command_list import CommandList
from callgate.policy.checks.shell.grants.prefixes import get_prefix
from callgate.policy.checks.shell.grants.side_effects import MUTATING_PROGRAMS
from callgate.policy.checks.shell.parser.model import Command
from callgate.policy.checks.shell.parser.script import parse_script
from callgate.policy.evaluation.truth import YES, combine_unanimous

PLAIN_WORD = re.compile(r"-m|[\w./][\w./:@+-]{0,99}", re.ASCII)


def infer_prefixes(command: str | list[str]) -> tuple[str, ...]:
    """Returns the `runs` entries that allow `command`; empty if no prefix list is safe."""
    script = parse_script(command, WorkBudget())
    started = [step for step in script.steps if isinstance(step, Command) and not step.implied] if script else []
    found = tuple(dict.fromkeys(map(_format_prefix, started)))
    return found if found and all(found) and allows_command(found, command) else ()


def allows_command(listed: Iterable[str], command: str | list[str]) -> bool:
    answers = CommandList(list(listed)).match_script(parse_script(command, WorkBudget()))
    return combine_unanimous(answer for _, answer in answers) is YES


def _format_prefix(command: Command) -> str:
    prefix = get_prefix(command)
    # With other operands these programs delete or send anything, so only the whole command line is learned.
    if prefix is None or prefix.command.program in {*MUTATING_PROGRAMS, "curl", "nc"}:
        return ""
    return " ".join(prefix.words) if all(map(PLAIN_WORD.fullmatch, prefix.words)) else ""
