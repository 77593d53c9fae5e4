"""The file accesses of read-only programs whose arguments include patterns or scripts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from callgate.policy.checks.shell.parser.model import Command, Word
from callgate.policy.checks.shell.parser.options import OptionSyntax
from callgate.policy.checks.shell.programs import access, filters
from callgate.policy.checks.shell.programs.access import Access, AccessType, get_filter_accesses, get_word_accesses


@dataclass(frozen=True, slots=True)
class ReaderOptions:
    """A program's option syntax. An option value is a path only if the option is a file option or a glob option."""

    syntax: OptionSyntax
    starts_with_text: bool = False
    """True if the first operand is a pattern or script, unless one of `pattern_options` is present."""
    pattern_options: tuple[str, ...] = ()
    file_options: tuple[str, ...] = ()
    glob_options: tuple[str, ...] = ()


_MORE_SEARCH = (
    " -0 -1 -2 -3 -4 -5 -6 -7 -8 -9 -f= --file= --files-without-match --line-regexp --no-filename --with-filename"
    " --no-messages --text --null --line-buffered --help --version"
)
_PATTERNS = ("-e", "--regexp", "-f", "--file")
_GREP = ReaderOptions(
    OptionSyntax(filters.GREP_OPTIONS + _MORE_SEARCH + " --perl-regexp --binary-files= --colour?"),
    starts_with_text=True,
    pattern_options=_PATTERNS,
    file_options=("-f", "--file"),
    glob_options=("--include",),
)
_RIPGREP = ReaderOptions(
    OptionSyntax(
        filters.RIPGREP_OPTIONS + _MORE_SEARCH + " -p -r= -d= --files --replace= --no-line-number --heading --column"
        " --count-matches --case-sensitive --multiline-dotall --no-ignore-vcs --vimgrep --stats --trim --max-filesize="
    ),
    starts_with_text=True,
    pattern_options=(*_PATTERNS, "--files"),
    file_options=("-f", "--file"),
    glob_options=("-g", "--glob", "--iglob"),
)
GIT_GREP = ReaderOptions(
    OptionSyntax(
        filters.GREP_OPTIONS + _MORE_SEARCH + " -p -W --cached --untracked --name-only --full-name --heading --break"
        " --and --or --not --all-match --perl-regexp --no-color"
    ),
    starts_with_text=True,
    pattern_options=_PATTERNS,
    file_options=("-f", "--file"),
)
_JQ = ReaderOptions(
    OptionSyntax(
        "-a -c -e -j -n -r -s -C -M -P -R -S -o= --compact-output --raw-output --raw-input --slurp --sort-keys --tab"
        " --null-input --exit-status --join-output --indent= --output-format= --version"
    ),
    starts_with_text=True,
)
READERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep"), _GREP),
    **dict.fromkeys(("jq", "yq"), _JQ),
    **dict.fromkeys(filters.AWKS, ReaderOptions(filters.AWK, starts_with_text=True)),
    "rg": _RIPGREP,
    "cut": ReaderOptions(
        OptionSyntax("-s -b= -c= -d= -f= --delimiter= --fields= --characters= --complement --output-delimiter=")
    ),
    "sort": ReaderOptions(OptionSyntax("-b -d -f -g -h -M -n -r -R -s -u -V -z -k= -t= --field-separator= --key=")),
    "paste": ReaderOptions(OptionSyntax("-s -d=")),
    "column": ReaderOptions(OptionSyntax("-t -s= -c=")),
    "diff": ReaderOptions(OptionSyntax("-a -b -B -c -i -N -q -r -u -w -y -I= -U= -x= --brief --exclude= --color?")),
}

# Query functions that read the environment or other files.
EXTERNAL_QUERY_INPUT = re.compile(
    r"(?<![.\w])(?:env|strenv|envsubst|eval|load\w*|import|include|modulemeta|system)\b|\$\s*ENV|\.yq$"
)


def get_reader_accesses(program: str, words: Sequence[Word], options: ReaderOptions) -> Iterator[Access]:
    words = _remove_variable_arguments(program, words)
    found = access.parse_with_glob_operands(options.syntax, words)
    if found is None:
        yield from get_word_accesses(words, AccessType.READ, program, sure=False)
        return
    use = AccessType.LIST if found.get_options("--files") else AccessType.READ
    has_text = options.starts_with_text and not found.get_options(*options.pattern_options)
    operands = set(found.operands[1:] if has_text else found.operands)
    # A glob at any position may expand to several words.
    files = [word for index, word in enumerate(words) if index in operands or word.glob]
    if program == "git":
        yield from get_word_accesses([Word("--"), *files], use, program, sure=False)
    else:
        yield from (Access(use, word) for word in files)
    if program == "yq":  # yq prints a file that is passed instead of a query.
        yield from (Access(use, words[index], is_definite=False) for index in found.operands[:1])
    for option in found.options:
        if option.value and option.name in options.file_options:
            yield Access(AccessType.READ, option.value)
        elif option.value and option.name in options.glob_options and use is AccessType.READ:
            yield from get_filter_accesses(option.value.text) if option.value.exact else [Access(use, option.value)]


def has_external_query_input(command: Command) -> bool:
    """Returns whether the jq or yq query may read the environment or files other than its operands."""
    words = _remove_variable_arguments(command.program, command.arguments)
    found = _JQ.syntax.parse_arguments(words)
    if found is None:
        return True
    queries = [words[index] for index in found.operands[:1]]
    # In a string literal, only `\(…)` interpolation is code.
    texts = (word.text for word in queries)
    code = [text if "\\" in text or "#" in text else re.sub(r'"[^"]*"', "", text) for text in texts]
    return not all(word.exact for word in queries) or any(map(EXTERNAL_QUERY_INPUT.search, code))


def _remove_variable_arguments(program: str, words: Sequence[Word]) -> list[Word]:
    """Returns `words` without jq's `--arg NAME VALUE` and yq's subcommand, which `OptionSyntax` cannot describe."""
    if program == "yq" and words and words[0].text in ("e", "eval", "ea", "eval-all"):
        return list(words[1:])
    kept: list[Word] = []
    index = 0
    while index < len(words):
        takes_two = program == "jq" and words[index].exact and words[index].text in ("--arg", "--argjson")
        if takes_two and not any(word.is_variadic for word in words[index : index + 3]) and Word("--") not in kept:
            index += 3
        else:
            kept.append(words[index])
            index += 1
    return kept
