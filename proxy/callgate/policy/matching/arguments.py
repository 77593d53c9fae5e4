"""Selects argument values by a key path such as `items.*.price`."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any

from callgate.policy.checks.base import MAX_DEPTH, Value

ARGV_NAMES = ("command", "cmd")
ALL_ARGUMENTS = "."
"""The key that selects the whole argument object."""


class SelectionFailure(enum.Enum):
    """The reason why a key path selects no checkable value."""

    MISSING = "is missing or empty"
    WRONG_SHAPE = "is not where the policy expects it"
    ALIASED_KEY = "is given under another spelling of its name"
    TOO_LARGE = "is too large or too deep to check"


def parse_key(key: str) -> dict[str, list[str]]:
    """Returns the path segments of each comma-separated name in `key`, such as `a.b, c`."""
    if key.strip() == ALL_ARGUMENTS:
        return {ALL_ARGUMENTS: []}
    names = {name.strip(): name.strip().split(".") for name in key.split(",")}
    for segments in names.values():
        if not all(segments) or any("*" in step and step not in ("*", "**") for step in segments):
            raise ValueError("expected argument names such as `a`, `a.b`, `a.*.b`, `**`, `a, b` or `.`")
        if "**" in segments[:-1]:
            raise ValueError("`**` selects string values, so it must be the last segment")
    return names


def select_values(node: Any, segments: Sequence[str], name: str | None = None) -> Iterator[Value | SelectionFailure]:
    if node is None:
        yield SelectionFailure.MISSING
    elif not segments:
        yield from _iter_values(node, name)
    elif segments[0] == "**":
        yield from _iter_strings(node, name, 0)
    elif segments[0] == "*" and isinstance(node, dict | list):
        for key, child in _iter_children(node):
            yield from select_values(child, segments[1:], key)
    elif isinstance(node, dict) and _has_key_alias(node, segments):
        yield SelectionFailure.ALIASED_KEY
    elif isinstance(node, dict):
        yield from select_values(node.get(segments[0]), segments[1:], segments[0])
    else:
        yield SelectionFailure.MISSING if node == [] else SelectionFailure.WRONG_SHAPE


def _has_key_alias(node: dict[str, Any], segments: Sequence[str]) -> bool:
    """Returns whether `node` has an alias of the key: Go and .NET read `Path` as `path`, and some tools read a flat
    `a.b` as a nested key.
    """
    spellings = get_key_spellings(segments)
    return any(key != segments[0] and key.casefold() in spellings for key in node)


def get_key_spellings(segments: Sequence[str]) -> tuple[str, str]:
    """Returns the case-folded keys that the path `segments` reads from an object, or treats as aliases."""
    return segments[0].casefold(), ".".join(segments).casefold()


def _iter_children(node: dict[str, Any] | list[Any]) -> Iterator[tuple[str | None, Any]]:
    return iter(node.items()) if isinstance(node, dict) else ((None, item) for item in node)


def _is_argv(node: Any, name: str | None) -> bool:
    return name in ARGV_NAMES and isinstance(node, list) and bool(node) and all(isinstance(word, str) for word in node)


def _iter_values(node: Any, name: str | None) -> Iterator[Value | SelectionFailure]:
    if node == []:
        yield SelectionFailure.MISSING
    elif _is_argv(node, name):
        yield Value(" ".join(node), node, argv=node)
    elif isinstance(node, list) and name not in ARGV_NAMES:
        shared: dict[object, Any] = {}
        yield from (Value(item, node, shared=shared) for item in node)
    else:
        yield Value(node, node)


def _iter_strings(node: Any, name: str | None, depth: int) -> Iterator[Value | SelectionFailure]:
    if isinstance(node, str) or _is_argv(node, name):
        yield from _iter_values(node, name)
    elif isinstance(node, dict | list):
        if depth >= MAX_DEPTH:
            yield SelectionFailure.TOO_LARGE
            return
        for key, child in _iter_children(node):
            yield from _iter_strings(child, key, depth + 1)
