"""Applies a `RecordFilter` to the inputs of the audit commands."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from callgate.audit.reading.approvals import ApprovalIndex, is_provisional
from callgate.audit.reading.blocks import Position, open_files
from callgate.audit.reading.query import RecordFilter
from callgate.audit.reading.search import LogSearch, parse_record
from callgate.audit.records import FORMAT, RECORD_PREFIX, Record
from callgate.audit_tools.reader import WINDOW_LINES, LogLine, filter_valid_records, parse_lines
from callgate.audit_tools.sources import STDIN, RawLine, translate_io_errors

MAX_FIRST_LINE_BYTES = 2**20
MAX_BUFFERED_MATCHES = 100_000  # How many matches may wait behind a `pending` call for its resolution.

SkipCallback = Callable[[LogLine, Callable[[], str]], None]
"""Receives an invalid line, and a function that returns its location, which may have to count the file's lines."""


def is_searchable(path: Path) -> bool:
    """Returns whether `path` is a file as Callgate writes it: uncompressed, and with no container runtime's framing."""
    if path == STDIN or not path.is_file():
        return False
    with translate_io_errors(str(path)), path.open("rb") as file:
        line = file.readline(MAX_FIRST_LINE_BYTES)
    record = parse_record(line) if line.startswith(RECORD_PREFIX) else None
    return record is not None and record.get("format", FORMAT) == FORMAT


def search_files(
    logs: Sequence[Sequence[Path]], record_filter: RecordFilter, on_skip: SkipCallback, *, is_newest_first: bool = False
) -> Iterator[Record]:
    """Yields the matches in `logs`, merged by timestamp. Each log's paths are searchable and oldest first."""

    def parse_fallback(position: Position, text: bytes) -> Iterator[Record]:
        lines = parse_lines([RawLine(str(position.file.path), 0, text)])
        valid_lines = filter_valid_records(lines, lambda line: on_skip(line, position.compute_location))
        return (line.record for line in valid_lines)

    with translate_io_errors("the log"), open_files(list(itertools.chain(*logs))) as blocks:
        search = LogSearch(blocks, record_filter, parse_fallback=parse_fallback)
        ranges = (blocks.get_block_range(paths[0], paths[-1]) for paths in logs if paths)
        matches = (search.find_in_blocks(each[::-1] if is_newest_first else each) for each in ranges)
        yield from heapq.merge(*matches, key=lambda record: record["timestamp"], reverse=is_newest_first)


def filter_complete_log(records: Iterable[Record], record_filter: RecordFilter) -> Iterator[Record]:
    """Yields the matches of `record_filter` in `records`, as `search_files` does for searchable files."""
    if not record_filter.merges_attempts:
        yield from filter(record_filter.matches_record, records)
        return
    approvals = ApprovalIndex()
    buffer: deque[Record] = deque()

    def pop_match() -> list[Record]:
        record = buffer.popleft()
        current = approvals.resolve_call(record) if is_provisional(record) else record
        return [current] if current and record_filter.matches_record(current) else []

    for record in records:
        approvals.add_record(record)
        if is_provisional(record) or record_filter.matches_record(record):
            buffer.append(record)
        while buffer and (len(buffer) > MAX_BUFFERED_MATCHES or not is_provisional(buffer[0])):
            yield from pop_match()
    while buffer:
        yield from pop_match()


def filter_growing_log(records: Iterable[Record], record_filter: RecordFilter) -> Iterator[Record]:
    """Yields the matching records, and each record that corrects the release of a call that was already yielded."""
    released: dict[str, None] = {}
    for record in records:
        is_correction = "withheld" in record or record.get("event") == "reclaimed"
        if record_filter.matches_record(record) or (is_correction and record.get("request_id") in released):
            if record["type"] == "tool_use" and record["released"]:
                released[record["request_id"]] = None
                if len(released) > 2 * WINDOW_LINES:
                    released = dict.fromkeys(itertools.islice(released, WINDOW_LINES, None))
            yield record
