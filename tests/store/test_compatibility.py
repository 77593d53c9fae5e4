"""The files in data/ were dumped from stores that release 0.2.0 wrote. Valkey scores are relative to the dump."""

import json
import sqlite3
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from callgate.store import open_store
from callgate.store.sliding_window import UNITS_PER_ONE, Charge
from callgate.store.sqlite_store import SqliteStore

pytestmark = pytest.mark.anyio
DATA_DIRECTORY = Path(__file__).with_name("data")


async def assert_data_is_intact(store):
    async with aclosing(store):
        assert await store.get(["key"]) == [b"value"]
        assert await store.list_members("group") == ["member"]
        assert not await store.reserve_charge(
            Charge("5:reads:user:ann", 3600, UNITS_PER_ONE // 2 + 1), 4 * UNITS_PER_ONE
        )
        assert await store.reserve_charge(Charge("5:reads:user:ann", 3600, UNITS_PER_ONE // 2), 4 * UNITS_PER_ONE)
        await store.publish_message("channel", b"message")


async def test_format_1_sqlite_file_keeps_counters_values_and_groups(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        connection.executescript((DATA_DIRECTORY / "format_1.sql").read_text())
    await assert_data_is_intact(SqliteStore(tmp_path / "store.sqlite", lambda: 1001))


async def test_format_1_valkey_keys_keep_counters_values_and_groups(server):
    now_ms = server.client.time()[0] * 1000
    for key, value in json.loads((DATA_DIRECTORY / "format_1.json").read_text()).items():
        if isinstance(value, str):
            server.client.set(key, value)
        else:
            server.client.zadd(key, {member: now_ms + float(offset_ms) for member, offset_ms in value.items()})
    await assert_data_is_intact(open_store(server.url))
