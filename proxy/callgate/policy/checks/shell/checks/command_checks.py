"""Policy checks on the commands that shell text runs and the variables that it expands."""

import functools
from collections.abc import Iterator, Sequence

from callgate.policy.checks.base import Check, Value, memoize_result
from callgate.policy.checks.parts import INDETERMINATE_PART, PartwiseCheck, ValuePart
from callgate.policy.checks.path_resolution import NamedPath
from callgate.policy.checks.shell.analysis import evaluation_cache
from callgate.policy.checks.shell.analysis.effects import Invocation
from callgate.policy.checks.shell.analysis.operand_paths import changes_directory
from callgate.policy.checks.shell.checks.command_list import CommandList
from callgate.policy.checks.shell.checks.mention_list import MentionList
from callgate.policy.checks.shell.grants import command_scopes
from callgate.policy.checks.shell.parser.model import Command
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, NO, Truth, combine_all, combine_any, combine_unanimous


def build_runs_check(listed: Sequence[str]) -> Check:
    commands = CommandList(listed)

    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        script = evaluation_cache.get_script(value, evaluation)

        def get_scopes(command: Command) -> list[dict[str, str]] | None:
            stays_in_directory = script is not None and not changes_directory(script)
            directory = evaluation_cache.get_working_directory(evaluation) if stays_in_directory else None
            return command_scopes.get_grant_scopes(Invocation(command, command, directories=(directory,)))

        for command, result in commands.match_script(script):
            if command is None:
                yield ValuePart("", result)
            else:
                label = command_scopes.format_command_label(Invocation(command, command))
                yield ValuePart(label, result, terms=functools.partial(get_scopes, command))

    return PartwiseCheck(evaluate_parts, combine_unanimous)


def build_starts_check(listed: Sequence[str]) -> Check:
    commands = CommandList(listed)

    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        effects = evaluation_cache.get_effects(value, evaluation)
        if effects.opaque_construct or not effects.is_complete:
            yield ValuePart(effects.opaque_construct or "", INDETERMINATE)
        for invocation in effects.invocations:
            if not commands.allows_invocation(invocation):
                yield _build_command_part(invocation, NO, command_scopes.format_command_label(invocation))

    return PartwiseCheck(evaluate_parts, combine_all)


def build_operand_of_check(listed: Sequence[str]) -> Check:
    commands = CommandList(listed)

    def check_operand(value: Value, evaluation: Evaluation) -> Truth:
        invocation = value.operand_of if isinstance(value, NamedPath) else None
        if invocation is None:
            return NO
        # Cached by `id`: matching or hashing the invocation for each operand would take quadratic time.
        key = (commands, id(invocation))
        return Truth.from_bool(memoize_result(evaluation, key, lambda: commands.allows_invocation(invocation)))

    return check_operand


def build_mentions_check(listed: Sequence[str]) -> Check:
    commands = MentionList(listed)

    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        effects = evaluation_cache.get_effects(value, evaluation)
        for words, result, invocation in commands.find_mentions(effects):
            yield _build_command_part(invocation, result, words) if invocation else ValuePart(words, result)
        if effects.is_over_budget:
            yield INDETERMINATE_PART

    return PartwiseCheck(evaluate_parts, combine_any)


def build_expands_check(nested: Check) -> Check:
    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        for name in evaluation_cache.get_effects(value, evaluation).variables:
            yield ValuePart(f"${name}", nested(Value(name, name), evaluation))

    return PartwiseCheck(evaluate_parts, combine_any)


def _build_command_part(invocation: Invocation, result: Truth, label: str) -> ValuePart:
    return ValuePart(label, result, terms=functools.partial(command_scopes.get_grant_scopes, invocation))
