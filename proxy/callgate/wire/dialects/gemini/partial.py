"""Builds one `args` object from the `partialArgs` of a streamed call."""

import io
import re
from itertools import pairwise
from typing import Any

from callgate.strict_json import MAX_DEPTH, Json, MalformedInputError, dump_json
from callgate.wire.dialects.gemini.parts import to_camel_keys
from callgate.wire.fields import get_string

_STEP = re.compile(r"""\.([^.\[\]]+)|\[(\d{1,9})\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]""")
_SCALARS = ("numberValue", "boolValue", "nullValue")


class PartialArgs:
    def __init__(self) -> None:
        self._root: Json = {}
        self._unfinished: set[io.StringIO] = set()
        self.size = 0

    def add_fragment(self, fragment: Json) -> int:
        """Applies one `partialArgs` entry. Returns the approximate number of bytes added."""
        fragment = to_camel_keys(fragment)
        before = self.size
        parent, key = self._resolve_path(_parse_json_path(get_string(fragment, "jsonPath")))
        existing = parent[key] if _has_key(parent, key) else None
        if "stringValue" in fragment:
            if not _has_key(parent, key):
                existing = self._insert_value(parent, key, io.StringIO())
            if not isinstance(existing, io.StringIO):
                raise MalformedInputError("two values for one argument")
            text = get_string(fragment, "stringValue")
            existing.write(text)
            self.size += len(text.encode())
            if fragment.get("willContinue"):
                self._unfinished.add(existing)
            else:
                self._unfinished.discard(existing)
        elif kind := next((kind for kind in _SCALARS if kind in fragment), None):
            if _has_key(parent, key):
                raise MalformedInputError("two values for one argument")
            value = self._insert_value(parent, key, None if kind == "nullValue" else fragment[kind])
            self.size += len(dump_json(value))
        elif isinstance(existing, io.StringIO) and not fragment.get("willContinue"):
            self._unfinished.discard(existing)
        return self.size - before

    @property
    def is_complete(self) -> bool:
        return not self._unfinished

    def to_json(self) -> str:
        return dump_json(self._root, fallback=io.StringIO.getvalue).decode()

    def _resolve_path(self, steps: list[str | int]) -> tuple[Any, str | int]:
        """Returns the container and key at the end of the path `steps`, creating intermediate containers."""
        parent: Any = self._root
        for step, following in pairwise(steps):
            empty: Any = [] if isinstance(following, int) else {}
            parent = parent[step] if _has_key(parent, step) else self._insert_value(parent, step, empty)
        return parent, steps[-1]

    def _insert_value(self, parent: Any, key: str | int, value: Any) -> Any:
        if isinstance(parent, dict):
            parent[key] = value
        elif key == len(parent):
            parent.append(value)
        else:
            raise MalformedInputError("a `jsonPath` index beyond the end of its array")
        self.size += 4 + len(str(key))
        return value


def _has_key(parent: Any, key: str | int) -> bool:
    if isinstance(parent, dict) and isinstance(key, str):
        return key in parent
    if isinstance(parent, list) and isinstance(key, int):
        return key < len(parent)
    raise MalformedInputError("a `jsonPath` that conflicts with the type of an earlier argument")


def _parse_json_path(path: str) -> list[str | int]:
    """Returns the keys and indexes in a path such as `$.files[0]['a.b']`."""
    steps: list[str | int] = []
    offset = 1
    while len(steps) < MAX_DEPTH and (match := _STEP.match(path, offset)):
        steps.append(int(match[2]) if match[2] else match[1] or match[3] or match[4] or "")
        offset = match.end()
    if not (path.startswith("$") and steps and offset == len(path)):
        raise MalformedInputError("a `jsonPath` that Callgate cannot read")
    return steps
