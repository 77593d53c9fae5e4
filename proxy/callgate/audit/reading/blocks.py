"""Random access to a log's files, as one sequence of blocks of whole lines."""

import bisect
import contextlib
import itertools
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

BLOCK_BYTES = 2**18  # A substring search holds the GIL for about 0.1 ms on this size.
PEEK_BYTES = 2**13
MAX_DISORDER_MS = 60_000  # Records are written in queue order, which can differ from timestamp order.
ARCHIVE_SUFFIX = re.compile(r"\.(\d{6,})(\..+)?")
LINE_HEADER = re.compile(rb'\n\{"type":"\w+",(?:"event":"\w+",)?"timestamp":(\d{1,20}),"instance":"(\w+)"')


class UnknownCursorError(Exception):
    """The cursor is malformed, or its file was removed, compressed or truncated."""


class LogFile:
    """A file, up to the size that it had when this object was created."""

    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        """Keeps `path` open until `cleanup` exits if rotation can rename it, which is not so for an archive."""
        self.path = path
        self._file = None if ARCHIVE_SUFFIX.fullmatch(path.suffix) else cleanup.enter_context(path.open("rb"))
        self.stat = os.fstat(self._file.fileno()) if self._file else path.stat()

    def open_file(self) -> contextlib.AbstractContextManager[BinaryIO]:
        return contextlib.nullcontext(self._file) if self._file else self.path.open("rb")

    def compute_id(self) -> str:
        """Returns a checksum of the first line, which identifies the file after a rename or a restart."""
        with self.open_file() as file:
            file.seek(0)
            return f"{zlib.crc32(file.readline(PEEK_BYTES)):08x}"


class Position(NamedTuple):
    file: LogFile
    offset: int

    def format_cursor(self) -> str:
        return f"{self.file.compute_id()}-{self.offset}"

    def compute_location(self) -> str:
        """Returns FILE:LINE. It reads the file up to `offset`."""
        with self.file.open_file() as file:
            starts = range(0, self.offset, BLOCK_BYTES)
            blocks = (os.pread(file.fileno(), min(BLOCK_BYTES, self.offset - start), start) for start in starts)
            return f"{self.file.path}:{sum(block.count(b'\n') for block in blocks) + 1}"


class LogBlocks:
    """A block consists of the lines that begin in an aligned range of `BLOCK_BYTES`."""

    def __init__(self, files: Sequence[LogFile], compressed_file_count: int = 0) -> None:
        """`files` is oldest first."""
        self.compressed_file_count = compressed_file_count
        """The number of archives that are omitted, since they cannot be read backwards."""
        self._files = files
        block_counts = (-(-file.stat.st_size // BLOCK_BYTES) for file in files)
        self._first_indexes = list(itertools.accumulate(block_counts, initial=0))

    def __len__(self) -> int:
        return self._first_indexes[-1]

    def get_block_range(self, first_path: Path, last_path: Path) -> range:
        """Returns the indexes of the blocks of the files from `first_path` to `last_path`."""
        paths = [file.path for file in self._files]
        return range(self._first_indexes[paths.index(first_path)], self._first_indexes[paths.index(last_path) + 1])

    def locate_block(self, index: int) -> Position:
        file_index = bisect.bisect_right(self._first_indexes, index) - 1
        return Position(self._files[file_index], (index - self._first_indexes[file_index]) * BLOCK_BYTES)

    def parse_cursor(self, cursor: str) -> tuple[int, Position]:
        """Returns the index of the block that contains `cursor`, and its position."""
        if parts := re.fullmatch(r"(\w+)-(\d{1,20})", cursor):
            offset = int(parts[2])
            for file_index, file in reversed(list(enumerate(self._files))):
                if offset < file.stat.st_size and file.compute_id() == parts[1]:
                    return self._first_indexes[file_index] + offset // BLOCK_BYTES, Position(file, offset)
        raise UnknownCursorError

    def read_block(self, index: int) -> tuple[Position, bytes]:
        """Returns the position of the first line of block `index`, and its lines."""
        log_file, start = self.locate_block(index)
        with log_file.open_file() as file:
            file.seek(max(start - 1, 0))
            if start:
                file.readline(BLOCK_BYTES + 1)
            offset = file.tell()
            data = file.read(max(min(start + BLOCK_BYTES, log_file.stat.st_size) - offset, 0))
            if data and not data.endswith(b"\n"):
                data += file.readline()
        return Position(log_file, offset), data

    def read_period(self, index: int) -> tuple[float, float]:
        """Returns bounds for the timestamps in block `index`, from those at both of its ends.

        Unlike a bisection, this is correct for concatenated logs and after the clock was set back.
        """
        log_file, start = self.locate_block(index)
        with log_file.open_file() as file:
            first, last = (
                LINE_HEADER.search(os.pread(file.fileno(), PEEK_BYTES, offset))
                for offset in (max(start - 1, 0), start + BLOCK_BYTES - 1)
            )
        if not (start and first and last and first[2] == last[2] and int(first[1]) <= int(last[1])):
            return 0, math.inf
        return int(first[1]) - MAX_DISORDER_MS, int(last[1]) + MAX_DISORDER_MS


@contextlib.contextmanager
def open_files(paths: Sequence[Path]) -> Iterator[LogBlocks]:
    """Opens the uncompressed files `paths`, which are oldest first."""
    with contextlib.ExitStack() as cleanup:
        yield LogBlocks([LogFile(path, cleanup) for path in paths])


@contextlib.contextmanager
def open_rotated_log(path: Path) -> Iterator[LogBlocks]:
    """Opens the log at `path` with its uncompressed archives. It may be rotated at any time."""
    with contextlib.ExitStack() as cleanup:
        current: list[LogFile] = []
        with contextlib.suppress(FileNotFoundError):  # Rotation has renamed it, and not yet created the next.
            current.append(LogFile(path, cleanup))
        names = (each.name.removeprefix(path.name) for each in path.parent.iterdir() if each.name.startswith(path.name))
        suffixes = [suffix for name in names if (suffix := ARCHIVE_SUFFIX.fullmatch(name))]
        numbers = sorted((suffix[1] for suffix in suffixes if not suffix[2]), key=int)
        archives = []
        for number in numbers:
            archive = LogFile(path.with_name(f"{path.name}.{number}"), cleanup)
            if current and os.path.samestat(archive.stat, current[0].stat):  # It was rotated after it was opened.
                break
            archives.append(archive)
        yield LogBlocks(archives + current, len({suffix[1] for suffix in suffixes} - set(numbers)))
