"""Two proxy processes that share a real store."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.approvals.proxy import POLICY, SETTINGS, PendingCall, call_admin_api, list_pending_ids, script_call
from tests.support.polling import wait_until
from tests.support.valkey_server import PASSWORD, StoreServer


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = StoreServer(tmp_path_factory.mktemp("store"))
    server.start_process()
    yield server
    server.stop_process()


@pytest.fixture(scope="module")
def replicas(module_proxy_factory, shared):
    return [module_proxy_factory(POLICY, store=shared.url, **SETTINGS) for _ in range(2)]


@pytest.fixture(autouse=True)
def empty_store(shared):
    shared.client.flushall()


def get_call_status(proxy, tool):
    script_call(proxy.provider, tool)
    return proxy.send_request(streamed=False).status_code


def test_rate_limit_holds_across_concurrent_replicas(replicas, provider):
    script_call(provider, "refund")
    with ThreadPoolExecutor(40) as pool:
        statuses = list(pool.map(lambda proxy: proxy.send_request(streamed=False).status_code, replicas * 20))
    assert sorted(statuses) == [200] * 5 + [403] * 35


def test_request_is_resolved_once_from_any_replica(replicas):
    first, second = replicas
    pending_call = PendingCall(first)
    assert list_pending_ids(second) == [pending_call.id]
    assert call_admin_api(second, f"approvals/{pending_call.id}/approve", {"approver": "ann"}).status_code == 200
    assert pending_call.outcome == (True, True, "ann")
    assert call_admin_api(first, f"approvals/{pending_call.id}/deny", {"approver": "bob"}).status_code == 409


def test_forged_store_record_approves_no_call(replicas, shared):
    first, second = replicas
    pending_call = PendingCall(first)
    assert b"git push" not in shared.client.get(f"callgate:question:{pending_call.id}")
    earlier = PendingCall(first)
    call_admin_api(second, f"approvals/{earlier.id}/approve", {"approver": "ann"})
    genuine = shared.client.get(f"callgate:resolution:{earlier.id}")
    for forged in (genuine, json.dumps({"approved": True, "approver": "mallory"})):
        shared.client.set(f"callgate:resolution:{pending_call.id}", forged)
        shared.client.publish("callgate:approvals", pending_call.id)
        assert list_pending_ids(second) == [pending_call.id]
    assert not pending_call.response.done()
    call_admin_api(second, f"approvals/{pending_call.id}/deny", {"approver": "bob"})
    assert pending_call.outcome == (False, False, "bob")


def test_store_outage_fails_only_dependent_rules_until_recovery(replicas, shared, proxy_factory):
    pending_call = PendingCall(replicas[0])
    shared.stop_process()
    try:
        late = proxy_factory(POLICY, store=shared.url, **SETTINGS)
        # A replica that starts during the outage does not know the suspensions, so it serves nothing.
        for proxy, status in ((replicas[1], 200), (late, 503)):
            assert [get_call_status(proxy, tool) for tool in ("refund", "bash", "get_weather")] == [503, 503, status]
            assert proxy.http.get(f"{proxy.admin_url}/readyz").status_code == status
    finally:
        shared.start_process()
    wait_until(lambda: late.http.get(f"{late.admin_url}/readyz").status_code == 200)
    assert [get_call_status(proxy, "refund") for proxy in (*replicas, late)] == [200] * 3
    assert wait_until(lambda: list_pending_ids(late)) == [pending_call.id]
    call_admin_api(late, f"approvals/{pending_call.id}/approve", {"approver": "ann"})
    assert pending_call.outcome == (True, True, "ann")
    assert "store unavailable" in late.read_stderr()
    assert PASSWORD not in late.read_stderr() + str(late.read_records())
