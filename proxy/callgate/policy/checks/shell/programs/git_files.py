"""The file accesses of git and gh commands."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from callgate.policy.checks.shell.parser.model import Word
from callgate.policy.checks.shell.programs import readers
from callgate.policy.checks.shell.programs.access import CURRENT_DIRECTORY, Access, AccessType, get_word_accesses
from callgate.policy.checks.shell.programs.git import HARMLESS_SETTING

_LISTS = re.compile(
    r"status|ls-files|ls-tree|check-ignore|check-attr|rev-parse|rev-list|merge-base|describe|for-each-ref|show-ref"
    r"|name-rev|shortlog|cherry|count-objects|version|--version|(?:branch|tag|remote) --list|remote get-url"
    r"|(?:worktree|stash|notes) list|submodule status|show-branch|verify-commit"
)
_SHOWS = re.compile(r"show|diff|blame|annotate|cat-file")
_READS = re.compile(
    r"log|diff-(?:tree|index|files)|range-diff|whatchanged|ls-remote|config --get|(?:reflog|stash) show"
)
_READS_OPERANDS = re.compile(
    r"add|commit|reset|stash|tag|fetch|pull|push|merge|rebase|checkout|switch|branch|cherry-pick|revert"
)
# The git config can name programs to execute and push destinations.
_CONFIGURES = re.compile(r"config set|remote (?:add|set-url)")

_GIT_TEXT = frozenset({"--grep", "--author", "--since", "--until", "--message", "-S", "-G"})
_GIT_ATTACHED_TEXT = re.compile(
    r"-[SG].|--(?:grep|author|committer|since|until|after|before|format|pretty|date|message|sort|word-diff-regex)="
)
_GIT_FLAGS = re.compile(
    r"-[0-9]+|-[apqsiv]|--(?:oneline|all|stat|name-only|name-status|graph|no-merges|follow|reverse|amend|no-verify"
    r"|allow-empty|no-edit|signoff|quiet|no-ff|squash)|--[\w-]+=.*",
    re.DOTALL,
)
_GH_TEXT = frozenset({"--title", "--body", "--notes", "--comment", "--search", "--jq", "--template", "-t", "-b", "-q"})
_EXCLUDING = re.compile(r":(?:[!^]|\([\w,]*exclude)")
_REMOTE = re.compile(r"(?:https?|ssh|git)://")
_MAGIC = re.compile(r"^:(?:\([\w,]*\)|/)")


def get_git_accesses(words: Sequence[Word]) -> Iterator[Access]:
    """Yields the file accesses for normalized git arguments, which start with the subcommand."""
    names = [" ".join(word.text for word in words[:count]) for count in (1, 2)]

    def matches_subcommand(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, names))

    if names[0] == "grep":
        yield from readers.get_reader_accesses("git", list(_normalize_pathspecs(words[1:])), readers.GIT_GREP)
        return
    rest = list(_normalize_pathspecs(_remove_text_arguments(names[0], words[1:])))
    if matches_subcommand(_LISTS):
        yield from get_word_accesses(rest, AccessType.LIST, "git", sure=False)
    elif matches_subcommand(_SHOWS) or matches_subcommand(_READS):
        yield from get_word_accesses(rest, AccessType.READ, "git", sure=matches_subcommand(_SHOWS))
    else:
        yield Access(AccessType.OPERAND, CURRENT_DIRECTORY, is_definite=False)
        setting = "=".join(word.display_text for word in words[2:] if not word.equals_literal("--local"))
        if matches_subcommand(_CONFIGURES) and not (names[0] == "config" and HARMLESS_SETTING.fullmatch(setting)):
            yield Access(AccessType.WRITE, Word(".git/config"), is_definite=False)
        if names[0] in ("restore", "rm", "mv") and Word("--cached") not in rest:
            # The source commit precedes the `--`.
            if names[0] == "restore" and Word("--") in rest:
                rest = rest[rest.index(Word("--")) :]
            access_type = AccessType.REMOVE if names[0] == "rm" else AccessType.WRITE
            yield from get_word_accesses(rest, access_type, "git", sure=True)
        else:
            access_type = AccessType.READ if matches_subcommand(_READS_OPERANDS) else AccessType.OPERAND
            yield from get_word_accesses(rest, access_type, "git", sure=False)


def _remove_text_arguments(subcommand: str, words: Sequence[Word]) -> Iterator[Word]:
    """Yields `words` without messages, patterns and formats, unless they follow an unknown option."""
    has_message = subcommand in ("commit", "tag", "stash", "merge")
    after_unknown = False
    index = 0
    while index < len(words) and not words[index].equals_literal("--"):
        word = words[index]
        index += 1
        takes_text = word.text in _GIT_TEXT or (has_message and re.fullmatch(r"-[aqsn]*m", word.text))
        # For these subcommands, `-S` takes a file.
        if subcommand in ("blame", "annotate") and word.text.startswith("-S"):
            yield word
        elif word.exact and takes_text and not after_unknown and index < len(words) and not words[index].is_variadic:
            index += 1
        elif word.is_variadic or after_unknown or not _GIT_ATTACHED_TEXT.match(word.text):
            is_range = word.exact and re.match(r"(?:-L)?[/^:\d][^,]*+,", word.text) and subcommand == "log"
            yield Word(word.text.rpartition(":")[2]) if is_range else word
            after_unknown = word.may_start_with("-") and not _GIT_FLAGS.fullmatch(word.text)
        else:
            after_unknown = False
    yield from words[index:]


def _normalize_pathspecs(words: Iterable[Word]) -> Iterator[Word]:
    for word in words:
        if not word.exact:
            yield word
        elif not _EXCLUDING.match(word.text) and not (_REMOTE.match(word.text) and "/../" not in word.text):
            text = _MAGIC.sub("", word.text) or "."
            yield word if text == word.text else replace(word, text=text)


def get_gh_accesses(words: Sequence[Word]) -> Iterator[Access]:
    if any(word.text in ("clone", "download", "checkout") for word in words[:2]):
        yield from get_word_accesses([*words, CURRENT_DIRECTORY], AccessType.OPERAND, "gh", sure=False)
        return
    is_api = bool(words) and words[0].equals_literal("api")
    for before, word in zip((CURRENT_DIRECTORY, *words), words, strict=False):
        is_endpoint = is_api and word.text.startswith(("/", "repos/")) and before.text != "--input"
        if word.is_variadic or not (before.text in _GH_TEXT or is_endpoint):
            yield from get_word_accesses([word], AccessType.READ, "gh", sure=False)
