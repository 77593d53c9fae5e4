"""Derives a command's file accesses from its program. Any argument of an unknown program may be a path."""

import re
from collections.abc import Iterator
from itertools import pairwise

from callgate.policy.checks.base import split_names
from callgate.policy.checks.shell.analysis.flow import get_cd_target
from callgate.policy.checks.shell.analysis.operand_paths import DIRECTORY_COMMANDS
from callgate.policy.checks.shell.parser.model import Command
from callgate.policy.checks.shell.programs import access, git_files, network, readers, writers
from callgate.policy.checks.shell.programs.access import UNKNOWN, Access, AccessType, get_word_accesses

SHELLS = split_names("sh bash dash ash ksh zsh source .")
INTERPRETERS = SHELLS | split_names("python pypy node nodejs tsx ts-node ruby perl php lua rscript julia")
_TAKE_NO_FILES = split_names(
    "echo printf tr true false : sleep exit return break continue wait read shift pwd basename dirname which type"
    " command seq expr kill whoami id uname nproc export unset set"
)
_LIST = split_names("ls tree stat du df realpath readlink")
_MEASURE = split_names("wc file cmp date sha1sum sha256sum sha512sum shasum md5sum md5 cksum")
_READ = split_names("cat head tail nl tac rev fold uniq comm od xxd hexdump strings base64 less more bat")
_WRITE = split_names("tee touch mkdir truncate")
_REMOVE = split_names("rm grm rimraf rmdir unlink shred")
_COPY = split_names("cp mv ln")
_TEST = split_names("test [ [[")

_ACCESS_FUNCTIONS = {
    "find": writers.get_find_accesses,
    "git": git_files.get_git_accesses,
    "gh": git_files.get_gh_accesses,
    "curl": network.get_curl_accesses,
}

KNOWN_PROGRAMS = _TAKE_NO_FILES | _LIST | _MEASURE | _READ | _WRITE | _REMOVE | _COPY | _TEST | DIRECTORY_COMMANDS
KNOWN_PROGRAMS |= {"sed", *readers.READERS, *_ACCESS_FUNCTIONS}
"""The programs whose argument syntax is modeled, so their arguments are not searched for commands."""


def strip_version(program: str) -> str:
    """Returns `program` without a version suffix: `python3.12` becomes `python`."""
    bare = program.rstrip("0123456789.")
    return bare if bare in INTERPRETERS or bare == "pip" else program


def get_accesses(command: Command) -> Iterator[Access]:
    program = command.program
    words = command.arguments
    if command.name in DIRECTORY_COMMANDS:
        target = get_cd_target(command)
        yield Access(AccessType.ENTER, target if target and not target.text.startswith(("-", "+")) else UNKNOWN)
    elif program in _TAKE_NO_FILES:
        yield from (Access(AccessType.LIST, word) for word in words if word.glob)
    elif program in _TEST:
        operands = (word for flag, word in pairwise(words) if re.fullmatch(r"-[a-hk-mp-yA-Z]", flag.text))
        yield from (Access(AccessType.LIST, word) for word in operands)
    elif program in _LIST:
        yield from get_word_accesses(words, AccessType.LIST, program, sure=True)
    elif program in _READ or program in _MEASURE:
        yield from get_word_accesses(words, AccessType.READ, program, sure=program in _READ)
        if any(_is_file_list_option(program, word.text) for word in words):
            yield Access(AccessType.READ, UNKNOWN)
    elif program in _WRITE:
        yield from get_word_accesses(words, AccessType.WRITE, program, sure=True)
    elif program in _REMOVE:
        yield from writers.get_remove_accesses(command)
    elif program in _COPY:
        yield from writers.get_copy_accesses(command)
    elif program in readers.READERS:
        yield from readers.get_reader_accesses(program, words, readers.READERS[program])
    elif program == "sed":
        yield from writers.get_sed_accesses(command)
    elif program in _ACCESS_FUNCTIONS:
        yield from _ACCESS_FUNCTIONS[program](words)
    else:
        yield from _get_unknown_program_accesses(command)


def _is_file_list_option(program: str, option: str) -> bool:
    if program == "file":
        return bool(re.match(r"-\w*f|--f", option))
    return program.endswith("sum") and bool(re.match(r"-\w*c|--c", option))


def _get_unknown_program_accesses(command: Command) -> Iterator[Access]:
    words = command.arguments
    yield Access(AccessType.OPERAND, access.CURRENT_DIRECTORY, is_definite=False)
    if strip_version(command.program) in INTERPRETERS and words and not words[0].may_start_with("-"):
        yield Access(AccessType.READ, words[0], is_definite=command.program in SHELLS)
        words = words[1:]
    if command.program == "rsync" and any(word.text.startswith("--del") for word in words):
        operands = [word for word in words if word.exact and not word.text.startswith("-")]
        yield from (Access(AccessType.REMOVE, target, is_definite=False, is_recursive=True) for target in operands[-1:])
    yield from get_word_accesses(words, AccessType.OPERAND, command.program, sure=False)
