import asyncio
from contextlib import aclosing

import pytest

from callgate.store import open_store, valkey_store
from callgate.store.sqlite_store import MESSAGE_TTL_SECONDS, SqliteStore

pytestmark = pytest.mark.anyio


class Subscriber:
    def __init__(self, store, channel="channel"):
        self.queue = asyncio.Queue()
        store.add_subscriber(channel, self.queue.put_nowait)

    async def receive_next(self):
        return await asyncio.wait_for(self.queue.get(), 10)

    async def receive_published(self, publisher):
        """Publishes until the subscription is established and delivers the message."""
        async with asyncio.timeout(20):
            while True:
                await publisher.publish_message("channel", b"probe")
                await asyncio.sleep(0.05)
                if b"probe" in [self.queue.get_nowait() for _ in range(self.queue.qsize())]:
                    return


async def test_subscriber_receives_only_its_channel_in_order(store):
    subscriber = Subscriber(store)
    await subscriber.receive_published(store)
    for channel, message in [("channel", b"\0\xff"), ("other", b"other"), ("channel", b"")]:
        await store.publish_message(channel, message)
    while (first := await subscriber.receive_next()) == b"probe":
        pass
    assert [first, await subscriber.receive_next()] == [b"\0\xff", b""]


async def test_sqlite_subscriber_receives_from_other_connection_and_detects_expired_messages(tmp_path):
    path, now = tmp_path / "store.sqlite", 0
    async with aclosing(SqliteStore(path)) as store, aclosing(SqliteStore(path, lambda: now)) as publisher:
        subscriber = Subscriber(store)
        assert await subscriber.receive_next() is None
        assert not path.exists()
        await publisher.publish_message("channel", b"first")
        assert await subscriber.receive_next() == b"first"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store._database, "_read_if_exists", lambda _: None)
            await publisher.publish_message("channel", b"lost")
            now += 2 * MESSAGE_TTL_SECONDS
            await publisher.delete("key")
        assert await subscriber.receive_next() is None


async def test_valkey_subscriber_is_told_of_gap_and_resubscribes_after_restart(server):
    async with aclosing(open_store(server.url)) as store, aclosing(open_store(server.url)) as publisher:
        subscriber = Subscriber(store)
        assert await subscriber.receive_next() is None
        server.stop_process()
        server.start_process()
        assert await subscriber.receive_next() is None
        await subscriber.receive_published(publisher)


async def test_valkey_subscriber_detects_unresponsive_server(server, monkeypatch):
    monkeypatch.setattr(valkey_store, "PING_INTERVAL_SECONDS", 0.02)
    async with aclosing(open_store(server.url)) as store:
        subscriber = Subscriber(store)
        assert await subscriber.receive_next() is None
        await asyncio.sleep(0.1)
        assert subscriber.queue.empty()
        with server.suspend_process():
            assert await subscriber.receive_next() is None


async def test_valkey_databases_do_not_share_messages(server):
    async with aclosing(open_store(server.url)) as store, aclosing(open_store(server.url[:-1] + "1")) as other:
        subscriber = Subscriber(store)
        assert await subscriber.receive_next() is None
        await other.publish_message("channel", b"database 1")
        await store.publish_message("channel", b"database 0")
        assert await subscriber.receive_next() == b"database 0"
