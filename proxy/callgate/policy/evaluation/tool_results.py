"""Parses tool results and arguments, and extracts their trusted fields and strings."""

from collections.abc import Collection, Iterator
from typing import Any

import jiter

from callgate import strict_json
from callgate.yamlfile.parser import YamlSyntaxError, parse_yaml

MCP_TEXT_KEYS = {"type", "text", "annotations", "meta", "_meta"}


def parse_result(result: str) -> Any:
    """Returns `result` parsed as JSON or as a YAML mapping or list, or else unchanged."""
    data = _parse_data(result)
    wrapped = _unwrap_text(data)
    return data if wrapped is None else _parse_data(wrapped)


def prune_to_fields(data: Any, fields: Collection[str]) -> Any:
    """Returns `data` with only the values under `fields`, at any depth, and their enclosing containers."""
    if isinstance(data, list):
        return [prune_to_fields(item, fields) for item in data if isinstance(item, dict | list)]
    kept = {}
    for key, value in data.items() if isinstance(data, dict) else ():
        if key in fields:
            kept[key] = value
        elif inner := prune_to_fields(value, fields):
            kept[key] = inner
    return kept


def iter_field_leaves(fields: Collection[str], result: str) -> Iterator[str]:
    """Yields the strings and numbers under `fields` in a JSON or YAML `result`, at any depth."""
    data = _parse_json_or_yaml(result)
    wrapped = _unwrap_text(data)
    return iter_leaves(prune_to_fields([data, wrapped and _parse_json_or_yaml(wrapped)], fields), keys=False)


def iter_leaves(data: Any, *, keys: bool = True) -> Iterator[str]:
    """Yields every string and number. Embedded JSON is decoded, so that escapes do not merge with tokens."""
    pending = [data]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            pending += [*node, *node.values()] if keys else node.values()
        elif isinstance(node, list):
            pending += node
        elif (
            isinstance(node, str) and node.lstrip()[:1] in ("{", "[", '"') and (inner := _parse_json(node)) is not None
        ):
            pending.append(inner)
        elif node is not None and not isinstance(node, bool):
            yield str(node)


def _unwrap_text(data: Any) -> str | None:
    """Returns the text inside a client's wrapper (Gemini's `output` or a single MCP text part), or None."""
    match data:
        case {"output": str(text)} if len(data) == 1:
            return text
        case {"type": "text", "text": str(text)} | [{"type": "text", "text": str(text)}]:
            part = data[0] if isinstance(data, list) else data
            return text if part.keys() <= MCP_TEXT_KEYS else None
    return None


def _parse_data(text: str) -> Any:
    try:
        return strict_json.parse_json(text.encode(errors="replace"), exact=False)
    except strict_json.MalformedInputError:
        data = _parse_yaml(text)
        return data if isinstance(data, dict | list) else text


def _parse_json(text: str) -> Any:
    """Parses `text`, or returns None. Floats become decimals, so that their digits are preserved."""
    try:
        return jiter.from_json(text.encode(), catch_duplicate_keys=True, float_mode="decimal")
    except ValueError:
        return None


def _parse_json_or_yaml(text: str) -> Any:
    data = _parse_json(text)
    return _parse_yaml(text) if data is None else data


def _parse_yaml(text: str) -> Any:
    try:
        return parse_yaml(text.encode(errors="replace")).to_data()
    except YamlSyntaxError:
        return None
