"""Identifies the arguments that are a pattern, script or message rather than a path."""

import re
from collections.abc import Sequence

from callgate.policy.checks.shell.parser.model import Command, Word
from callgate.policy.checks.shell.parser.options import OptionSyntax

_MAX_SCRIPT = 10_000  # A longer sed or awk script is assumed to have side effects.

_SEARCH = (
    "-a -b -c -F -H -h -I -i -l -L -n -o -P -q -s -U -v -w -x -z -A= -B= -C= -e= -m= --regexp= --count --ignore-case"
    " --line-number --fixed-strings --word-regexp --files-with-matches --only-matching --invert-match --quiet"
    " --max-count= --after-context= --before-context= "
)
GREP_OPTIONS = (
    _SEARCH + "-E -G -r -R -Z --recursive --extended-regexp --color? --context? --include= --exclude= --exclude-dir="
)
RIPGREP_OPTIONS = (
    _SEARCH + "-N -S -u -g= -M= -t= -T= --glob= --iglob= --type= --type-not= --hidden --no-ignore --no-heading --json"
    " --smart-case --multiline --pcre2 --color= --context= --max-depth= --max-columns= --sort="
)
_SEARCHES = {"rg": OptionSyntax(RIPGREP_OPTIONS)} | dict.fromkeys(
    ("grep", "egrep", "fgrep"), OptionSyntax(GREP_OPTIONS)
)
SED = OptionSyntax("-n -E -r -s -u -z -e= -i? --quiet --silent --regexp-extended --expression= --in-place?")
AWK = OptionSyntax("-F= -v=")
_JQ = OptionSyntax("-c -e -j -r -s -S --compact-output --raw-output --slurp --sort-keys")
_JQ_LOADS = re.compile(r"import|include|modulemeta")
_GIT_COMMIT = OptionSyntax("-a -n -q -s -v -m= --all --amend --allow-empty --no-edit --no-verify --signoff --message=")
AWKS = frozenset({"awk", "gawk", "mawk", "nawk"})


def _build_sed_pattern(delimiter: str) -> str:
    """Returns a regex for a sed pattern. It rejects `delimiter` in brackets, where sed implementations differ."""
    return rf"(?:\\.|\[\^?+(?:\[:\w+:\]|\\\w|[^][\\\n{delimiter}])++\]|[^[\\\n{delimiter}])*+"


_SED_ADDRESS = rf"(?:[0-9]++(?:~[0-9]+)?|\+[0-9]+|\$|/{_build_sed_pattern('/')}/I?)"
_SED_REPLACE = "|".join(rf"s[{d}]{_build_sed_pattern(d)}[{d}](?:\\.|[^\\\n{d}])*+[{d}][gpiI0-9]*+" for d in "/|#,@")
_SED_COMMAND = (
    rf"(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?)? *+!? *+(?:\{{|(?:[pPdDqQnNgGhHxl=]|{_SED_REPLACE}) *+(?![^;}}\n]))"
)
_SED_FILTER = re.compile(rf"(?:[ ;}}\n]|{_SED_COMMAND})*+")
_AWK_SIDE_EFFECT = re.compile(r"system|getline|ARGV|SYMTAB|ENVIRON|@|\\\n|(?<!\|)\|(?!\|)")


def find_pure_scripts(command: Command) -> list[int] | None:
    """Returns the argument indexes of the sed or awk scripts, or None if one may have side effects."""
    words = command.arguments
    is_sed = command.program not in AWKS
    found = SED.parse_arguments(words) if is_sed else AWK.parse_arguments(words, mixed=False)
    if found is None:
        return None
    given = {option.index: option.value for option in found.get_options("-e", "--expression") if option.value}
    if given and found.operands and found.operands[0] < min(given):
        return None  # A sed that does not permute its arguments uses that operand as the script.
    given = given or {index: words[index] for index in found.operands[:1]}
    is_pure = _SED_FILTER.fullmatch if is_sed else _is_pure_awk_script
    if all(word.exact and len(word.text) <= _MAX_SCRIPT and is_pure(word.text) for word in given.values()):
        return list(given)
    return None


def find_in_place_options(words: Sequence[Word]) -> list[int]:
    found = SED.parse_arguments(words)
    return [option.index for option in found.get_options("-i", "--in-place")] if found else []


def _is_pure_awk_script(program: str) -> bool:
    return not _AWK_SIDE_EFFECT.search(program) and ">" not in program.partition("print")[2]


def find_text_arguments(command: Command) -> set[int]:
    """Returns the indexes of the arguments that are certainly not paths."""
    words = command.arguments
    program = command.program
    if program == "sed" or program in AWKS:
        return set(find_pure_scripts(command) or ())
    if program in ("echo", "printf", "tr"):
        return {index for index, word in enumerate(words) if word.exact}
    if program == "jq" and (found := _JQ.parse_arguments(words)):
        return {index for index in found.operands[:1] if words[index].exact and not _JQ_LOADS.search(words[index].text)}
    if program in _SEARCHES and (found := _SEARCHES[program].parse_arguments(words)):
        patterns = [option.index for option in found.get_options("-e", "--regexp")] or found.operands[:1]
        return {index for index in patterns if words[index].exact}
    if program == "git" and words and words[0].exact and words[0].text.isalpha():
        found = _GIT_COMMIT.parse_arguments(words[1:]) if words[0].text == "commit" else None
        return {0, *(option.index + 1 for option in (found.get_options("-m", "--message") if found else ()))}
    return set()
