"""Data-flow analysis: the working directories and variable values with which each command may run.

A `cd` can fail and an assignment can be skipped, so either takes effect only for commands that depend on its
success, as after `&&`. Any other command is analyzed for every possible working directory.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from callgate.policy.checks.shell.analysis import expansion
from callgate.policy.checks.shell.analysis.operand_paths import DIRECTORY_COMMANDS
from callgate.policy.checks.shell.budget import WORD_COST, WorkBudget
from callgate.policy.checks.shell.parser import model
from callgate.policy.checks.shell.parser.model import Assignment, Command, Redirect, Script, Separator, Step, Word
from callgate.policy.checks.shell.parser.variables import LOCAL_VARIABLE
from callgate.policy.matching import globs

MAX_DIRECTORIES = 8

Directories = tuple[str | None, ...]
"""Each entry is absolute, relative to the policy's `workdir`, or None if unknown."""
Item = Step | list["Item"]
"""A nested list represents a subshell."""

# Variables that affect the shell or later programs, even without `export`.
_SIGNIFICANT = re.compile(
    r".*(?:PATH|HOME|PWD|SHELL|PAGER|EDITOR|VISUAL|PROXY|OPT|FLAGS|CONFIG|ASKPASS|BROWSER|_URL|_HOST|CMD|COMMAND).*"
    r"|(?:GIT|GH|LD|DYLD|XDG|SSH|SSL|NODE|NPM|PIP|UV|CARGO|JAVA|GCONV)_.*|(?:PYTHON|PERL|RUBY|LESS|GLOB|POSIX|GO).*"
    r"|IFS|TMPDIR|REPLY|MATCH|PIPESTATUS|LINENO|CC|CXX|_|reply|match|status|argv|.*path|options|\w+_proxy|npm_\w+"
)
_COSMETIC = re.compile(
    r"(?:CI|NO_COLOR|FORCE_COLOR|TERM|COLUMNS|LANG|LC_ALL|TZ|DEBUG|NODE_ENV|RUST_LOG|RUST_BACKTRACE)=[\w.:*,-]*"
    r"|(?:GIT_)?PAGER=(?:cat)?|GIT_EDITOR=true|IFS="
)
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:[\\/]|file:")
_OPENING = frozenset({"if", "for", "while", "until", "case", "{"})
_CLOSING = frozenset({"fi", "done", "esac", "}"})
_BRANCHING = frozenset({"else", "elif", ";;", ";&", ";;&", "&"})
_CONTINUING = frozenset({"&&", "|", "|&", "!"})
_UNCONDITIONAL_SEPARATORS = frozenset({";", "\n", "do", "then", "else", "if", "while", "{"})


@dataclass(frozen=True, slots=True)
class ShellState:
    directories: Directories
    values: expansion.Values = field(default_factory=dict)
    environment: tuple[Word, ...] = ()
    """The NAME=VALUE assignments that precede the command or its wrapper."""

    def add_directories(self, directories: Directories) -> ShellState:
        return replace(self, directories=_merge_directories(self.directories, directories))


@dataclass(slots=True)
class Flow:
    budget: WorkBudget
    commands: list[tuple[Command, ShellState]] = field(default_factory=list)
    redirects: list[tuple[Redirect, ShellState]] = field(default_factory=list)
    inherited: list[str] = field(default_factory=list)
    """The variables that the script may expand before assigning them."""
    opaque_construct: str | None = None


def analyze_flow(script: Script, directory: str | None, budget: WorkBudget) -> Flow:
    flow = Flow(budget, opaque_construct=script.opaque_construct)
    assignment_counts = Counter(step.name for step in script.steps if isinstance(step, Assignment))
    _ShellProcess(flow, assignment_counts, ShellState((directory,))).process_items(_group_subshells(iter(script.steps)))
    return flow


def change_directory(directories: Directories, target: Word | None) -> Directories:
    if target is None or not target.exact or target.text.startswith(("-", "+")):
        return (None,)
    return tuple(dict.fromkeys(join_path(directory, target.text) for directory in directories))


def join_path(directory: str | None, path: str) -> str | None:
    if _ABSOLUTE.match(path):
        return path
    return None if directory is None or len(directory) > globs.MAX_LENGTH else f"{directory}/{path}"


def get_cd_target(command: Command) -> Word | None:
    """Returns the target of a `cd`, or None if its arguments are not a single operand."""
    if command.name == "cd" and not command.arguments:
        return Word("~")
    return command.arguments[0] if len(command.arguments) == 1 and command.name != "popd" else None


def _group_subshells(steps: Iterator[Step]) -> list[Item]:
    levels: list[list[Item]] = [[]]
    for step in steps:
        separator = step.text if isinstance(step, Separator) else None
        if separator == "(":
            levels.append([])
        elif separator == ")":
            inner = levels.pop()
            levels[-1].append(inner)
        else:
            levels[-1].append(step)
    return levels[0]


def _merge_directories(one: Directories, other: Directories) -> Directories:
    both = tuple(dict.fromkeys((*one, *other)))
    return both if len(both) <= MAX_DIRECTORIES else (None,)


def _is_directory_change(item: Item) -> bool:
    return isinstance(item, Command) and item.name in DIRECTORY_COMMANDS


