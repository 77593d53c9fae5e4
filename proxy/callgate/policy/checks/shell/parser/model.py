"""The data model of parsed shell text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class UnparsableError(Exception):
    """The text cannot be parsed reliably, so it may run any command."""


class WordSegment(NamedTuple):
    """A segment of a word. If `computed`, `text` is its source, such as `$HOME` or `$(pwd)`."""

    text: str
    quoted: bool
    computed: bool = False


@dataclass(frozen=True, slots=True)
class Word:
    """An argument after quote removal. For a computed word, only a prefix and a suffix are known."""

    text: str
    """The whole word if `exact`, otherwise its known prefix."""
    exact: bool = True
    suffix: str = ""
    is_variadic: bool = False
    """True if it may expand to zero or more words, each with the known prefix and suffix."""
    segments: tuple[WordSegment, ...] = field(default=(), compare=False)
    """The segments of an inexact word that appears in the source text."""
    glob: str | None = None
    """The glob pattern, if nothing else makes the word inexact. A backslash escapes a literal character."""
    matches_dotfiles: bool = False
    """True if wildcards match a leading dot, as when a program evaluates the glob instead of the shell."""

    @property
    def display_text(self) -> str:
        """The word as it appears in the source, without quotes."""
        if self.exact:
            return self.text
        return self.glob or "".join(segment.text for segment in self.segments)

    def equals_literal(self, text: str) -> bool:
        return self.exact and self.text == text

    def may_equal(self, text: str) -> bool:
        return self.text == text if self.exact else text.startswith(self.text) and text.endswith(self.suffix)

    def may_start_with(self, prefix: str) -> bool:
        return self.text.startswith(prefix) or (not self.exact and prefix.startswith(self.text))


ANY_WORDS = Word("", exact=False, is_variadic=True)


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    """The name as written, including any directory."""
    arguments: tuple[Word, ...]
    is_wrapper: bool = False
    """True if the arguments are another command, which is recorded separately."""
    implied: bool = False
    """True if an allowlist need not include it: `env` in `env ls`, or `a.sh` in `bash a.sh`."""
    program: str = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "program", get_program_name(self.name))

    def replace_arguments(self, arguments: Iterable[Word]) -> Command:
        return Command(self.name, tuple(arguments), self.is_wrapper, self.implied)


def get_program_name(name: str) -> str:
    """Returns the case-folded base name without `.exe`: `/bin/RM` is `rm` on a case-insensitive file system."""
    return name.rpartition("/")[2].casefold().removesuffix(".exe")


@dataclass(frozen=True, slots=True)
class Redirect:
    target: Word
    writes: bool


@dataclass(frozen=True, slots=True)
class Assignment:
    name: str
    kind: Literal["plain", "prefix", "loop", "builtin"]
    """`a=1`; `a=1 command`; `for a in 1 2`; or set by a command such as `read` or `export`."""
    values: tuple[Word, ...] = ()
    """Empty if the values are not statically known."""


@dataclass(frozen=True, slots=True)
class Separator:
    """An operator or keyword between commands. `(` and `)` surround whatever runs in a shell of its own."""

    text: str


@dataclass(frozen=True, slots=True)
class VariableUse:
    name: str


Step = Command | Redirect | Assignment | VariableUse | Separator


@dataclass(slots=True)
class Script:
    steps: list[Step] = field(default_factory=list)
    """The steps in source order."""
    inputs: list[Word] = field(default_factory=list)
    """Heredocs and here-strings."""
    opaque_construct: str | None = None
    """A construct that can alter later commands without appearing in `steps`, such as a function definition."""
    is_plain: bool = True
    """False if the script redirects to a file, assigns a variable or defines a function."""
    has_loops: bool = False
    """True if a loop or function can run steps out of source order."""
