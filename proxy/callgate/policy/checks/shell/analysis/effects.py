"""Collects the statically visible effects of shell text: command invocations and file accesses."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from callgate.policy.checks import patch
from callgate.policy.checks.shell.analysis import flow, heuristics
from callgate.policy.checks.shell.analysis.operand_paths import DIRECTORY_COMMANDS
from callgate.policy.checks.shell.budget import MAX_WORDS, WORD_COST, BudgetExceededError, WorkBudget
from callgate.policy.checks.shell.parser.model import Command, Script, Word, get_program_name
from callgate.policy.checks.shell.programs import catalog, git, writers
from callgate.policy.checks.shell.programs.access import CURRENT_DIRECTORY, UNKNOWN, Access, AccessType

MAX_FILES_OVER_BUDGET = 500  # Over budget, the result is indeterminate, so only this many files are checked.
MAX_CANDIDATE_WORDS = 64  # The maximum number of words in a heuristically detected command.

_DEVICES = re.compile(r"-|/dev/(?:null|stdin|stdout|stderr)|")
_SHELL_OPTIONS = re.compile(r"(?:[-+][eux]+ |[-+][eux]*o (?:pipefail|errexit|nounset) )+")
_STDIN_INTERPRETERS = catalog.INTERPRETERS | {"bun", "deno", "uv", "ssh", "docker", "kubectl"}


@dataclass(frozen=True, slots=True)
class Invocation:
    command: Command
    """The normalized command."""
    original: Command
    environment: tuple[Word, ...] = ()
    is_plain: bool = True
    directories: flow.Directories = (None,)
    """The working directories in which the command may run."""


@dataclass(frozen=True, slots=True)
class ResolvedAccess:
    access: Access
    directory: str | None
    """The base directory for a relative path; None if unknown."""
    invocation: Invocation | None = None
    is_heuristic: bool = False


@dataclass(slots=True)
class Effects:
    invocations: list[Invocation] = field(default_factory=list)
    files: list[ResolvedAccess] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """The names of the variables inherited from the environment."""
    candidate_lines: list[Sequence[Word]] = field(default_factory=list)
    """Heuristically split lines, in which any word may start a command."""
    opaque_construct: str | None = None
    is_parsable: bool = True
    is_over_budget: bool = False

    @property
    def is_complete(self) -> bool:
        return self.is_parsable and not self.is_over_budget


def collect_effects(
    value: str | list[str], script: Script | None, directory: str | None, budget: WorkBudget
) -> Effects:
    """Returns the effects of `value`, given its parsed `script` and the call's working `directory`."""
    collector = _EffectCollector(budget)
    try:
        if directory != ".":
            target = UNKNOWN if directory is None else CURRENT_DIRECTORY
            collector.add_accesses([Access(AccessType.ENTER, target)], (directory,))
        if script is None:
            collector.collect_unparsable_text(value if isinstance(value, str) else " ".join(value), (directory,))
        else:
            collector.collect_script(script, directory)
    except BudgetExceededError:
        collector.effects.is_over_budget = True
        del collector.effects.files[MAX_FILES_OVER_BUDGET:]
    return collector.effects


