"""Cancellation by predicate and expiry, on several replicas and during outages."""

import asyncio
import time

import pytest

from callgate.approvals import NotPendingError, sweeper
from callgate.audit import AuditUnavailableError
from callgate.store import StoreUnavailableError
from tests.support.approvals.calls import BOB, OPERATOR, ModelResponse, request_approval, wait_for_requests
from tests.support.polling import wait_until_async

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def short_sweep_interval(monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_INTERVAL_SECONDS", 0.01)


async def create_durable_request(service, *, is_approved=False, **call):
    task = request_approval(service, **call)
    [request] = await wait_until_async(service.monitor.list_awaited_requests)
    task.cancel()
    await asyncio.wait([task])
    if is_approved:
        await service.submit_response(request.id, BOB, is_approved=True)
    return request


def list_events(*services):
    return [(each["event"], each["question"]) for service in services for each in service.read_records("approval")]


@pytest.mark.parametrize("is_approved", [False, True])
@pytest.mark.parametrize("is_after_downtime", [False, True])
async def test_expiry_is_recorded_once_across_replicas(replica, monkeypatch, is_approved, is_after_downtime):
    services = [replica(keep="1h") for _ in range(3)]
    request = await create_durable_request(services[0], is_approved=is_approved)
    if is_after_downtime:
        await asyncio.gather(*(service.aclose() for service in services))
        services = [replica(keep="1h") for _ in range(3)]
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 7200)

    async def is_expired():
        states = await services[1].get_resolved_states([request.id])
        return states and states[request.id].status == "expired"

    await wait_until_async(is_expired)
    with pytest.raises(NotPendingError, match="timed out"):
        await services[2].submit_response(request.id, BOB, is_approved=True)
    await asyncio.gather(*(service.aclose() for service in services))
    assert list_events(*services).count(("expired", request.id)) == 1
    assert await services[0].list_unconsumed_approvals(OPERATOR) == []


async def test_predicate_cancels_only_matching_pending_and_unconsumed(replica):
    first, second = replica(keep="1h"), replica(keep="1h")
    requests = [
        await create_durable_request(first, user=user, name=name, is_approved=name == "wipe")
        for user in ("ann", "fay")
        for name in ("restart", "wipe")
    ]
    cancelled_ids = await second.cancel_approvals(lambda request: request.user == "ann", OPERATOR, "Suspended.")
    assert cancelled_ids == [request.id for request in requests[:2]]
    assert list_events(second) == [("cancelled", approval_id) for approval_id in cancelled_ids]
    assert await first.list_pending_requests(OPERATOR) == [requests[2]]
    assert [entry.request for entry, _ in await first.list_unconsumed_approvals(OPERATOR)] == [requests[3]]


@pytest.mark.parametrize("keep", [None, "1h"])
async def test_cancellation_denies_waiting_call(replica, keep):
    first, second = replica(keep=keep), replica(keep=keep)
    task = request_approval(first)
    await wait_for_requests(second)
    await second.cancel_approvals(lambda _: True, OPERATOR, "Suspended.")
    result = await task
    assert (result.status, result.reason) == ("denied", "Suspended.")


async def test_approval_consumed_during_cancellation_is_not_restored(replica):
    service = replica(keep="1h")
    await create_durable_request(service, name="restart", is_approved=True)
    response = ModelResponse(service)
    [result] = await response.request_approvals("restart")
    assert result.is_approved
    await service.cancel_approvals(lambda _: True, OPERATOR, "")
    await response.batch.restore_approvals()
    assert await service.list_unconsumed_approvals(OPERATOR) == []


@pytest.mark.parametrize("is_approved", [False, True])
async def test_cancellation_has_no_effect_if_audit_write_fails(replica, monkeypatch, is_approved):
    async def fail_write(*_arguments, **_fields):
        raise AuditUnavailableError

    service = replica(keep="1h")
    request = await create_durable_request(service, is_approved=is_approved)
    with monkeypatch.context() as patch:
        patch.setattr(service.audit, "record_approval", fail_write)
        with pytest.raises(AuditUnavailableError):
            await service.cancel_approvals(lambda _: True, OPERATOR, "")
    assert await service.cancel_approvals(lambda _: True, OPERATOR, "") == [request.id]


@pytest.mark.parametrize("expected_status", ["cancelled", "expired"])
async def test_cancellation_interrupted_by_store_outage_is_completed(replica, store, monkeypatch, expected_status):
    async def fail_write(*_arguments):
        raise StoreUnavailableError

    async def get_status():
        return (await service.get_caller_status(request.id, "ann", None))["status"]

    async def is_closed():
        return await get_status() == expected_status

    service = replica(keep="1h")
    request = await create_durable_request(service, is_approved=True)
    with monkeypatch.context() as patch:

        async def start_outage(*_arguments, **_fields):
            patch.setattr(store, "compare_and_set", fail_write)

        patch.setattr(service.audit, "record_approval", start_outage)
        with pytest.raises(StoreUnavailableError):
            await service.cancel_approval(request.id, OPERATOR, "")
    assert await get_status() == "approved"
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + (60 if expected_status == "cancelled" else 7200))
    if expected_status == "cancelled":
        await service.cancel_approval(request.id, OPERATOR, "")
    await wait_until_async(is_closed)
    assert list_events(service)[-1] == (expected_status, request.id)
