"""Checks that evaluate a value part by part, and so can report the failing part."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from callgate.policy.checks.base import Check, Value
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, Truth

ScopeFields = Mapping[str, str]
"""The fields of a grant scope, such as `{"command": "npm test"}`."""


@dataclass(frozen=True, slots=True)
class ValuePart:
    """One command, path or name within a value."""

    word: str
    result: Truth
    value: Value | None = None
    """The input of the nested checks. If set, they determine the grant scope."""
    terms: Callable[[], Sequence[ScopeFields] | None] = lambda: None
    """Returns this part's grant scopes (constraints on the nested scope if `value` is set); None if not grantable."""


INDETERMINATE_PART = ValuePart("", INDETERMINATE)


@dataclass(frozen=True, slots=True)
class PartwiseCheck:
    parts: Callable[[Value, Evaluation], Iterable[ValuePart]]
    combine: Callable[[Iterable[Truth]], Truth]

    def __call__(self, value: Value, evaluation: Evaluation) -> Truth:
        if not isinstance(value.item, str):
            return INDETERMINATE
        return self.combine(part.result for part in self.parts(value, evaluation))


def check_each_path(paths: Iterable[str | None], nested: Check, evaluation: Evaluation) -> Iterator[ValuePart]:
    """Yields the result of `nested` for each of `paths`. None is a path that cannot be determined."""
    for path in paths:
        if path is None:
            yield INDETERMINATE_PART
        else:
            value = Value(path, path)
            yield ValuePart(path, nested(value, evaluation), value)
