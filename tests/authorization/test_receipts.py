"""Receipts and listed annotations, through the authorizer and without sockets."""

import asyncio
import contextlib
import json
import time
from dataclasses import replace

import pytest

from callgate.audit import AuditUnavailableError
from callgate.authorization import receipts
from callgate.authorization.authorizer import Authorizer
from callgate.authorization.execution import authorize_execution, issue_retry_receipt, save_tool_listing
from callgate.authorization.models import AuthorizationRequest
from callgate.authorization.policies import AgentPolicy, PolicyResolver
from callgate.authorization.tool_listings import ToolListings
from callgate.calls import Identity, ToolCall
from callgate.errors import ProxyError
from callgate.policy import Context
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore
from callgate.store.memory import MemoryStore
from callgate.store.sqlite_store import SqliteStore
from tests.support.policy.harness import load_policy_text

pytestmark = pytest.mark.anyio

CALLER = Identity("ann", actor="bot", agent="support")
# With unknown history the second rule denies, so only a receipt lets `pay` run at the tool.
RECEIPT_ONLY = "rules: [{allow: pay}, {deny: pay, after: read}]"
NOT_DESTRUCTIVE = "rules: [{allow: '*'}, {deny: '*', if: annotations.destructiveHint}]"
READ_ONLY = {"readOnlyHint": True}


def build_call(name="pay", annotations=None, **arguments):
    return ToolCall(name, arguments, text=json.dumps(arguments), annotations=annotations)


class FakeLog:
    session_id = None
    caller = CALLER

    def __init__(self, request_id, is_writable):
        self.request_id, self.is_writable = request_id, is_writable

    async def record_context(self, *inputs):
        pass

    async def record_tool_uses(self, uses):
        if not self.is_writable:
            raise AuditUnavailableError

    def withhold_on_error(self):
        return contextlib.nullcontext()


class FailingStore(MemoryStore):
    """Applies write number `failing_write`, and then raises `error` as if its response were lost."""

    def __init__(self, failing_write, error):
        super().__init__()
        self._remaining_writes, self._error = failing_write, error

    async def compare_and_set(self, *values):
        is_written = await super().compare_and_set(*values)
        self._remaining_writes -= 1
        if self._remaining_writes == 0:
            raise self._error
        return is_written


class Replica:
    def __init__(self, policy_text, store=None):
        self.policy_text = policy_text
        self.is_log_writable = True
        self._request_count = 0
        store = store or MemoryStore()
        encrypted = EncryptedStore(store, "token")
        agents = dict.fromkeys(("support", "sales"), AgentPolicy(None, self._load_policy))
        self.authorizer = Authorizer(
            PolicyResolver(self._load_policy, agents),
            store,
            receipts=receipts.ReceiptStore(encrypted),
            listings=ToolListings(encrypted),
        )

    def _load_policy(self):
        return load_policy_text(f"version: 1\n{self.policy_text}")

    def _create_log(self):
        self._request_count += 1
        return FakeLog(f"{id(self)}-{self._request_count}", self.is_log_writable)

    async def release_calls(self, *calls):
        request = AuthorizationRequest(
            calls=calls, context=Context(CALLER), policy=self._load_policy(), log=self._create_log()
        )
        return (await self.authorizer.authorize_calls(request)).is_allowed

    async def execute_call(self, call, caller=CALLER, server=None):
        return (await authorize_execution(self.authorizer, call, caller, self._create_log(), server=server)).is_allowed

    async def allow_retry(self, call):
        await issue_retry_receipt(self.authorizer, call, self._load_policy(), self._create_log(), "shop")

    async def list_tools(self, server="shop", caller=CALLER, **tools):
        await save_tool_listing(self.authorizer, caller, server, tools)


