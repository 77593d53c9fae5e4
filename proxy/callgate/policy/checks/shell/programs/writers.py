"""The file accesses of cp, mv, ln, rm, sed and find."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from callgate.policy.checks.shell.parser.model import Command, Word
from callgate.policy.checks.shell.parser.options import OptionSyntax
from callgate.policy.checks.shell.programs import filters
from callgate.policy.checks.shell.programs.access import (
    CURRENT_DIRECTORY,
    UNKNOWN,
    Access,
    AccessType,
    build_glob_word,
    get_filter_accesses,
    get_word_accesses,
    join_copy_target,
    parse_with_glob_operands,
)
from callgate.policy.matching import globs

_COPYING = OptionSyntax(
    "-a -f -i -n -p -r -R -u -v -t= --archive --force --no-clobber --recursive --verbose --target-directory="
)
_LINKING = OptionSyntax("-s -f -n -v --symbolic --force")
_REMOVING = OptionSyntax("-d -f -i -r -R -v --force --recursive --verbose")
_RECURSIVE = ("-a", "-r", "-R", "--archive", "--recursive")
_ANY_NAME = re.compile(r"\*\.\*|(?:\?|\[[^\]]*\])?\*+")
_FIND_NAMES = ("-name", "-iname", "-path", "-ipath", "-wholename")
# BSD sed parses the word after `-i` as a suffix, and therefore the first file as the script.
_COULD_WRITE_AS_A_SCRIPT = re.compile(r"(?:^|[\s;/{$\d])w\s*[./~]|\n")


def get_copy_accesses(command: Command) -> Iterator[Access]:
    """Yields the accesses of cp, mv and ln. The last operand counts as both a target file and a target directory."""
    words = command.arguments
    found = (_LINKING if command.program == "ln" else _COPYING).parse_arguments(words)
    if found is None:
        yield from get_word_accesses(words, AccessType.WRITE, command.program, sure=False)
        yield Access(AccessType.WRITE, UNKNOWN, is_definite=False)
        return
    sources = [words[index] for index in found.operands]
    targets = [option.value for option in found.get_options("-t", "--target-directory") if option.value]
    if not targets:
        targets = [sources.pop()] if len(sources) > 1 else [CURRENT_DIRECTORY]
        sources += [target for target in targets if target.is_variadic]
    tree = command.program != "cp" or bool(found.get_options(*_RECURSIVE))
    for source in sources:
        # A copy of `.env` with the same name matches the same rules as the original, so it may be approved.
        name = posixpath.basename(source.text)
        keeps_name = name.startswith(".") and all(posixpath.basename(target.text) == name for target in targets)
        yield Access(AccessType.READ, source, is_definite=not keeps_name)
        is_known = source.exact or source.glob is not None
        if tree and command.program == "cp":  # A copy of `.git` is a repository with an unprotected config.
            yield Access(AccessType.OPERAND, source, is_definite=False, is_recursive=True)
        if command.program != "cp":  # Write access to a link is write access to its target.
            access_type = AccessType.REMOVE if command.program == "mv" else AccessType.WRITE
            yield Access(access_type, source, is_recursive=is_known)
    for target in targets:
        if target.text.rstrip("/") not in (".", ".."):
            yield Access(AccessType.WRITE, target, is_recursive=tree)
        for source in sources:
            yield Access(AccessType.WRITE, join_copy_target(target, source), is_recursive=tree)
            # These forms copy a directory's entries, whose names are not in the command.
            if tree and command.program == "cp" and re.search(r"(?:^|/)\.{0,2}$", source.display_text):
                entries = join_copy_target(target, build_glob_word("**", hidden=True))
                yield Access(AccessType.WRITE, entries, is_definite=False)


def get_remove_accesses(command: Command) -> Iterator[Access]:
    words = command.arguments
    tree = command.program == "rimraf" or has_recursive_flag(words)
    for access in get_word_accesses(words, AccessType.REMOVE, "rm", sure=True):
        yield replace(access, is_recursive=tree)
        directory, _, name = (access.path.glob or "").rstrip("/").rpartition("/")
        # Deleting all entries counts as removing the directory. Paths from `find` may have any depth.
        if (tree or access.path.matches_dotfiles) and _ANY_NAME.fullmatch(name):
            parent = directory or ("/" if access.path.text.startswith("/") else ".")
            path = build_glob_word(parent, hidden=access.path.matches_dotfiles)
            yield Access(AccessType.REMOVE, path, is_definite=False, is_recursive=True)


def has_recursive_flag(words: Sequence[Word]) -> bool:
    """Returns whether rm's arguments include a recursive flag."""
    found = parse_with_glob_operands(_REMOVING, words)
    if found:
        return bool(found.get_options(*_RECURSIVE))
    return any(re.match(r"-\w*[rR]|--r", word.text) for word in words)


def get_sed_accesses(command: Command) -> Iterator[Access]:
    words = command.arguments
    found = parse_with_glob_operands(filters.SED, words)
    if found is None:
        in_place = any(re.match(r"-\w*i|--i", word.text) for word in words)
        yield from get_word_accesses(words, AccessType.WRITE if in_place else AccessType.READ, "sed", sure=False)
        return
    operands = found.operands if found.get_options("-e", "--expression") else found.operands[1:]
    files = [word for index, word in enumerate(words) if index in operands or word.glob]
    editing = found.get_options("-i", "--in-place")
    for file in files:
        yield Access(AccessType.READ, file)
        if editing:
            yield Access(AccessType.WRITE, file)
        for suffix in (option.value for option in editing if option.value):
            name = globs.escape_glob(file.text) if file.exact else file.glob
            is_plain = suffix.exact and re.fullmatch(r"[\w.~-]+", suffix.text)
            backup = build_glob_word(name + suffix.text, hidden=file.matches_dotfiles) if name and is_plain else UNKNOWN
            yield Access(AccessType.WRITE, backup)
    if editing and files and _COULD_WRITE_AS_A_SCRIPT.search(files[0].text):
        yield Access(AccessType.WRITE, UNKNOWN, is_definite=False)


def remove_empty_suffix(command: Command) -> Command:
    """Returns `command` with BSD's `sed -i ''` normalized to `sed -i`."""
    pairs = pairwise((UNKNOWN, *command.arguments))
    kept = [word for before, word in pairs if not (before.equals_literal("-i") and word.equals_literal(""))]
    return command.replace_arguments(kept)


def get_find_accesses(words: Sequence[Word]) -> Iterator[Access]:
    while words and words[0].text in ("-H", "-L", "-P", "-E", "-X", "-d", "-s", "-x", "--"):
        words = words[1:]
    roots = list(takewhile(lambda word: not word.text.startswith(("-", "(", "!")), words))
    tests = words[len(roots) :]
    names = [
        value.text if value.exact else value.display_text
        for before, test, value in zip((CURRENT_DIRECTORY, *tests), tests, tests[1:], strict=False)
        if test.text in _FIND_NAMES and before.text not in ("-not", "!")
    ]
    deletes = any(word.equals_literal("-delete") for word in tests)
    for root in roots or [CURRENT_DIRECTORY]:
        yield Access(AccessType.LIST, root)
        if deletes and set(names) <= {"*"}:
            yield Access(AccessType.REMOVE, root, is_definite=False, is_recursive=True)
    for name in names:
        yield from get_filter_accesses(name)
    for test, value in pairwise(tests):
        if test.text in ("-files0-from", "-f"):
            yield Access(AccessType.LIST, UNKNOWN)
        elif re.fullmatch(r"-[ac]?newer|-samefile", test.text):
            yield Access(AccessType.LIST, value)
