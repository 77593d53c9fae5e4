"""`${NAME}` in the config file's values. It is expanded after parsing, so a variable can never add keys."""

import re
from collections.abc import Mapping
from typing import Any

REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?")
BRACELESS = re.compile(r"\$[A-Z_][A-Z0-9_]*")


def expand_variables(text: str, environ: Mapping[str, str]) -> str:
    """Expands `${NAME}` in `text`. Raises ValueError with a message that quotes only the variable's name."""

    def replace_reference(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if not (name := match[1]):
            raise ValueError("write a variable as ${NAME}, with no default, or $${ for a plain ${")
        if not (value := environ.get(name, "").strip()):
            raise ValueError(f"the environment variable {name} is {'empty' if name in environ else 'not set'}")
        return value

    if BRACELESS.fullmatch(text):
        raise ValueError("write a variable with braces, as ${NAME}")
    return REFERENCE.sub(replace_reference, text)


def find_referenced_variables(value: Any) -> set[str]:
    """Returns the names of the variables that any string in `value` references."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {name for item in items for name in find_referenced_variables(item)}
    return set(REFERENCE.findall(value)) - {""} if isinstance(value, str) else set()
