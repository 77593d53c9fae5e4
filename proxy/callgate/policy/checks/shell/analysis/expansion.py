"""Static word expansion: braces, globs, `$HOME` and variables that the script assigns.

A partly expanded word is a pattern string, in which a backslash escapes a literal character.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from callgate.policy.checks.shell.budget import SCANNED_CHARACTERS_PER_UNIT, WORD_COST, WorkBudget
from callgate.policy.checks.shell.parser.model import Word, WordSegment
from callgate.policy.checks.shell.parser.words import PIPE
from callgate.policy.matching import globs

MAX_COMBINATIONS = 64  # The maximum number of iterations of all the loops around one command.
MAX_PATTERN_LENGTH = 100_000

Values = Mapping[str, tuple[str, ...]]
"""The possible values of each script variable, as patterns; empty if unknown."""

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_QUOTED_HEREDOC = re.compile(r"""\$\(cat <<\s?(['"])(\w+)\1\n((?:(?!\2\n).*+\n)*+)\2\n\s*+\)""")
_ANSI_STRING = re.compile(r"\$'((?:[^\\]|\\[nt])*+)'")
# Placeholder values that resolve to the same directory as the runtime values.
_PLACEHOLDER_VALUES = {"$?": "0", "$$": "1", PIPE: "null", "${TMPDIR:-/tmp}": "/tmp"}
_TEMPORARY = re.compile(r"\$\(mktemp(?: -d)?(?: (/tmp/[\w.-]*XXX[\w.-]*))?\)")
_DIRECTORIES = {"$HOME": "~", "${HOME}": "~", "$PWD": ".", "${PWD}": ".", "$(pwd)": "."}
# A glob in these options can match only a file whose name starts with the same option.
_FILTER_OPTION = re.compile(r"--(?:include|exclude|exclude-dir|glob|iglob)=")


def expand_words(words: Sequence[Word], values: Values, budget: WorkBudget) -> Iterator[list[Word]]:
    """Yields the expanded `words` once for each combination of the values of their variables."""
    used = {_get_variable_name(segment) for word in words for segment in word.segments}
    cost = sum(WORD_COST + len(word.text) // SCANNED_CHARACTERS_PER_UNIT for word in words)
    if not used:
        budget.charge(cost)
        yield list(words)
        return
    choices = {name: values[name] for name in sorted(used & values.keys()) if values[name]}
    if math.prod(map(len, choices.values())) > MAX_COMBINATIONS:
        choices = {}
    for chosen in itertools.product(*choices.values()):
        budget.charge(cost)
        known = dict(zip(choices, chosen, strict=True))
        yield [expanded for word in words for expanded in _expand_word(word, known, budget)]


def expand_assignment(words: Sequence[Word], values: Values, budget: WorkBudget, *, in_loop: bool) -> tuple[str, ...]:
    """Returns the possible values of a variable assigned `words`. Globs are expanded only if `in_loop`."""
    if any(_DIRECTORIES.get(segment.text) == "." for word in words for segment in word.segments):
        return ()  # After a `cd`, `.` would differ from the directory stored in the variable.
    if not in_loop:
        words = [replace(word, segments=tuple(each._replace(quoted=True) for each in word.segments)) for word in words]
    found = [word for variant in expand_words(words, values, budget) for word in variant]
    if len(found) > MAX_COMBINATIONS or not all(word.exact or word.glob for word in found):
        return ()
    return tuple(dict.fromkeys(word.glob or globs.escape_glob(word.text) for word in found))


def _get_variable_name(segment: WordSegment) -> str:
    found = _VARIABLE.fullmatch(segment.text) if segment.computed else None
    return found[1] or found[2] if found else ""


def _expand_word(word: Word, known: Mapping[str, str], budget: WorkBudget) -> list[Word]:
    pattern = _build_pattern(word.segments, known, budget) if word.segments else None
    if pattern is None or re.match(r"=\w", pattern):  # In zsh, `=ls` expands to a program's path.
        return [word]
    if not re.search(r"(?<!\\)\{|\\\\\{", pattern):
        return [_build_word(pattern)]
    alternatives = globs.expand_braces(pattern) or ()
    budget.charge(sum(WORD_COST + len(each) for each in alternatives) or WORD_COST * globs.MAX_ALTERNATIVES)
    return [_build_word(each) for each in alternatives] or [word]


def _build_word(pattern: str) -> Word:
    if not globs.is_glob(pattern) or _FILTER_OPTION.match(pattern):
        return Word(globs.unescape_glob(pattern))
    start, ending = globs.get_literal_affixes(pattern)
    return Word(start, exact=False, suffix=ending, is_variadic=True, glob=pattern)


def _build_pattern(segments: Sequence[WordSegment], known: Mapping[str, str], budget: WorkBudget) -> str | None:
    pattern = ""
    for index, segment in enumerate(segments):
        budget.charge(1 + len(segment.text) // SCANNED_CHARACTERS_PER_UNIT)
        if not segment.computed:
            pattern += globs.escape_glob(segment.text) if segment.quoted else segment.text
            continue
        value = _DIRECTORIES.get(segment.text) or _resolve_segment(segment, known)
        # An unquoted value is subject to word splitting and globbing.
        if value is None or (not segment.quoted and not re.fullmatch(r"[^\s\\*?\[]+", value)):
            return None
        following = segments[index + 1].text if index + 1 < len(segments) else "/"
        if following.startswith((":", "[")):  # In zsh, `$f:r` and `$f[1,4]` select substrings.
            return None
        is_directory = segment.text in _DIRECTORIES or value.startswith("~")
        if is_directory and (pattern[-1:] not in ("", "=") or not following.startswith("/")):
            return None
        pattern += value
        budget.charge(min(len(value), MAX_PATTERN_LENGTH))
        if len(pattern) > MAX_PATTERN_LENGTH:
            return None
    return pattern


def _resolve_segment(segment: WordSegment, known: Mapping[str, str]) -> str | None:
    if heredoc := _QUOTED_HEREDOC.fullmatch(segment.text):
        return globs.escape_glob(heredoc[3].rstrip("\n"))
    if string := _ANSI_STRING.fullmatch(segment.text):
        return globs.escape_glob(string[1].replace("\\n", "\n").replace("\\t", "\t"))
    if temporary := _TEMPORARY.fullmatch(segment.text):
        return temporary[1] or "/tmp/tmp.XXXXXX"
    return _PLACEHOLDER_VALUES.get(segment.text) or known.get(_get_variable_name(segment))
