"""Detects the flags that make known programs write a file or execute another program."""

import re
from collections.abc import Iterator, Sequence

from callgate.policy.checks.shell.parser.model import Command, Word
from callgate.policy.checks.shell.parser.options import OptionSyntax
from callgate.policy.checks.shell.parser.wrappers import FIND_VALUES
from callgate.policy.checks.shell.programs import filters, readers

_UNSAFE_FLAGS = {
    "ag": "--pager",
    "base64": "-o --output",
    "bat": "--pager",
    "cargo": "--config -Z",
    "curl": "-o -O -D -c -K --output --remote-name --remote-name-all --dump-header --cookie-jar --config --trace"
    " --trace-ascii --stderr --libcurl --etag-save --hsts --alt-svc",
    "date": "-s --set",
    "fd": "-x -X --exec --exec-batch",
    "file": "-C --compile",
    "git": "--output --output-directory --ext-diff --exec --upload-pack --receive-pack",
    "git archive": "-o",
    "git clone": "-u -c --config --template",
    "git difftool": "-x -t --extcmd --tool",
    "git format-patch": "-o",
    "git grep": "-O --open-files-in-pager",
    "git ls-remote": "-u",
    "git rebase": "-x",
    "iconv": "-o --output",
    "less": "-o -O --log-file --LOG-FILE",
    "make": "-E --eval",
    "man": "-P -H -C --pager --html --config-file",
    "npm": "--script-shell --node-options",
    "rg": "--pre --hostname-bin",
    "rsync": "-e --rsh --rsync-path",
    "scp": "-o -F -S",
    "shuf": "-o --output",
    "sort": "-o --output --compress-program",
    "split": "--filter",
    "ssh": "-o -F -E",
    "tar": "-I -F --use-compress-program --to-command --checkpoint-action --info-script --new-volume-script"
    " --rsh-command --index-file",
    "tree": "-o -R",
    "wget": "-e -O -o -a --execute --output-document --output-file --append-output --use-askpass",
    "yq": "-i -s --inplace --in-place --split-exp",
    "zip": "-T --unzip-command",
}
# Programs with single-dash long options.
_SINGLE_DASH_OPTIONS = {
    "find": ("-delete", "-fls", "-fprint", "-fprint0", "-fprintf"),
    "go": ("-exec", "-toolexec", "-vettool", "--exec", "--toolexec", "--vettool"),
}
# Programs that write to their second operand.
_SECOND_OPERAND = {
    "uniq": OptionSyntax("-c -d -D -i -u -z -f= -s= -w= --count --repeated --unique --ignore-case"),
    "xxd": OptionSyntax("-b -i -p -r -u -c= -g= -l= -s="),
}
_TAKES_A_VALUE = {
    "find": FIND_VALUES,
    "git": re.compile(r"--(?:message|grep|author|since|until)"),
    "rg": re.compile(r"-[egt]|--(?:regexp|glob|type)"),
    "sort": re.compile(r"-[kt]"),
}
_GIT = OptionSyntax("-C= -P -p --no-pager --no-optional-locks --git-dir= --work-tree= --version --help")
_GIT_WITHOUT_FLAGS = frozenset({"add", "branch", "checkout", "commit", "merge", "status", "switch", "tag"})
_GIT_STARTS = {"bisect": "run", "submodule": "foreach"}


def has_unsafe_argument(command: Command, prefix_length: int) -> bool:
    """Returns whether an argument after the listed prefix may make the program write or execute."""
    return any(index >= prefix_length for index in _find_unsafe_indexes(command))


def _find_unsafe_indexes(command: Command) -> Iterator[int]:
    program = command.program
    words = command.arguments
    last = len(words) - 1  # The last index represents the argument list as a whole.
    flags = _UNSAFE_FLAGS.get(program, "").split()
    if program == "sed" or program in filters.AWKS:
        yield from filters.find_in_place_options(words)
        if filters.find_pure_scripts(command) is None:
            yield last
    elif program in ("jq", "yq") and readers.has_external_query_input(command):
        yield last
    elif program in _SECOND_OPERAND:
        found = _SECOND_OPERAND[program].parse_arguments(words)
        if found is None or len(found.operands) > 1 or any(word.is_variadic for word in words):
            yield last
    elif program == "tar" and words and not words[0].text.startswith("-") and re.search("[IF]", words[0].text):
        yield 0  # Old-style tar options have no dash.
    elif program == "git":
        found = _GIT.parse_arguments(words, mixed=False)
        if found is None or (found.operands and not words[found.operands[0]].exact):
            yield last
        elif found.operands:
            subcommand = words[found.operands[0]].text
            if subcommand in _GIT_WITHOUT_FLAGS:
                return
            flags += _UNSAFE_FLAGS.get(f"git {subcommand}", "").split()
            if subcommand in _GIT_STARTS:
                yield from (index for index, word in enumerate(words) if word.may_equal(_GIT_STARTS[subcommand]))

    single_dash_options = _SINGLE_DASH_OPTIONS.get(program, ())
    if flags or single_dash_options:
        for index, word in enumerate(words):
            is_single_dash = any(
                word.may_equal(name) or word.may_start_with(f"{name}=") for name in single_dash_options
            )
            if (is_single_dash or may_match_flag(word, flags)) and not _is_option_value(program, words, index):
                yield index


def _is_option_value(program: str, words: Sequence[Word], index: int) -> bool:
    """Returns whether the computed word at `index` is certainly the value of the preceding option."""
    takes = _TAKES_A_VALUE.get(program)
    if not takes or index == 0 or words[index].exact or words[index].is_variadic:
        return False
    option = words[index - 1]
    may_be_value = index > 1 and words[index - 2].may_start_with("-")
    return option.exact and bool(takes.fullmatch(option.text)) and not may_be_value


def may_match_flag(word: Word, flags: Sequence[str]) -> bool:
    """Returns whether `word` may be one of `flags`, including in a short option cluster or abbreviated."""
    if not flags or not word.may_start_with("-") or word.equals_literal("--"):
        return False
    if word.text.startswith("--"):
        return any(flag.startswith(word.text.partition("=")[0]) for flag in flags)
    return not word.exact or any(len(flag) == 2 and flag[1] in word.text for flag in flags)