def _has_directory_change_in_loop(items: Sequence[Item]) -> bool:
    depth = 0
    for item in items:
        if isinstance(item, Separator):
            depth += (item.text in ("for", "while", "until")) - (item.text == "done")
        elif depth and _is_directory_change(item):
            return True
    return False


class _ShellProcess:
    """The state of one shell process. Its changes do not propagate to the parent shell."""

    def __init__(self, flow: Flow, assignment_counts: Counter[str], state: ShellState) -> None:
        self._flow = flow
        self._assignment_counts = assignment_counts
        self._current = state  # The state if every command since the last `;` or `||` succeeded.
        self._fallback = state  # The state that is valid regardless of command failures.
        # A stack of both states at the start of each open `if`, loop or group.
        self._blocks: list[tuple[ShellState, ShellState]] = []

    def process_items(self, items: list[Item]) -> None:
        if _has_directory_change_in_loop(items):
            self._fallback = self._fallback.add_directories((None,))
            self._current = self._fallback
        before = ";"
        segment: list[Item] = []
        for item in [*items, Separator(";")]:
            if not isinstance(item, Separator):
                segment.append(item)
            elif segment or item.text != "\n" or before not in ("&&", "||", "|", "|&"):
                self._process_segment(segment, before, item.text)
                self._process_separator(item.text)
                before = item.text
                segment = []

    def _process_separator(self, separator: str) -> None:
        if separator in _OPENING:
            self._blocks.append((self._current, self._fallback))
            self._fallback = self._current
        elif separator in _CLOSING:
            inside = self._fallback.directories
            current, fallback = self._blocks.pop()
            self._current = replace(current, directories=inside)
            self._fallback = fallback.add_directories(inside)
        elif separator not in _CONTINUING:
            if separator in _BRANCHING:
                self._fallback = replace(self._fallback, values=self._blocks[-1][0].values if self._blocks else {})
            self._current = self._fallback

    def _process_segment(self, items: list[Item], before: str, after: str) -> None:
        """Processes the `items` between two separators: one command with its assignments and redirects."""
        environment = self._current.environment
        is_single_command = sum(isinstance(item, Command) for item in items) == 1
        for item in items:
            state = ShellState(self._current.directories, self._current.values, environment)
            if isinstance(item, list):
                _ShellProcess(self._flow, self._assignment_counts, state).process_items(item)
            elif isinstance(item, model.VariableUse):
                self._flow.inherited += [] if item.name in state.values else [item.name]
            elif isinstance(item, Redirect):
                for targets in expansion.expand_words([item.target], state.values, self._flow.budget):
                    self._flow.redirects += [(replace(item, target=target), state) for target in targets]
            elif isinstance(item, Assignment) and item.kind == "prefix":
                environment += self._expand_prefix_assignment(item)
            elif isinstance(item, Assignment):
                self._process_assignment(item, before, after)
            elif isinstance(item, Command):
                is_reached = before in _UNCONDITIONAL_SEPARATORS or before == "&&"
                self._process_command(item, state, is_definite=is_single_command and is_reached and after == "&&")

    def _process_command(self, command: Command, state: ShellState, *, is_definite: bool) -> None:
        reached: Directories = ()
        for words in expansion.expand_words(command.arguments, state.values, self._flow.budget):
            self._flow.budget.charge(WORD_COST)
            expanded = command.replace_arguments(words)
            self._flow.commands.append((expanded, state))
            if _is_directory_change(command):
                reached = _merge_directories(reached, change_directory(state.directories, get_cd_target(expanded)))
        if reached:
            now = reached if is_definite else _merge_directories(state.directories, reached)
            self._current = replace(self._current, directories=now)
            self._fallback = self._fallback.add_directories(reached)

    def _expand_prefix_assignment(self, assignment: Assignment) -> tuple[Word, ...]:
        values = expansion.expand_assignment(assignment.values, self._current.values, self._flow.budget, in_loop=False)
        if len(values) != 1 or globs.is_glob(values[0]):
            return (Word(f"{assignment.name}=", exact=False),)
        setting = f"{assignment.name}={globs.unescape_glob(values[0])}"
        return () if _COSMETIC.fullmatch(setting) else (Word(setting),)

    def _process_assignment(self, assignment: Assignment, before: str, after: str) -> None:
        name = assignment.name
        if _SIGNIFICANT.fullmatch(name):
            self._flow.opaque_construct = f"{name}="
            return
        in_loop = assignment.kind == "loop"
        affects_current_shell = in_loop or after not in ("|", "|&", "&")
        # `export KEY` and `KEY+=a` preserve the inherited value.
        if not affects_current_shell or not (assignment.values or LOCAL_VARIABLE.fullmatch(name)):
            return
        values = expansion.expand_assignment(
            assignment.values, self._current.values, self._flow.budget, in_loop=in_loop
        )
        known = {name: values if self._assignment_counts[name] == 1 else ()}
        if before in _UNCONDITIONAL_SEPARATORS:
            self._fallback = replace(self._fallback, values={**self._fallback.values, **known})
        if before in _UNCONDITIONAL_SEPARATORS or before == "&&":
            self._current = replace(self._current, values={**self._current.values, **known})
