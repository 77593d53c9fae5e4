"""A SQLite file that several processes may share. One worker thread runs all operations in FIFO order."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from callgate.store.health import StoreHealth
from callgate.store.operation_queue import OperationQueue

TIMEOUT = 5.0  # A response is buffered for the duration of the operation.
LOCK_SECONDS = 2.0  # The maximum wait for another process's transaction.
MAX_QUEUED_OPERATIONS = 32  # Queued on the worker thread, so that it does not idle while the event loop is busy.


class Database:
    """Raises every failure as StoreUnavailableError. The next operation retries the connection."""

    def __init__(self, path: Path, schema: str, health: StoreHealth) -> None:
        self._path = path
        self._schema = schema
        self._health = health
        self._queue = OperationQueue(health, MAX_QUEUED_OPERATIONS)
        self._executor = ThreadPoolExecutor(1, "store")
        self._connection: sqlite3.Connection | None = None

    async def run_query[Result](self, operation: Callable[[sqlite3.Connection], Result]) -> Result | None:
        """Returns the result of `operation`, or None if the file does not exist. Never creates the file."""
        return await self._run_in_worker(lambda: self._read_if_exists(operation))

    async def run_background_query[Result](self, query: Callable[[sqlite3.Connection], Result]) -> Result | None:
        """Runs `query` like `run_query`, but returns None on an error and does not affect the store's health."""
        with contextlib.suppress(sqlite3.Error, OSError):
            return await asyncio.wrap_future(self._executor.submit(self._read_if_exists, query))
        return None

    async def run_transaction[Result](self, operation: Callable[[sqlite3.Connection], Result]) -> Result:
        """Runs `operation` in one transaction that holds the write lock."""

        def execute_in_transaction() -> Result:
            with self._get_connection() as connection:
                connection.execute("BEGIN IMMEDIATE")
                return operation(connection)

        return await self._run_in_worker(execute_in_transaction)

    async def aclose(self) -> None:
        await asyncio.wait([asyncio.wrap_future(self._executor.submit(self._close_connection))], timeout=TIMEOUT)
        self._executor.shutdown(wait=False)

    async def _run_in_worker[Result](self, operation: Callable[[], Result]) -> Result:
        try:
            async with self._queue.acquire_slot(TIMEOUT):
                result = await asyncio.wrap_future(self._executor.submit(operation))
        except (sqlite3.Error, OSError) as error:
            raise self._health.record_failure(f"{self._path}: {str(error) or 'timed out'}") from None
        self._health.record_success()
        return result

    def _read_if_exists[Result](self, query: Callable[[sqlite3.Connection], Result]) -> Result | None:
        return query(self._get_connection()) if self._connection or self._path.exists() else None

    def _get_connection(self) -> sqlite3.Connection:
        if self._connection:
            return self._connection
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)  # The -wal and -shm files inherit this mode.
        with contextlib.ExitStack() as cleanup:
            connection = sqlite3.connect(self._path, timeout=LOCK_SECONDS, isolation_level=None)
            cleanup.callback(connection.close)
            _enable_write_ahead_log(connection)
            connection.executescript(self._schema)
            cleanup.pop_all()
        self._connection = connection
        return connection

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()


def _enable_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Enables WAL mode, in which readers do not block and a commit survives a process crash without an fsync."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        except sqlite3.OperationalError as error:
            # If two processes enable WAL concurrently, one gets SQLITE_BUSY regardless of the busy timeout.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
