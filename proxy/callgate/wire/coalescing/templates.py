"""Compiles patterns for events that differ from a template only in their fragment and in variable fields.

A match must guarantee that the bytes are strict JSON with exactly the template's keys and values. Each pattern
therefore accepts a subset of JSON, and a non-matching event is parsed normally.
"""

import functools
import re
from typing import Any

from callgate.strict_json import Json, dump_json, parse_json
from callgate.wire.coalescing.deltas import JsonPath

JSON_GROUP = 1
FRAGMENT_GROUP = 2  # The fragment is not empty, and is still escaped.

_STRING_BODY = rb"""(?x:
    [\x20\x21\x23-\x5b\x5d-\x7f]++  # This is ASCII without controls, the quote and the backslash.
    | \\["\\/bfnrt]
    | \\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}
    | \\u[dD][89abAB][0-9a-fA-F]{2} \\u[dD][c-fC-F][0-9a-fA-F]{2}  # Surrogates come only in pairs.
    # The rest is well-formed UTF-8, as RFC 3629 gives it, except the line terminators that a writer may escape.
    | (?!\xc2\x85) [\xc2-\xdf][\x80-\xbf]
    | (?!\xe2\x80[\xa8\xa9]) (?: \xe0[\xa0-\xbf] | [\xe1-\xec\xee\xef][\x80-\xbf] | \xed[\x80-\x9f] ) [\x80-\xbf]
    | (?: \xf0[\x90-\xbf] | [\xf1-\xf3][\x80-\xbf] | \xf4[\x80-\x8f] ) [\x80-\xbf]{2}
    )++"""
# Most fragments are ASCII, which the first alternative matches without a repeated group.
_FRAGMENT = rb"[\x20\x21\x23-\x5b\x5d-\x7f]++|%b" % _STRING_BODY
_WILDCARDS: dict[type, bytes] = {str: rb'"[\x20\x21\x23-\x5b\x5d-\x7e]*+"', int: rb"(?:[1-9][0-9]{0,17}+|0)"}


def build_template(event: Json, fragment_path: JsonPath, variable_paths: tuple[JsonPath, ...]) -> bytes:
    """Clears the variable values of `event` in place and serializes it, so that responses can share a pattern."""
    for path in (fragment_path, *variable_paths):
        parent: Any = event
        for key in path[:-1]:
            parent = parent[key]
        if path[-1] in parent:
            parent[path[-1]] = _clear_value(parent[path[-1]])
    return dump_json(event)


def _clear_value(value: Any) -> Any:
    if type(value) is dict:
        return {key: _clear_value(entry) for key, entry in value.items()}
    if type(value) is list:
        return list(map(_clear_value, value))
    return type(value)() if type(value) in _WILDCARDS else value


@functools.lru_cache(maxsize=512)
def compile_pattern(
    template: bytes,
    fragment_path: JsonPath,
    variable_paths: tuple[JsonPath, ...],
    delimiters: tuple[bytes, bytes],
    *,
    spaced: bool,
) -> re.Pattern[bytes]:
    """Compiles the pattern for one event between `delimiters`, with the groups `JSON_GROUP` and `FRAGMENT_GROUP`.

    `spaced` allows a space after each colon and comma, as Google's and Python's servers send.
    """
    space = b" ?+" if spaced else b""

    def build_pattern(value: Any, path: JsonPath) -> bytes:
        if path == fragment_path:
            return b'"(%b)"' % _FRAGMENT
        if type(value) is list:
            entries = [build_pattern(entry, (*path, index)) for index, entry in enumerate(value)]
            return rb"\[%b\]" % (b"," + space).join(entries)
        if type(value) is dict:
            entries = [
                re.escape(dump_json(key)) + b":" + space + build_pattern(value[key], (*path, key)) for key in value
            ]
            padding = b"" if path else b" *+"  # Anthropic pads events to hide their length from network observers.
            return rb"\{%b%b\}" % ((b"," + space).join(entries), padding)
        if type(value) in _WILDCARDS and any(path[: len(each)] == each for each in variable_paths):
            return _WILDCARDS[type(value)]
        return re.escape(dump_json(value))

    head, end = map(re.escape, delimiters)
    return re.compile(b"%b(%b)%b" % (head, build_pattern(parse_json(template), ()), end))
