"""The accumulated result of parsing a response."""

from dataclasses import dataclass, field
from typing import Any

import jiter

from callgate.demo.mock_responses import Json

Call = tuple[str, Any]


@dataclass
class PartialCall:
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    value: Any = None
    """The arguments, if they arrived as a JSON value instead of fragments."""

    def to_call(self) -> Call:
        """Returns the name and arguments. Incomplete arguments are returned as a string."""
        text = "".join(self.fragments)
        try:
            return self.name, jiter.from_json(text.encode()) if text else self.value
        except ValueError:
            return self.name, text


@dataclass
class ParsedResponse:
    texts: list[str] = field(default_factory=list)
    partial_calls: dict[int, PartialCall] = field(default_factory=dict)
    finished: bool = False
    """Whether the terminal event arrived."""
    error: Json | None = None
    unreadable: bool = False

    @property
    def text(self) -> str:
        return "".join(self.texts)

    @property
    def calls(self) -> list[Call]:
        """Every call in the response, including incomplete ones."""
        return [partial_call.to_call() for partial_call in self.partial_calls.values()]

    def get_partial_call(self, index: int) -> PartialCall:
        return self.partial_calls.setdefault(index, PartialCall())
