"""The default store: a SQLite file for each config."""

import asyncio
import contextlib
import signal
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from callgate.config.model import Config
from callgate.errors import UserError
from callgate.policy import load_policy
from callgate.store import StoreUnavailableError, sqlite_database
from callgate.store.selection import StoreSelector, get_default_database_path
from callgate.store.sliding_window import Charge, to_units
from callgate.store.sqlite_store import SqliteStore
from tests.support.approvals.proxy import script_call
from tests.support.polling import wait_until
from tests.support.proxy import Proxy

pytestmark = pytest.mark.anyio

UNWRITABLE_DIRECTORY = "/dev/null/state"  # Not writable even by root.


def build_rate_limit_policy(limit):
    return f"version: 1\nrules:\n  - {{id: refunds, allow: refund, limit: {limit}}}\n"


async def test_database_file_is_created_on_first_write_with_owner_only_mode(tmp_path):
    store = SqliteStore(tmp_path / "stores/a.sqlite")
    assert (await store.get(["key"]), await store.list_members("group")) == ([None], [])
    assert list(tmp_path.iterdir()) == []
    await store.put("key", b"value", 60)
    assert sorted(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")) == [0o600] * 3 + [0o700]
    await store.aclose()


async def test_concurrent_stores_on_new_file_share_exact_total(tmp_path):
    stores = [SqliteStore(tmp_path / "a.sqlite") for _ in range(4)]
    results = await asyncio.gather(*(store.reserve_charge(Charge("key", 60, 3), 100) for store in stores * 20))
    assert results.count(True) == 33
    for store in stores:
        await store.aclose()


async def test_data_persists_across_restart_and_is_deleted_after_expiry(tmp_path):
    file = tmp_path / "a.sqlite"
    first = SqliteStore(file, lambda: 1000)
    await first.reserve_charge(Charge("key", 100), to_units(1))
    await first.put("key", b"value", 100)
    await first.lease_members("group", ["member"], 100)
    await first.aclose()
    second = SqliteStore(file, lambda: 1099)
    assert not await second.reserve_charge(Charge("key", 100), to_units(1))
    assert (await second.get(["key"]), await second.list_members("group")) == ([b"value"], ["member"])
    await second.aclose()
    third = SqliteStore(file, lambda: 1100)
    await third.delete("other")
    await third.aclose()
    with contextlib.closing(sqlite3.connect(file)) as db:
        assert [line for line in db.iterdump() if line.startswith("INSERT")] == []


async def test_store_recovers_from_locked_or_corrupt_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_database, "LOCK_SECONDS", 0.05)
    file = tmp_path / "a.sqlite"
    file.write_text("not a database" * 100)
    store = SqliteStore(file)
    with pytest.raises(StoreUnavailableError):
        await store.reserve_charge(Charge("key", 60), None)
    file.unlink()
    assert await store.reserve_charge(Charge("key", 60), None)
    with contextlib.closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailableError):
            await store.reserve_charge(Charge("key", 60), None)
    assert await store.reserve_charge(Charge("key", 60), to_units(2))
    assert (store.health.available, store.health.failure_count) == (True, 2)
    await store.aclose()


def test_database_path_is_unique_per_config(tmp_path, monkeypatch):
    def get_database_paths():
        configs = [get_default_database_path(Path(name), "/p.yaml") for name in ("/a.yaml", "/b.yaml")]
        return {
            *configs,
            *(get_default_database_path(None, policy) for policy in ("/p.yaml", "/q.yaml", "preset:assistant")),
        }

    original_paths = get_database_paths()
    monkeypatch.chdir(tmp_path)
    assert (len(original_paths), len(original_paths & get_database_paths())) == (5, 4)


@pytest.mark.parametrize(
    ("limit", "store", "starts"), [("5/hour", None, False), ("5/59 minutes", None, True), ("5/day", "memory", True)]
)
def test_long_rate_limit_requires_explicit_store_on_read_only_file_system(tmp_path, monkeypatch, limit, store, starts):
    monkeypatch.setenv("XDG_STATE_HOME", UNWRITABLE_DIRECTORY)
    (tmp_path / "p.yaml").write_text(build_rate_limit_policy(limit))
    policy = load_policy("p.yaml", cwd=tmp_path)
    with contextlib.nullcontext() if starts else pytest.raises(UserError, match="rule refunds must survive a restart"):
        StoreSelector(Config(store=store), None).check_policy(policy)


def test_reload_to_long_rate_limit_is_rejected_on_read_only_file_system(proxy_factory, provider):
    script_call(provider, "refund")
    proxy = proxy_factory(build_rate_limit_policy("1/minute"), env={"XDG_STATE_HOME": UNWRITABLE_DIRECTORY})
    proxy.policy_file.write_text(build_rate_limit_policy("5/day"))
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "must survive a restart" in proxy.read_stderr())
    assert [proxy.send_request(streamed=False).status_code for _ in range(2)] == [200, 403]


def test_counter_is_shared_between_processes_and_persists_after_crash(tmp_path, provider):
    script_call(provider, "refund")
    with (
        Proxy(tmp_path, provider, build_rate_limit_policy("5/day")) as first,
        Proxy(tmp_path, provider, build_rate_limit_policy("5/day")) as second,
    ):
        with ThreadPoolExecutor(20) as pool:
            statuses = list(
                pool.map(lambda proxy: proxy.send_request(streamed=False).status_code, [first, second] * 10)
            )
        assert sorted(statuses) == [200] * 5 + [403] * 15
        first.process.kill()
        second.process.kill()
    with Proxy(tmp_path, provider, build_rate_limit_policy("6/day")) as third:
        assert [third.send_request(streamed=False).status_code for _ in range(2)] == [200, 403]