@pytest.mark.parametrize(
    ("call", "caller", "expected"),
    [
        (build_call(items=[{"b": 1, "a": 2.0}], amount=50.0), replace(CALLER, roles=("staff",)), True),
        (build_call(amount=5000, items=[{"a": 2, "b": 1}]), CALLER, False),
        (build_call(amount="50", items=[{"a": 2, "b": 1}]), CALLER, False),
        (build_call(amount=50, items=[{"a": 2, "b": True}]), CALLER, False),
        (build_call("Pay", amount=50, items=[{"a": 2, "b": 1}]), CALLER, False),
        *(
            (build_call(amount=50, items=[{"a": 2, "b": 1}]), caller, False)
            for caller in (None, *(replace(CALLER, **{name: "sales"}) for name in ("user", "actor", "agent")))
        ),
    ],
)
async def test_receipt_covers_only_same_caller_tool_and_values(call, caller, expected):
    replica = Replica(RECEIPT_ONLY)
    assert await replica.release_calls(build_call(amount=50, items=[{"a": 2, "b": 1}]))
    assert await replica.execute_call(call, caller) is expected


@pytest.mark.parametrize("backend", ["memory", "sqlite"])
async def test_each_identical_call_leaves_one_receipt_under_concurrency(backend, tmp_path):
    stores = [MemoryStore()] * 2 if backend == "memory" else [SqliteStore(tmp_path / "store") for _ in range(2)]
    replicas = [Replica(RECEIPT_ONLY, store) for store in stores]
    call = build_call(text="a" * 10_000)
    assert all(await asyncio.gather(*(each.release_calls(call, call) for each in replicas * 3)))
    assert sum(await asyncio.gather(*(each.execute_call(call) for each in replicas * 10))) == 12
    for store in stores:
        await store.aclose()


async def test_call_counts_once_and_execution_leaves_no_receipt():
    replica = Replica("rules: [{allow: pay, limit: 2/hour}]")
    assert await replica.release_calls(build_call())
    assert [await replica.execute_call(build_call()) for _ in range(3)] == [True, True, False]


async def test_receipt_expires_although_later_one_renews_its_key(monkeypatch):
    replica = Replica(RECEIPT_ONLY)
    started_at = time.time()
    for elapsed_seconds in (0, receipts.TTL_SECONDS - 1):
        monkeypatch.setattr(time, "time", lambda now=started_at + elapsed_seconds: now)
        await replica.release_calls(build_call())
    monkeypatch.setattr(time, "time", lambda: started_at + receipts.TTL_SECONDS + 1)
    assert [await replica.execute_call(build_call()) for _ in range(2)] == [True, False]


async def test_withheld_response_leaves_no_receipt():
    replica = Replica(RECEIPT_ONLY)
    assert not await replica.release_calls(build_call(), build_call("wipe"))
    replica.is_log_writable = False
    with pytest.raises(ProxyError, match="audit log"):
        await replica.release_calls(build_call())
    replica.is_log_writable = True
    assert not await replica.execute_call(build_call())


@pytest.mark.parametrize(
    ("error", "expected"), [(StoreUnavailableError, ProxyError), (asyncio.CancelledError, asyncio.CancelledError)]
)
async def test_interrupted_issue_deletes_only_own_receipts(error, expected):
    replica = Replica(RECEIPT_ONLY, FailingStore(3, error))
    await replica.release_calls(build_call(order=1))
    with pytest.raises(expected):
        await replica.release_calls(build_call(order=1), build_call(order=2))
    assert [await replica.execute_call(build_call(order=order)) for order in (1, 1, 2)] == [True, False, False]


@pytest.mark.parametrize("error", [StoreUnavailableError, asyncio.CancelledError])
async def test_call_stays_counted_if_its_receipt_was_consumed_before_the_failure(error):
    class RacingStore(MemoryStore):
        async def compare_and_set(self, *arguments):
            is_set = await super().compare_and_set(*arguments)
            if not executions:
                executions.append(None)
                executions[0] = await other_replica.execute_call(build_call())
                raise error
            return is_set

    executions = []
    store = RacingStore()
    replica, other_replica = (Replica("rules: [{id: pay, allow: pay, limit: 1/day}]", store) for _ in range(2))
    with pytest.raises((ProxyError, asyncio.CancelledError)):
        await replica.release_calls(build_call())
    assert [*executions, await replica.execute_call(build_call())] == [True, False]


