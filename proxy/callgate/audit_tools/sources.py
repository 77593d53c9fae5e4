"""Reads raw lines from files, gzip files and standard input, optionally following appends."""

import codecs
import contextlib
import gzip
import io
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from callgate.yamlfile import FileError

STDIN = Path("-")
MAX_LINE_BYTES = 512 * 2**20  # Exceeds the default request size limit, even if every byte is escaped.
LINE_TOO_LONG_MESSAGE = "the line is too long to be an audit record"
POLL_SECONDS = 0.2
GZIP = b"\x1f\x8b"

ProgressCallback = Callable[[int], None]
"""A callback that receives the number of bytes read since its last call."""


class RawLine(NamedTuple):
    file: str
    number: int
    text: bytes


def read_raw_lines(path: Path, progress: ProgressCallback | None = None) -> Iterator[RawLine]:
    name = "stdin" if path == STDIN else str(path)
    with translate_io_errors(name), _open_input(path) as file:
        if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise FileError(f"{name}: saved as UTF-16, as by PowerShell's `>`; convert it to UTF-8")
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP) else file
        number = 0
        reported = 0
        while text := stream.readline(MAX_LINE_BYTES):
            number += 1
            if len(text) == MAX_LINE_BYTES:
                raise FileError(f"{name}:{number}: {LINE_TOO_LONG_MESSAGE}")
            yield RawLine(name, number, text)
            if progress and number % 2048 == 0 and file.seekable():
                progress(file.tell() - reported)
                reported = file.tell()


def follow_files(paths: Sequence[Path]) -> Iterator[RawLine]:
    """Yields lines as `tail -F` does. Pipes and gzip files are read to EOF first."""
    followers = []
    for path in paths:
        if path != STDIN and path.is_file() and path.suffix != ".gz":
            followers.append(_follow_file(path))
        else:
            yield from read_raw_lines(path)
    while followers:
        for file in followers:
            yield from iter(file.__next__, None)
        time.sleep(POLL_SECONDS)


def _follow_file(path: Path) -> Iterator[RawLine | None]:
    """Yields complete lines indefinitely, and None at each EOF."""
    current = path
    while True:
        with translate_io_errors(str(current)), _open_input(current) as file:
            number = 0
            text = b""
            successor = None
            while True:
                text += file.readline()
                if text.endswith(b"\n"):
                    number += 1
                    yield RawLine(str(current), number, text)
                    text = b""
                elif successor:  # The replaced file has been read to EOF.
                    break
                elif not (successor := _find_next_file(file, path)):
                    yield None
        current = successor


def _find_next_file(file: io.BufferedReader, path: Path) -> Path | None:
    """Returns the next file to read if `file` was rotated or truncated, otherwise None."""
    file_stat = os.fstat(file.fileno())
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(file_stat, path.stat()):
            return path if file_stat.st_size < file.tell() else None
        siblings = path.parent.iterdir()
        archives = sorted(each for each in siblings if each.stem == path.name and each.suffix[1:].isdigit())
        for archive, following in zip(archives, [*archives[1:], path], strict=False):
            if os.path.samestat(file_stat, archive.stat()):
                return following
        return path
    return None


def _open_input(path: Path) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False) if path == STDIN else io.FileIO(path), 2**16)


@contextlib.contextmanager
def translate_io_errors(name: str) -> Iterator[None]:
    try:
        yield
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise FileError(f"{name}: the gzip data is damaged or cut off") from None
    except OSError as error:
        raise FileError(f"{name}: {error.strerror}") from None
