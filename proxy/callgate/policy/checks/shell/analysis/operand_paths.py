"""Extracts the paths in a script's arguments and redirects, for the `operands` check."""

import re
from collections.abc import Iterator

from callgate.policy.checks.shell.parser.model import Command, Redirect, Script
from callgate.policy.checks.shell.programs.filters import find_text_arguments

_MAX_DIRECTORIES = 4  # The maximum number of absolute `cd` targets that are tracked.
_MAX_CLUSTER = 16  # The maximum number of short options before an attached value.

DIRECTORY_COMMANDS = frozenset({"cd", "pushd", "popd", "chdir"})
# Short options that take a file, which distinguish `-fnotes` from a cluster such as `-la`.
_FILE_LETTERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "rg", "sed", "awk", "file", "date"), "f"),
    **dict.fromkeys(("cp", "mv", "ln", "install"), "t"),
} | {"sort": "oT", "tar": "fCT", "make": "fC", "curl": "oTK", "git": "F", "tree": "o", "diff": "X"}
_LIST_OF_FILES = re.compile(r"--?files0|--files-from|--pathspec-from")
_LETTERS = re.compile(r"-[A-Za-z0-9]*")


def get_operand_paths(script: Script | None) -> list[str | None]:
    """Returns each operand, option value and redirect target of `script`, with None for an unknown path."""
    if script is None:
        return [None]
    # A `cd` may fail or run in a subshell, so a relative path is resolved against every earlier directory.
    directories: list[str] | None = None if changes_directory(script) and script.has_loops else [""]
    found: list[str | None] = []
    for step in script.steps:
        if isinstance(step, Redirect):
            paths = [step.target.text if step.target.exact else None]
        elif isinstance(step, Command):
            paths = list(_get_command_paths(step))
        else:
            continue
        is_directory_change = isinstance(step, Command) and step.name in DIRECTORY_COMMANDS
        if is_directory_change and (len(paths) != 1 or (paths[0] or "+").startswith(("-", "+"))):
            paths = [None]
        for path in paths:
            if path is None or path.startswith(("/", "~")):
                found.append(path)
            else:
                found += [None] if directories is None else [directory + path for directory in directories]
        if is_directory_change and directories is not None:
            target = paths[0] or ""
            followed = target.startswith("/") and len(target) < 1024 and len(directories) <= _MAX_DIRECTORIES
            directories = [*directories, target.rstrip("/") + "/"] if followed else None
    return list(dict.fromkeys(found)) or ["."]


def changes_directory(script: Script) -> bool:
    return any(isinstance(step, Command) and step.name in DIRECTORY_COMMANDS for step in script.steps)


def _get_command_paths(command: Command) -> Iterator[str | None]:
    if command.is_wrapper:
        return
    skipped = find_text_arguments(command)
    options_ended = False
    for index, word in enumerate(command.arguments):
        if index in skipped:
            continue
        if not word.exact:
            yield None
        elif word.text == "--" and not options_ended:
            options_ended = True
        else:
            yield from extract_paths(word.text, command.program, options_ended=options_ended)


def extract_paths(text: str, program: str, *, options_ended: bool = False) -> Iterator[str | None]:
    """Yields the paths that the argument `text` may contain, with None for an unknown path."""
    if _is_file_list_option(text, program):
        yield None
    elif options_ended or not text.startswith("-") or text == "-":
        yield from _get_path_candidates(text, program)
    elif text.startswith("--"):
        yield from _get_path_candidates(text.partition("=")[2], program)
    elif program == "git" and text.startswith("-L"):  # A path may follow the line range, as in `git log -L1,9:FILE`.
        yield from _get_path_candidates(text[2:], "git")
    elif program != "find":
        yield from _get_attached_values(text, _FILE_LETTERS.get(program, ""))


def _is_file_list_option(text: str, program: str) -> bool:
    """Returns whether the option `text` reads file names from another file."""
    shortened = program in ("sort", "wc", "du") and text.startswith("--f")
    return (shortened and "--files0-from".startswith(text.partition("=")[0])) or bool(_LIST_OF_FILES.match(text))


def _get_path_candidates(text: str, program: str) -> Iterator[str]:
    """Returns `text`, and the embedded path if it has the form `if=FILE`, `@FILE` or git's `REVISION:FILE`."""
    inner = [text.partition("=")[2].removeprefix("@"), text.removeprefix("@")]
    if program == "git":
        inner.append(text.rpartition(":")[2])
    return (path for path in dict.fromkeys([text, *inner]) if path)


def _get_attached_values(text: str, file_letters: str) -> Iterator[str | None]:
    """Yields the possible attached values of a short option cluster, such as `-rf/etc/hosts`."""
    found = _LETTERS.match(text)
    end = found.end() if found else 0
    starts = [index + 1 for index in range(1, min(end, _MAX_CLUSTER)) if text[index] in file_letters][:1]
    if end < len(text):
        if end > _MAX_CLUSTER:
            yield None
            return
        starts += range(2, end + 1)
        yield from _get_path_candidates(text[end:].removeprefix("="), "") if text[end] in "=@" else ()
    yield from (text[start:] for start in starts if text[start:])
