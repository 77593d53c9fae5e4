"""Scans one word by bash's rules for quotes, expansions and globs."""

import re
from collections.abc import Callable, Sequence

from callgate.policy.checks.shell.parser.model import UnparsableError, Word, WordSegment

MAX_PARTS = 50_000  # The maximum number of quotes, escapes and expansions in one word or heredoc.
PIPE = "<(…)"  # The placeholder for a process substitution's file name under /dev/.

# Matches only expansions that cannot run code. Subscripts, offsets, `${!x}`, `${x@P}` and variable arithmetic can.
_EXPANSIONS = r"""
    (?P<variable> \$(?:[A-Za-z_]\w*+|[\d@*\#?$!-])
                | \$\{\#?(?:\w++|[@*\#?$!-]) (?:(?::?[-+?]|[\#%/^,])(?:[^\\'"`$(){}<>\n]|\$\w)*+)? \}
                | \$\(\([\d\ +*/%-]*+\)\) )
  | (?P<substitution> \$\((?!\() )
  | `(?P<backticks> [^`\\]*+ )`
"""
_UNQUOTED = re.compile(
    r"""(?P<bare> [^\x00-\x20\x7f;&|()<>'"`$\\]++ | \$(?=[\s/.,:;|)]|\Z) )
      | \\(?P<escaped> [^\n] )
      | '(?P<quoted> [^']*+ )'
      | \$'(?P<ansi> (?:[^'\\]|\\[^'])*+ )'
      | (?P<quote> " )
      | (?P<process> [<>]\( )
      | """
    + _EXPANSIONS,
    re.VERBOSE | re.ASCII,
)
_QUOTED = re.compile(
    r"""(?P<quoted> [^"`$\\]++ | \\(?![$`"\\\n]) | \$(?![\w@*\#?$!({\[=~^+-]|\\\n) )
      | \\(?P<escaped> [$`"\\] )
      | (?P<continued> \\\n )
      | (?P<quote> " )
      | """
    + _EXPANSIONS,
    re.VERBOSE | re.ASCII,
)
_BOUNDARY = re.compile(r"[ \t\n;&|()<>]|\\\n[ \t]|\Z")
_COMPUTED = "\0"
_VARIABLE = re.compile(r"\$\{?#?([A-Za-z_]\w*+)", re.ASCII)


class WordScanner:
    """Scans the words of a text, and passes nested commands and variable names to its callbacks."""

    def __init__(
        self,
        text: str,
        substitution: Callable[[int], int],
        backticks: Callable[[str], None],
        variable: Callable[[str], None],
    ) -> None:
        self._text = text
        self._substitution = substitution  # Maps the index after `$(` to the index after its `)`.
        self._backticks = backticks
        self._variable = variable

    def scan_word(self, position: int, *, splits: bool = True) -> tuple[Word, int]:
        """Returns the word at `position` and its end index. `splits` is False for the value of an assignment."""
        segments: list[WordSegment] = []
        in_quotes = False
        is_variadic = False
        while found := (_QUOTED if in_quotes else _UNQUOTED).match(self._text, position):
            kind = found.lastgroup or ""
            position = self._consume_match(found)
            if kind == "quote":
                in_quotes = not in_quotes
            elif kind in ("bare", "escaped", "quoted") or (kind == "ansi" and "\\" not in found[kind]):
                segments.append(WordSegment(found[kind], quoted=kind != "bare"))
            elif kind == "process":
                segments += [WordSegment("/dev/", quoted=True), WordSegment(PIPE, quoted=True, computed=True)]
            elif kind != "continued":
                source = self._text[found.start() : position]
                segments.append(WordSegment(source, quoted=in_quotes or kind == "ansi", computed=True))
                if in_quotes:
                    is_variadic |= kind == "variable" and "@" in found[0]
                else:
                    is_variadic |= kind != "ansi" and found[0] != "$?"
            if len(segments) > MAX_PARTS:
                raise UnparsableError
        if in_quotes or not _BOUNDARY.match(self._text, position):
            raise UnparsableError
        if is_variadic and splits:
            return Word("", exact=False, is_variadic=True, segments=tuple(segments)), position
        return assemble_word(segments), position

    def scan_heredoc(self, position: int, end: int) -> None:
        """Visits the substitutions in a heredoc body with an unquoted delimiter."""
        for _ in range(MAX_PARTS):
            if position == end:
                return
            found = _QUOTED.match(self._text, position, end)
            if not found:
                break
            position = self._consume_match(found)
        raise UnparsableError

    def _consume_match(self, found: re.Match[str]) -> int:
        if found.lastgroup in ("substitution", "process"):
            return self._substitution(found.end())
        if found.lastgroup == "backticks":
            self._backticks(found["backticks"])
        if found.lastgroup == "variable":
            for name in _VARIABLE.findall(found[0]):
                self._variable(name)
        return found.end()


def assemble_word(segments: Sequence[WordSegment]) -> Word:
    text = "".join(_COMPUTED if segment.computed else segment.text for segment in segments)
    masked_text = "".join(map(_mask_literals, segments))
    patterns = [masked_text.find("*"), masked_text.find("?")]
    if 0 <= masked_text.find("[") < masked_text.rfind("]"):
        patterns.append(masked_text.find("["))
    if "{" in masked_text and re.search(r",|\.\.", masked_text[masked_text.find("{") : masked_text.rfind("}") + 1]):
        patterns.append(masked_text.find("{"))
    is_variadic = max(patterns) >= 0

    if re.match(r"~|=\w", masked_text):  # Tilde expansion, or zsh's expansion to a program's path.
        return Word("/", exact=False, is_variadic=is_variadic, segments=tuple(segments))
    starts = [index for index in (*patterns, masked_text.find(_COMPUTED)) if index >= 0]
    if not starts:
        return Word(text)
    last = max(masked_text.rfind(character) for character in _COMPUTED + "*?]}")
    prefix = text[: min(starts)]
    return Word(prefix, exact=False, suffix=text[last + 1 :], is_variadic=is_variadic, segments=tuple(segments))


def _mask_literals(segment: WordSegment) -> str:
    """Returns the text of `segment` with quoted and computed characters masked."""
    if segment.computed:
        return _COMPUTED
    return "_" * len(segment.text) if segment.quoted else segment.text
