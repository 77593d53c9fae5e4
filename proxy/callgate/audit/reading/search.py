"""Searches a log's files without an index, by parsing only the lines that contain a filter's values."""

import functools
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import jiter

from callgate.audit.reading import blocks as log_blocks
from callgate.audit.reading.approvals import ApprovalIndex, is_provisional
from callgate.audit.reading.blocks import LogBlocks, Position, open_rotated_log
from callgate.audit.reading.query import Prefilter, RecordFilter, is_withheld_by
from callgate.audit.reading.schema import is_valid_record
from callgate.audit.records import RECORD_PREFIX, Record

WITHHELD = b'"withheld":['
RECLAIMED = b'"event":"reclaimed"'
# How far after a call each kind of correction is searched for. An `error` record follows within seconds, but an
# approval is reclaimed only when the client retries.
LOOKAHEAD_BYTES = {WITHHELD: 16 * 2**20, RECLAIMED: 256 * 2**20}
GIL_RELEASE_INTERVAL_SECONDS = 0.0005

FallbackParser = Callable[[Position, bytes], Iterable[Record]]
"""Receives a line that is not a valid record, and returns any records that it can extract."""


class LogSearch:
    """One search, with `released` corrected in its results. It blocks, so an event loop must run it in a thread."""

    def __init__(
        self, blocks: LogBlocks, *filters: RecordFilter, parse_fallback: FallbackParser = lambda *_: ()
    ) -> None:
        """Finds the records in `blocks` that match any of `filters`. The first one's `merges_attempts` applies."""
        self.position: Position | None = None
        """Where `find_newest` would continue, or None once it has reached the start of the log."""
        self._blocks = blocks
        self._filters = filters
        self._prefilters = [each.build_prefilter() for each in filters]
        self._parse_fallback = parse_fallback
        self._corrections: defaultdict[str, list[Record]] = defaultdict(list)  # By request id.
        self._has_correction: dict[bytes, dict[int, bool]] = {WITHHELD: {}, RECLAIMED: {}}  # By block index.
        self._lookahead_results: dict[tuple[bytes, int], bool] = {}
        self._approvals = ApprovalIndex()
        self._gil_release_at = 0.0

    def find_newest(self, before: str | None = None, timeout_seconds: float = math.inf) -> Iterator[Record]:
        """Yields the matches before the cursor `before`, newest first, until `timeout_seconds` have passed."""
        deadline = time.monotonic() + timeout_seconds
        last_index, end = self._blocks.parse_cursor(before) if before else (len(self._blocks) - 1, None)
        for index in range(last_index, -1, -1):
            for position, line in reversed(self._find_candidates(index)):
                if not (end and index == last_index and position.offset >= end.offset):
                    self.position = position
                    yield from self._match_line(index, position, line)
            self.position = self._blocks.locate_block(index)
            if 0 < index < last_index and time.monotonic() >= deadline:
                return
        self.position = None

    def find_in_blocks(self, indexes: range) -> Iterator[Record]:
        """Yields the matches in the blocks `indexes`, newest first if the range is descending."""
        for index in indexes:
            for position, line in self._find_candidates(index)[:: indexes.step]:
                yield from self._match_line(index, position, line)

    def _find_candidates(self, index: int) -> list[tuple[Position, bytes]]:
        since_ms = min(each.since_ms for each in self._filters)
        until_ms = max(each.until_ms for each in self._filters)
        if since_ms or until_ms < math.inf:
            earliest_ms, latest_ms = self._blocks.read_period(index)
            if latest_ms < since_ms or earliest_ms >= until_ms:
                return []
        if any("withheld" in each.outcomes for each in self._filters) and self._load_corrections(WITHHELD, index):
            return self._find_lines(index, [each.build_prefilter(has_withheld_calls=True) for each in self._filters])
        return self._find_lines(index, self._prefilters)

    def _find_lines(self, index: int, prefilters: list[Prefilter]) -> list[tuple[Position, bytes]]:
        """Returns the lines of block `index` that pass any of `prefilters`, in order."""
        (file, offset), data = self._blocks.read_block(index)
        starts = sorted({start for prefilter in prefilters for start in self._apply_prefilter(data, prefilter)})
        return [(Position(file, offset + start), data[start : data.find(b"\n", start) + 1 or None]) for start in starts]

    def _apply_prefilter(self, data: bytes, prefilter: Prefilter) -> set[int]:
        """Returns the offsets of the lines of `data` that pass `prefilter`."""
        starts: set[int] | None = None
        for substrings in prefilter or [{RECORD_PREFIX}]:
            found = {start for substring in substrings for start in _find_line_starts(data, substring)}
            starts = found if starts is None else starts & found
            if not starts:
                break
            self._release_gil()
        return starts or set()

    def _match_line(self, index: int, position: Position, line: bytes) -> Iterator[Record]:
        self._release_gil()
        for record in [parsed] if (parsed := parse_record(line)) else self._parse_fallback(position, line):
            if record["type"] == "tool_use" and record["released"]:
                self._load_corrections(WITHHELD, index)
                if record.get("approval") == "approved":
                    self._load_corrections(RECLAIMED, index)
                corrections = self._corrections.get(record["request_id"], ())
                record["released"] = not any(is_withheld_by(record, each) for each in corrections)
            merges_call = self._filters[0].merges_attempts and is_provisional(record)
            current = self._resolve_call(record) if merges_call else record
            if current and any(each.matches_record(current) for each in self._filters):
                yield current

    def _resolve_call(self, call: Record) -> Record | None:
        """Indexes the blocks that can have records later than the `pending` record `call`, and then resolves it."""
        while self._unindexed_blocks and self._unindexed_blocks[-1][0] >= call["timestamp"]:
            for record in self._find_records(self._unindexed_blocks.pop()[1], b'"question":"'):
                self._approvals.add_record(record)
        return self._approvals.resolve_call(call)

    @functools.cached_property
    def _unindexed_blocks(self) -> list[tuple[float, int]]:
        """The latest possible timestamp and the index of each block that is not in `_approvals`, oldest first."""
        return sorted((self._blocks.read_period(index)[1], index) for index in range(len(self._blocks)))

    def _find_records(self, index: int, substring: bytes) -> Iterator[Record]:
        for _, line in self._find_lines(index, [[{substring}]]):
            self._release_gil()
            if record := parse_record(line):
                yield record

    def _load_corrections(self, kind: bytes, first_index: int) -> bool:
        """Loads the corrections of `kind` that can apply to block `first_index`. Returns whether there are any."""
        if (kind, first_index) not in self._lookahead_results:
            has_correction = self._has_correction[kind]
            end_index = min(first_index + LOOKAHEAD_BYTES[kind] // log_blocks.BLOCK_BYTES + 1, len(self._blocks))
            indexes = range(first_index, end_index)
            for index in [each for each in indexes if each not in has_correction]:
                records = [each for each in self._find_records(index, kind) if each["type"] in ("error", "approval")]
                has_correction[index] = bool(records)
                for record in records:
                    self._corrections[record.get("request_id", "")].append(record)
            self._lookahead_results[kind, first_index] = any(map(has_correction.get, indexes))
        return self._lookahead_results[kind, first_index]

    def _release_gil(self) -> None:
        """Lets the event loop run. Otherwise it would wait for the 5 ms switch interval after each system call."""
        if time.monotonic() >= self._gil_release_at:
            time.sleep(0)
            self._gil_release_at = time.monotonic() + GIL_RELEASE_INTERVAL_SECONDS


def search_log(path: Path, record_filter: RecordFilter) -> Iterator[Record]:
    """Yields the matches in the log at `path` and in its uncompressed archives, newest first."""
    with open_rotated_log(path) as blocks:
        yield from LogSearch(blocks, record_filter).find_newest()


def _find_line_starts(data: bytes, substring: bytes) -> Iterator[int]:
    end = len(data)
    while (found := data.rfind(substring, 0, end)) >= 0:
        end = data.rfind(b"\n", 0, found) + 1
        yield end


def parse_record(line: bytes) -> Record | None:
    """Returns the record in `line`, or None unless it is valid."""
    try:
        record: Record = jiter.from_json(line)
    except ValueError:  # jiter is three times as fast as `json`, but rejects lone surrogates and deep nesting.
        try:
            record = json.loads(line.decode())
        except ValueError, RecursionError:
            return None
    return record if is_valid_record(record) else None
