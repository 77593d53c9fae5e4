"""The store backed by a SQLite file. It uses the wall clock, because a monotonic clock resets at boot."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection

from callgate.store.health import StoreHealth, StoreUnavailableError
from callgate.store.sliding_window import Charge
from callgate.store.sqlite_database import Database
from callgate.store.subscriptions import Subscriber, Subscriptions

SWEEP_INTERVAL_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.2  # The maximum delay of a message from another process.
MESSAGE_TTL_SECONDS = 60

# `units` and `total` are TEXT because they exceed 64 bits. `total` is cached to avoid summing the charges.
SCHEMA = """
PRAGMA foreign_keys = ON;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, total TEXT NOT NULL, expires_at REAL NOT NULL);
CREATE TABLE IF NOT EXISTS charges (
    ticket TEXT PRIMARY KEY,
    counter TEXT NOT NULL REFERENCES counters ON DELETE CASCADE,
    charged_at REAL NOT NULL,
    units TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL NOT NULL);
CREATE TABLE IF NOT EXISTS leases (name TEXT, member TEXT, expires_at REAL NOT NULL, PRIMARY KEY (name, member));
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, body BLOB NOT NULL, expires_at REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS charges_by_age ON charges (counter, charged_at);
CREATE INDEX IF NOT EXISTS counters_by_expiry ON counters (expires_at);
CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires_at);
COMMIT;
"""
SWEPT_TABLES = ("counters", "entries", "leases", "messages")


class SqliteStore:
    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.health = StoreHealth()
        self._database = Database(path, SCHEMA, self.health)
        self._clock = clock
        self._next_sweep = 0.0
        self._subscriptions = Subscriptions(self._receive_messages)
        self._published = asyncio.Event()

    async def reserve_charge(self, charge: Charge, max_units: int | None) -> bool:
        return await self._run_transaction(lambda db, now: _insert_charge(db, now, charge, max_units))

    async def refund_charge(self, charge: Charge) -> None:
        with contextlib.suppress(StoreUnavailableError):
            await self._run_transaction(lambda db, _: _delete_charge(db, charge))

    async def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        await self._run_transaction(lambda db, now: _write_value(db, key, value, now + ttl_seconds))

    async def compare_and_set(self, key: str, expected: bytes | None, value: bytes | None, ttl_seconds: float) -> bool:
        def swap_value(db: Connection, now: float) -> bool:
            if _select_value(db, now, key) != expected:
                return False
            _write_value(db, key, value, now + ttl_seconds)
            return True

        return await self._run_transaction(swap_value)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        query = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?)) AND expires_at > ?"
        key_list = json.dumps(list(keys))
        values = await self._database.run_query(lambda db: dict(db.execute(query, (key_list, self._clock()))))
        return [(values or {}).get(key) for key in keys]

    async def delete(self, *keys: str) -> None:
        rows = [(key,) for key in keys]
        await self._run_transaction(lambda db, _: db.executemany("DELETE FROM entries WHERE key = ?", rows).rowcount)

    async def lease_members(self, group: str, members: Collection[str], ttl_seconds: float) -> list[str]:
        renewed = list(members)  # A copy, since the caller may mutate `members` before the worker runs.

        def apply_change(db: Connection, now: float) -> list[str]:
            statement = (
                "UPDATE leases SET expires_at = ? WHERE name = ? AND member IN (SELECT value FROM json_each(?)) "
                "AND expires_at > ? RETURNING member"
            )
            current = set(db.execute(statement, (now + ttl_seconds, group, json.dumps(renewed), now)))
            added = [member for member in renewed if (member,) not in current]
            db.executemany("REPLACE INTO leases VALUES (?, ?, ?)", [(group, each, now + ttl_seconds) for each in added])
            return added

        return await self._run_transaction(apply_change)

    async def remove_member(self, group: str, member: str) -> None:
        statement = "DELETE FROM leases WHERE name = ? AND member = ?"
        await self._run_transaction(lambda db, _: db.execute(statement, (group, member)).rowcount)

    async def list_members(self, group: str) -> list[str]:
        return await self._database.run_query(lambda db: _select_members(db, self._clock(), group)) or []

    async def publish_message(self, channel: str, message: bytes) -> None:
        row = (channel, message, self._clock() + MESSAGE_TTL_SECONDS)
        await self._run_transaction(
            lambda db, _: db.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", row).rowcount
        )
        self._published.set()

    def add_subscriber(self, channel: str, callback: Subscriber) -> None:
        self._subscriptions.add(channel, callback)

    async def aclose(self) -> None:
        await self._subscriptions.aclose()
        await self._database.aclose()

    async def _receive_messages(self) -> None:
        last_id = await self._database.run_background_query(_select_last_message_id) or 0
        self._subscriptions.report_gap()
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._published.wait(), POLL_INTERVAL_SECONDS)
            self._published.clear()
            selected = await self._database.run_background_query(partial(_select_messages, last_id))
            newest_id, messages = selected or (last_id, [])
            for channel, message in messages:
                self._subscriptions.dispatch_message(channel, message)
            if len(messages) != newest_id - last_id:  # Some expired unread, as when this process was suspended.
                self._subscriptions.report_gap()
            last_id = newest_id

    async def _run_transaction[Result](self, apply_change: Callable[[Connection, float], Result]) -> Result:
        def sweep_and_apply_change(db: Connection) -> Result:
            now = self._clock()
            if now >= self._next_sweep:
                self._next_sweep = now + SWEEP_INTERVAL_SECONDS
                for table in SWEPT_TABLES:
                    db.execute(f"DELETE FROM {table} WHERE expires_at <= ?", (now,))
            return apply_change(db, now)

        return await self._database.run_transaction(sweep_and_apply_change)


def _insert_charge(db: Connection, now: float, charge: Charge, max_units: int | None) -> bool:
    expiry_parameters = (charge.counter_key, now - charge.window_seconds)
    expired = db.execute("SELECT units FROM charges WHERE counter = ? AND charged_at <= ?", expiry_parameters)
    total = _add_to_total(db, charge.counter_key, -sum(int(units) for (units,) in expired))
    db.execute("DELETE FROM charges WHERE counter = ? AND charged_at <= ?", expiry_parameters)
    if max_units is not None and total + charge.units > max_units:
        return False
    db.execute(
        "INSERT INTO counters VALUES (?, ?, ?) "
        "ON CONFLICT (name) DO UPDATE SET total = excluded.total, expires_at = excluded.expires_at",
        (charge.counter_key, str(total + charge.units), now + charge.window_seconds),
    )
    db.execute("INSERT INTO charges VALUES (?, ?, ?, ?)", (charge.id, charge.counter_key, now, str(charge.units)))
    return True


def _delete_charge(db: Connection, charge: Charge) -> None:
    if db.execute("DELETE FROM charges WHERE ticket = ?", (charge.id,)).rowcount:
        _add_to_total(db, charge.counter_key, -charge.units)


def _add_to_total(db: Connection, counter: str, units: int) -> int:
    row = db.execute("SELECT total FROM counters WHERE name = ?", (counter,)).fetchone()
    total = (int(row[0]) if row else 0) + units
    if units:
        db.execute("UPDATE counters SET total = ? WHERE name = ?", (str(total), counter))
    return total


def _write_value(db: Connection, key: str, value: bytes | None, expires_at: float) -> None:
    if value is None:
        db.execute("DELETE FROM entries WHERE key = ?", (key,))
    else:
        db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, value, expires_at))


def _select_value(db: Connection, now: float, key: str) -> bytes | None:
    row = db.execute("SELECT value FROM entries WHERE key = ? AND expires_at > ?", (key, now)).fetchone()
    return row[0] if row else None


def _select_last_message_id(db: Connection) -> int:
    row = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'messages'").fetchone()
    return row[0] if row else 0


def _select_messages(after_id: int, db: Connection) -> tuple[int, list[tuple[str, bytes]]]:
    """Returns the newest message id, and the channel and body of each message after `after_id`."""
    newest_id = _select_last_message_id(db)
    rows = db.execute("SELECT channel, body FROM messages WHERE id > ? AND id <= ? ORDER BY id", (after_id, newest_id))
    return newest_id, rows.fetchall()


def _select_members(db: Connection, now: float, group: str) -> list[str]:
    rows = db.execute("SELECT member FROM leases WHERE name = ? AND expires_at > ?", (group, now))
    return [member for (member,) in rows]
