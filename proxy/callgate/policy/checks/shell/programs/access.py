"""File access records, and helpers that derive them from a command's arguments."""

import enum
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from callgate.policy.checks.shell.analysis.operand_paths import extract_paths
from callgate.policy.checks.shell.parser.model import Word
from callgate.policy.checks.shell.parser.options import OptionSyntax, ParsedArguments
from callgate.policy.matching import globs


class AccessType(enum.Enum):
    LIST = "reads metadata or directory entries"
    READ = "reads content"
    WRITE = "creates or modifies"
    REMOVE = "deletes or moves"
    ENTER = "uses as the working directory"
    OPERAND = "passes to an unknown program"
    MENTION = "references in a filter or embedded text"


@dataclass(frozen=True, slots=True)
class Access:
    access_type: AccessType
    path: Word
    is_definite: bool = True
    """True if `path` is certainly a path with this access type."""
    is_recursive: bool = False
    """True if the access includes all descendants of `path`."""


UNKNOWN = Word("", exact=False)
CURRENT_DIRECTORY = Word(".")


def get_word_accesses(words: Sequence[Word], use: AccessType, program: str, *, sure: bool) -> Iterator[Access]:
    """Yields an access for every word, for a `program` whose option syntax is unknown."""
    options_ended = False
    for word in words:
        if not word.exact:
            yield Access(use, word, sure)
        elif word.text == "--" and not options_ended:
            options_ended = True
        else:
            for path in extract_paths(word.text, program, options_ended=options_ended):
                if path is None:
                    yield Access(use, Word("", exact=False, segments=word.segments), is_definite=False)
                    continue
                yield Access(use, Word(path), sure and (program == "git" or not word.text.startswith("-")))
                if not sure or program == "git":
                    yield from get_filter_accesses(path) if use is not AccessType.LIST and globs.is_glob(path) else ()


def get_filter_accesses(text: str) -> Iterator[Access]:
    """Yields the accesses for a glob that a program uses to select files, such as the value of `--include`."""
    if text.startswith("!") or re.search(r"\s", text):
        return
    # If brace expansion exceeds its limit, the glob is assumed to target hidden files.
    for glob in globs.expand_braces(text) or [".*"]:
        anywhere = "**/" + glob.lstrip("/")
        yield Access(AccessType.MENTION, Word("", exact=False, glob=anywhere, matches_dotfiles=True), is_definite=False)


def parse_with_glob_operands(syntax: OptionSyntax, words: Sequence[Word]) -> ParsedArguments | None:
    """Calls `OptionSyntax.parse_arguments`, but treats globs as operands even if they could match `-x`."""
    masked = [CURRENT_DIRECTORY if word.glob and not word.text.startswith("-") else word for word in words]
    return syntax.parse_arguments(masked)


def join_copy_target(directory: Word, source: Word) -> Word:
    """Returns the path of `source` after it is copied into `directory`."""
    if not (directory.exact or directory.glob) or not (source.exact or source.glob):
        return source if directory.exact else directory
    name = (source.glob or globs.escape_glob(source.text)).rstrip("/").rpartition("/")[2]
    glob = f"{directory.glob or globs.escape_glob(directory.text)}/{name}"
    return build_glob_word(glob, hidden=directory.matches_dotfiles or source.matches_dotfiles)


def build_glob_word(glob: str, *, hidden: bool) -> Word:
    if globs.is_glob(glob):
        return Word("", exact=False, glob=glob, matches_dotfiles=hidden)
    return Word(globs.unescape_glob(glob))
