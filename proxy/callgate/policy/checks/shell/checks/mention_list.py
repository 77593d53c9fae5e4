"""Searches shell text for listed commands, including inside wrappers and inline code, for the `mentions` check."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from callgate.policy.checks.shell.analysis.effects import Effects, Invocation, build_candidate_command
from callgate.policy.checks.shell.checks.command_list import has_prefix, parse_entry
from callgate.policy.checks.shell.parser.model import Command, Word, get_program_name
from callgate.policy.evaluation.truth import INDETERMINATE, YES, Truth
from callgate.policy.matching import globs

_EXCEPT = "except "
MAX_ALTERNATIVES = 1000
MAX_CANDIDATES = 500
# Options that are known to take no value and to cancel no other flag.
_BOOLEAN_FLAG = re.compile(r"--(?:force|force-with-lease|tags|all|allow-dirty|no-verify|no-git-checks)|--(?!no-).+=.*")
_FALSE = re.compile(r"(?:.*=)?(?:false|null|0)", re.IGNORECASE)

Mention = tuple[str, Truth, Invocation | None]
"""The matched words, the result, and the invocation unless the match is heuristic."""


class Entry(NamedTuple):
    """The arguments of a listed command."""

    words: list[str]
    names: list[str]
    flags: list[str]


@functools.lru_cache(maxsize=4096)  # `callgate run` loads its policy twice.
def _expand_entry(entry: str) -> list[list[str]]:
    """Returns the words of each brace expansion of `entry`."""
    alternatives = globs.expand_braces(entry.removeprefix(_EXCEPT), limit=MAX_ALTERNATIVES)
    if alternatives is None:
        raise ValueError(f"brace expansion of {entry!r} exceeds {MAX_ALTERNATIVES} commands")
    return list(map(parse_entry, alternatives))


class MentionList:
    def __init__(self, listed: Sequence[str]) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._exceptions: dict[str, list[Entry]] = defaultdict(list)
        for entry in listed:
            table = self._exceptions if entry.startswith(_EXCEPT) else self._entries
            for name, *rest in _expand_entry(entry):
                names = [word for word in rest if not word.startswith("-")]
                flags = [word for word in rest if word.startswith("-")]
                table[get_program_name(name)].append(Entry(rest, names, flags))

    def find_mentions(self, effects: Effects) -> Iterator[Mention]:
        for invocation in effects.invocations:
            if invocation.command.program in self._entries:
                yield from self._match_command(invocation.command, invocation)
        for count, command in enumerate(self._iter_candidates(effects)):
            if count == MAX_CANDIDATES:
                yield command.program, INDETERMINATE, None
                return
            yield from self._match_command(command, None)

    def _iter_candidates(self, effects: Effects) -> Iterator[Command]:
        for words in effects.candidate_lines:
            for index, word in enumerate(words):
                if word.exact and (program := get_program_name(word.text).partition("@")[0]) in self._entries:
                    yield build_candidate_command(program, words, index)
            if not effects.is_parsable and not words[0].exact and len(words) > 1 and words[1].exact:
                yield from self._iter_computed_candidates(words)

    def _iter_computed_candidates(self, words: Sequence[Word]) -> Iterator[Command]:
        """Yields the listed commands that a computed program name may run: `$tool push` may be `git push`."""
        for program, entries in self._entries.items():
            if any(entry.words[:1] == [words[1].text] for entry in entries):
                yield build_candidate_command(program, words, 0)

    def _match_command(self, command: Command, invocation: Invocation | None) -> Iterator[Mention]:
        program = command.program
        words = command.arguments
        entries = self._entries.get(program, [])
        for entry in _select_git_entries(words[0], entries) if program == "git" and words else entries:
            if _matches_entry(words, entry):
                exceptions = self._exceptions.get(program, ())
                if any(_matches_exception(words, each, is_parsed=bool(invocation)) for each in exceptions):
                    return
                named = entry.words or [word.text for word in words[:2] if word.exact and word.text.isalpha()]
                is_definite = invocation and all(word.exact for word in words[: len(entry.words)])
                yield " ".join([program, *named]), YES if is_definite else INDETERMINATE, invocation
                return


def _matches_exception(words: Sequence[Word], entry: Entry, *, is_parsed: bool) -> bool:
    """Returns whether `words` match an `except` entry, and no argument cancels one of its flags.

    If `is_parsed`, the flags may follow operands. Heuristically split words may come from inside a quoted value.
    """
    negations = (word for word in words if word.may_start_with("--no-") and not _BOOLEAN_FLAG.fullmatch(word.text))
    if entry.flags and (any(negations) or any(_FALSE.fullmatch(word.text) for word in words)):
        return False
    if has_prefix(words, entry.words):
        return True
    if not (is_parsed and has_prefix(words, entry.names) and all(word.exact for word in words)):
        return False
    texts = takewhile(lambda text: text != "--", (word.text for word in words))
    # The word after an option may be its value, as in `--title --help`.
    flags = {text for before, text in pairwise(texts) if not before.startswith("-") or _BOOLEAN_FLAG.fullmatch(before)}
    return flags.issuperset(entry.flags) and entry.words == entry.names + entry.flags


def _select_git_entries(first: Word, entries: list[Entry]) -> list[Entry]:
    """Returns the `entries` that git's `first` argument does not rule out, since the subcommand must be first."""
    text = first.text
    if text.startswith("-"):
        return entries
    return [
        entry
        for entry in entries
        if not entry.names or entry.names[0] == text or (not first.exact and _may_expand_to(first, entry.names[0]))
    ]


def _may_expand_to(word: Word, name: str) -> bool:
    return not word.exact and not word.glob and word.may_equal(name)


def _matches_entry(words: Sequence[Word], entry: Entry) -> bool:
    """Returns whether `words` contain the entry's flags at any position and its names in order."""
    names = entry.names
    if not all(any(_matches_flag(word, expected) for word in words) for expected in entry.flags):
        return False
    if names and words and _may_expand_to(words[0], names[0]):
        return True
    # A task name may have several components, as in `publish:npm` and `publishPlugin`.
    remaining = ([word.text, *re.split(r":|(?=[A-Z])", word.text)] for word in words if word.exact)
    return all(any(expected in parts for parts in remaining) for expected in names)


def _matches_flag(word: Word, flag: str) -> bool:
    """Returns whether `word` is `flag`, including in a short option cluster or abbreviated."""
    if flag.startswith("--"):
        return len(word.text) > 2 and word.text.startswith("--") and flag.startswith(word.text.partition("=")[0])
    return bool(re.fullmatch(r"-[A-Za-z]+", word.text)) and flag[1:] in word.text
