"""TLS, eviction, failover and cluster routing, against real servers."""

import asyncio
import contextlib
from contextlib import aclosing

import pytest
import trustme
from structlog.testing import capture_logs
from valkey.crc import key_slot

from callgate.store import StoreUnavailableError, open_store
from callgate.store.sliding_window import Charge
from tests.support.polling import wait_until
from tests.support.valkey_server import PASSWORD, find_free_port, run_cluster, run_server

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("certificate_host", "query", "is_accepted"),
    [
        ("127.0.0.1", "", True),
        ("other.example", "", False),
        ("other.example", "&ssl_check_hostname=false", True),
        ("other.example", "&ssl_cert_reqs=none", True),
    ],
)
async def test_tls_certificate_must_match_host_by_default(tmp_path, certificate_host, query, is_accepted):
    authority, ca_file, pem_file, port = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem", find_free_port()
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert(certificate_host).private_key_and_cert_chain_pem.write_to_path(pem_file)
    options = ["--tls-port", port, "--tls-cert-file", pem_file, "--tls-key-file", pem_file, "--tls-auth-clients", "no"]
    with run_server(tmp_path, *options), capture_logs() as logs:
        async with aclosing(
            open_store(f"valkeys://:{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs={ca_file}{query}")
        ) as store:
            with contextlib.nullcontext() if is_accepted else pytest.raises(StoreUnavailableError):
                assert await store.reserve_charge(Charge("key", 60), None)
    assert ("TLS certificate verification failed" in str(logs)) != is_accepted


@pytest.mark.parametrize("policy", ["volatile-lru", "volatile-ttl", "allkeys-lfu", "allkeys-random"])
async def test_store_fails_closed_after_eviction_until_policy_is_noeviction(server, policy):
    server.client.config_set("maxmemory-policy", policy)
    async with aclosing(open_store(server.url)) as store:
        assert await store.reserve_charge(Charge("key", 60, 1), 1)
        await store.put("revocation", b"value", 60)
        server.client.config_set("maxmemory", 1)
        wait_until(lambda: server.client.dbsize() == 0)
        server.client.config_set("maxmemory", "100mb")
        with capture_logs() as logs:
            with pytest.raises(StoreUnavailableError):
                await store.reserve_charge(Charge("key", 60, 1), 1)
            with pytest.raises(StoreUnavailableError):
                await store.get(["revocation"])
        assert "maxmemory-policy" in logs[0]["cause"]
        server.client.config_set("maxmemory-policy", "noeviction")
        assert await store.reserve_charge(Charge("other", 60, 1), 1)


async def test_store_fails_closed_if_acl_denies_info(server):
    server.client.execute_command("ACL", "SETUSER", "default", "-info")
    async with aclosing(open_store(server.url)) as store:
        with capture_logs() as logs, pytest.raises(StoreUnavailableError):
            await store.reserve_charge(Charge("key", 60), None)
    assert "INFO" in logs[0]["cause"]


async def test_store_reconnects_to_new_primary_after_failover(server, tmp_path):
    async def copy_stream(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward_connection(reader, writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", primary.port)
        await asyncio.gather(copy_stream(reader, server_writer), copy_stream(server_reader, writer))

    primary, port = server, find_free_port()
    with run_server(tmp_path / "new") as new_primary:
        async with (
            await asyncio.start_server(forward_connection, "127.0.0.1", port),
            aclosing(open_store(f"valkey://:{PASSWORD}@127.0.0.1:{port}")) as store,
        ):
            assert all(await asyncio.gather(*(store.reserve_charge(Charge("old", 60), None) for _ in range(20))))
            server.client.replicaof("127.0.0.1", new_primary.port)
            primary = new_primary
            assert all(await asyncio.gather(*(store.reserve_charge(Charge("new", 60), None) for _ in range(5))))
        assert new_primary.client.zcard("callgate:" + Charge("new", 60).counter_key) == 5


async def test_cluster_clients_of_different_nodes_share_keys_and_messages(cluster):
    keys = [f"key:{index}" for index in range(30)]
    async with aclosing(open_store(cluster[0].url)) as first, aclosing(open_store(cluster[1].url)) as second:
        messages = asyncio.Queue()
        second.add_subscriber("channel", messages.put_nowait)
        assert await asyncio.wait_for(messages.get(), 10) is None
        await first.publish_message("channel", b"message")
        assert await asyncio.wait_for(messages.get(), 10) == b"message"
        for key in keys:
            await first.put(key, key.encode(), 60)
        assert all(node.client.dbsize() for node in cluster)
        assert await second.get(keys) == [key.encode() for key in keys]
        await second.delete(*keys)
        assert await first.get(keys) == [None] * len(keys)


async def test_cluster_store_survives_slot_migration_and_loss_of_url_node(tmp_path):
    def set_slot(node, *arguments):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, *arguments)

    slot = key_slot(b"callgate:{b}")
    counter = next(str(n) for n in range(99) if key_slot(f"callgate:{Charge(str(n), 60).counter_key}".encode()) < slot)
    with run_cluster(tmp_path, has_replica=True) as (source, target, other, replica):
        async with aclosing(open_store(source.url)) as store:
            assert await store.reserve_charge(Charge(counter, 60, 2), 3)
            set_slot(target, "IMPORTING", source.id)
            set_slot(source, "MIGRATING", target.id)
            assert await store.compare_and_set("{b}", None, b"value", 60)
            assert (target.client.dbsize(), await store.get(["{b}"])) == (1, [b"value"])
            for node in (target, source, other):
                set_slot(node, "NODE", target.id)
            assert await store.get(["{b}"]) == [b"value"]

            wait_until(lambda: replica.client.dbsize() == 1)
            source.stop_process()
            replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
            async with asyncio.timeout(20):
                while True:
                    with contextlib.suppress(StoreUnavailableError):
                        assert not await store.reserve_charge(Charge(counter, 60, 2), 3)
                        break
                    await asyncio.sleep(0.05)
