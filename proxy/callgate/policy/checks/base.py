"""The `Check` type and helpers shared by checks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth

MAX_DEPTH = 64


@dataclass(slots=True)
class Value:
    item: Any
    """One value: an argument, or an element of a list. An argv is its words joined by spaces."""
    whole: Any
    """The argument itself, also when it is a list."""
    argv: list[str] | None = None
    shared: dict[object, Any] | None = None
    """Cached results for `whole`, shared by a list's elements."""


Check = Callable[[Value, Evaluation], Truth]


def build_string_check(check_string: Callable[[str], Truth]) -> Check:
    return lambda value, _: check_string(value.item) if isinstance(value.item, str) else INDETERMINATE


def grade_match(exactly: object, loosely: Callable[[], object]) -> Truth:
    """Returns YES for an exact match, INDETERMINATE for a loose one (such as case-insensitive), and otherwise NO."""
    return YES if exactly else INDETERMINATE if loosely() else NO


def memoize_result[T](evaluation: Evaluation, key: object, compute: Callable[[], T]) -> T:
    """Returns the result of `compute`, which runs once per `key` in an evaluation."""
    if key not in evaluation.memo:
        evaluation.memo[key] = compute()
    return cast(T, evaluation.memo[key])


def split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def walk_json(data: Any) -> Iterator[Any]:
    """Yields every value and key in `data`, at any depth."""
    pending = [data]
    while pending:
        yield (value := pending.pop())
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value


def measure_json(value: Any) -> tuple[int, int]:
    """Returns the nesting depth and the total value count of a JSON `value`."""
    depth = 0
    count = 0
    level = [value]
    while level:
        depth += 1
        count += len(level)
        groups = [node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)]
        level = [child for group in groups for child in group]
    return depth, count
