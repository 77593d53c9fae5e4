"""Expands `$name` in a policy, as a whole value or as a path prefix."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

from callgate.yamlfile import Document, Location, format_suggestion

NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:-[A-Za-z0-9_]+)*"
USE = re.compile(rf"\$({NAME})([/\\].*)?", re.DOTALL)
MENTION = re.compile(rf"(?<![$\\])\$\{{?({NAME})")
REFERENCE = re.compile(rf"\$(?:({NAME})[.\[]|\{{({NAME}))")
ESCAPE = re.compile(r"\$\$(?=[A-Za-z_{])")
CALLER_WORDS = ("user", "caller", "claims", "identity")
CALLER_HINT = "; to compare with the caller, write an expression such as `args.owner == caller.user`"
MAX_VALUES = 200_000
"""Bounds expansion, since nested variables can grow exponentially, like YAML aliases."""


class AnchoredPath(str):
    """A path whose first `literal` characters are never interpreted as a glob."""

    literal: int

    def __new__(cls, start: str, rest: str = "") -> Self:
        start = start.rstrip("/\\") if rest else start
        path = super().__new__(cls, start + rest)
        path.literal = len(start)
        return path


@dataclass
class VariableExpander:
    """Expands the variables in one section of a document."""

    document: Document
    names: Collection[str]
    resolve_variable: Callable[[str, Location], Any]
    is_test_data: bool = False
    """True in a test's call, where `$HOME` and `ls $dir` are literal text."""
    _values: int = 0

    def expand_value(self, value: Any, location: Location) -> Any:
        if isinstance(value, dict):
            return {key: self.expand_value(item, (*location, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [
                part for index, item in enumerate(value) for part in self._expand_list_item(item, (*location, index))
            ]
        return self._expand_string(value, location) if isinstance(value, str) else value

    def _expand_list_item(self, item: Any, location: Location) -> list[Any]:
        expanded = self.expand_value(item, location)
        return expanded if isinstance(item, str) and isinstance(expanded, list) else [expanded]

    def _expand_string(self, text: str, location: Location) -> Any:
        use = USE.fullmatch(text)
        if use and use[1] in self.names:
            value = self.resolve_variable(use[1], location)
            self._count_values(value, location)
            return self._join_path(value, ESCAPE.sub("$", use[2]), location) if use[2] else value
        if use and not (self.is_test_data and use[1].isupper()):
            raise self.document.build_error(location, self._format_unknown_error(use[1]))
        if not self.is_test_data and location[-1] != "$ref" and (name := self._find_misplaced_variable(text)):
            raise self.document.build_error(location, self._format_misplaced_error(name))
        return ESCAPE.sub("$", text)

    def _find_misplaced_variable(self, text: str) -> str | None:
        """Returns the name in a misplaced reference such as `$user.id` or `/home/$user`, which as a literal would never
        match.

        Any other embedded `$name` is literal text, as in `echo $HOME`.
        """
        if reference := REFERENCE.match(text):
            return reference[1] or reference[2]
        return next((name for name in MENTION.findall(text) if name in self.names or name in CALLER_WORDS), None)

    def _format_misplaced_error(self, name: str) -> str:
        if name in self.names:
            advice = f"write `${name}` as a whole value or at the start of a path, or `vars.{name}` in an expression"
            return f"{advice} (`$$` writes a plain `$`)"
        return self._format_unknown_error(name)

    def _format_unknown_error(self, name: str) -> str:
        hint = CALLER_HINT if name.lower() in CALLER_WORDS else format_suggestion(name, self.names)
        return f"unknown variable `${name}` (`$$` writes a plain `$`){hint}"

    def _join_path(self, start: Any, rest: str, location: Location) -> Any:
        if isinstance(start, list):
            return [self._join_path(item, rest, location) for item in start]
        if not isinstance(start, str) or not start:
            raise self.document.build_error(
                location, "a variable that starts a path must hold a directory or a list of them"
            )
        return AnchoredPath(start, rest)

    def _count_values(self, value: Any, location: Location) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self.document.build_error(location, f"variable expansion exceeds {MAX_VALUES:,} values")
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self._count_values(item, location)
