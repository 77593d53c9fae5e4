import asyncio
import random
from decimal import Decimal

import pytest
from structlog.testing import capture_logs

from callgate.store import StoreUnavailableError, open_store, valkey_store
from callgate.store.memory import MemoryStore
from callgate.store.sliding_window import Charge, to_units
from callgate.yamlfile import FileError
from tests.support.valkey_server import PASSWORD

pytestmark = pytest.mark.anyio


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


async def reserve_amount(store, key, max_total, seconds, amount=1):
    """Returns the charge, or None if the store rejected it."""
    charge = Charge(key, seconds, to_units(Decimal(amount)))
    return charge if await store.reserve_charge(charge, to_units(Decimal(max_total))) else None


async def test_concurrent_decimal_charges_sum_exactly(store):
    charges = await asyncio.gather(*(reserve_amount(store, "key", "3", 60, "0.1") for _ in range(50)))
    assert charges.count(None) == 20
    assert await reserve_amount(store, "key", "3", 60, "1e-400") is None
    assert await reserve_amount(store, "key", "3", 60, "0")


async def test_total_is_exact_after_random_charges_and_refunds(store):
    rng = random.Random(1)
    max_total = to_units(10**30)
    taken = []
    for _ in range(150):
        if taken and rng.random() < 0.4:
            charge = taken.pop(rng.randrange(len(taken)))
            await store.refund_charge(charge)
            await store.refund_charge(charge)
        else:
            taken.append(Charge("key", 60, rng.choice([to_units(1), rng.randrange(10 ** rng.randrange(1, 45))])))
            assert await store.reserve_charge(taken[-1], max_total)
    remaining_units = max_total - sum(charge.units for charge in taken)
    assert not await store.reserve_charge(Charge("key", 60, remaining_units + 1), max_total)
    assert await store.reserve_charge(Charge("key", 60, remaining_units), max_total)


async def test_charges_older_than_window_are_not_counted(store):
    await reserve_amount(store, "key", 10, 60, "7.5")
    await asyncio.sleep(0.05)
    assert await reserve_amount(store, "key", 10, 60, 3) is None
    assert await reserve_amount(store, "key", 10, 0.04, 10)


async def test_concurrent_reservations_do_not_exceed_limit(store):
    charges = await asyncio.gather(*(reserve_amount(store, "rule/ann", 20, 60) for _ in range(100)))
    assert len(set(charges) - {None}) == 20
    assert charges.count(None) == 80
    assert await reserve_amount(store, "rule/bob\ud800", 20, 60)


async def test_refund_is_idempotent(store):
    ticket = await reserve_amount(store, "key", 2, 60)
    await reserve_amount(store, "key", 2, 60)
    await store.refund_charge(ticket)
    await store.refund_charge(ticket)
    await store.refund_charge(Charge("other", 60))
    assert await reserve_amount(store, "key", 2, 60)
    assert await reserve_amount(store, "key", 2, 60) is None


async def test_charges_values_and_leases_expire_after_ttl(store):
    await reserve_amount(store, "key", 2, 60)
    await store.put("short", b"value", 0.02)
    await store.put("long", b"value", 60)
    await store.lease_members("group", ["alive"], 60)
    await store.lease_members("group", ["dead"], 0.02)
    await asyncio.sleep(0.05)
    assert await reserve_amount(store, "key", 1, 60) is None
    assert await reserve_amount(store, "key", 1, 0.02)
    assert await store.get(["short", "long"]) == [None, b"value"]
    assert await store.list_members("group") == ["alive"]
    assert await store.lease_members("group", ["alive", "dead"], 60) == ["dead"]


@pytest.mark.parametrize("current", [None, b"", b"=", b"\xff\0"])
@pytest.mark.parametrize("value", [None, b"", b"new"])
async def test_compare_and_set_writes_only_if_key_holds_expected_value(store, current, value):
    assert await store.compare_and_set("key", None, current, 60)
    for expected in {None, b"", b"=", b"\xff"} - {current}:
        assert not await store.compare_and_set("key", expected, b"wrong", 60)
    assert await store.compare_and_set("key", current, value, 60)
    assert await store.get(["key"]) == [value]


