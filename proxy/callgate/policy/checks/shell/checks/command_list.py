"""Matches a script's commands against a list of prefixes, for the `runs` and `starts` checks."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from callgate.policy.checks.shell.analysis.effects import Invocation
from callgate.policy.checks.shell.parser.model import Command, Script, Word, get_program_name
from callgate.policy.checks.shell.programs.filters import find_in_place_options
from callgate.policy.checks.shell.programs.unsafe_flags import has_unsafe_argument, may_match_flag
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth

_UNQUOTED_WORDS = re.compile(r"[\w ./:=@+-]*")
"""An entry that `str.split` splits as `shlex.split` does, which is slow."""
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")
TASK_RUNNERS = frozenset({"make", "gmake", "just", "task", "rake", "mvn", "mvnw", "gradle", "gradlew", "sbt", "ninja"})
"""Programs that run each operand as a task."""
_TASK_OPTION = re.compile(
    r"-[jskqB]\d*|\d+|--(?:quiet|silent|verbose|info|stacktrace|offline|no-daemon|batch-mode)|-Dtest=[\w.#*,]+|-DskipTests"
)


class CommandList:
    """A list of command prefixes and `exactly` entries."""

    def __init__(self, listed: Sequence[str]) -> None:
        self._entries: dict[str, list[list[str]]] = defaultdict(list)
        self._exact_entries: dict[str, set[tuple[Word, ...]]] = defaultdict(set)
        for entry in listed:
            words = parse_entry(entry)
            if words[0] == "exactly" and len(words) > 1:
                self._exact_entries[words[1]].add(tuple(map(Word, words[2:])))
            else:
                self._entries[get_program_name(words[0])].append(words)

    def match_command(self, command: Command) -> Truth:
        if command.arguments in self._exact_entries.get(command.name, ()):
            return YES
        entries = self._entries.get(command.program, [])
        if _is_definite_match(command, entries):
            return YES
        words = command.arguments
        may_match = any(has_prefix(words, rest) or _may_be_equivalent(words, rest) for _, *rest in entries)
        return INDETERMINATE if may_match else NO

    def match_script(self, script: Script | None) -> list[tuple[Command | None, Truth]]:
        """Returns the results for `runs`: all YES if `script` runs only listed commands, all NO if it runs none."""
        if script is None:
            return [(None, INDETERMINATE)]
        every = [(step, self.match_command(step)) for step in script.steps if isinstance(step, Command)]
        found = [(command, result) for command, result in every if result is not NO or not command.implied]
        if script.is_plain and found:
            return [*found]
        return [(None, NO if all(result is NO for _, result in found) else INDETERMINATE)]

    def allows_invocation(self, invocation: Invocation) -> bool:
        """Returns whether `starts` accepts `invocation`. File accesses are checked by `reads` and `writes`."""
        command = invocation.command
        if command.program == "sed":
            command = _remove_in_place_option(command)
        if invocation.environment or not invocation.is_plain:
            return False
        if invocation.original.arguments in self._exact_entries.get(command.name, ()):
            return True
        entries = self._entries.get(command.program, [])
        if command.program in TASK_RUNNERS:
            words = command.arguments
            entries = [each for each in entries if len(each) == 1 or not get_task_arguments(words[len(each) - 1 :])]
        # An entry may match the normalized form (`git branch --list`) or the original (`git branch -a`).
        return _is_definite_match(command, entries) or _is_definite_match(invocation.original, entries)


def get_task_arguments(words: Sequence[Word]) -> list[Word]:
    """Returns a task runner's arguments without the options that select no task."""
    return [
        word
        for before, word in pairwise((Word(""), *words))
        if not (word.exact and (_TASK_OPTION.fullmatch(word.text) or "--tests" in (before.text, word.text)))
    ]


def _remove_in_place_option(command: Command) -> Command:
    """Returns the sed `command` without `-i`, whose writes are checked by `writes`."""
    editing = find_in_place_options(command.arguments)
    words = [Word("-n") if index in editing else word for index, word in enumerate(command.arguments)]
    return command.replace_arguments(words)


def parse_entry(entry: str) -> list[str]:
    try:
        words = entry.split() if _UNQUOTED_WORDS.fullmatch(entry) else shlex.split(entry)
    except ValueError:
        raise ValueError(f"the command {entry!r} has an unclosed quote") from None
    if not words or not words[0]:
        raise ValueError("a command entry is empty")
    if "=" in words[0] or re.search(r"[;&|<>*`$\n]", re.sub(r"'[^']*'", "", entry.strip())):
        raise ValueError(
            f"{entry!r} is not a command prefix: use literal words such as 'git status', "
            "with no wildcard, variable or operator"
        )
    return words


def _is_definite_match(command: Command, entries: list[list[str]]) -> bool:
    written = [command.name, *(word.text if word.exact else None for word in command.arguments)]
    return any(
        not has_unsafe_argument(command, len(entry) - 1) and not _may_negate_flag(command, entry[1:])
        for entry in entries
        if written[: len(entry)] == entry
    )


def has_prefix(arguments: Sequence[Word], listed: list[str]) -> bool:
    return len(arguments) >= len(listed) and all(map(Word.equals_literal, arguments, listed, strict=False))


def _may_negate_flag(command: Command, listed: list[str]) -> bool:
    """Returns whether a later argument may negate a listed flag, as in `git branch --list --no-list -D main`."""
    later = command.arguments[len(listed) :]
    for flag in (word.partition("=")[0] for word in listed if word.startswith("--")):
        opposite = f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"
        if any(may_match_flag(word, [opposite]) or word.may_start_with(f"{flag}=") for word in later):
            return True
    return False


def _may_be_equivalent(arguments: Sequence[Word], listed: list[str]) -> bool:
    """Returns whether `arguments` may be equivalent to `listed` in another order or spelling."""
    if _SUBCOMMAND.fullmatch(listed[0]) and not _may_be_subcommand(arguments, listed[0]):
        return False
    return all(
        any(_may_be_flag(word) or word.may_equal(expected) for word in arguments)
        if expected.startswith("-")
        else any(_may_match_name(word, expected) for word in arguments)
        for expected in listed
    )


def _may_be_subcommand(arguments: Sequence[Word], subcommand: str) -> bool:
    """Returns whether only options and their values may precede `subcommand`: `git stash push` is not `git push`."""
    after_option = False
    for word in arguments:
        if _may_match_name(word, subcommand):
            return True
        is_option = word.may_start_with("-") or word.may_start_with("+")
        if not (is_option or after_option or word.is_variadic):
            return False
        after_option = is_option or word.is_variadic
    return False


def _may_be_flag(word: Word) -> bool:
    """Returns whether `word` may act as a flag, including the `+` in `git push origin +main`."""
    has_flag_prefix = word.may_start_with("-") or word.may_start_with("+")
    return has_flag_prefix and not word.equals_literal("-") and not word.equals_literal("--")


def _may_match_name(word: Word, expected: str) -> bool:
    if not word.exact:
        is_path = "/" in expected or expected == "~"
        return word.may_equal(expected) or word.text.startswith("-") or "=" in word.text or is_path
    text = word.text.casefold()
    expected = expected.casefold()
    # An option value can contain a command, as in `git -c alias.p=push p` and `python -mpip`.
    if "=" in text or re.match(r"-\w", text):
        return expected in text
    return posixpath.normpath(text.replace("//", "/")) == posixpath.normpath(expected)