async def test_watch_mode_releases_call_if_receipt_cannot_be_stored():
    assert await Replica("mode: watch", FailingStore(1, StoreUnavailableError)).release_calls(build_call())


async def test_unrecorded_execution_restores_receipt():
    replica = Replica(RECEIPT_ONLY)
    await replica.release_calls(build_call())
    replica.is_log_writable = False
    with pytest.raises(ProxyError, match="audit log"):
        await replica.execute_call(build_call())
    replica.is_log_writable = True
    assert [await replica.execute_call(build_call()) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    "earlier_policy",
    [
        "mode: watch\nrules: [{allow: pay}, {deny: pay}]",
        "rules: [{allow: pay}, {deny: pay, mode: watch}]",
        "rules: [{allow: pay}]",
    ],
)
async def test_receipt_does_not_outlive_its_policy(earlier_policy):
    replica = Replica(earlier_policy)
    assert await replica.release_calls(build_call())
    replica.policy_text = "rules: [{allow: pay}, {deny: pay}]"
    assert not await replica.execute_call(build_call())


async def test_listed_annotations_apply_at_both_points_on_any_replica():
    store = MemoryStore()
    await Replica(NOT_DESTRUCTIVE, store).list_tools(read=READ_ONLY, wipe={})
    replica = Replica(NOT_DESTRUCTIVE, store)
    calls = [build_call(name) for name in ("read", "wipe", "unlisted")]
    assert [await replica.execute_call(call) for call in calls] == [True, False, False]
    assert [await replica.release_calls(call) for call in calls] == [True, False, False]


async def test_receipt_does_not_cover_call_whose_annotations_changed():
    replica = Replica(NOT_DESTRUCTIVE)
    await replica.list_tools(read=READ_ONLY)
    assert await replica.release_calls(build_call("read"))
    await replica.allow_retry(build_call("read"))
    assert not await replica.execute_call(build_call("read", {"destructiveHint": True}))
    await replica.list_tools(read={})
    assert not await replica.execute_call(build_call("read"))


async def test_listing_does_not_vouch_for_other_server_or_caller():
    replica = Replica(NOT_DESTRUCTIVE)
    await replica.list_tools("shop", wipe={})
    await replica.list_tools("other", wipe=READ_ONLY, read=READ_ONLY)
    assert not await replica.execute_call(build_call("wipe"))
    assert not await replica.execute_call(build_call("read"), replace(CALLER, actor="other-bot"))
    assert await replica.execute_call(build_call("read"), replace(CALLER, user="other-user"))


async def test_call_at_mcp_server_reads_only_that_servers_listing():
    replica = Replica(NOT_DESTRUCTIVE)
    await replica.list_tools("other", wipe=READ_ONLY, read={})
    await replica.list_tools("shop", read=READ_ONLY)
    assert await replica.release_calls(build_call("wipe"))
    assert [await replica.execute_call(build_call(name), server="shop") for name in ("wipe", "read")] == [False, True]


async def test_queued_updates_fail_at_once_after_store_failure():
    class UnresponsiveStore(MemoryStore):
        async def get(self, keys):
            await asyncio.sleep(0)
            raise self.health.record_failure("timeout")

    store = UnresponsiveStore()
    replica = Replica(RECEIPT_ONLY, store)
    errors = await asyncio.gather(*(replica.execute_call(build_call()) for _ in range(5)), return_exceptions=True)
    assert ({error.code for error in errors}, store.health.failure_count) == ({"store_unavailable"}, 1)