class _EffectCollector:
    def __init__(self, budget: WorkBudget) -> None:
        self.effects = Effects()
        self._budget = budget

    def collect_script(self, script: Script, directory: str | None) -> None:
        followed = flow.analyze_flow(script, directory, self._budget)
        self.effects.variables = list(dict.fromkeys(followed.inherited))
        self.effects.opaque_construct = followed.opaque_construct
        for redirect, state in followed.redirects:
            access_type = AccessType.WRITE if redirect.writes else AccessType.READ
            self.add_accesses([Access(access_type, redirect.target)], state.directories)
        inputs = [word.display_text for word in script.inputs]
        for command, state in followed.commands:
            self._collect_command(command, state)
            if command.program in ("apply_patch", "applypatch"):
                self._collect_patches([*inputs, *(word.text for word in command.arguments)], state.directories)
            elif catalog.strip_version(command.program) in _STDIN_INTERPRETERS and not command.is_wrapper:
                while inputs:
                    self._scan_text(inputs.pop(), state.directories)
        files = self.effects.files
        if all(map(_is_known_without_delete, self.effects.invocations)) and not any(map(_may_use_find_output, files)):
            self.effects.files = [file for file in files if not _is_find_pattern(file)]
        if any(map(_is_read_of_supplied_path, self.effects.files)):
            for command, state in followed.commands:
                self.add_accesses(heuristics.find_printed_paths(command), state.directories, guessed=True)

    def collect_unparsable_text(self, text: str, directories: flow.Directories) -> None:
        self.effects.is_parsable = False
        self.effects.variables = list(dict.fromkeys(re.findall(r"\$\{?[#!]?([A-Za-z_]\w*+)", text)))
        self._scan_text(text, directories)

    def add_accesses(
        self,
        accesses: Iterable[Access],
        directories: flow.Directories,
        invocation: Invocation | None = None,
        *,
        guessed: bool = False,
    ) -> None:
        for access in accesses:
            path = access.path
            if path.exact and _DEVICES.fullmatch(path.text) and (path.text != "-" or invocation):
                continue
            for directory in directories:
                self._budget.charge_path(path, directory, is_recursive=access.is_recursive)
                self.effects.files.append(ResolvedAccess(access, directory, invocation, guessed))

    def _collect_command(self, command: Command, state: flow.ShellState) -> None:
        if command.implied or _is_shell_option_command(command):
            return
        normal = _normalize_command(command)
        working_directories = reduce(flow.change_directory, normal.directories, state.directories)
        invocation = Invocation(normal.command, command, state.environment, normal.is_plain, working_directories)
        self.effects.invocations.append(invocation)
        command = normal.command
        if command.is_wrapper:
            return
        if command.program not in catalog.KNOWN_PROGRAMS:
            self._record_printed_variables([Word(command.name), *command.arguments])
        directories = state.directories
        for target in normal.directories:
            self.add_accesses([Access(AccessType.ENTER, target)], directories)
            directories = flow.change_directory(directories, target)
        self.add_accesses(catalog.get_accesses(command), directories, invocation)
        for setting in state.environment:
            self.add_accesses(heuristics.find_paths(setting.text), directories)
        self._scan_embedded_text(state.environment, directories)
        if not invocation.is_plain:  # An option may contain a command, as in `git -c core.pager='wrap push' log`.
            self._scan_embedded_text(invocation.original.arguments, directories)
        if command.program not in catalog.KNOWN_PROGRAMS or _executes_argument(command):
            self._scan_candidate_commands(command.arguments, directories)
            self._scan_embedded_text(command.arguments, directories)

    def _record_printed_variables(self, words: Sequence[Word]) -> None:
        """Records the variables passed to `printenv`, which may follow an unknown wrapper."""
        programs = [get_program_name(word.text) for word in words]
        if "printenv" in programs:
            self.effects.variables += [word.text for word in words[programs.index("printenv") + 1 :]]

    def _scan_embedded_text(self, words: Sequence[Word], directories: flow.Directories) -> None:
        for word in words:
            if re.search(r"[\s(]", word.display_text) and (word.exact or word.segments):
                self._scan_text(word.display_text, directories)

    def _collect_patches(self, texts: Iterable[str], directories: flow.Directories) -> None:
        for text in texts:
            paths = patch.extract_patch_paths(text) or ()
            self.add_accesses([Access(AccessType.WRITE, Word(path)) for path in paths], directories)

    def _scan_text(self, text: str, directories: flow.Directories) -> None:
        self._budget.charge_scan(text)
        self.add_accesses(heuristics.find_paths(text), directories, guessed=True)
        for words in heuristics.split_candidate_lines(text, MAX_WORDS + 1):
            self.add_accesses(heuristics.find_redirects(words), directories, guessed=True)
            self._scan_candidate_commands(words, directories)

    def _scan_candidate_commands(self, words: Sequence[Word], directories: flow.Directories) -> None:
        self._budget.charge(WORD_COST * len(words))
        for index, word in enumerate(words):
            program = get_program_name(word.text)
            if word.exact and program in catalog.KNOWN_PROGRAMS and program not in DIRECTORY_COMMANDS:
                command = build_candidate_command(program, words, index)
                self._budget.charge(WORD_COST * len(command.arguments))
                self.add_accesses(catalog.get_accesses(command), directories, guessed=True)
        self.effects.candidate_lines.append(words)


def build_candidate_command(program: str, words: Sequence[Word], start: int) -> Command:
    """Returns the normalized command for `program`, with the words after index `start` as arguments."""
    return _normalize_command(Command(program, tuple(words[start + 1 : start + MAX_CANDIDATE_WORDS]))).command


def _normalize_command(command: Command) -> git.NormalizedCommand:
    return git.normalize_command(writers.remove_empty_suffix(command) if command.program == "sed" else command)


def _is_find_pattern(file: ResolvedAccess) -> bool:
    """Returns whether `file` is a name pattern of `find`, which by itself opens no file."""
    is_find = file.invocation is not None and file.invocation.command.program == "find"
    return is_find and file.access.access_type is AccessType.MENTION


def _is_known_without_delete(invocation: Invocation) -> bool:
    deletes = any(word.equals_literal("-delete") for word in invocation.command.arguments)
    return invocation.command.program in catalog.KNOWN_PROGRAMS and not deletes


def _may_use_find_output(file: ResolvedAccess) -> bool:
    path = file.access.path
    is_opened = file.access.access_type not in (AccessType.LIST, AccessType.MENTION)
    return is_opened and not path.exact and (path.matches_dotfiles or not path.glob)


def _is_read_of_supplied_path(file: ResolvedAccess) -> bool:
    """Returns whether another command may supply the path, as in `xargs cat` and `cat $(…)`."""
    path = file.access.path
    is_supplied = not path.exact and not path.glob and not re.match(r"\$[\w{]", path.display_text)
    return file.access.access_type is AccessType.READ and is_supplied


def _is_shell_option_command(command: Command) -> bool:
    options = (f"{word.display_text} " for word in command.arguments)
    return command.name == "set" and bool(_SHELL_OPTIONS.fullmatch("".join(options)))


def _executes_argument(command: Command) -> bool:
    """Returns whether a known program executes an argument, as in `git submodule foreach 'git push'`."""
    if command.program == "git":
        return any(word.text.partition("=")[0] in ("foreach", "bisect", "--exec", "-x") for word in command.arguments)
    return command.program.endswith("awk") and any("system" in word.text for word in command.arguments)
