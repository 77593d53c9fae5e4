"""Describes a dialect's delta events, which only append a fragment to text or to a call's arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from callgate.strict_json import Json

JsonPath = tuple[str | int, ...]


class FragmentField(NamedTuple):
    path: JsonPath
    """The key path from the event to the fragment string."""
    is_arguments: bool
    """Whether the reader may consume the event into a call."""


@dataclass(frozen=True, slots=True)
class DeltaSpec:
    """Lets `DeltaCoalescer` skip parsing for most events of a stream."""

    find_fragment: Callable[[Json], FragmentField | None]
    """Returns a field only if consecutive such events are equivalent, for the reader, the accumulator and the writer,
    to the last of them with the concatenated fragments. The reader must treat each as it treated the first.
    """
    variable_paths: tuple[JsonPath, ...] = ()
    """The fields whose strings and integers, at any depth, may differ between those events, such as ids and padding."""
    decode_message: Callable[[bytes], bytes] | None = None
    """For a binary stream: returns the JSON of the event in exactly one valid message, or b"" for any other input."""
    requires_repeat: bool = False
    """Whether many templates occur only once, so that a pattern is compiled only for the second in a row."""
