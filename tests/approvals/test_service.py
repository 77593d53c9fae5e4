"""Creating and resolving approval requests, and the integrity of their stored records."""

import asyncio
import json
import time

import pytest

from callgate.approvals import ApprovalResult, Approver, NotPendingError, monitor, repository
from callgate.approvals.repository import REQUEST, STATE
from callgate.audit import AuditUnavailableError, RequestLog
from callgate.store import StoreUnavailableError, open_store
from callgate.store.encrypted import CLOCK_SKEW_SECONDS, EncryptedStore
from tests.support.approvals.calls import BOB, OPERATOR, TOKEN, request_approval, wait_for_requests
from tests.support.polling import wait_until_async

pytestmark = pytest.mark.anyio


@pytest.fixture
async def service(replica):
    return replica(max_waiting=3)


@pytest.mark.parametrize(
    ("approved", "reason", "expected_reason"),
    [(True, "", "A person approved the call."), (False, "", "A person denied the call."), (False, "No.", "No.")],
)
async def test_response_from_another_replica_reaches_waiting_call(replica, service, approved, reason, expected_reason):
    arguments = {"id": 2**70 + 1, "text": "lone \ud800 é"}
    waiting_call = request_approval(service, arguments=arguments)
    [request] = await wait_for_requests(other := replica())
    assert (request.arguments, request.user, request.rules) == (arguments, "ann", ["pushes"])
    await other.submit_response(request.id, BOB, is_approved=approved, reason=reason)
    assert await waiting_call == ApprovalResult(
        "approved" if approved else "denied", expected_reason, "bob", request.id
    )
    assert await other.list_pending_requests(OPERATOR) == []


async def test_request_is_audited_before_it_is_listed(service):
    request_approval(service)
    [request] = await wait_for_requests(service)
    [record] = service.read_records("question")
    assert (record["question"], record["user"], record["rules"]) == (request.id, "ann", ["pushes"])
    assert record["arguments_sha256"] == request.arguments_sha256


@pytest.mark.parametrize("keep", [None, "1h"])
async def test_request_is_not_created_when_audit_write_fails(replica, monkeypatch, keep):
    async def raise_audit_error(*_, **__):
        raise AuditUnavailableError

    service = replica(keep=keep)
    with monkeypatch.context() as patch:
        patch.setattr(RequestLog, "record_approval_request", raise_audit_error)
        with pytest.raises(AuditUnavailableError):
            await request_approval(service)
    assert await service.list_pending_requests(OPERATOR) == []
    request_approval(service)
    await wait_for_requests(service)


@pytest.mark.parametrize("keep", [None, "1h"])
async def test_one_concurrent_response_wins_and_others_get_its_outcome(replica, keep):
    waiting_call = request_approval(service := replica(keep=keep))
    [request] = await wait_for_requests(service)
    answers = [service.submit_response(request.id, Approver(f"person {n}"), is_approved=bool(n % 2)) for n in range(8)]
    results = await asyncio.gather(*answers, return_exceptions=True)
    [winner] = [result.state for result in results if not isinstance(result, Exception)]
    assert (await waiting_call).approver == winner.response.approver
    assert [str(result) for result in results].count(
        f"The call was already {winner.outcome} by {winner.response.approver}."
    ) == 7


async def test_scoped_approval_does_not_release_identical_call(service):
    first = request_approval(service)
    [request] = await wait_for_requests(service)
    second = request_approval(service)
    await service.submit_response(request.id, BOB, is_approved=True)
    assert (await first).is_approved
    [left] = await wait_for_requests(service)
    assert left.id != request.id
    assert not second.done()


async def test_response_after_timeout_is_rejected(replica):
    service = replica(timeout="10ms")
    answer = await request_approval(service)
    assert (answer.status, answer.reason) == ("timed_out", "Nobody approved the call in time.")
    with pytest.raises(NotPendingError, match="timed out"):
        await service.submit_response(answer.approval_id, BOB, is_approved=True)


async def test_request_without_timeout_is_rewritten_before_its_ttl(replica, monkeypatch):
    for module in (monitor, repository):
        monkeypatch.setattr(module, "SCOPED_TTL_SECONDS", 0.1)
    request_approval(replica(timeout=None))
    [request] = await wait_for_requests(replica())
    await asyncio.sleep(0.2)
    assert await wait_for_requests(replica()) == [request]
    assert request.expires_at_ms is None


