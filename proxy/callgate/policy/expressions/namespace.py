"""The names that a policy file defines for its expressions: `vars`, `let` and `lookups`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from callgate.policy.lookups import Lookup

if TYPE_CHECKING:
    from callgate.policy.expressions.expression import Expression

RESERVED_NAMES = frozenset(
    re.findall(
        r"\w+",
        """tool args caller approver results messages annotations now vars
        cel math lists optional strings has size matches dyn type bool bytes double int uint string list map
        timestamp duration null_type true false null in as break const continue else for function if import let loop
        package namespace return var void while""",
    )
)
"""Callgate's variables, and CEL's namespaces, global functions, types and keywords."""

_STRING_OR_NAME = re.compile(
    r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//.*|(?<![\w.])(?<!\.\?)(vars\.\w+|[A-Za-z_]\w*)"""
)


@dataclass(frozen=True, slots=True)
class Namespace:
    get_variable: Callable[[str], Any]
    """Returns the value of `vars.NAME`, or raises ValueError."""
    lookups: dict[str, Lookup] = field(default_factory=dict)
    bindings: dict[str, Expression] = field(default_factory=dict)
    """The `let` entries."""

    def validate_new_name(self, name: str) -> None:
        """Raises ValueError unless `name` is an unused identifier."""
        if not (name.isascii() and name.isidentifier()):
            raise ValueError("a name has only letters, digits and `_`, and does not start with a digit")
        if name in RESERVED_NAMES or name in self.lookups:
            raise ValueError(f"`{name}` is {'a lookup' if name in self.lookups else 'reserved'}; choose another name")


def find_names(text: str) -> list[str]:
    """Returns the identifiers and each `vars.NAME` in the expression `text`, without field names."""
    return sorted(set(_STRING_OR_NAME.findall(text)) - {""})
