"""Formats a rule, and the differences between two JSON values, as short lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from callgate.policy.schema.fields import SECONDS
from callgate.policy_tools.normal_form import Fields, is_same_value, to_canonical_json

LIMIT_KEYS = ("limit", "over_limit")
UNQUOTED_TEXT = re.compile(r"(?!true$|false$|null$|unset$)[A-Za-z_/][\w./@-]*")


def format_rule(fields: Fields) -> str:
    keys = {key: value for key, value in fields.items() if key not in ("verdict", "tools", "id", "reason", "uses")}
    return _format_value({fields["verdict"]: fields["tools"]} | keys)


def format_differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields a line for each smallest part in which `old` and `new` differ. None is an unset value."""
    if is_same_value(old, new):
        return
    key = path[-1] if path else ""
    prefix = f"{'.'.join(path)}: " if path else ""
    if isinstance(old, dict) and isinstance(new, dict) and key not in LIMIT_KEYS:
        for name in old | new:
            yield from format_differences(old.get(name), new.get(name), (*path, name))
    elif isinstance(old, list) and isinstance(new, list):
        removed, added = _subtract_items(old, new), _subtract_items(new, old)
        if len(removed) == len(added) == 1:
            yield from format_differences(removed[0], added[0], path)
        else:
            edits = (("removed", removed), ("added", added))
            parts = [f"{action} {_format_value(items)}" for action, items in edits if items]
            yield prefix + (", ".join(parts) or "reordered")
    else:
        yield f"{prefix}{_format_value(old, key)} -> {_format_value(new, key)}"


def _subtract_items(items: list[Any], others: list[Any]) -> list[Any]:
    texts = set(map(to_canonical_json, others))
    return [item for item in items if to_canonical_json(item) not in texts]


def _format_value(value: Any, key: str = "") -> str:
    match value:
        case None:
            return "unset"
        case {"at_most": at_most, "per": int(seconds), **others} if key in LIMIT_KEYS:
            unit = next(unit for unit in reversed(SECONDS) if seconds % SECONDS[unit] == 0)
            count = seconds // SECONDS[unit]
            rate = f"{at_most}/{unit}" if count == 1 else f"{at_most}/{count} {unit}s"
            return f"{rate} {_format_value(others)}" if others else rate
        case dict():
            return "{" + ", ".join(f"{name}: {_format_value(item, name)}" for name, item in value.items()) + "}"
        case [item]:
            return _format_value(item)
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
        case str() if UNQUOTED_TEXT.fullmatch(value):
            return value
    return json.dumps(value, ensure_ascii=False)
