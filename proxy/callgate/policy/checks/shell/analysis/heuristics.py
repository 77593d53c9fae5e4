"""Heuristics that detect commands and paths in unparsed text, such as `rtk git push` or Python code.

A heuristic match can only make a result indeterminate. It never allows a call.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from callgate.policy.checks.shell.parser.model import Command, Word
from callgate.policy.checks.shell.programs.access import Access, AccessType
from callgate.policy.matching import globs

# Inline code can pass a command as a list, as in `run(["git", "push"])`.
_BETWEEN_LIST_ITEMS = re.compile(r"""['"],\s*\[?['"]""")
_END_OF_COMMAND = re.compile(r"[;&|\n(`]|\\n|\[(?=['\"])")
_QUOTING = re.compile(r"""['"\\]""")
_WORD = re.compile(r"[^\s)<>=,]++|>")
# Matches a quoted name, or a word with a path prefix or separator. It does not match `row.key`.
_PATH = re.compile(r"""(?<=['"])[\w.~/-]++(?=\\?['"])|(?<![\w.~/)\]?-])(?:[.~/]|[\w-]++/)[\w.~/-]++""")


def split_candidate_lines(text: str, max_words: int) -> Iterator[list[Word]]:
    """Splits `text` into candidate commands of at most `max_words` words, ignoring quotes."""
    for line in _END_OF_COMMAND.split(_BETWEEN_LIST_ITEMS.sub(" ", text.replace("\\\n", ""))):
        found = islice(_WORD.finditer(_QUOTING.sub("", line)), max_words)
        if words := [_parse_word(each[0]) for each in found]:
            yield words


def _parse_word(text: str) -> Word:
    text = text.lstrip("!") or text  # A shell escape in IPython, vim or a git alias.
    text = re.sub(r"^\$\{?HOME\b\}?", "~", text)
    text = re.sub(r"^\$\{?PWD\b\}?", ".", text)
    if "$" in text:
        return Word(text.partition("$")[0], exact=False)
    text = text if "[" in text else text.rstrip("]")
    is_glob = text.endswith("*") and globs.is_glob(text)
    return Word("", exact=False, is_variadic=True, glob=text) if is_glob else Word(text)


def find_redirects(words: Sequence[Word]) -> Iterator[Access]:
    for index, word in enumerate(words[1:]):
        if words[index].equals_literal(">") and word.exact:
            yield Access(AccessType.WRITE, word, is_definite=False)


def find_printed_paths(command: Command) -> Iterator[Access]:
    """Yields the file names that `command` prints, which another command may open."""
    if command.program in ("echo", "printf", "ls"):
        yield from (Access(AccessType.MENTION, word, is_definite=False) for word in command.arguments)


def find_paths(text: str) -> Iterator[Access]:
    for path in dict.fromkeys(_PATH.findall(text)):
        if "." in path or "_" in path or "/" in path:
            yield Access(AccessType.MENTION, Word(path.rstrip(".") or "."), is_definite=False)
