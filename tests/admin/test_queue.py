"""Approver expressions, queue limits, bulk denial, cancellation and expiry, through the admin API."""

import asyncio
import json

import pytest

from callgate.approvals import Approver, sweeper
from callgate.approvals.approvers import AccessTarget, resolve_approvers
from callgate.approvals.display.user_message import extract_user_message
from callgate.calls import Identity, Message, ToolCall
from callgate.errors import ProxyError
from callgate.policy import Context
from callgate.yamlfile import FileError
from tests.support.approvals.calls import OPERATOR, load_policy_text, request_approval, wait_for_requests
from tests.support.approvals.listener import build_bearer_header, get_key
from tests.support.polling import wait_until_async

pytestmark = pytest.mark.anyio
BY_BOB = {"approver": "bob"}
POLICY = "version: 1\nvars: {limit: 100}\nrules:\n  - %s\n"
SAME_TENANT = "approver.claims.tenant == caller.claims.tenant"


async def create_requests(admin, count, name="restart", **caller):
    """Returns the ids of `count` new durable requests."""
    approval_ids = []
    for index in range(count):
        task = request_approval(admin.approvals, name, {"index": index}, **caller)
        await wait_until_async(lambda task=task: task.done() or admin.approvals.monitor.list_awaited_requests())
        approval_ids.append(admin.approvals.monitor.list_awaited_requests()[0].id if not task.done() else task.result())
        task.cancel()
        await asyncio.wait([task])
    return approval_ids


async def list_ids(admin, collection):
    return [each["id"] for each in (await admin.get(f"/api/{collection}")).json()[collection]]


@pytest.fixture
def durable(start, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_INTERVAL_SECONDS", 0.01)
    return start(approvals={"keep": "1h", "max_waiting": 3, "remember_in": str(tmp_path / "grants.yaml")})


@pytest.fixture
def read_events(tmp_path):
    def read_approval_events():
        records = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
        return [record["event"] for record in records if record["type"] == "approval"]

    return read_approval_events


@pytest.mark.parametrize(
    ("condition", "claims", "expected"),
    [
        (SAME_TENANT, {"tenant": "acme"}, True),
        (SAME_TENANT, {"tenant": "globex"}, False),
        (SAME_TENANT, {}, False),
        (SAME_TENANT, {"tenant": "acme", "email": "ANN@example.com"}, False),
        ("approver.claims.flag", {"flag": "yes"}, False),
        ("args.amount < vars.limit", {}, True),
        ("args.amount > vars.limit || 'lead' in approver.roles", {}, False),
        ("approver.user == 'fay' && tool == 'refund' && 'support' in caller.roles", {}, True),
    ],
)
def test_approver_has_access_only_if_expression_is_true(condition, claims, expected):
    rule = {"ask": "refund", "approvers": {"role": "finance", "if": condition}}
    approvers = resolve_approvers(load_policy_text(POLICY % json.dumps(rule)).approvers, None)
    caller = Identity("ann", ("support",), {"tenant": "acme", "email": "ann@example.com"})
    target = AccessTarget(json.loads(json.dumps(approvers)), caller, ToolCall("refund", {"amount": 50}))
    assert Approver("fay", Identity("fay", ("finance",), claims)).can_view(target) is expected
    assert not Approver("fay", Identity("fay", (), claims)).can_view(target)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"approvers": {"if": "aprover.user == 'x'"}}, "unknown name"),
        ({"approvers": {"if": "approver.user"}}, "expected bool"),
        ({"approvers": {"if": "size(results) > 0"}}, "not available in `approvers`"),
        ({"if": "approver.user == 'x'"}, "`approver` is available only"),
    ],
)
def test_invalid_approver_expression_is_load_error(rule, expected):
    with pytest.raises(FileError, match=expected):
        load_policy_text(POLICY % json.dumps({"ask": "refund"} | rule))


async def test_expression_limits_decisions_by_caller_claims(start):
    admin = start(approvals={"approvers": {"if": "caller.claims.owner == approver.user"}})
    await admin.record_decision(verdict="ask", user="nick", claims={"owner": "fay"}, approval="timed_out")
    for user, expected in [("fay", 1), ("olga", 0)]:
        content = (await admin.get("/api/decisions", headers=build_bearer_header(get_key(user)))).json()
        assert (len(content["decisions"]), content["counts"]["ask"]) == (expected, expected)


