"""Unwraps commands that run other commands, such as `env`, `xargs`, `sh -c` and `find -exec`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from callgate.policy.checks.shell.parser import model, variables
from callgate.policy.checks.shell.parser.model import Assignment, Command, Script, UnparsableError, Word
from callgate.policy.checks.shell.parser.options import OptionSyntax, ParsedArguments
from callgate.policy.matching import globs

MAX_DEPTH = 16  # The maximum nesting depth of wrappers, substitutions and `sh -c`.

KEYWORDS = frozenset(
    {"if", "then", "elif", "else", "fi", "for", "select", "in", "while", "until", "do", "done"}
    | {"case", "esac", "function", "{", "}", "!"}
)
# Builtins that evaluate text or rebind names, and launchers whose arguments are not parsed.
_OPAQUE = KEYWORDS | (
    {"eval", "trap", "alias", "hash", "enable", "fc", "bind", "complete", "compgen", "coproc", "let", "getopts"}
    | {"declare", "typeset", "local", "readonly", "mapfile", "readarray", "noglob", "nocorrect", "repeat", "emulate"}
    | {"su", "runuser", "sg", "pkexec", "chroot", "nsenter", "unshare", "setpriv", "systemd-run", "fakeroot"}
    | {"watch", "parallel", "flock", "script", "strace", "ltrace", "ionice", "chrt", "taskset", "prlimit"}
    | {"unbuffer", "caffeinate", "fish", "csh", "tcsh", "pwsh", "powershell", "cmd"}
)
# An unlisted option, such as `env -S` or `time -o`, makes the text unparsable.
_WRAPPERS = {
    "builtin": OptionSyntax(""),
    "command": OptionSyntax("-p -v -V"),
    "env": OptionSyntax("-i -0 -u= --ignore-environment --null --unset="),
    "exec": OptionSyntax(""),
    "nice": OptionSyntax("-n= --adjustment= -0 -1 -2 -3 -4 -5 -6 -7 -8 -9"),
    "nohup": OptionSyntax(""),
    "stdbuf": OptionSyntax("-i= -o= -e= --input= --output= --error="),
    "time": OptionSyntax("-p -v -l -f="),
    "timeout": OptionSyntax("-v -k= -s= --foreground --preserve-status --verbose --kill-after= --signal="),
    "xargs": OptionSyntax(
        "-0 -r -t -x -d= -E= -I= -i? -L= -n= -P= -s= --null --no-run-if-empty --verbose --delimiter= --replace?"
        " --max-args= --max-procs="
    ),
}
# These wrappers have effects of their own, so an allowlist must include them too.
_LAUNCHERS = {
    "busybox": OptionSyntax(""),
    "doas": OptionSyntax("-n -u="),
    "setsid": OptionSyntax("-f -w --fork --wait"),
    "sudo": OptionSyntax("-E -H -k -n -S -g= -u= --non-interactive --preserve-env? --group= --user="),
}
_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "rbash"})
_SHELL = OptionSyntax("-c -e -f -l -n -u -v -x --login --noprofile --norc --posix --help --version")
_SHELL_SETTING = re.compile(r"-[eflnuvx]*o")
_STREAM = re.compile(r"(?:^|/)(?:dev|proc|fd)/|(?:^|/)(?:std(?:in|out|err)|[0-9]+|-)$")

FIND_EXEC_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
FIND_VALUES = re.compile(r"-(?:i?(?:name|path|wholename|regex|lname)|x?type|m(?:ax|in)depth|[acm](?:time|min)|size)")


def unwrap_command(words: Sequence[Word], script: Script, depth: int, parse_nested: Callable[[str, int], None]) -> None:
    """Appends the command in `words` and every command that it runs to `script`. `parse_nested` handles `sh -c`."""
    if not words:
        return
    name = words[0].text
    arguments = tuple(words[1:])
    program = model.get_program_name(name)
    if not words[0].exact or program in _OPAQUE or depth > MAX_DEPTH:
        raise UnparsableError

    inner: list[Sequence[Word]] = []
    text = None
    if program in _SHELLS or name in ("source", "."):
        given = _get_shell_input(arguments) if program in _SHELLS else _parse_script_file(arguments)
        if isinstance(given, Command):
            script.steps.append(given)
        else:
            text = given
    elif name == "jobs" and any(not word.exact or "x" in word.text for word in arguments):
        raise UnparsableError
    elif program == "find":
        arguments, inner = _split_find_arguments(arguments)
    elif syntax := _WRAPPERS.get(program) or _LAUNCHERS.get(program):
        started = _get_wrapped_command(program, syntax, arguments, script)
        inner = [started] if started else []

    wraps = text is not None or (bool(inner) and program != "find")
    command = Command(name, arguments, wraps, implied=wraps and name == program and program not in _LAUNCHERS)
    variables.inspect_builtin(command, script)
    script.steps.append(command)
    for started in inner:
        unwrap_command(started, script, depth + 1, parse_nested)
    if text is not None:
        parse_nested(text, depth + 1)


def _get_wrapped_command(program: str, syntax: OptionSyntax, words: Sequence[Word], script: Script) -> Sequence[Word]:
    found = syntax.parse_arguments(words, mixed=False)
    if found is None:
        raise UnparsableError
    start = len(words) - len(found.operands)
    if program == "command" and found.get_options("-v", "-V"):
        return ()
    if program == "xargs":
        return _get_xargs_command(found, words[start:] or [Word("echo")])
    if program == "timeout":
        start += 1  # Skip the duration operand.
    if program == "env" and found.options:
        script.is_plain = False
        if found.get_options("-i", "--ignore-environment"):
            script.opaque_construct = "env -i"
    while program in ("env", "sudo", "time") and start < len(words) and "=" in words[start].text:
        name = words[start].text.partition("=")[0]
        variables.record_assignment(Assignment(name, "prefix", variables.get_assigned_value(words[start])), script)
        start += 1
    if any(word.is_variadic for word in words[:start]) or (start < len(words) and words[start].text.startswith("-")):
        raise UnparsableError
    return words[start:]


def _get_xargs_command(found: ParsedArguments, words: Sequence[Word]) -> Sequence[Word]:
    placeholders = [option.value or Word("{}") for option in found.get_options("-I", "-i", "--replace")]
    if len(placeholders) > 1 or any(not placeholder.exact or not placeholder.text for placeholder in placeholders):
        raise UnparsableError
    if placeholders:
        words = [_substitute_placeholder(word, placeholders[0].text, "", many=False) for word in words]
    return [*words, model.ANY_WORDS]


def _substitute_placeholder(word: Word, placeholder: str, start: str, *, many: bool) -> Word:
    """Returns `word` with its placeholder replaced by an unknown value that has the prefix `start`."""
    before, found, _ = word.text.partition(placeholder)
    if not word.exact:  # The placeholder may span the known prefix and the unknown remainder.
        return Word(word.text.partition(placeholder[0])[0], exact=False, is_variadic=word.is_variadic)
    return Word(before + start, exact=False, is_variadic=many) if found else word


def _get_shell_input(words: Sequence[Word]) -> str | Command | None:
    """Returns the text after `-c`, the script file as a command, or None if the shell runs nothing."""
    sets_pipefail = len(words) > 1 and words[1].equals_literal("pipefail")
    if sets_pipefail and words[0].exact and _SHELL_SETTING.fullmatch(words[0].text):
        words = words[2:]
    found = _SHELL.parse_arguments(words, mixed=False)
    if found is None:
        raise UnparsableError
    operands = [words[index] for index in found.operands]
    if found.get_options("--help", "--version") and not operands:
        return None
    if not operands or not operands[0].exact or operands[0].text.startswith(("-", "+")):
        raise UnparsableError
    return operands[0].text if found.get_options("-c") else _parse_script_file(operands)


def _parse_script_file(words: Sequence[Word]) -> Command:
    """Returns a script file as an opaque command. Raises UnparsableError if it is a stream or is computed."""
    if not words or not words[0].exact or words[0].text.startswith("-") or _STREAM.search(words[0].text):
        raise UnparsableError
    return Command(words[0].text, tuple(words[1:]), implied=True)


def _split_find_arguments(words: Sequence[Word]) -> tuple[tuple[Word, ...], list[Sequence[Word]]]:
    """Returns find's own arguments and the commands that it executes."""
    find_arguments: list[Word] = []
    commands: list[Sequence[Word]] = []
    start = _get_find_path_prefix(words)
    last_end = max((i for i, word in enumerate(words) if word.may_equal(";") or word.may_equal("+")), default=-1)
    index = 0
    while index < len(words):
        word = words[index]
        find_arguments.append(word)
        index += 1
        if word.exact and FIND_VALUES.fullmatch(word.text) and index < len(words) and not words[index].is_variadic:
            if words[index].text in FIND_EXEC_ACTIONS:  # The predicate may itself be an unknown predicate's value.
                raise UnparsableError
            find_arguments.append(words[index])
            index += 1
        elif word.exact and word.text in FIND_EXEC_ACTIONS:
            end = _find_exec_terminator(words, index)
            found = "" if word.text.endswith("dir") else start
            glob = _build_find_glob(find_arguments) if word.text in ("-exec", "-ok") else None
            many = words[end].text == "+"
            commands.append([_substitute_found_path(each, found, glob, many=many) for each in words[index:end]])
            index = end + 1
        elif index - word.is_variadic <= last_end and any(map(word.may_equal, FIND_EXEC_ACTIONS)):
            raise UnparsableError
    return tuple(find_arguments), commands


