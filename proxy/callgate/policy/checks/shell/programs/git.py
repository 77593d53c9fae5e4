"""Normalizes git and gh commands, so that one policy entry matches all equivalent forms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from callgate.policy.checks.shell.parser.model import Command, Word
from callgate.policy.checks.shell.parser.options import OptionSyntax

_GLOBAL = OptionSyntax(
    "-C= -c= -P -p --no-pager --paginate --no-optional-locks --literal-pathspecs --no-replace-objects --bare"
    " --git-dir= --work-tree= --namespace= --exec-path? --config-env="
)
_HARMLESS_GLOBAL = ("-C", "-P", "--no-pager", "--no-optional-locks", "--literal-pathspecs")
HARMLESS_SETTING = re.compile(
    r"(?:color\.\w+|user\.(?:name|email)|advice\.\w+|core\.quotepath|commit\.gpgsign)=.*"
    r"|core\.pager=(?:cat)?|core\.editor=true",
    re.IGNORECASE,
)
_FILTERS = "--contains --no-contains --merged --no-merged --points-at --list -l "
_LISTING = {
    "branch": OptionSyntax(
        _FILTERS + "-a -r -v -i --all --remotes --verbose --show-current --sort= --format= --color? --no-color --column"
    ),
    "tag": OptionSyntax(_FILTERS + "-n? -i --sort= --format= --color? --column"),
    "remote": OptionSyntax("-v --verbose"),
}
_CONFIG_READ = OptionSyntax(
    "-l -z -f= --get --get-all --get-regexp --list --local --global --system --worktree --show-origin --show-scope"
    " --bool --int --name-only --file="
)
_CHECKOUT = OptionSyntax("-m -q -t -b= -B= --merge --quiet --track --no-track --detach --orphan=")
_DISCARDING = re.compile(r"--|\.|-[a-z23]*[fp23][a-z]*|--(?:f(?:o|or|orc|orce)?|ours|theirs|pat.*)")
_CLEAN = OptionSyntax("-d -f -n -q -x -X -e= --dry-run --force --quiet --exclude=")
_LOOKS_LIKE_A_PATH = re.compile(r"^[./:]|/$|\*|\.[A-Za-z]\w*$")
_GH_API = OptionSyntax(
    "-X= -f= -F= -H= -q= -t= -p= -i --method= --field= --raw-field= --header= --input= --jq= --template= --preview="
    " --paginate --slurp --include --silent --verbose --cache= --hostname="
)


@dataclass(frozen=True, slots=True)
class NormalizedCommand:
    command: Command
    directories: tuple[Word, ...] = ()
    """The values of `git -C`."""
    is_plain: bool = True
    """False if normalization removed an option that can change the command's behavior."""


def normalize_command(command: Command) -> NormalizedCommand:
    if command.program == "gh" and command.arguments:
        words = command.arguments
        is_api = words[0].equals_literal("api")
        normalized = _normalize_api_arguments(words[1:]) if is_api else _move_repository_option(words)
        return NormalizedCommand(command.replace_arguments(normalized))
    found = _GLOBAL.parse_arguments(command.arguments, mixed=False) if command.program == "git" else None
    if found is None or not found.operands:
        return NormalizedCommand(command)
    settings = [option.value for option in found.get_options("-c") if option.value]
    is_plain = all(option.name in (*_HARMLESS_GLOBAL, "-c") for option in found.options) and all(
        setting.exact and HARMLESS_SETTING.fullmatch(setting.text) for setting in settings
    )
    subcommand, *rest = command.arguments[found.operands[0] :]
    if any(setting.may_start_with("alias.") for setting in settings):
        subcommand = Word("", exact=False)
    arguments = _normalize_subcommand(subcommand.text, rest) if subcommand.exact else [subcommand, *rest]
    directories = tuple(option.value for option in found.get_options("-C") if option.value)
    return NormalizedCommand(command.replace_arguments(arguments), directories, is_plain)


