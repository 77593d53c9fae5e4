"""Formats a call's arguments for an approver. No value is omitted or truncated."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NotRequired, TypedDict

from callgate.approvals.display.diffs import compute_diff, find_folds

COMMAND_NAMES = {"command", "commands", "cmd", "script"}
EDIT_NAMES = {"old_string": "new_string", "oldString": "newString", "old_str": "new_str", "oldText": "newText"}
PATCH_NAMES = {"patch", "patchText", "diff", "input"}
"""Under another argument name, such as `content`, patch-like text is file content."""
PATCH_STARTS = ("*** Begin Patch", "diff --git ", "--- ", "@@")
PATCH_PROGRAMS = (["apply_patch"], ["applypatch"])
# Only unquoted words may precede the heredoc. After a quote or `#`, the patch text could be commands.
PATCH_HEREDOC = re.compile(
    r"(?:[\w./~ -]+(?:&& *|; *|\n)){0,5}(?:apply_?patch|git apply|patch)(?: [\w./= -]*)?"
    r"<< ?(?P<quote>['\"]?)(?P<end>\w+)(?P=quote) *\n"
)
MAX_FIELDS = 60  # Above this count, the arguments are shown as one JSON text.
MAX_PREVIEW = 200
PATH_NAME = re.compile(r"(path|file|filename)$", re.IGNORECASE)
MAX_PATH_LENGTH = 4096


class Field(TypedDict):
    name: str
    kind: Literal["text", "command", "diff", "json"]
    text: str
    folds: NotRequired[list[tuple[int, int]]]
    """Set only for a computed diff. In a model's patch, a leading space does not prove a line unchanged."""


def format_arguments(arguments: dict[str, Any]) -> list[Field]:
    argument_fields = list(islice(_format_members("", arguments), MAX_FIELDS + 1))
    return argument_fields if len(argument_fields) <= MAX_FIELDS else [_format_as_json("all arguments", arguments)]


def collapse_folds(field: Field) -> Field:
    """Returns `field` with each fold replaced by a marker line."""
    if not field.get("folds"):
        return field
    lines = field["text"].split("\n")
    output_lines = []
    position = 0
    for first, after in field["folds"]:
        output_lines += [*lines[position:first], f"@@ {after - first:,} unchanged lines @@"]
        position = after
    return Field(name=field["name"], kind=field["kind"], text="\n".join(output_lines + lines[position:]))


def build_preview(argument_fields: list[Field]) -> str:
    """Returns a one-line summary: the command if there is one, otherwise the values, paths first and long ones last."""
    if any(field["kind"] == "command" for field in argument_fields):
        text = " ".join(field["text"] for field in argument_fields if field["kind"] in ("command", "diff"))
    else:
        text = ", ".join(map(_summarize_field, sorted(argument_fields, key=_rank_field)))
    words = text.split(maxsplit=MAX_PREVIEW)
    line = " ".join(words)
    if len(line) > MAX_PREVIEW:
        line = " ".join(map(_shorten_path, words))
    return line if len(line) <= MAX_PREVIEW else line[:MAX_PREVIEW] + "…"


def _rank_field(field: Field) -> int:
    if field["kind"] == "text" and PATH_NAME.search(field["name"]) and len(field["text"]) <= MAX_PATH_LENGTH:
        return 0
    return 2 if len(field["text"]) > MAX_PREVIEW / 2 or field["kind"] == "diff" else 1


def _shorten_path(word: str) -> str:
    """Returns `word` without its middle if it is a long path, since a path's end names the file."""
    return f"{word[:30]}…{word[-50:]}" if len(word) > 81 and ("/" in word or "\\" in word) else word


def _summarize_field(field: Field) -> str:
    if field["kind"] == "diff":
        return " ".join(line for line in field["text"].split("\n") if not line.startswith((" ", "@@")))
    return f"{field['name']}: {field['text']}"


def _format_members(prefix: str, values: dict[str, Any]) -> Iterator[Field]:
    edits = {
        old: new
        for old, new in EDIT_NAMES.items()
        if isinstance(values.get(old), str) and isinstance(values.get(new), str)
    }
    for key, value in values.items():
        if key in edits:
            text = compute_diff(value, values[edits[key]])
            yield Field(name=f"{prefix}{key} → {edits[key]}", kind="diff", text=text, folds=find_folds(text))
        elif key not in edits.values():
            # A non-identifier key is quoted, so that it cannot spoof a nested path.
            name = key if key.isascii() and key.isidentifier() else json.dumps(key)
            yield from _format_value(prefix + name, key, value)


def _format_value(name: str, key: str, value: Any) -> Iterator[Field]:
    if isinstance(value, str) and value and key in COMMAND_NAMES:
        yield from _format_command(name, value)
    elif isinstance(value, str) and value:
        is_patch = key in PATCH_NAMES and value.startswith(PATCH_STARTS)
        yield Field(name=name, kind="diff" if is_patch else "text", text=value)
    elif isinstance(value, dict) and value:
        yield from _format_members(f"{name}.", value)
    elif isinstance(value, list) and any(_needs_own_field(item) for item in value):
        for index, item in enumerate(value):
            is_patch = key in COMMAND_NAMES and index == 1 and value[:1] in PATCH_PROGRAMS
            yield from _format_value(f"{name}[{index}]", "patch" if is_patch else key, item)
    else:
        yield _format_as_json(name, value, indent=None)


def _format_command(name: str, text: str) -> Iterator[Field]:
    """Yields the fields of a command. A heredoc patch becomes a diff field between two command fields."""
    if start := PATCH_HEREDOC.match(text, 0, 1000):
        lines = text[start.end() :].split("\n")
        length = lines.index(start["end"]) if start["end"] in lines else 0
        patch = "\n".join(lines[:length])
        shell_expands_it = not start["quote"] and any(mark in patch for mark in "$`\\")
        if patch.startswith(PATCH_STARTS) and not shell_expands_it:
            yield Field(name=name, kind="command", text=start[0].removesuffix("\n"))
            yield Field(name=f"{name} (patch)", kind="diff", text=patch)
            yield Field(name=f"{name} (after the patch)", kind="command", text="\n".join(lines[length:]))
            return
    yield Field(name=name, kind="command", text=text)


def _needs_own_field(item: Any) -> bool:
    return isinstance(item, dict | list) or (isinstance(item, str) and any(mark in item for mark in '\n"\\'))


def _format_as_json(name: str, value: Any, indent: int | None = 2) -> Field:
    return Field(name=name, kind="json", text=json.dumps(value, ensure_ascii=False, indent=indent))
