"""Extracts a command's prefix: the leading words that identify its operation.

A prefix grant covers only commands with an equal prefix. A grant for `make test` does not cover `make test deploy`,
and one for `uv run` does not cover `uv run python`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from callgate.policy.checks.base import split_names
from callgate.policy.checks.shell.checks.command_list import TASK_RUNNERS, get_task_arguments
from callgate.policy.checks.shell.parser.model import Command, Word, get_program_name
from callgate.policy.checks.shell.programs import catalog, network, readers
from callgate.policy.checks.shell.programs.git import normalize_command
from callgate.policy.checks.shell.programs.unsafe_flags import has_unsafe_argument

MAX_LENGTH = 200
MAX_WORDS = 300

# These programs have no prefix: they execute their arguments, print the environment or write to unlisted files.
_PROGRAMS_WITHOUT_PREFIX = split_names(
    "sudo doas su setsid busybox ssh scp sftp rsync nc ncat netcat socat telnet wget http xh env printenv set xargs"
    " eval exec watch parallel patch apply_patch applypatch tar unzip dd crontab at launchctl systemd-run screen"
    " osascript open xdg-open expect pwsh powershell fish vi vim nvim ex ed emacs gdb lldb security"
    " psql mysql mariadb sqlite3 duckdb redis-cli mongo mongosh"
    " exactly"  # Reserved: it marks an exact-match grant.
)
# These programs are also detected in the arguments of another program.
_WRAPPED_PROGRAMS = split_names("rm curl wget sudo ssh xargs docker env awk sed find")
_COMMAND_WITHOUT_PREFIX = re.compile(
    r"(?:docker|podman|docker-compose|kubectl)(?: .*)? (?:run|exec|create|cp|debug)(?: .*)?"
    r"|deno(?: .*)? (?:eval|repl).*"
    r"|git (?:apply|am|config|credential\S*|filter-\w+|difftool|mergetool|hook).*|git .* --(?:bare|mirror|sep).*"
    r"|gh auth .*(?: -t|token).*"
    r"|ps(?: .*)? (?:-\w*E\w*|[a-zA-Z]*e[a-zA-Z]*|\S*environ\S*)(?: .*)?"
    r"|tmux (?!(?:ls|list-\w+|display-message|capture-pane|has-session|kill-session)\b[^;(]*$).*",
    re.DOTALL,
)
_MODULES_THAT_TAKE_CODE = split_names("timeit pdb code runpy cProfile profile trace asyncio")
# The operands of these programs are paths or filters, never subcommands.
NO_SUBCOMMANDS = (catalog.KNOWN_PROGRAMS - {"git", "gh"}) | split_names(
    "pytest unittest jest vitest mocha tsc eslint prettier mypy pyright black flake8 pylint gofmt rspec rubocop"
    " phpunit shellcheck chmod ps lsof pgrep"
)
# The number of subcommand levels in each program's prefix.
_DEPTHS = {"gh": 2, "aws": 2, "az": 3, "gcloud": 3}
_DEPTHS |= dict.fromkeys(split_names("git npm pnpm yarn bun deno npx bunx pnpx uvx cargo go dotnet mise pip ruff"), 1)
# A group is followed by a subcommand, and a run subcommand by the name of a script or program.
_GROUPS = split_names("stash worktree remote submodule lfs bisect notes mod pm compose")
_RUN_SUBCOMMANDS = split_names("run run-script exec x dlx task tool")
_LAUNCHERS = split_names("npx bunx pnpx uvx")
_INSTALLERS = split_names(
    "npm pnpm yarn bun deno cargo go dotnet mise pip pipx uv poetry gem bundle composer brew apt apt-get"
)
_INSTALLS = split_names("install i add get")
# These flags are part of the prefix, because `vercel` without `--version` deploys.
_INFORMATIONAL_FLAGS = split_names("--help -h --version -v -V")
_INLINE_CODE = re.compile(
    r"-[cep](?:[^a-z].*|.*[(\s].*)?|--(?:eval|print|call|command|exec|shell-mode)(?:=.*)?", re.DOTALL
)
_INTERPRETER_FLAG = re.compile(r"-[unBIsSx]|--(?:version|check|test|no-warnings|experimental-[\w-]+)")
_STREAM = re.compile(r"-$|[./]*(?:dev|proc)/(?:std|fd/|self/|\d)")
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")
_WORKSPACE_OPTION = re.compile(
    r"(?P<separate>--(?:filter|prefix|cwd|dir)|(?:--)?workspace)|--(?:filter|workspace)=.*|--silent"
)


class Prefix(NamedTuple):
    words: list[str]
    command: Command
    """The innermost command that `words` start: `prisma db push` for `npx prisma db push`."""


def get_prefix(command: Command) -> Prefix | None:
    found = _get_prefix_arguments(command)
    if found is None:
        return None
    words, inner = found if isinstance(found, Prefix) else (found, command)
    return Prefix([command.name, *words], inner)


def _get_prefix_arguments(command: Command) -> Prefix | list[str] | None:
    program = catalog.strip_version(command.program)
    words = command.arguments
    if len(words) > MAX_WORDS:
        return None
    if program == "nc" and network.get_probed_host(words):
        return ["-z"]
    line = " ".join([program, *(word.text[:MAX_LENGTH] for word in words)])
    if program in _PROGRAMS_WITHOUT_PREFIX or _COMMAND_WITHOUT_PREFIX.fullmatch(line):
        return None
    if program == "curl":
        return [] if network.get_curl_hosts(words) else None
    if has_unsafe_argument(command, 0) or _has_external_gh_query_input(command):
        return None
    if program in catalog.INTERPRETERS:
        return _get_script_prefix(words)
    if program in TASK_RUNNERS:
        return _get_literal_texts(get_task_arguments(words))
    if program in ("export", "unset"):
        return _get_literal_texts(words)
    if program in ("npm", "pnpm", "yarn", "bun"):
        words = tuple(_remove_workspace_options(words))
    return [] if program in NO_SUBCOMMANDS else _get_subcommand_prefix(program, words)


def _has_external_gh_query_input(command: Command) -> bool:
    texts = [word.text for word in command.arguments if not word.text.startswith("--include")]
    has_query = command.program == "gh" and any(text.startswith(("--jq", "-q")) for text in texts)
    return has_query and any(map(readers.EXTERNAL_QUERY_INPUT.search, texts))


def _get_literal_texts(words: Sequence[Word]) -> list[str] | None:
    return [word.text for word in words] if all(word.exact for word in words) else None


def _extend_prefix(before: Sequence[Word], rest: Sequence[Word]) -> Prefix | None:
    """Returns the words of `before`, followed by the prefix of the command in `rest`."""
    start = _get_literal_texts(before)
    if start is None or not rest[0].exact or len(" ".join(start)) > MAX_LENGTH:
        return None
    inner = normalize_command(Command(rest[0].text, tuple(rest[1:])))
    found = get_prefix(inner.command) if inner.is_plain and inner.command.program not in ("curl", "nc") else None
    return None if found is None else Prefix([*start, *found.words], found.command)


def _get_script_prefix(words: Sequence[Word]) -> Prefix | list[str] | None:
    """Returns the words up to an interpreter's script or module, or None for inline code or standard input."""
    for index, word in enumerate(words):
        if word.equals_literal("-m") and index + 1 < len(words):
            refused = words[index + 1].text in _MODULES_THAT_TAKE_CODE
            return None if refused else _extend_prefix(words[: index + 1], words[index + 1 :])
        if not word.may_start_with("-"):
            return None if _STREAM.match(word.text) else _get_literal_texts(words[: index + 1])
        if not word.exact or not _INTERPRETER_FLAG.fullmatch(word.text):
            return None
    return _get_literal_texts(words) if any(word.text in ("--version", "--test") for word in words) else None


