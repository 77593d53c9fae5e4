"""Store failures at every write, lost notifications, and the number of store operations."""

import asyncio
import collections
import contextlib
import itertools
import json
from types import SimpleNamespace

import pytest

from callgate.approvals import ApprovalError, monitor, repository, service
from callgate.approvals.models import ApproverResponse
from callgate.approvals.state_machine import ApprovalState, Event, Status
from callgate.audit.stats import Stats
from callgate.audit_tools.reader import reconcile_releases
from callgate.authorization.authorizer import Authorizer
from callgate.authorization.models import AuthorizationRequest
from callgate.authorization.policies import PolicyResolver
from callgate.calls import ToolCall
from callgate.errors import ProxyError
from callgate.policy import Context
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore, RecordType
from callgate.store.memory import MemoryStore
from tests.support.approvals.calls import BOB, POLICY, TOKEN, load_policy_text, request_approval, wait_for_requests
from tests.support.polling import wait_until_async

pytestmark = pytest.mark.anyio
WRITES = ("put", "compare_and_set", "delete", "remove_member", "publish_message")


async def raise_unavailable():
    raise StoreUnavailableError


class FaultyStore:
    """Counts operations. Awaits `on_failure` at the write at `failing_index`, before or after applying it."""

    def __init__(self):
        self._store = MemoryStore()
        self.add_subscriber = self._store.add_subscriber
        self.counts = collections.Counter()
        self.failing_index = -1
        self.applies_failed_write = False
        self.drops_messages = False
        self.on_failure = raise_unavailable

    def __getattr__(self, name):
        async def run_operation(*arguments):
            self.counts[name] += len(arguments[0]) if name == "get" else 1
            await asyncio.sleep(0)
            if name == "publish_message" and self.drops_messages:
                return None
            self.failing_index -= name in WRITES
            if name in WRITES and self.failing_index == -1:
                if self.applies_failed_write:
                    result = await getattr(self._store, name)(*arguments)
                    await self.on_failure()
                    return result
                await self.on_failure()
            return await getattr(self._store, name)(*arguments)

        return run_operation


@pytest.fixture
def store():
    return FaultyStore()


@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.parametrize("failing_index", range(9))
@pytest.mark.parametrize("keep", [None, "1h"])
async def test_approval_releases_one_call_whichever_write_fails(
    replica, store, monkeypatch, keep, failing_index, is_applied
):
    holder = replica(keep=keep)
    other = replica(keep=keep, timeout="30ms")
    waiting_call = request_approval(holder)
    await wait_until_async(holder.monitor.list_awaited_requests)
    [request] = await wait_for_requests(other)
    store.failing_index = failing_index
    store.applies_failed_write = is_applied
    results = []
    for _ in range(3):
        with contextlib.suppress(StoreUnavailableError, ApprovalError):
            await other.submit_response(request.id, BOB, is_approved=True, idempotency_key="key")
        with contextlib.suppress(StoreUnavailableError, ProxyError):  # `overloaded`, if the 30 ms pass during creation.
            results.append(await request_approval(other))
    await wait_until_async(lambda: waiting_call.done() or any(result.is_approved for result in results))
    waiting_call.cancel()
    results += await asyncio.gather(waiting_call, return_exceptions=True)
    assert sum(getattr(result, "is_approved", False) for result in results) == 1


async def authorize_calls(approvals, request_id, names=("restart",)):
    """Returns whether the authorizer releases calls to `names`, and ends the request's log as the relay does."""
    policy = load_policy_text(POLICY)
    log = approvals.audit.begin_request(request_id, {}, "session")
    calls = [ToolCall(name, {}, name, "{}") for name in names]
    request = AuthorizationRequest(calls=calls, context=Context(), policy=policy, log=log)
    try:
        result = await Authorizer(PolicyResolver(lambda: policy), MemoryStore(), approvals).authorize_calls(request)
    except ProxyError as error:
        log.record_error(error.code, error.message, error.retryable, {}, None, Stats(duration_ms=0))
        return False
    return result.is_allowed


async def create_approvals(approvals, names=("restart",)):
    waiting_call = asyncio.create_task(authorize_calls(approvals, "first", names))
    requests = await wait_for_requests(approvals, len(names))
    waiting_call.cancel()
    await asyncio.wait([waiting_call])
    for request in requests:
        await approvals.submit_response(request.id, BOB, is_approved=True)


def list_recorded_releases(directory):
    """Returns the request id of each call that the audit logs in `directory` report as released."""
    texts = [text for file in sorted(directory.glob("audit-*.jsonl")) for text in file.read_text().splitlines()]
    lines = reconcile_releases(SimpleNamespace(text=text, record=json.loads(text)) for text in texts)
    return [line.record["request_id"] for line in lines if line.record.get("released")]


# A release writes the lease, its notification and the commit.
@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.parametrize("failing_index", range(3))
async def test_process_stopped_at_any_write_loses_only_a_committed_approval(
    replica, store, monkeypatch, tmp_path, failing_index, is_applied
):
    monkeypatch.setattr(repository, "RELEASE_LEASE_SECONDS", 0.1)
    stopped, other = replica(keep="1h"), replica(keep="1h", timeout="100ms")
    await create_approvals(stopped)
    barrier = asyncio.Barrier(2)
    store.failing_index, store.applies_failed_write, store.on_failure = failing_index, is_applied, barrier.wait
    stopped_call = asyncio.create_task(authorize_calls(stopped, "stopped"))
    await wait_until_async(lambda: barrier.n_waiting)

    is_committed = failing_index == 2 and is_applied
    assert await authorize_calls(other, "retry") != is_committed
    assert list_recorded_releases(tmp_path) == ["stopped" if is_committed else "retry"]
    assert len(other.read_records("question")) == is_committed

    await barrier.wait()  # Up to here the process was indistinguishable from a crashed one.
    if failing_index == 0 and not is_applied:
        await wait_for_requests(other)  # It had no lease, so it raises a new approval request.
        stopped_call.cancel()
    else:
        assert await stopped_call == is_committed


