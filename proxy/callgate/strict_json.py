"""Strict JSON parsing that rejects ambiguous input."""

import math
import re
from typing import Any

from jiter import from_json, to_json

Json = dict[str, Any]

MAX_DEPTH = 128
MAX_VALUES = 1_000_000  # A parsed value uses 25 times its text size or more, so a byte limit is insufficient.
_COUNT_SLICE_BYTES = 256 * 1024
# Checking float range and depth is slow, so short input is first reduced to an outline: digits and whitespace are
# removed, each byte that can precede a value becomes `:`, and each float marker becomes `.`. A float then appears as
# `:.`, and each nesting level as `:`. Strings can add these markers but cannot hide any, so an outline without them
# needs no check.
_OUTLINE = bytes.maketrans(b",[{eE", b":::..")
_DIGITS_AND_SPACE = b"-0123456789 \t\r\n"
_OUTLINE_BYTES = 4096  # Longer input nearly always contains these markers.


class MalformedInputError(ValueError):
    """Invalid input. The message describes the error and never quotes the input."""


class TooManyValuesError(MalformedInputError):
    def __init__(self) -> None:
        super().__init__(f"more than {MAX_VALUES:,} JSON values")


def parse_json(data: bytes, *, exact: bool = True) -> Any:
    """Parses `data`, rejecting duplicate keys, NaN, infinity, invalid UTF-8, deep nesting and too many values.

    With `exact`, floats keep their digits, so that serialization is lossless.
    """
    size = len(data)
    if size > MAX_VALUES and count_values(data) > MAX_VALUES:
        raise TooManyValuesError
    try:
        value = from_json(data, allow_inf_nan=False, catch_duplicate_keys=True)
        if not exact and size > _OUTLINE_BYTES:
            _check_range_and_depth([value])
            return value
        outline = data.translate(_OUTLINE, _DIGITS_AND_SPACE)
        has_float = outline.find(b":.") >= 0
        if has_float or (len(outline) > 2 * MAX_DEPTH and outline.count(b":") > MAX_DEPTH):
            _check_range_and_depth([value])
    except ValueError, RecursionError:
        raise MalformedInputError("invalid JSON, a duplicate key, a number out of range or nesting too deep") from None
    return from_json(data, float_mode="lossless-float") if exact and has_float else value


def describe_error(data: bytes) -> str:
    """Returns why `parse_object` rejects `data`, and where. It can quote a key, so it is only for `data`'s author."""
    try:
        value = from_json(data, allow_inf_nan=False, catch_duplicate_keys=True)
        _check_range_and_depth([value])
    except ValueError as error:
        if not (match := re.fullmatch(r"(.*) at line (\d+) column (\d+)", str(error), re.DOTALL)):
            return str(error)
        line = data.split(b"\n")[int(match[2]) - 1]
        column = len(line[: int(match[3])].decode(errors="replace"))  # jiter counts bytes.
        return f"{match[1].replace('EOF', 'the text ends')} at line {match[2]}, column {max(column, 1)}"
    return "expected an object" if type(value) is not dict else str(TooManyValuesError())


def count_values(data: bytes) -> int:
    """Counts the values in `data` without parsing it, and stops soon after MAX_VALUES.

    It counts commas and opening brackets outside strings, so an empty list or object counts twice. `data` is processed
    in slices, which bounds memory and lets other threads run.
    """
    count = 1
    in_string = False
    open_escape = b""
    for start in range(0, len(data), _COUNT_SLICE_BYTES):
        text = (open_escape + data[start : start + _COUNT_SLICE_BYTES]).replace(b"\\\\", b"")
        open_escape = b"\\" if text.endswith(b"\\") else b""
        fragments = text.replace(b'\\"', b"").split(b'"')
        outside = b"".join(fragments[1::2] if in_string else fragments[::2])
        count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if count > MAX_VALUES:
            break
        if len(fragments) % 2 == 0:
            in_string = not in_string
    return count


def _check_range_and_depth(values: list[Any]) -> None:
    """Raises ValueError for infinity or nesting beyond MAX_DEPTH: jiter parses 1e999 and allows 200 levels."""
    depth = 0
    while values:
        children: list[Any] = []
        for value in values:
            kind = type(value)
            if kind is dict or kind is list:
                if depth == MAX_DEPTH:
                    raise ValueError("the nesting is too deep")
                children += value.values() if kind is dict else value
            elif kind is float and math.isinf(value):
                raise ValueError("a number is out of range")
        values, depth = children, depth + 1


def parse_object(data: bytes, *, exact: bool = True) -> Json:
    value = parse_json(data, exact=exact)
    if type(value) is not dict:
        raise MalformedInputError("JSON that is not an object")
    return value


dump_json = to_json