async def test_user_message_is_last_one_masked_and_truncated(admin):
    history = [Message("user", "first"), Message("user", f"card: 4111\n{'x ' * 3000}end"), Message("assistant", "ok")]
    text = extract_user_message(admin.audit, Context(history=lambda: [*history, Message("user", "")]))
    assert (text[:5], text[-3:], "4111" in text, len(text) < 2100) == ("card:", "end", False, True)
    assert extract_user_message(admin.audit, Context()) is None


async def test_queue_limit_applies_per_caller_under_total(durable):
    for index in range(10):
        await create_requests(durable, 3, user=f"user-{index}")
        with pytest.raises(ProxyError, match="This caller's") as error:
            await request_approval(durable.approvals, user=f"user-{index}")
        assert (error.value.code, error.value.retryable) == ("overloaded", True)
    with pytest.raises(ProxyError, match="10 times"):
        await request_approval(durable.approvals, user="another")
    assert (await durable.get_samples())["approvals_waiting",] == 30


async def test_bulk_denial_checks_each_request(durable, read_events):
    payout_ids = await create_requests(durable, 2, "payout", user="nick")
    [restart_id] = await create_requests(durable, 1)
    body = {"ids": [payout_ids[0], payout_ids[0], restart_id, "unknown"]}
    content = (await durable.post("/api/approvals/deny", json=body, headers=build_bearer_header(get_key("fay")))).json()
    assert content["denied"] == payout_ids[:1]
    assert [each["code"] for each in content["failed"]] == ["forbidden", "not_found"]
    content = (await durable.post("/api/approvals/deny", json=BY_BOB | {"ids": [*payout_ids, restart_id]})).json()
    assert content["denied"] == [payout_ids[1], restart_id]
    assert read_events() == ["denied"] * 3


@pytest.mark.parametrize("ids", [[], "all", [1], ["a"] * 501])
async def test_bulk_denial_rejects_invalid_ids(durable, ids):
    assert (await durable.post("/api/approvals/deny", json=BY_BOB | {"ids": ids})).status_code == 400


async def test_concurrent_cancellations_write_one_record_and_leave_no_approval(durable, read_events):
    [approval_id] = await create_requests(durable, 1)
    path = f"/api/unconsumed/{approval_id}/cancel"
    assert (await durable.post(path, json=BY_BOB)).status_code == 404
    await durable.post(f"/api/approvals/{approval_id}/approve", json=BY_BOB)
    assert await list_ids(durable, "unconsumed") == [approval_id]
    stranger = build_bearer_header(get_key("nick"))
    assert (await durable.get("/api/unconsumed", headers=stranger)).json() == {"unconsumed": []}
    assert (await durable.post(path, json={}, headers=stranger)).status_code == 403

    responses = await asyncio.gather(*(durable.post(path, json=BY_BOB) for _ in range(3)))
    assert sorted(response.status_code for response in responses) == [200, 404, 404]
    assert read_events() == ["approved", "cancelled"]
    await create_requests(durable, 1)
    assert len(await list_ids(durable, "approvals")) == 1


@pytest.mark.parametrize("is_file_edit", [False, True])
async def test_grant_closes_covered_requests_and_revocation_leaves_no_approval(
    durable, read_events, tmp_path, is_file_edit
):
    durable.approvals.start_tasks()
    first_id, covered_id = await create_requests(durable, 2)
    other_ids = await create_requests(durable, 1, user="fay") + await create_requests(durable, 1, "reboot")
    await durable.post(f"/api/approvals/{first_id}/approve", json=BY_BOB | {"remember": "always"})
    await wait_for_requests(durable.approvals, 2)
    content = (await durable.get(f"/api/approvals?full&known={covered_id}")).json()
    assert {each["id"] for each in content["approvals"]} == set(other_ids)
    assert content["ended"][covered_id] == {"status": "remembered", "approver": "bob", "verified": False}

    if is_file_edit:
        (tmp_path / "grants.yaml").write_text("answers: []")
        await wait_until_async(lambda: "cancelled" in read_events())
    else:
        [grant_id] = await list_ids(durable, "remembered")
        await asyncio.gather(*(durable.post(f"/api/remembered/{grant_id}/revoke", json=BY_BOB) for _ in range(2)))
        assert read_events() == ["approved", "remembered", "covered", "cancelled", "revoked"]
    await create_requests(durable, 2)
    assert len(await durable.approvals.list_pending_requests(OPERATOR)) == 4