def _substitute_found_path(word: Word, start: str, glob: str | None, *, many: bool) -> Word:
    filled = _substitute_placeholder(word, "{}", start, many=many)
    return replace(filled, glob=glob, matches_dotfiles=True) if glob and word.equals_literal("{}") else filled


def _build_find_glob(words: Sequence[Word]) -> str | None:
    """Returns a glob for every path that find can pass to a command, given the preceding arguments."""
    if not all(word.exact for word in words) or len(words) < 2 or not words[1].text.startswith("-"):
        return None
    root, *tests = (word.text for word in words)
    if root.startswith(("-", "(", "!", "~")) or "-files0-from" in tests:
        return None
    # `-name` restricts the matches only if the predicates form a conjunction.
    is_narrowed = tests[0] == "-name" or (tests[2:3] == ["-name"] and tests[0] in ("-type", "-maxdepth"))
    name = tests[tests.index("-name") + 1] if is_narrowed and not {"-o", "-or", ","} & set(tests) else "*"
    return None if "/" in name or name.startswith("..") else f"{globs.escape_glob(root)}/**/{name}"


def _get_find_path_prefix(words: Sequence[Word]) -> str:
    """Returns the common first character of the paths that find outputs; empty if unknown."""
    starts = {word.text[:1] for word in takewhile(lambda word: not word.may_start_with("-"), words)}
    given_elsewhere = any(word.may_equal("-files0-from") for word in words)
    return starts.pop() if len(starts) == 1 and not given_elsewhere else ""


def _find_exec_terminator(words: Sequence[Word], start: int) -> int:
    for index in range(start, len(words)):
        word = words[index]
        if word.equals_literal(";") or (word.equals_literal("+") and words[index - 1].equals_literal("{}")):
            return index
        may_end_batch = not word.exact and any(map(word.may_equal, ("+", "{}")))
        if may_end_batch or any(map(word.may_equal, (";", *FIND_EXEC_ACTIONS))):
            break
    raise UnparsableError
