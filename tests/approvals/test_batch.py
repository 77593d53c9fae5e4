"""Batches of calls, single-use approvals and durable approval requests."""

import asyncio

import pytest

from callgate.approvals import NotPendingError
from callgate.approvals.repository import ApprovalRepository
from callgate.audit import AuditUnavailableError
from callgate.errors import ProxyError
from callgate.store import StoreUnavailableError
from tests.support.approvals.calls import (
    BOB,
    OPERATOR,
    POLICY,
    ModelResponse,
    request_approval,
    resolve_call,
    wait_for_requests,
)
from tests.support.polling import wait_until_async

pytestmark = pytest.mark.anyio
scoped_and_durable = pytest.mark.parametrize("keep", [None, "1h"])


async def get_ids_by_tool(service, count):
    return {request.tool_name: request.id for request in await wait_for_requests(service, count)}


async def create_abandoned_request(service, *call, **caller):
    """Returns the approval request of a call whose client has disconnected."""
    waiting_call = request_approval(service, *call, **caller)
    await wait_until_async(service.monitor.list_awaited_requests)
    [request] = service.monitor.list_awaited_requests()
    waiting_call.cancel()
    await wait_until_async(lambda: not service.monitor.list_awaited_requests())
    return request


@scoped_and_durable
async def test_denial_cancels_other_requests_and_approval_is_restored(replica, keep):
    service = replica(keep=keep)
    turn = ModelResponse(service)
    waiting_call = turn.request_approvals("restart", "wipe", "reboot")
    ids = await get_ids_by_tool(service, 3)
    await service.submit_response(ids["restart"], BOB, is_approved=True)
    await service.submit_response(ids["wipe"], BOB, is_approved=False)
    results = await waiting_call
    assert [result.status for result in results] == ["approved", "denied", "withdrawn"]
    assert [result.is_blocking for result in results] == [False, True, False]
    await turn.batch.restore_approvals()
    await wait_for_requests(service, 0)

    await resolve_call(service, "restart", arguments={}, user="cat", approved=False)
    await resolve_call(service, "restart", arguments={"now": True}, approved=False)
    assert await request_approval(replica(keep=keep), "restart", {}) == results[0]
    await resolve_call(service, "restart", arguments={}, approved=False)


@scoped_and_durable
async def test_approval_survives_reload_unless_approvers_change(replica, keep):
    service = replica(keep=keep)
    turn = ModelResponse(service)
    waiting_call = turn.request_approvals("restart")
    await service.submit_response((await get_ids_by_tool(service, 1))["restart"], BOB, is_approved=True)
    first = await waiting_call
    assert await turn.request_approvals("restart", policy=POLICY.replace("restarts", "renamed")) == first

    waiting_call = turn.request_approvals(
        "restart", policy=POLICY.replace("reboot]", "reboot], approvers: {role: ops}")
    )
    [request] = await wait_for_requests(service)
    assert request.approvers == [{"role": ["ops"]}]
    waiting_call.cancel()


@scoped_and_durable
async def test_cancelled_batch_has_result_for_each_call(replica, keep):
    service = replica(keep=keep)
    turn = ModelResponse(service)
    waiting_call = turn.request_approvals("restart", "wipe")
    await wait_until_async(lambda: len(service.monitor.list_awaited_requests()) == 2)
    ids = await get_ids_by_tool(service, 2)
    waiting_call.cancel()
    await asyncio.wait([waiting_call])
    status = "pending" if keep else "withdrawn"
    assert [(each.status, each.approval_id) for each in turn.batch.results.values()] == [
        (status, ids["restart"]),
        (status, ids["wipe"]),
    ]


async def test_approval_consumed_during_cancellation_is_restored(replica, store, monkeypatch):
    service = replica(keep="1h")
    request = await create_abandoned_request(service, "restart", {})
    await service.submit_response(request.id, BOB, is_approved=True)
    compare_and_set = store.compare_and_set

    async def write_and_disconnect(*arguments):
        value = await compare_and_set(*arguments)
        waiting_call.cancel()
        await asyncio.sleep(0.01)
        return value

    turn = ModelResponse(service)
    with monkeypatch.context() as patch:
        patch.setattr(store, "compare_and_set", write_and_disconnect)
        waiting_call = turn.request_approvals("restart")
        await asyncio.wait([waiting_call])
    await turn.batch.restore_approvals()
    assert (await request_approval(service, "restart", {})).is_approved


async def test_identical_call_joins_durable_request_after_timeout(replica):
    service = replica(keep="1h", timeout="200ms")
    first = await request_approval(service, arguments={"a": 1, "b": 2})
    assert (first.status, first.is_blocking, first.approval_id in first.reason) == ("pending", True, True)
    again = await request_approval(service, arguments={"b": 2.0, "a": 1})
    assert again == first
    assert [record["question"] for record in service.read_records("question")] == [first.approval_id]


