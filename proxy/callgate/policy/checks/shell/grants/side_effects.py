"""Classifies a command by its side effects, which decide whether a grant may cover other operands and flags."""

import re
from collections.abc import Iterable
from itertools import pairwise

from callgate.policy.checks.base import split_names
from callgate.policy.checks.shell.checks.command_list import TASK_RUNNERS
from callgate.policy.checks.shell.grants.prefixes import NO_SUBCOMMANDS, Prefix
from callgate.policy.checks.shell.programs import catalog, network

MUTATING_PROGRAMS = split_names(
    "rm grm rimraf rmdir unlink shred trash truncate tee cp mv ln chmod chown chgrp kill pkill killall mount umount"
    " createdb dropdb dropuser"
)
_MUTATING_VERBS = split_names(
    "rm rmi del delete remove uninstall destroy drop purge prune wipe erase flush truncate clean clear reset rollback"
    " downgrade down kill stop terminate restart revoke cancel force push publish unpublish deploy upload apply"
    " migrate create update put post send up scale set patch drain"
)
_TOOLCHAINS = split_names("git npm pnpm yarn bun deno cargo go dotnet mise ruff nc")
# Programs whose subcommands and scripts act on the project, unless a word in `_MUTATING_VERBS` says otherwise.
_PROJECT_PROGRAMS = NO_SUBCOMMANDS | catalog.INTERPRETERS | TASK_RUNNERS | _TOOLCHAINS
_QUERY_AND_BUILD_VERBS = split_names(
    "get list ls ps show view describe inspect status log logs diff df top info search checks watch capture display has"
    " version help plan validate test check lint vet fmt format typecheck build compile generate"
)


def is_mutating(prefix: Prefix) -> bool:
    """Returns whether the command is recognized as deleting data or changing external state."""
    command = prefix.command
    if command.program == "curl":
        return network.is_mutating_request(command.arguments)
    if command.program in MUTATING_PROGRAMS or command.program in NO_SUBCOMMANDS:
        return command.program in MUTATING_PROGRAMS
    arguments = [word.text for word in command.arguments]
    if command.program == "git":  # Its operands are refs, paths and messages, which may contain any word.
        if arguments[:1] in (["branch"], ["tag"]) and any(re.match(r"-[a-zA-Z]*[dDfmM]", text) for text in arguments):
            return True
        arguments = [text for text in arguments if text.startswith("--")]
    # A test runner's arguments select tests, and `git stash push` is a local operation.
    words = [] if prefix.words[-1] == "test" else [text.partition("=")[0] for text in arguments]
    verbs = _split_tokens(word for word in words if re.fullmatch(r"[\w:-]+", word))
    if prefix.words[-2:] != ["stash", "push"]:
        verbs |= _split_tokens(prefix.words)
    return not verbs.isdisjoint(_MUTATING_VERBS)


def is_query_or_project_command(prefix: Prefix) -> bool:
    """Returns whether `prefix` names a development tool, or a subcommand that only queries or builds."""
    if catalog.strip_version(prefix.command.program) in _PROJECT_PROGRAMS:
        return True
    # The first token of `get-object` is its verb. An option's value, as in `-n test`, is not a subcommand.
    subcommands = [word for previous, word in pairwise(prefix.words) if not previous.startswith("-")]
    return any(word.lower().lstrip("-").partition("-")[0] in _QUERY_AND_BUILD_VERBS for word in subcommands)


def _split_tokens(words: Iterable[str]) -> set[str]:
    return {token.lower() for word in words for token in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", word)}
