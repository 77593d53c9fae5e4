"""Validates and measures an expression's input data, so that CEL and the tool interpret it identically."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from callgate.policy.checks.base import walk_json
from callgate.policy.expressions.analysis import ExpressionAnalysis, get_json_type
from callgate.policy.lookups import LookupRequest
from callgate.policy.matching.arguments import SelectionFailure

TOO_COSTLY = "it would take too long on this much data"
MAX_VALUES = 100_000
INT64_RANGE = range(-(2**63), 2**63)
VALUE_SIZE = 4
"""Comparing one value costs about as much as reading this many characters."""


class IndeterminateError(Exception):
    """An expression's value is indeterminate. The message gives the cause and contains no argument value."""

    def __init__(self, cause: str, missing_lookups: tuple[LookupRequest, ...] = ()) -> None:
        super().__init__(cause)
        self.missing_lookups = missing_lookups
        """The requests whose responses could determine the value."""


@dataclass(slots=True)
class DataSize:
    size: int = 0
    """The character count, plus VALUE_SIZE per value."""
    longest_collection: int = 0
    longest_text: int = 0

    def merge_size(self, other: DataSize) -> None:
        self.size += other.size
        self.longest_collection = max(self.longest_collection, other.longest_collection)
        self.longest_text = max(self.longest_text, other.longest_text)


def measure_data(data: Any) -> DataSize:
    """Returns the size of `data`. Raises `IndeterminateError` if conversion to CEL would alter it."""
    extent = DataSize()
    for value in _iter_bounded_values(data):
        extent.size += VALUE_SIZE
        if isinstance(value, str):
            if "\0" in value:  # The library truncates a string at NUL.
                raise IndeterminateError("a string contains a NUL character")
            extent.size += len(value)
            extent.longest_text = max(extent.longest_text, len(value))
        elif isinstance(value, dict | list):
            extent.longest_collection = max(extent.longest_collection, len(value))
        elif isinstance(value, int) and value not in INT64_RANGE:
            raise IndeterminateError("an integer exceeds 64 bits")
    return extent


def select_arguments(analysis: ExpressionAnalysis, arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments that an expression reads. Raises `IndeterminateError` if a tool might parse them
    differently.
    """
    if not analysis.reads_all_arguments:
        referenced_names = {name.casefold() for name in analysis.arguments}
        arguments = {
            key: value
            for key, value in arguments.items()
            if key.casefold() in referenced_names or key.partition(".")[0].casefold() in referenced_names
        }
    if not arguments:
        return arguments
    spellings = {name.casefold(): name for name in analysis.names}
    if has_case_colliding_keys(arguments):
        raise IndeterminateError(f"an argument {SelectionFailure.ALIASED_KEY.value}")
    objects = (value for value in _iter_bounded_values(arguments) if isinstance(value, dict))
    for key, value in (item for mapping in objects for item in mapping.items()):
        # As in argument checks, a tool may read `Path` as `path`, and a flat `a.b` as a nested key.
        name = spellings.get(key.casefold()) or spellings.get(key.partition(".")[0].casefold())
        if name and key not in analysis.names:
            raise IndeterminateError(f"`{name}` {SelectionFailure.ALIASED_KEY.value}")
        # In CEL, "true" != true, but many tools coerce one to the other.
        expected = analysis.compared_with.get(key)
        if expected and value is not None and get_json_type(value) not in expected:
            raise IndeterminateError(f"`{key}` is compared with a value of another type")
        expected = analysis.elements_compared_with.get(key)
        if expected and isinstance(value, list) and set(map(get_json_type, value)) - expected - {type(None)}:
            raise IndeterminateError(f"an element of `{key}` is compared with a value of another type")
    return arguments


def has_case_colliding_keys(data: Any) -> bool:
    """Returns whether an object in `data` has two keys that differ only in letter case."""
    objects = (value for value in _iter_bounded_values(data) if isinstance(value, dict))
    return any(len({key.casefold() for key in keys}) < len(keys) for keys in objects)


def _iter_bounded_values(data: Any) -> Iterator[Any]:
    for index, value in enumerate(walk_json(data)):
        if index >= MAX_VALUES:
            raise IndeterminateError("it reads too many values")
        yield value