def _normalize_subcommand(subcommand: str, rest: list[Word]) -> list[Word]:
    """Returns canonical arguments that distinguish a subcommand's read-only forms from its mutating forms."""
    prefix = [subcommand]
    if subcommand in _LISTING:
        found = _LISTING[subcommand].parse_arguments(rest)
        if found and (not found.operands or found.get_options(*_FILTERS.split())):
            prefix.append("--list")
        # A later option can negate it, as in `--list --no-list -D main`.
        elif any(word.equals_literal("--list") for word in rest):
            prefix.append("--change")
        elif subcommand == "remote":
            rest = [word for word in rest if word.text not in ("-v", "--verbose")]
    elif subcommand == "config":
        prefix.append("--get" if _is_config_read(rest) else "set")
    elif subcommand == "reflog" and (not rest or (rest[0].exact and rest[0].text.startswith(("-", "HEAD")))):
        prefix.append("show")
    elif subcommand == "symbolic-ref":
        found = OptionSyntax("-q --quiet --short").parse_arguments(rest)
        is_read = found and len(found.operands) == 1 and all(word.exact for word in rest)
        prefix = ["rev-parse", "--symbolic-full-name"] if is_read else prefix
    elif subcommand == "clean":
        found = _CLEAN.parse_arguments(rest)
        prefix += ["--dry-run"] if found and found.get_options("-n", "--dry-run") else []
    elif subcommand == "checkout" and _is_file_checkout(rest):
        prefix = ["restore", "--worktree"]
    elif subcommand == "restore":
        found = OptionSyntax("-S -q -s= --staged --quiet --source=").parse_arguments(rest)
        prefix = ["reset", "--"] if found and found.get_options("-S", "--staged") else ["restore"]
    return [*map(Word, prefix), *rest]


def _is_config_read(words: Sequence[Word]) -> bool:
    found = _CONFIG_READ.parse_arguments(words, mixed=False)
    if found is None or not all(word.exact for word in words):
        return False
    operands = [words[index].text for index in found.operands]
    if found.get_options("--get", "--get-all", "--get-regexp", "--list", "-l"):
        return True
    return operands[:1] in (["get"], ["list"]) or (len(operands) == 1 and "." in operands[0])


def _is_file_checkout(words: Sequence[Word]) -> bool:
    """Returns whether `git checkout` appears to name files. It is a heuristic, since branch names are unknown."""
    if any(word.glob or _DISCARDING.fullmatch(word.text) for word in words):
        return True
    found = _CHECKOUT.parse_arguments(words)
    operands = [words[index] for index in found.operands] if found else []
    return len(operands) > 1 or any(_LOOKS_LIKE_A_PATH.search(word.text) for word in operands)


def _move_repository_option(words: tuple[Word, ...]) -> tuple[Word, ...]:
    """Returns `words` with the repository option last: `gh -R a/b pr view` becomes `gh pr view -R a/b`."""
    for index, (option, value) in enumerate(pairwise(words[:3])):
        if (option.equals_literal("-R") or option.equals_literal("--repo")) and not value.is_variadic:
            return (*words[:index], *words[index + 2 :], option, value)
    return words


def _normalize_api_arguments(words: Sequence[Word]) -> tuple[Word, ...]:
    """Returns the arguments of `gh api`, with GET inserted for a read-only request and POST otherwise."""
    found = _GH_API.parse_arguments(words)
    reads = False
    if found and len(found.operands) == 1:
        methods = [option.value for option in found.get_options("-X", "--method")]
        fields = [option.value for option in found.get_options("-f", "-F", "--field", "--raw-field", "--input")]
        if words[found.operands[0]].equals_literal("graphql"):
            reads = not found.get_options("--input") and all(map(_is_read_only_field, fields))
        else:
            reads = all(method and method.equals_literal("GET") for method in methods) and bool(methods or not fields)
        reads &= not any(option.value and "override" in option.value.display_text.lower() for option in found.options)
    return (Word("api"), Word("GET" if reads else "POST"), *words)


def _is_read_only_field(field: Word | None) -> bool:
    if field is None or not field.may_start_with("query="):
        return True
    return field.exact and "mutation" not in field.text and not field.text.startswith("query=@")
