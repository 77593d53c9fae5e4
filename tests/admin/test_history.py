"""The history and timeline routes."""

import gzip
import json
from collections import Counter

import openai
import pytest

from callgate.admin import feed, history
from callgate.approvals import ApprovalService
from callgate.approvals.state_machine import ApprovalState, Status
from callgate.audit import Stats
from callgate.audit.reading import blocks
from callgate.calls import HostedCall, Identity, ToolCall, ToolResult
from callgate.policy import load_policy
from tests.support.approvals.listener import build_bearer_header, get_key
from tests.support.approvals.proxy import POLICY, SETTINGS, call_admin_api, script_call
from tests.support.audit_logs import build_tool_use, record_request, run_audit_command, run_audit_command_json
from tests.support.polling import wait_until

pytestmark = pytest.mark.anyio
ANN = Identity("ann", agent="support")
SESSION = {"x-callgate-session": "s"}


async def get_page(admin, route="history", viewer=None, **parameters):
    headers = build_bearer_header(get_key(viewer)) if viewer else {}
    response = await admin.get(f"/api/{route}", params=parameters, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


async def list_tools(admin, **parameters):
    return [row["tool_name"] for row in (await get_page(admin, **parameters))["decisions"]]


def replace_policy(admin, directory, rules):
    (directory / "policy.yaml").write_text(f"version: 1\nrules: {rules}")
    admin.policy = load_policy(str(directory / "policy.yaml"), cwd=directory)


@pytest.mark.parametrize("is_persistent", [True, False])
async def test_filters_and_pages_are_the_same_for_file_and_memory(start, is_persistent):
    admin = start(audit={} if is_persistent else {"to": "/dev/null"})
    watched = {"verdict": "deny", "rules": ["trial"], "reason": "No."}
    await record_request(admin.audit, build_tool_use("read"), request="a", identity=ANN, headers=SESSION)
    await record_request(admin.audit, build_tool_use("wipe", verdict="deny", rules=["no-wipe"]), request="b")
    await record_request(admin.audit, build_tool_use("send", watched=watched), request="c", identity=Identity("bö"))
    for parameters, expected in [
        ({"agent": "", "since": "", "before": ""}, "send wipe read"),
        ({"agent": "support"}, "read"),
        ({"agent": "-"}, "send wipe"),
        ({"user": "bö"}, "send"),
        ({"session": "s", "tool": "re*"}, "read"),
        ({"rule": ["trial", "no-wipe"]}, "send wipe"),
        ({"outcome": "denied"}, "wipe"),
        ({"since": 2**46}, ""),
        ({"until": 1000}, ""),
    ]:
        assert await list_tools(admin, **parameters) == expected.split()
    page = await get_page(admin, limit=2)
    assert (page["persistent"], [row["key"] for row in page["decisions"]]) == (is_persistent, ["c:0", "b:0"])
    assert await list_tools(admin, before=page["next"]) == ["read"]
    assert (await get_page(admin, before=page["next"]))["next"] is None
    assert [row["key"] for row in (await get_page(admin, "timeline", session="s"))["entries"]] == ["a:0"]
    assert (await admin.get("/api/history?before=0-0")).status_code == 410


@pytest.mark.parametrize("content", ["digests", "arguments"])
async def test_history_after_restart_has_only_stored_content(start, content):
    first = start(audit={"content": content})
    await first.record_decision(arguments={"card": "4111", "note": "hello"})
    [live_row] = (await get_page(first, "decisions"))["decisions"]
    await first.stop_listener()
    [row] = (await get_page(start()))["decisions"]
    del live_row["number"]
    assert "4111" not in str(row)
    if content == "digests":
        live_row |= {"fields": [], "preview": "card, note", "arguments_stored": False}
    assert row == live_row


async def test_allowed_calls_do_not_evict_denied_call_from_memory(start, monkeypatch):
    monkeypatch.setattr(feed, "MAX_ROWS", 3)
    admin = start(audit={"to": "/dev/null"})
    for verdict in ["deny", *["allow"] * 5]:
        await admin.record_decision(verdict, verdict)
    assert await list_tools(admin) == ["allow", "allow", "allow", "deny"]


async def test_release_by_receipt_is_only_in_timeline(admin):
    await record_request(admin.audit, build_tool_use(receipt="earlier"), headers=SESSION)
    assert await list_tools(admin) == await list_tools(admin, route="decisions") == []
    assert (await get_page(admin, "timeline", session="s"))["entries"][0]["receipt"] == "earlier"


async def test_search_timeout_returns_cursor_that_continues(admin, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 512)
    monkeypatch.setattr(history, "SEARCH_TIMEOUT_SECONDS", 0)
    for verdict in ["deny", *["allow"] * 8]:
        await admin.record_decision(verdict, verdict)
    pages = [await get_page(admin, outcome="denied")]
    while pages[-1]["next"]:
        pages.append(await get_page(admin, outcome="denied", before=pages[-1]["next"]))
    assert pages[0]["decisions"] == []
    assert [row["tool_name"] for page in pages for row in page["decisions"]] == ["deny"]


@pytest.mark.parametrize(
    "query",
    ["history?outcome=deny", "history?limit=0", "history?limit=501", "history?since=1h", "history?agnet=a", "timeline"],
)
async def test_invalid_parameter_is_rejected(admin, query):
    assert (await admin.get(f"/api/{query}")).status_code == 400


async def test_approver_sees_only_history_in_their_scope(start, tmp_path):
    admin = start(approvals={"approvers": {"role": "ops"}})
    await admin.record_decision("payout", "ask", "payouts", approval="timed_out")
    await admin.record_decision("bash", "ask", "pushes", approval="timed_out")
    await admin.record_decision("ls")
    for viewer, expected in {"fay": ["payout"], "olga": ["bash"], "ann": [], "nick": []}.items():
        assert await list_tools(admin, viewer=viewer) == expected
    replace_policy(admin, tmp_path, "[{id: pushes, ask: bash}]")  # The default approvers do not inherit `payouts`.
    assert await list_tools(admin, viewer="olga") == ["bash"]


@pytest.mark.parametrize("is_persistent", [True, False])
async def test_cursors_of_approver_do_not_count_hidden_calls(start, is_persistent):
    admin = start(audit={} if is_persistent else {"to": "/dev/null"})
    for name in ("first", "second"):
        await admin.record_decision(name, "ask", "payouts", approval="timed_out")
        await admin.record_decision("hidden")
    live = await get_page(admin, "decisions", "fay")
    assert live["last"] == live["decisions"][1]["number"] > live["decisions"][0]["number"] > 4
    await admin.record_decision("hidden")
    assert await get_page(admin, "decisions", "fay", after=live["last"]) == live | {"decisions": []}
    cursor = (await get_page(admin, viewer="fay", limit=1))["next"]
    assert cursor != (await get_page(admin, tool=["first", "second"], limit=1))["next"]
    assert await list_tools(admin, viewer="fay", before=cursor) == ["first"]
    response = await admin.get("/api/history?before=é", headers=build_bearer_header(get_key("fay")))
    assert response.status_code == 410


async def test_generated_rule_id_of_earlier_policy_hides_decision(admin, tmp_path):
    replace_policy(admin, tmp_path, "[{ask: '*', approvers: {role: ops}}]")
    await admin.record_decision("earlier", "ask", admin.policy.rules[0].id)
    await admin.record_decision("current", "ask", admin.policy.rules[0].id, policy=admin.policy.hash)
    assert await list_tools(admin, viewer="olga") == ["current"]


async def test_shifted_rule_id_does_not_give_decision_to_other_approvers(admin, tmp_path):
    rules = "\n- {ask: pay, if: {amount: 1}, approvers: {role: ops}}\n- {ask: pay, approvers: {role: finance}}"
    replace_policy(admin, tmp_path, rules)
    await admin.record_decision("pay", "ask", admin.policy.rules[1].id, policy=admin.policy.hash)
    replace_policy(admin, tmp_path, "\n# A comment." + rules)
    assert await list_tools(admin, viewer="olga") == []


@pytest.mark.parametrize(
    ("condition", "content", "arguments", "is_visible"),
    [
        ("!has(args.secret)", "arguments", {"amount": 1}, True),
        ("!has(args.amount)", "arguments", {"amount": 1}, False),
        ("!has(args.amount)", "digests", {"amount": 1}, False),
        ('args.card != "1"', "arguments", {"card": "1"}, False),
        ("!has(caller.claims.team)", "all", {"amount": 1}, False),
        ('caller.user == "ann" && !has(approver.claims.team)', "digests", {"amount": 1}, True),
    ],
)
async def test_approvers_expression_needs_its_inputs(start, tmp_path, condition, content, arguments, is_visible):
    admin = start(audit={"content": content})
    replace_policy(admin, tmp_path, f"[{{id: pay, ask: pay, approvers: {{role: ops, if: '{condition}'}}}}]")
    await admin.record_decision("pay", "ask", "pay", arguments=arguments, claims={"team": "a"})
    assert await list_tools(admin, viewer="olga") == ["pay"] * is_visible


async def record_session(audit):
    await audit.record_suspension("resumed", suspension="earlier", actor="op", verified=False, all=True)
    log = audit.begin_request("first", SESSION)
    log.set_caller(Identity("ann"))
    use = build_tool_use("payout", verdict="ask", rules=["payouts"], approval="pending", question="q")
    log.record_turn([ToolResult(text="The balance is 5.", id="call_0", call=None, failed=False)])
    log.record_hosted_calls([HostedCall(ToolCall("hosted:web_search", {}), False, "", "")])
    await log.record_approval_request(
        use.call, question="q", rules=["payouts"], reason="", policy="abc", expires_at=None, kept=True
    )
    await log.record_tool_uses([use])
    await audit.record_approval("denied", question="q", session_id="s", approver="fay")
    await record_request(audit, build_tool_use("other"), headers={"x-callgate-session": "s2"})
    for scope in ({"user": "bob"}, {"session_id": "s2"}, {"agent": "other"}, {"user": "Ann"}):
        await audit.record_suspension("suspended", suspension=str(*scope.values()), actor="op", verified=False, **scope)
    log.record_error("suspended", "Suspended.", False, {}, None, Stats(1))
    await audit.record_suspension("suspended", suspension="s", actor="op", verified=False, session_id="s")


@pytest.mark.parametrize(("content", "output"), [("arguments", None), ("all", "The balance is 5.")])
async def test_timeline_lists_session_in_order(start, content, output):
    admin = start(audit={"content": content})
    await record_session(admin.audit)
    entries = (await get_page(admin, "timeline", session="s"))["entries"]
    assert [entry.get("suspension", entry["type"]) for entry in entries] == (
        ["tool_result", "hosted_tool_use", "question", "tool_use", "approval", "Ann", "error", "s"]
    )
    assert (entries[0].get("output"), entries[0]["success"]) == (output, True)
    latest = await get_page(admin, "timeline", session="s", limit=2)
    earlier = await get_page(admin, "timeline", session="s", before=latest["next"])
    assert earlier["entries"] + latest["entries"] == entries
    assert (await get_page(admin, "timeline", session="s*"))["entries"] == []


@pytest.mark.parametrize(
    ("viewer", "expected"), [("fay", "question tool_use approval"), ("olga", "suspension"), ("nick", ""), ("ann", "")]
)
async def test_approver_sees_only_timeline_entries_in_their_scope(start, viewer, expected):
    admin = start(audit={"content": "all"}, approvals={"approvers": {"role": "ops"}})
    await record_session(admin.audit)
    entries = (await get_page(admin, "timeline", viewer, session="s"))["entries"]
    assert [entry["type"] for entry in entries] == expected.split()


def test_session_timeline_survives_sigkill(proxy_factory, provider, tmp_path):
    settings = SETTINGS | {"audit": {"to": str(tmp_path / "audit.jsonl"), "content": "all", "rotate": "2KiB"}}
    proxy = proxy_factory(POLICY, **settings)
    with openai.OpenAI(base_url=f"{proxy.url}/openai", api_key="key", default_headers=SESSION) as client:
        script_call(provider, "get_weather", {"city": "Oslo"})
        messages = [{"role": "user", "content": "Hello."}]
        message = client.chat.completions.create(model="model", messages=messages).choices[0].message
        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Rain."}]
        script_call(provider, "delete_all")
        with pytest.raises(openai.PermissionDeniedError):
            client.chat.completions.create(model="model", messages=messages)
    assert call_admin_api(proxy, "suspensions", {"all": True, "actor": "olga"}).status_code == 200
    proxy.process.kill()
    proxy.process.wait()

    entries = call_admin_api(proxy_factory(POLICY, **settings), "timeline?session=s").json()["entries"]
    summaries = [entry.get("outcome") or entry.get("output") or entry["type"] for entry in entries]
    assert summaries == ["allowed", "Rain.", "denied", "error", "suspension"]
    assert entries[0]["tool_id"] == entries[1]["tool_id"]
    assert "Oslo" in entries[0]["preview"]


async def test_hidden_approval_does_not_shorten_timeline_page(start):
    admin = start(approvals={"approvers": {"role": "ops"}})
    await record_session(admin.audit)
    page = await get_page(admin, "timeline", "nick", session="s", limit=1)
    assert (page["entries"], page["next"]) == ([], None)


async def test_resolution_on_another_replica_is_read_from_store(admin, monkeypatch):
    async def get_resolved_states(approval_ids):
        return dict.fromkeys(approval_ids, ApprovalState(Status.EXPIRED))

    await record_request(admin.audit, build_tool_use(verdict="ask", approval="pending", question="q"))
    assert await list_tools(admin, outcome="pending") == ["read"]
    monkeypatch.setattr(ApprovalService, "get_resolved_states", staticmethod(get_resolved_states))
    assert await list_tools(admin, outcome="pending") == []
    assert [row["outcome"] for row in (await get_page(admin))["decisions"]] == ["timed_out"]


def assert_views_agree(proxy, log, expected):
    """Asserts that the history, the overview and `audit tail` all have the outcomes `expected`, by session."""
    rows = call_admin_api(proxy, "history").json()["decisions"]
    assert sorted((row["session_id"], row["outcome"]) for row in rows) == sorted(expected.items())
    wait_until(lambda: not call_admin_api(proxy, "overview").json()["loading"])
    buckets = call_admin_api(proxy, "overview").json()["buckets"]
    assert sum((Counter(bucket["outcomes"]) for bucket in buckets), Counter()) == Counter(expected.values())
    (archive := log.with_name("copy.gz")).write_bytes(gzip.compress(log.read_bytes()))
    for outcome in {"pending", *expected.values()}:
        sessions = [session for session in expected if expected[session] == outcome]
        rows = call_admin_api(proxy, f"history?outcome={outcome}").json()["decisions"]
        assert [row["session_id"] for row in reversed(rows)] == sessions
        for file in (log, archive):
            lines = run_audit_command("tail", file, "--outcome", outcome, "--json").stdout.splitlines()
            assert [json.loads(line)["session_id"] for line in lines] == sessions
    assert run_audit_command_json("tail", log, "--summary")["tools"]["bash"]["calls"] == len(expected)


def test_retried_or_resolved_call_has_one_outcome_in_every_view(proxy_factory, provider, tmp_path):
    log = tmp_path / "audit.jsonl"
    settings = SETTINGS | {"audit": {"to": str(log)}, "approvals": {"timeout": "10ms", "keep": "1h"}}
    proxy = proxy_factory(POLICY, **settings)
    call_admin_api(proxy, "overview")  # From here on, it counts live records.

    def send_request(session):
        script_call(provider, "bash", {"command": "git push"})
        return proxy.send_request(streamed=False, headers={"x-callgate-session": session})

    expected = {"a": "pending", "b": "denied", "c": "withdrawn", "d": "approved", "e": "approved"}
    for session in sorted([*expected, *expected]):
        send_request(session)
    ids = {each["session_id"]: each["id"] for each in call_admin_api(proxy, "approvals").json()["approvals"]}
    for session, action in {"b": "deny", "d": "approve", "e": "approve"}.items():
        call_admin_api(proxy, f"approvals/{ids[session]}/{action}", {"approver": "olga"}).raise_for_status()
    call_admin_api(proxy, "suspensions", {"session": "c", "actor": "olga"}).raise_for_status()
    send_request("e").raise_for_status()
    assert_views_agree(proxy, log, expected)
    proxy.process.kill()
    proxy.process.wait()
    assert_views_agree(proxy_factory(POLICY, **settings), log, expected)


def test_call_without_approvals_is_not_asked_in_every_view(proxy_factory, provider, tmp_path):
    log = tmp_path / "audit.jsonl"
    proxy = proxy_factory(POLICY, admin=SETTINGS["admin"], audit={"to": str(log)})
    script_call(provider, "bash")
    proxy.send_request(headers=SESSION)
    assert_views_agree(proxy, log, {"s": "not_asked"})
