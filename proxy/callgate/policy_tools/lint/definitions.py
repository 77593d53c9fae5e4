"""Finds variables, `let` expressions and lookups that nothing uses."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from callgate.policy.loading.sources import Source
from callgate.policy.schema.variables import NAME
from callgate.policy_tools.lint.finding import Finding

VARIABLE_USE = re.compile(rf"(?<!\$)\$({NAME})|\bvars\s*(?:\.\??\s*(\w+)|\[\??\s*['\"]({NAME}))")
WORD = re.compile(r"\w+")


def find_unused_definitions(root: Source, cwd: Path) -> Iterator[Finding]:
    sources = list(root.walk_includes())
    # `callgate run` reads some of a preset's variables, so those and their overrides count as used.
    used_variables = {name for source in sources if source.preset for name in source.vars}
    for source in sources:
        used_variables |= _find_variable_uses({**source.document.data, "vars": None})
        for name, value in source.vars.items():
            used_variables |= _find_variable_uses(value) - {name}
    for source in sources:
        data = source.document.data
        texts = _iter_strings([data.get("rules"), data.get("let")])
        words = {word for text in texts for word in WORD.findall(text)}
        for section, used_names in (("vars", used_variables), ("let", words), ("lookups", words)):
            for name in data.get(section) or ():
                if name not in used_names and (source is root or not source.preset):
                    line = source.document.get_line((section, name))
                    message = f"nothing uses `{name}` under `{section}`"
                    yield Finding(source.format_name(cwd), line, None, "unused", message)


def _find_variable_uses(value: Any) -> set[str]:
    return {"".join(groups) for text in _iter_strings(value) for groups in VARIABLE_USE.findall(text)}


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
