"""Records variable assignments, and rejects builtins that evaluate a variable name, as in `read 'a[$(rm x)]'`."""

import re
from itertools import pairwise

from callgate.policy.checks.shell.parser.model import Assignment, Command, Script, UnparsableError, Word, WordSegment
from callgate.policy.checks.shell.parser.options import OptionSyntax

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# The shell expands or evaluates the values of these variables.
_EVALUATED_VARIABLE = re.compile(
    r"BASH\w*|ENV|PS[0-4]|PROMPT_COMMAND|SHELLOPTS|ZDOTDIR|S?RANDOM|SECONDS|OPTIND|HISTCMD|MAILCHECK"
)
# Names that no program reads. Excludes uppercase, underscores (`http_proxy`) and `path`, which zsh ties to PATH.
LOCAL_VARIABLE = re.compile(r"(?!.*path)[a-z][a-z0-9]*|_")
_READ = OptionSyntax("-r -s -d= -n= -N= -p= -t= -u=")
_COUNT = re.compile(r"%[^A-Za-z%]*+[hjlLtz]*+n")
_ARITHMETIC = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def record_assignment(assignment: Assignment, script: Script) -> None:
    if not _NAME.fullmatch(assignment.name) or _EVALUATED_VARIABLE.fullmatch(assignment.name):
        raise UnparsableError
    script.steps.append(assignment)
    script.is_plain = False


def bind_loop_variable(assignment: Assignment, script: Script) -> None:
    """Records a loop or `read` variable. A local name such as `f` or `line` has no other effect."""
    if LOCAL_VARIABLE.fullmatch(assignment.name):
        script.steps.append(assignment)
    else:
        record_assignment(assignment, script)


def get_assigned_value(word: Word) -> tuple[Word, ...]:
    """Returns the value of a NAME=VALUE word; empty for NAME+=VALUE, which appends to an unknown value."""
    first, *rest = word.segments or [WordSegment(word.text, quoted=True)]
    name, equals, value = first.text.partition("=")
    if not equals or name.endswith("+") or not (word.exact or word.segments):
        return ()
    return (Word("", exact=False, segments=(first._replace(text=value), *rest)),)


def inspect_builtin(command: Command, script: Script) -> None:
    """Records the variables that a builtin sets."""
    words = command.arguments
    match command.name:
        case "export" | "unset":
            for word in words:
                name, equals, _ = word.text.partition("=")
                if not word.exact and not equals:
                    raise UnparsableError
                if name not in ("-f", "-n", "-p", "-v"):
                    record_assignment(Assignment(name, "builtin"), script)
        case "read":
            found = _READ.parse_arguments(words, mixed=False)
            if found is None:
                raise UnparsableError
            for index in found.operands:
                bind_loop_variable(Assignment(words[index].text if words[index].exact else "", "builtin"), script)
        case "printf" if words and words[0].may_start_with("-v"):
            if len(words) < 2 or not words[0].equals_literal("-v") or not words[1].exact:
                raise UnparsableError
            record_assignment(Assignment(words[1].text, "builtin"), script)
            inspect_builtin(Command("printf", words[2:4]), script)
        case "printf" if _may_printf_assign(words):
            script.is_plain = False
            script.opaque_construct = "printf"
        case "wait" if any(word.text.startswith("-") and not word.equals_literal("-n") for word in words):
            raise UnparsableError
        case "test" | "[" | "[[" if _may_test_evaluate(words, extended=command.name == "[["):
            raise UnparsableError


def _may_printf_assign(words: tuple[Word, ...]) -> bool:
    """Returns whether the format may contain `%n`, which assigns to the variable named by an argument."""
    given = words[1:] if words and words[0].equals_literal("--") else words
    return len(given) > 1 and (not given[0].exact or bool(_COUNT.search(given[0].text)))


def _may_test_evaluate(words: tuple[Word, ...], *, extended: bool) -> bool:
    if not extended and any(word.is_variadic and word.may_equal("-v") for word in words):
        return True
    for left, right in pairwise(words):
        if left.may_equal("-v") and not (right.exact and "[" not in right.text):
            return True
        for operator, operand in ((left, right), (right, left)):
            if extended and operator.text in _ARITHMETIC and not (operand.exact and operand.text.isdigit()):
                return True
    return False
