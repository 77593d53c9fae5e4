"""Three-valued logic: yes, no and indeterminate (`unsure` in external output)."""

import enum
from collections.abc import Iterable
from typing import Final


class Truth(enum.Enum):
    YES = "yes"
    NO = "no"
    INDETERMINATE = "unsure"

    @staticmethod
    def from_bool(holds: bool) -> Truth:
        return YES if holds else NO

    def __invert__(self) -> Truth:
        return self if self is INDETERMINATE else Truth.from_bool(self is NO)

    def __bool__(self) -> bool:
        raise TypeError("a Truth has three values; compare it with `is`")


# Module-level aliases: enum member lookup is slow, and one decision needs hundreds.
YES: Final = Truth.YES
NO: Final = Truth.NO
INDETERMINATE: Final = Truth.INDETERMINATE


def combine_all(results: Iterable[Truth]) -> Truth:
    """Returns the three-valued conjunction of `results`, which is YES if there are none."""
    result = YES
    for operand in results:
        if operand is NO:
            return operand
        if operand is INDETERMINATE:
            result = operand
    return result


def combine_any(results: Iterable[Truth]) -> Truth:
    """Returns the three-valued disjunction of `results`, which is NO if there are none."""
    result = NO
    for operand in results:
        if operand is YES:
            return operand
        if operand is INDETERMINATE:
            result = operand
    return result


def combine_unanimous(results: Iterable[Truth]) -> Truth:
    """Returns the common value of `results`, or INDETERMINATE if they differ or there are none."""
    agreed: Truth | None = None
    for operand in results:
        if operand is INDETERMINATE or agreed not in (None, operand):
            return INDETERMINATE
        agreed = operand
    return INDETERMINATE if agreed is None else agreed
