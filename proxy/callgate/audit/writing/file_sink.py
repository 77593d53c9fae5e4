"""A file sink with an exclusive lock, resumption across restarts and size-based rotation."""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from callgate.audit.writing.resume import FileTail, read_file_tail
from callgate.audit.writing.serializer import RecordSerializer
from callgate.audit.writing.sinks import Sink
from callgate.config.audit import Audit

if TYPE_CHECKING:
    from callgate.audit.integrity.signing import Signer

FILE_CHECK_INTERVAL_SECONDS = 1  # The interval between checks for an external move or truncation of the file.


class FileSink(Sink):
    def __init__(self, path: Path, recorder: RecordSerializer, signer: Signer | None, settings: Audit) -> None:
        """Raises BlockingIOError if another process is writing this log."""
        super().__init__(str(path), _open_locked(path), recorder, signer, settings.checkpoint)
        self._path = path
        self._settings = settings
        self._size = os.fstat(self._fd).st_size
        self._next_check_at = 0.0
        self._has_records = False
        try:
            self._resume_chain(signer)
        except OSError:
            self.close()
            raise

    def _resume_chain(self, signer: Signer | None) -> None:
        current_tail = read_file_tail(self._fd)
        end = current_tail if current_tail.chain else self._read_last_archive_tail()
        if end.chain and signer and not signer.has_signed(end.checkpoint):
            # Resuming would sign lines that this key never authenticated.
            structlog.get_logger().warning("this key did not sign the audit log; beginning a new one", file=self.name)
            if current_tail.chain:
                self._archive_file()
                self._reopen_file()
                return
        elif end.chain:
            self._chain = end.chain
        if current_tail.lacks_newline:
            self._pending = b"\n"
        if self._chain.tree.size and not current_tail.chain:
            self.add_checkpoint("rotation")
        if torn_bytes := current_tail.torn_bytes:
            structlog.get_logger().warning("the audit log ends in a torn line", file=self.name, bytes=torn_bytes)
            record = self._recorder.create_system_record("torn_line", bytes=torn_bytes)
            self.add_records([self._recorder.serialize_body(record)])
        self._has_records = current_tail.chain is not None

    def _read_last_archive_tail(self) -> FileTail:
        """Returns the tail state of the newest archive, where the chain ends after a kill during rotation."""
        if not (numbers := self._list_archive_numbers()):
            return FileTail()
        with contextlib.suppress(FileNotFoundError), self._get_archive_path(max(numbers)).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Fails if another process is rotating the log.
            return read_file_tail(file.fileno())
        return FileTail()

    def prepare_write(self) -> None:
        if self._pending:
            self.flush()
        full = self._size >= self._settings.rotate and self._has_records
        if full or time.monotonic() >= self._next_check_at:
            if self._is_moved_or_truncated():
                self._reopen_file()
            elif full:
                self._archive_file()
                self._reopen_file()
            self._next_check_at = time.monotonic() + FILE_CHECK_INTERVAL_SECONDS
        self._has_records = True

    def flush(self) -> None:
        try:
            size = len(self._pending)
            super().flush()
            self._size += size
            if self._settings.fsync:
                os.fsync(self._fd)
        except OSError:
            if self._is_moved_or_truncated():  # A deleted file's disk space is freed only when its descriptor closes.
                self._reopen_file()
            raise

    def _is_moved_or_truncated(self) -> bool:
        return not _is_same_file(self._fd, self._path) or os.fstat(self._fd).st_size < self._size

    def _archive_file(self) -> None:
        self._path.rename(self._get_archive_path(max(self._list_archive_numbers(), default=0) + 1))

    def _reopen_file(self) -> None:
        if not _is_same_file(self._fd, self._path):
            old = self._fd
            self._fd = _open_locked(self._path)
            os.close(old)
        self._size = os.fstat(self._fd).st_size
        self._pending = self._pending[self._pending.rfind(b"\n", 0, self._written_bytes) + 1 :]
        self._written_bytes = 0
        if self._chain.tree.size:
            self.add_checkpoint("rotation")

    def _get_archive_path(self, number: int) -> Path:
        return self._path.with_name(f"{self._path.name}.{number:06}")

    def _list_archive_numbers(self) -> list[int]:
        """Returns the numbers of all archives, including compressed ones, so that no number is reused."""
        start = self._path.name + "."
        names = (file.name for file in self._path.parent.iterdir() if file.name.startswith(start))
        numbers = (name.removeprefix(start).partition(".")[0] for name in names)
        return [int(number) for number in numbers if number.isdecimal()]


def _open_locked(path: Path) -> int:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        cleanup.callback(os.close, fd)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not _is_same_file(fd, path):
            raise BlockingIOError  # Another process rotated the file between `open` and `flock`.
        if os.fstat(fd).st_size == 0:
            _sync_directory(path.parent)
        cleanup.pop_all()
    return fd


def _is_same_file(fd: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), path.stat())
    except FileNotFoundError:
        return False


def _sync_directory(directory: Path) -> None:
    """Makes a new file's directory entry durable, where the file system supports it."""
    with contextlib.suppress(OSError):
        fd = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
