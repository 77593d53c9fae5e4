"""Parses records from lines, which may have a container runtime's prefix or come from other programs."""

import heapq
import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import jiter

from callgate.audit.reading.query import is_reclaimed_by
from callgate.audit.reading.schema import is_valid_record
from callgate.audit.records import FORMAT, RECORD_PREFIX, Record
from callgate.audit_tools.container_logs import reassemble_lines
from callgate.audit_tools.sources import STDIN, ProgressCallback, RawLine, read_raw_lines
from callgate.yamlfile import FileError

SYSTEM_RECORD_PREFIX = b'{"type":"system","event":"'
CRC_SUFFIX = re.compile(rb',"crc":".{10}$')  # An invalid line that ends in a CRC was edited, not truncated.
RECORD_KEYS = frozenset({"type", "instance", "seq", "tree", "prev", "crc", "tool_name", "verdict"})

# The lookahead limits for a request's final record. A late write and its `error` record are seconds apart at most.
WINDOW_LINES = 10_000
WINDOW_BYTES = 16 * 2**20


class LogLine(NamedTuple):
    file: str
    number: int
    text: bytes
    """The Merkle leaf: the line without its prefix and newline."""
    kind: Literal["record", "torn", "damaged", "foreign"]
    record: Record

    @property
    def location(self) -> str:
        return f"{self.file}:{self.number}"


def read_logs(paths: Sequence[Path], progress: ProgressCallback | None = None) -> Iterator[LogLine]:
    for path in sort_log_files(paths):
        yield from parse_lines(read_raw_lines(path, progress))


def merge_logs(paths: Sequence[Path], progress: ProgressCallback | None = None) -> Iterator[LogLine]:
    """Like `read_logs`, but interleaves the logs of several replicas by timestamp."""

    def get_timestamp(line: LogLine) -> int:
        return timestamp if isinstance(timestamp := line.record.get("timestamp"), int) else 0

    yield from heapq.merge(*(read_logs(group, progress) for group in group_log_files(paths)), key=get_timestamp)


def sort_log_files(paths: Sequence[Path]) -> list[Path]:
    """Returns `paths` oldest first. A shell expands `audit.jsonl*` with the newest file first."""
    return [path for group in group_log_files(paths) for path in group]


def group_log_files(paths: Sequence[Path]) -> list[list[Path]]:
    """Returns the `paths` of each log, oldest first. Each replica writes a log of its own."""
    paths = list(dict.fromkeys(paths))
    if len(paths) == 1:
        return [paths]
    files = (path for path in paths if path != STDIN and path.is_file())
    positions = {path: first for path in files if (first := _read_first_position(path))}
    tree_start_times: dict[str, int] = {}
    for tree, _, timestamp in sorted(positions.values()):
        tree_start_times.setdefault(tree, timestamp)
    known = sorted(positions, key=lambda path: (tree_start_times[positions[path][0]], positions[path]))
    groups = [list(group) for _, group in itertools.groupby(known, lambda path: positions[path][0])]
    return groups + [[path] for path in paths if path not in positions]


def _read_first_position(path: Path) -> tuple[str, int, int] | None:
    for line in itertools.islice(parse_lines(read_raw_lines(path)), 100):
        match line.record:
            case {"tree": str(tree), "seq": int(seq), "timestamp": int(timestamp)}:
                return tree, seq, timestamp
    return None


def parse_lines(raw_lines: Iterable[RawLine]) -> Iterator[LogLine]:
    for file, number, whole in reassemble_lines(raw_lines):
        text = whole[max(whole.find(b"{"), 0) :].rstrip(b"\r\n")
        if not text.strip():
            continue
        line = _classify_line(file, number, text)
        # On a stream, a new process's first line directly follows the previous process's torn line.
        if line.kind == "damaged" and (cut := text.rfind(SYSTEM_RECORD_PREFIX)) > 0:
            first = _classify_line(file, number, text[:cut])
            second = _classify_line(file, number, text[cut:])
            if first.kind in ("torn", "record") and first.record.get("instance") != second.record.get("instance"):
                yield first
                line = second
        yield line


def _classify_line(file: str, number: int, text: bytes) -> LogLine:
    try:
        record = json.loads(text.decode())
    except ValueError, RecursionError:
        if _is_torn(text):
            return LogLine(file, number, text, "torn", {})
        is_audit_line = b'"instance":"' in text or b'"prev":"' in text
        return LogLine(file, number, text, "damaged" if is_audit_line else "foreign", {})
    if isinstance(record, dict) and len(RECORD_KEYS.intersection(record)) >= 3:
        return LogLine(file, number, text, "record", record)
    return LogLine(file, number, text, "foreign", {})


def _is_torn(text: bytes) -> bool:
    """Returns whether `text` is a proper prefix of a record. NUL bytes may follow it after a power failure."""
    text = text.rstrip(b"\0")
    if not RECORD_PREFIX.startswith(text[: len(RECORD_PREFIX)]):
        return False
    try:
        jiter.from_json(text.replace(b"\\u", b"\\n"))  # jiter rejects lone surrogates.
    except ValueError as error:
        return str(error).startswith("EOF") and not CRC_SUFFIX.search(text[-18:])
    return False


def check_format(line: LogLine) -> None:
    if line.record.get("type") == "system" and line.record.get("format", FORMAT) != FORMAT:
        raise FileError(f"{line.location}: this release reads only audit format {FORMAT}; upgrade Callgate")


def filter_valid_records(lines: Iterable[LogLine], on_skip: Callable[[LogLine], None]) -> Iterator[LogLine]:
    """Yields the lines that match the record schema. Calls `on_skip` for invalid records, but not for foreign lines."""
    for line in lines:
        if line.kind == "record" and is_valid_record(line.record):
            check_format(line)
            yield line
        elif line.kind != "foreign":
            on_skip(line)


def reconcile_releases(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    """Yields `lines` in order, with `released` cleared for each call that is later `withheld` or `reclaimed`."""
    window: deque[LogLine] = deque()
    open_calls: dict[str, list[Record]] = {}
    size = 0
    for line in lines:
        record = line.record
        if record["type"] == "tool_use" and record["released"]:
            open_calls.setdefault(record["request_id"], []).append(record)
        elif record["type"] in ("done", "error"):
            for call in open_calls.pop(record["request_id"], ()):
                call["released"] = record["type"] == "done" or call["index"] not in record.get("withheld", ())
        elif record["type"] == "approval":
            for call in open_calls.get(record.get("request_id", ""), ()):
                call["released"] = call["released"] and not is_reclaimed_by(call, record)
        window.append(line)
        size += len(line.text)
        while window:
            first = window[0].record
            pending_calls = open_calls.get(first["request_id"]) if first["type"] == "tool_use" else None
            if pending_calls and pending_calls[0] is first:
                if len(window) <= WINDOW_LINES and (size <= WINDOW_BYTES or len(window) <= 16):
                    break
                del pending_calls[0]
                if not pending_calls:
                    del open_calls[first["request_id"]]
            size -= len(window[0].text)
            yield window.popleft()
    yield from window