@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.parametrize("failing_index", range(6))
async def test_two_calls_are_released_together_once_whichever_write_fails(
    replica, store, tmp_path, failing_index, is_applied
):
    names = ("restart", "reboot")
    approvals = replica(keep="1h")
    await create_approvals(approvals, names)
    store.failing_index, store.applies_failed_write = failing_index, is_applied
    request_id = "failing"
    if not await authorize_calls(approvals, request_id, names):
        request_id = "retry"
        assert await authorize_calls(approvals, request_id, names)
    assert store.failing_index < 0
    assert list_recorded_releases(tmp_path) == [request_id] * 2
    assert await approvals.list_unconsumed_approvals(BOB) == []


async def test_lapsed_lease_commits_if_no_request_took_it_over(replica, monkeypatch):
    monkeypatch.setattr(repository, "RELEASE_LEASE_SECONDS", 0)
    await create_approvals(approvals := replica(keep="1h"))
    assert await authorize_calls(approvals, "slow")
    assert await approvals.list_unconsumed_approvals(BOB) == []


async def test_approval_cancelled_before_commit_is_not_released(replica, store):
    await create_approvals(approvals := replica(keep="1h"))
    store.failing_index = 2
    store.on_failure = lambda: approvals.cancel_approvals(lambda _: True, BOB, "")
    assert not await authorize_calls(approvals, "retry")
    assert [record["event"] for record in approvals.read_records("approval")] == ["approved", "cancelled"]


async def test_approval_is_restored_when_result_of_consuming_write_is_lost(replica, store):
    approvals = replica(keep="1h", timeout="200ms")
    await approvals.submit_response((await request_approval(approvals)).approval_id, BOB, is_approved=True)
    store.failing_index = 0
    store.applies_failed_write = True
    with pytest.raises(StoreUnavailableError):
        await request_approval(approvals)
    assert [(await request_approval(approvals)).status for _ in range(2)] == ["approved", "pending"]


@pytest.mark.parametrize("keep", [None, "1h"])
@pytest.mark.parametrize("drops_messages", [False, True])
async def test_waiter_is_woken_by_notification_or_by_resynchronization(
    replica, store, monkeypatch, keep, drops_messages
):
    store.drops_messages = drops_messages
    if not drops_messages:
        monkeypatch.setattr(monitor, "RESYNC_INTERVAL_SECONDS", 3600)
    waiting_call = request_approval(replica(keep=keep))
    [request] = await wait_for_requests(other := replica(keep=keep))
    await other.submit_response(request.id, BOB, is_approved=True)
    assert (await waiting_call).is_approved


async def test_durable_requests_need_linear_reads_and_waiters_do_not_poll(replica, store, monkeypatch):
    monkeypatch.setattr(monitor, "RESYNC_INTERVAL_SECONDS", 3600)
    approvals = replica(keep="1h", max_waiting=200)
    for count in range(1, 101):
        request_approval(approvals, arguments={"index": count})
        while len(approvals.monitor.list_awaited_requests()) < count:
            await asyncio.sleep(0.001)
    await asyncio.sleep(0.05)
    assert store.counts["get"] < 100 * 15
    assert store.counts["list_members"] < 20
    store.counts.clear()
    await asyncio.sleep(0.3)
    assert not store.counts


async def test_max_waiting_counts_durable_requests_of_all_replicas(replica):
    replicas = [replica(keep="1h", timeout="100ms", max_waiting=3) for _ in range(2)]
    results = [await request_approval(replicas[index % 2], arguments={"index": index}) for index in range(3)]
    assert [result.status for result in results] == ["pending"] * 3
    with pytest.raises(ProxyError, match="max_waiting"):
        await request_approval(replicas[1])
    await replicas[0].submit_response(results[0].approval_id, BOB, is_approved=False)
    assert (await request_approval(replicas[1])).status == "pending"


async def test_response_to_crashed_replica_is_unconfirmed_and_retracted(replica, store, monkeypatch):
    monkeypatch.setattr(service, "CONFIRM_TIMEOUT_SECONDS", 0.05)
    request_approval(approvals := replica())
    [request] = await wait_for_requests(approvals)
    await EncryptedStore(store, TOKEN).put(repository.REQUEST, "orphan", request.to_record() | {"id": "orphan"}, 60)
    await store.lease_members(repository.PENDING_GROUP, ["orphan"], 60)
    with pytest.raises(ApprovalError, match="did not confirm"):
        await approvals.submit_response("orphan", BOB, is_approved=True)
    await wait_for_requests(approvals, 2)
    await store.lease_members(repository.PENDING_GROUP, ["orphan"], 0.01)
    assert await wait_for_requests(approvals) == [request]


async def test_record_with_newer_version_fails_closed(store):
    encrypted_store = EncryptedStore(store, TOKEN)
    await encrypted_store.put(RecordType("tag", 2), "id", {}, 60)
    with pytest.raises(StoreUnavailableError, match="version 2"):
        await encrypted_store.get(RecordType("tag", 1), "id")


def test_only_its_consumer_can_make_a_consumed_approval_consumable_again():
    consumed = ApprovalState(Status.CONSUMED, ApproverResponse(True, "bob"), "consumer")
    pairs = itertools.product(Event, ["consumer", "other", None])
    restoring = [pair for pair in pairs if (consumed.apply_event(*pair, None) or consumed).status is Status.ACCEPTED]
    assert restoring == [(Event.RESTORE, "consumer")]
