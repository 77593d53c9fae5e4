"""Builds the check on the paths in a patch."""

from collections.abc import Iterator

from callgate.policy.checks import patch
from callgate.policy.checks.base import Check, Value, memoize_result
from callgate.policy.checks.parts import PartwiseCheck, ValuePart, check_each_path
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import combine_unanimous


def build_patch_paths_check(nested: Check) -> Check:
    def evaluate_parts(value: Value, evaluation: Evaluation) -> Iterator[ValuePart]:
        paths = memoize_result(evaluation, ("patch", value.item), lambda: patch.extract_patch_paths(value.item))
        return check_each_path(paths or [None], nested, evaluation)

    return PartwiseCheck(evaluate_parts, combine_unanimous)