def _is_program_name(word: Word) -> bool:
    program = catalog.strip_version(get_program_name(word.text))
    known = any(program in names for names in (catalog.INTERPRETERS, _DEPTHS, TASK_RUNNERS, _WRAPPED_PROGRAMS))
    return word.exact and word.text != "." and known


def _get_subcommand_prefix(program: str, words: Sequence[Word]) -> Prefix | list[str] | None:
    """Returns the words up to the last subcommand. An unknown `program` is assumed to have two levels."""
    is_known = program in _DEPTHS
    expected_depth = _DEPTHS.get(program, 2)
    needs_a_name = program in _LAUNCHERS  # Also set after a subcommand such as `run`.
    end = 0
    found = 0
    for index, word in enumerate(words):
        previous = words[index - 1].text if index else ""
        is_done = found >= expected_depth and not needs_a_name
        if program not in ("git", "gh") and not (is_done and is_known) and _is_program_name(word):
            return _extend_prefix(words[:index], words[index:])
        if _is_inline_code(word, words[index + 1 : index + 2], leads=needs_a_name or not end):
            return None
        if is_done:
            continue
        if not word.exact or _STREAM.match(word.text):
            return None

        if word.text.startswith(("-", "+")):
            if found and not needs_a_name and not is_known:
                found = expected_depth
        elif word.text in _INSTALLS and program in _INSTALLERS and not needs_a_name:
            return _get_literal_texts(words)  # Each package can run its own install scripts.
        elif word.text in _GROUPS or (word.text in _RUN_SUBCOMMANDS and not needs_a_name):
            end = index + 1
            needs_a_name = word.text in _RUN_SUBCOMMANDS
        elif previous.startswith("-") and "=" not in previous and (needs_a_name or not found):
            end = index + 1  # Either an option value or the subcommand, so it is included but not counted.
        elif needs_a_name and (program in _LAUNCHERS or previous in ("exec", "x", "dlx") or not is_known):
            return _extend_prefix(words[:index], words[index:])
        elif needs_a_name or (is_known and not found) or _is_subcommand(word.text, strict=found > 0 and not is_known):
            end = index + 1
            found += 1
            needs_a_name = False
        else:
            found = expected_depth
    if end:
        return _get_literal_texts(words[:end])
    return _get_literal_texts(words if is_known else [word for word in words if word.text in _INFORMATIONAL_FLAGS])


def _is_subcommand(text: str, *, strict: bool) -> bool:
    """Returns whether `text` has the form of a subcommand. Strict mode rejects ids such as `task-12`."""
    return text.isalpha() if strict else bool(_SUBCOMMAND.fullmatch(text) or text in ("GET", "POST"))


def _is_inline_code(word: Word, following: Sequence[Word], *, leads: bool) -> bool:
    """Returns whether `word` introduces inline code, based on its position and the `following` word."""
    looks_like_code = any(not each.exact or re.search(r"[\s(;]", each.text) for each in following)
    if _INLINE_CODE.fullmatch(word.text):
        return leads or looks_like_code
    return word.text in ("eval", "shell", "query") and looks_like_code


def _remove_workspace_options(words: Sequence[Word]) -> list[Word]:
    """Returns `words` without leading workspace options, which are equivalent to a `cd` in the project."""
    rest = list(words)
    while rest and rest[0].exact and (option := _WORKSPACE_OPTION.fullmatch(rest[0].text)):
        rest = rest[2:] if option["separate"] else rest[1:]
    return rest