async def test_concurrent_compare_and_set_succeeds_once_and_sets_ttl(store):
    await store.put("key", b"pending", 60)
    results = await asyncio.gather(*(store.compare_and_set("key", b"pending", b"done", 0.02) for _ in range(20)))
    assert results.count(True) == 1
    await asyncio.sleep(0.05)
    assert await store.compare_and_set("key", None, b"new", 60)


async def test_removed_member_is_not_listed(store):
    await store.lease_members("group", ["stays", "leaves"], 60)
    await store.remove_member("group", "leaves")
    assert await store.list_members("group") == ["stays"]


async def test_sliding_window_does_not_count_rejected_charges():
    store = MemoryStore(clock := FakeClock())
    granted = {}
    for clock.now in (0, 50, 59, 60, 61, 109, 110):
        granted[clock.now] = bool(await reserve_amount(store, "key", 2, 60))
    assert granted == {0: True, 50: True, 59: False, 60: True, 61: False, 109: False, 110: True}


async def test_full_memory_store_rejects_new_keys_without_evicting_counters():
    store = MemoryStore(clock := FakeClock(), capacity=2)
    await reserve_amount(store, "a", 1, 60)
    await reserve_amount(store, "b", 1, 60)
    with pytest.raises(StoreUnavailableError):
        await reserve_amount(store, "c", 1, 60)
    assert await reserve_amount(store, "a", 1, 60) is None
    clock.now = 61
    assert await reserve_amount(store, "c", 1, 60)


async def test_store_recovers_when_server_starts_after_proxy(server):
    server.stop_process()
    with capture_logs() as lines:
        store = open_store(server.url)
        for _ in range(3):
            with pytest.raises(StoreUnavailableError) as raised:
                await reserve_amount(store, "key", 1, 60)
        await store.refund_charge(Charge("key", 60))
        assert (store.health.available, store.health.failure_count) == (False, 4)
        server.start_process()
        assert await reserve_amount(store, "key", 1, 60)
        assert store.health.available
    await store.aclose()
    assert [line["log_level"] for line in lines] == ["error", "info"]
    assert PASSWORD not in f"{lines} {raised.value}"


async def test_server_restart_between_operations_causes_no_error(server):
    store = open_store(server.url)
    assert await reserve_amount(store, "key", 5, 60)
    server.stop_process()
    server.start_process()
    await asyncio.sleep(0.01)
    assert await reserve_amount(store, "key", 5, 60)
    await store.aclose()


async def test_responses_after_timeout_are_not_delivered_to_later_operations(server, monkeypatch):
    store = open_store(server.url)
    await store.put("mine", b"value", 60)
    with server.suspend_process(), monkeypatch.context() as patch:
        patch.setattr(valkey_store, "TIMEOUT", 0.1)
        results = await asyncio.gather(
            *(reserve_amount(store, "key", 99, 60) for _ in range(50)), return_exceptions=True
        )
    assert {type(result) for result in results} == {StoreUnavailableError}
    assert await asyncio.gather(*(store.get(["mine"]) for _ in range(50))) == [[b"value"]] * 50
    await store.aclose()


async def test_server_keys_have_ttl_and_contain_no_user_name(server):
    store = open_store(server.url)
    await reserve_amount(store, "rule/ann@example.com", 1, 60)
    await reserve_amount(store, "rule/ann@example.com", 9, 60, "2.5")
    await store.lease_members("group", ["member"], 60)
    await store.put("key", b"value", 60)
    await store.aclose()
    keys = server.client.keys()
    assert [0 < server.client.ttl(key) <= 60 for key in keys] == [True] * 4
    assert all(key.startswith(b"callgate:") and b"ann" not in key for key in keys)


@pytest.mark.parametrize(
    "url", ["", "memroy", "http://:hunter2@127.0.0.1", "redis://:hunter2/x@127.0.0.1", "redis://127.0.0.1?hunter2=1"]
)
def test_invalid_url_error_omits_password(url):
    with pytest.raises(FileError, match="store: expected") as raised:
        open_store(url)
    assert "hunter2" not in str(raised.value)
