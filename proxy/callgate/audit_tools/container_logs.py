"""Decodes Docker and CRI container log files, both of which split a long line into fragments."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from callgate.audit_tools.sources import LINE_TOO_LONG_MESSAGE, MAX_LINE_BYTES, RawLine
from callgate.yamlfile import FileError

DOCKER = b'{"log":"'
CRI = re.compile(rb"\d{4}-\S+ (stdout|stderr) ([FP]) ")  # F marks the final fragment of a line, and P a partial one.


class LineFragment(NamedTuple):
    stream: str
    text: bytes
    ends_line: bool


def reassemble_lines(raw_lines: Iterable[RawLine]) -> Iterator[RawLine]:
    """Yields the reassembled lines, each with the line number of its first fragment."""
    partial_lines: dict[tuple[str, str], tuple[int, bytearray]] = {}
    for raw in raw_lines:
        if not (fragment := _parse_fragment(raw.text.removeprefix(codecs.BOM_UTF8))):
            yield raw
            continue
        number, text = partial_lines.setdefault((raw.file, fragment.stream), (raw.number, bytearray()))
        text += fragment.text
        if len(text) >= MAX_LINE_BYTES:
            raise FileError(f"{raw.file}:{number}: {LINE_TOO_LONG_MESSAGE}")
        if fragment.ends_line:
            del partial_lines[raw.file, fragment.stream]
            yield RawLine(raw.file, number, bytes(text))
    for (file, _), (number, text) in partial_lines.items():
        yield RawLine(file, number, bytes(text))


def _parse_fragment(line: bytes) -> LineFragment | None:
    if head := CRI.match(line):
        return LineFragment(head[1].decode(), line[head.end() :].rstrip(b"\r\n"), head[2] == b"F")
    if not line.startswith(DOCKER):
        return None
    try:
        entry = json.loads(line)
        return LineFragment(str(entry["stream"]), entry["log"].encode(), entry["log"].endswith("\n"))
    except ValueError, KeyError, AttributeError, RecursionError:
        return None
