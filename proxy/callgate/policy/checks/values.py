"""Equality, range and length checks."""

import math
from collections.abc import Callable, Sequence

from callgate.policy.checks.base import Check, Value, build_string_check, grade_match
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, Truth


def _get_scalar_type(value: object) -> type | None:
    """Returns the JSON type of a scalar, distinguishing True from 1."""
    if isinstance(value, str | bool):
        return bool if isinstance(value, bool) else str
    return float if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else None


def build_one_of_check(listed: Sequence[object]) -> Check:
    exact = {(_get_scalar_type(item), item) for item in listed}
    kinds = {kind for kind, _ in exact}
    spellings = {str(item).casefold() for item in listed}

    def check_value(value: Value, _: Evaluation) -> Truth:
        kind = _get_scalar_type(value.item)
        if kind not in kinds:
            return INDETERMINATE
        return grade_match((kind, value.item) in exact, lambda: str(value.item).casefold() in spellings)

    return check_value


def build_equals_check(expected: object) -> Check:
    return build_one_of_check([expected])


def _build_number_check(predicate: Callable[[float], bool]) -> Check:
    return lambda value, _: (
        Truth.from_bool(predicate(value.item)) if _get_scalar_type(value.item) is float else INDETERMINATE
    )


def build_at_least_check(bound: float) -> Check:
    return _build_number_check(lambda number: number >= bound)


def build_at_most_check(bound: float) -> Check:
    return _build_number_check(lambda number: number <= bound)


def build_max_length_check(bound: int) -> Check:
    return build_string_check(lambda text: Truth.from_bool(len(text) <= bound))
