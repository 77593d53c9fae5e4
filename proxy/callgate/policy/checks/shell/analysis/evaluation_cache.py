"""Caches the parsed script and its effects for all the checks in one evaluation."""

from callgate.policy.checks.base import Value, memoize_result
from callgate.policy.checks.shell.analysis.effects import Effects, collect_effects
from callgate.policy.checks.shell.budget import WorkBudget
from callgate.policy.checks.shell.parser.model import Script
from callgate.policy.checks.shell.parser.script import parse_script
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.matching.arguments import SelectionFailure, select_values
from callgate.policy.matching.pathnames import get_interpretations

DIRECTORY_ARGUMENTS = ("workdir", "working_directory", "dir_path", "directory", "cwd")


def get_budget(evaluation: Evaluation) -> WorkBudget:
    """Returns the budget that all shell text in the call shares."""
    return memoize_result(evaluation, WorkBudget, WorkBudget)


def get_script(value: Value, evaluation: Evaluation) -> Script | None:
    key = ("script", tuple(value.argv) if value.argv else value.item)
    return memoize_result(evaluation, key, lambda: parse_script(value.argv or value.item, get_budget(evaluation)))


def get_effects(value: Value, evaluation: Evaluation) -> Effects:
    def build_effects() -> Effects:
        script = get_script(value, evaluation)
        return collect_effects(
            value.argv or value.item, script, get_working_directory(evaluation), get_budget(evaluation)
        )

    return memoize_result(evaluation, ("effects", tuple(value.argv) if value.argv else value.item), build_effects)


def get_working_directory(evaluation: Evaluation) -> str | None:
    """Returns the call's working directory argument: `.` if absent, None if ambiguous."""
    evaluation.inputs.arguments.update(dict.fromkeys(DIRECTORY_ARGUMENTS))
    if set(DIRECTORY_ARGUMENTS).isdisjoint(map(str.casefold, evaluation.call.arguments)):
        return "."
    found = [each for name in DIRECTORY_ARGUMENTS for each in select_values(evaluation.call.arguments, [name])]
    present = (each for each in found if each is not SelectionFailure.MISSING)
    given = [each for each in present if isinstance(each, SelectionFailure) or each.item != ""]
    if not given:
        return "."
    text = given[0].item if len(given) == 1 and isinstance(given[0], Value) else None
    return text if isinstance(text, str) and len(get_interpretations(text)) == 1 else None