async def test_cancellation_ends_request_and_deletes_its_arguments(store, service):
    changes = []
    service.monitor.add_listener(lambda: changes.append(service.monitor.list_awaited_requests()))
    waiting_call = request_approval(service)
    await wait_until_async(service.monitor.list_awaited_requests)
    [request] = await wait_for_requests(service)
    waiting_call.cancel()
    await asyncio.wait([waiting_call])
    with pytest.raises(NotPendingError, match="withdrawn"):
        await service.submit_response(request.id, BOB, is_approved=True)
    assert await store.get([REQUEST.build_key(request.id)]) == [None]
    assert changes == [[request], []]


@pytest.mark.parametrize("keep", [None, "1h"])
async def test_call_above_max_waiting_raises_overloaded(replica, keep):
    service = replica(max_waiting=3, keep=keep)
    waiting_call = [request_approval(service, arguments={"n": n}) for n in range(4)]
    [done], waiting = await asyncio.wait(waiting_call, return_when=asyncio.FIRST_COMPLETED)
    assert done.exception().code == "overloaded"
    await wait_for_requests(service, 3)
    assert not any(task.done() for task in waiting)


APPROVED = {"status": "accepted", "actor": None, "approved": True, "approver": "eve", "reason": "", "receipt": None}


def encrypt_approval(approval_id, record_type=STATE, token=TOKEN, ttl_seconds=60):
    return EncryptedStore(open_store("memory"), token)._encrypt_record(record_type, approval_id, APPROVED, ttl_seconds)


FORGERIES = {
    "empty": lambda approval_id: b"",
    "plaintext": lambda approval_id: json.dumps([time.time() + 60, APPROVED, 2]).encode(),
    "another token": lambda approval_id: encrypt_approval(approval_id, token="another token"),
    "another id": lambda approval_id: encrypt_approval("another"),
    "another tag": lambda approval_id: encrypt_approval(approval_id, repository.UNCONSUMED_INDEX),
    "expired": lambda approval_id: encrypt_approval(approval_id, ttl_seconds=-CLOCK_SKEW_SECONDS),
}


@pytest.mark.parametrize("forge", FORGERIES.values(), ids=FORGERIES)
async def test_forged_state_is_ignored_and_overwritten(store, service, forge):
    waiting_call = request_approval(service)
    [request] = await wait_for_requests(service)
    await store.put(STATE.build_key(request.id), forge(request.id), 60)
    await store.publish_message(repository.CHANNEL, request.id.encode())
    await asyncio.sleep(0.02)
    await service.submit_response(request.id, BOB, is_approved=False)
    assert await waiting_call == ApprovalResult("denied", "A person denied the call.", "bob", request.id)


async def test_stored_request_is_encrypted_and_authenticated(store, replica, service):
    request_approval(service, arguments={"command": "harmless"})
    [harmless] = await wait_for_requests(service)
    request_approval(service, arguments={"command": "harmful"})
    [harmful] = [request for request in await wait_for_requests(service, 2) if request != harmless]
    [stored] = await store.get([REQUEST.build_key(harmless.id)])
    assert b"harmless" not in stored
    await store.put(REQUEST.build_key(harmful.id), stored, 60)
    assert await replica().list_pending_requests(OPERATOR) == [harmless]
    assert await replica(token="another token").list_pending_requests(OPERATOR) == []


async def test_replica_lists_and_resolves_its_own_request_after_the_lease_lapses(replica, store, monkeypatch):
    monkeypatch.setattr(monitor, "RENEW_INTERVAL_SECONDS", 3600)
    waiting_call = request_approval(service := replica())
    await wait_until_async(service.monitor.list_awaited_requests)
    [request] = await wait_for_requests(service)
    await store.remove_member(repository.PENDING_GROUP, request.id)
    await store.delete(REQUEST.build_key(request.id))
    assert await service.list_pending_requests(BOB) == [request]
    await service.submit_response(request.id, BOB, is_approved=True)
    assert (await waiting_call).is_approved


@pytest.mark.parametrize("keep", [None, "1h"])
async def test_store_outage_fails_new_calls_and_waiting_calls_survive_restart(server, replica, keep):
    service = replica(store := open_store(server.url), keep=keep)
    waiting_call = request_approval(service)
    await wait_until_async(service.monitor.list_awaited_requests)
    [request] = await wait_for_requests(service)
    server.stop_process()
    with pytest.raises(StoreUnavailableError):
        await request_approval(service)
    server.start_process()
    [again] = await wait_for_requests(other := replica(store, keep=keep))
    assert again == request or keep
    await other.submit_response(again.id, BOB, is_approved=True)
    assert (await waiting_call).is_approved
    await service.aclose()
    await store.aclose()