@pytest.mark.parametrize("approved", [True, False])
async def test_response_without_waiter_is_audited_and_consumed_once(replica, approved):
    request = await create_abandoned_request(replica(keep="1h"))
    service = replica(keep="1h")
    await service.submit_response(request.id, BOB, is_approved=approved, reason="Because.")
    [record] = service.read_records("approval")
    assert (record["question"], record["approver"], record["reason"]) == (request.id, "bob", "Because.")

    await resolve_call(service, "bash", user="cat", approved=False)
    result = await request_approval(service)
    assert (result.is_approved, result.approver, result.approval_id) == (approved, "bob", request.id)
    assert (await resolve_call(service, "bash")).id != request.id


async def test_anonymous_callers_are_distinguished_by_session(replica):
    service = replica(keep="1h")
    requests = [
        await create_abandoned_request(service, user=None, session=session) for session in ("one", "two", "one")
    ]
    assert requests[0] == requests[2] != requests[1]


async def test_one_approval_releases_one_joined_call(replica):
    services = [replica(keep="1h") for _ in range(3)]
    waiting_call = [request_approval(service) for service in services]
    await wait_until_async(lambda: all(service.monitor.list_awaited_requests() for service in services))
    [request] = await wait_for_requests(services[0])
    await services[0].submit_response(request.id, BOB, is_approved=True)
    await wait_until_async(
        lambda: (
            sum(
                bool(service.monitor.list_awaited_requests()) and service.monitor.list_awaited_requests() != [request]
                for service in services
            )
            == 2
        )
    )
    await wait_until_async(lambda: any(task.done() for task in waiting_call))
    assert [task.result().is_approved for task in waiting_call if task.done()] == [True]
    await wait_for_requests(services[0], 1)


async def test_durable_request_and_unconsumed_approval_expire(replica):
    service = replica(keep="200ms")
    assert (await request_approval(service)).status == "timed_out"
    await wait_for_requests(service, 0)
    request = await create_abandoned_request(service)
    await service.submit_response(request.id, BOB, is_approved=True)
    await asyncio.sleep(0.25)
    assert (await request_approval(service)).status == "timed_out"


async def test_response_has_no_effect_when_audit_write_fails(replica, monkeypatch):
    async def raise_audit_error(*_, **__):
        raise AuditUnavailableError

    service = replica(keep="1h")
    request = await create_abandoned_request(service)
    with monkeypatch.context() as patch:
        patch.setattr(service.audit, "record_approval", raise_audit_error)
        with pytest.raises(AuditUnavailableError):
            await service.submit_response(request.id, BOB, is_approved=True)
    assert await service.list_pending_requests(OPERATOR) == [request]
    await service.submit_response(request.id, BOB, is_approved=False)
    assert (await request_approval(service)).status == "denied"


@scoped_and_durable
async def test_response_retry_with_same_idempotency_key_succeeds(replica, keep):
    service = replica(keep=keep)
    request_approval(service)
    [request] = await wait_for_requests(service)
    first = await service.submit_response(request.id, BOB, is_approved=True, idempotency_key="one")
    retry = await replica().submit_response(request.id, BOB, is_approved=True, idempotency_key="one")
    assert retry.state.response == first.state.response
    for approver, approved, key in [(BOB, True, "two"), (BOB, False, "one"), (OPERATOR, True, "one")]:
        with pytest.raises(NotPendingError, match="already approved by bob"):
            await service.submit_response(request.id, approver, is_approved=approved, idempotency_key=key)


async def test_approval_is_restored_after_store_outage(replica, store, monkeypatch):
    service = replica(keep="1h", timeout="100ms")
    await service.submit_response((await request_approval(service)).approval_id, BOB, is_approved=True)
    response = ModelResponse(service)
    [result] = await response.request_approvals(("bash", {"command": "git push"}))
    await response.batch.commit_approvals()

    async def fail_write(*arguments):
        raise StoreUnavailableError

    with monkeypatch.context() as patch:
        patch.setattr(store, "compare_and_set", fail_write)
        await response.batch.restore_approvals()
    async with asyncio.timeout(10):
        while (await service.get_caller_status(result.approval_id, "ann", None))["status"] != "approved":
            await asyncio.sleep(0.01)
    assert (await request_approval(service)).is_approved


async def test_status_of_unanswered_request_becomes_expired(replica):
    service = replica(keep="200ms", timeout="50ms")
    approval_id = (await request_approval(service, user=None)).approval_id
    await asyncio.sleep(0.2)
    assert (await service.get_caller_status(approval_id, None, "session"))["status"] == "expired"
    assert await service.get_caller_status(approval_id, None, "another") is None


async def test_timeout_before_durable_request_exists_is_retryable(replica, monkeypatch):
    async def find_foreign_claim(*args):
        return None

    service = replica(keep="1h", timeout="50ms")
    with monkeypatch.context() as patch:
        patch.setattr(ApprovalRepository, "claim_fingerprint", find_foreign_claim)
        with pytest.raises(ProxyError, match="could not be created") as raised:
            await request_approval(service)
    assert raised.value.code == "overloaded"
    assert (await request_approval(service)).status == "pending"
