from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from callgate.authorization.rate_limits import Reservations
from callgate.calls import Identity
from callgate.demo.mock_responses import Turn
from callgate.policy import Quota
from tests.support.proxy import Proxy

pytestmark = pytest.mark.anyio

ANN = Identity("ann")


def build_quotas(amount, key=None):
    return [Quota("daily", Decimal(100), 60, None if amount is None else Decimal(amount), key)]


async def is_within_limit(store, amount, caller=ANN, key=None):
    return not await Reservations(store, caller).reserve_quotas(build_quotas(amount, key))


async def test_counter_is_keyed_by_caller_or_by_expression(store):
    assert await is_within_limit(store, 100)
    assert await is_within_limit(store, 100, Identity("bob"))
    assert await is_within_limit(store, 100, None)
    assert await is_within_limit(store, 100, key="ann")
    assert not await is_within_limit(store, "0.01")
    assert not await is_within_limit(store, "0.01", Identity("bob"), key="ann")


async def test_unknown_or_huge_amount_exceeds_limit(store):
    assert not await is_within_limit(store, None)
    assert not await is_within_limit(store, "1e999999")


async def test_refund_removes_only_its_own_charges(store):
    reservations = Reservations(store, ANN)
    await reservations.reserve_quotas(build_quotas(60))
    reservations = Reservations(store, ANN)
    await reservations.reserve_quotas(build_quotas(30))
    assert await reservations.reserve_quotas(build_quotas(30)) == {"daily"}
    await reservations.refund_all()
    assert not await is_within_limit(store, "40.01")
    assert await is_within_limit(store, 40)


async def test_force_reserve_counts_charge_above_limit(store):
    reservations = Reservations(store, ANN)
    assert await reservations.reserve_quotas(build_quotas(150)) == {"daily"}
    await reservations.force_reserve()
    assert not await is_within_limit(store, 1)
    await reservations.refund_all()
    assert await is_within_limit(store, 100)


@pytest.mark.parametrize("kept_in", ["file", "server"])
def test_a_decimal_total_is_exact_across_processes(request, tmp_path, provider, kept_in):
    limit = {"sum": "args.amount", "at_most": 0.7, "per": "day", "by": "args.customer"}
    policy = {"version": 1, "rules": [{"id": "daily", "allow": "refund", "limit": limit}]}
    config = {"store": request.getfixturevalue("server").url} if kept_in == "server" else {}
    provider.set_script(Turn("", [("refund", {"customer": "c1", "amount": 0.1})]))
    with (
        Proxy(tmp_path, provider, policy, **config) as first,
        Proxy(tmp_path, provider, policy, **config) as second,
        ThreadPoolExecutor(20) as pool,
    ):
        statuses = list(pool.map(lambda proxy: proxy.send_request(streamed=False).status_code, [first, second] * 10))
    assert sorted(statuses) == [200] * 7 + [403] * 13
