"""`/api/overview`: its counts, their sources and their bounds."""

import asyncio
import itertools

import pytest

from callgate.admin.overview import activity as activity_module
from callgate.admin.overview.activity import PERIODS, AgentActivity
from callgate.admin.overview.report import build_report
from callgate.policy import load_policy
from tests.support.agents import POLICY, build_headers, build_settings, call_tool
from tests.support.approvals.listener import build_bearer_header, get_key
from tests.support.approvals.proxy import call_admin_api
from tests.support.polling import wait_until
from tests.support.proxy import Proxy

HOUR_MS = 3_600_000
NOW_MS = 1_800_000_000_000 + HOUR_MS // 2


@pytest.fixture
def get_report(tmp_path):
    def build(activity, rules="[]", period="day"):
        (file := tmp_path / "policy.yaml").write_text(f"version: 1\nrules: {rules}")
        return build_report(activity, load_policy(str(file), cwd=tmp_path), PERIODS[period], NOW_MS)

    return build


def add_decision(activity, outcome, verdict, *, tool="read", rules=("r",), age_ms=0, now_ms=NOW_MS, **fields):
    record = {"type": "tool_use", "tool_name": tool, "verdict": verdict, "rules": rules, "released": True}
    activity.add_decision(record | fields | {"timestamp": now_ms - age_ms}, outcome, now_ms)


def add_offer(activity, tool, digest="a", age_ms=0):
    activity.add_offer({"tool_name": tool, "definition_sha256": digest, "timestamp": NOW_MS - age_ms})


def fetch_overview(proxy, query=""):
    def fetch_if_loaded():
        overview = call_admin_api(proxy, f"overview?{query}").raise_for_status().json()
        return None if overview["loading"] else overview

    return wait_until(fetch_if_loaded)


def get_calls_by_tool(overview):
    return {row["tool"]: row["calls"] for row in overview["tools"] if row["calls"]}


@pytest.mark.parametrize(("period", "expected"), [("hour", 1), ("day", 2), ("week", 3)])
def test_period_counts_only_its_own_calls(get_report, period, expected):
    activity = AgentActivity()
    for hours in (0, 2, 30, 200):
        add_decision(activity, "allowed", "allow", age_ms=hours * HOUR_MS)
    report = get_report(activity, period=period)
    assert sum(bucket["outcomes"].get("allowed", 0) for bucket in report["buckets"]) == expected
    assert report["buckets"][-1]["since"] <= NOW_MS < report["buckets"][-1]["since"] + report["bucket_ms"]
    assert get_calls_by_tool(report) == {"read": expected}


def test_rules_separate_denials_from_what_enforcement_would_withhold(get_report):
    activity = AgentActivity()
    trial = {"verdict": "deny", "rules": ["trial"]}
    add_decision(activity, "denied", "deny", rules=["enforced"], watched=trial)
    add_decision(activity, "watched", "deny", rules=["default"])
    add_decision(activity, "watched", "ask", rules=["deploys"])
    add_decision(activity, "watched", "allow", rules=["reads"], watched=trial)
    add_decision(activity, "approved", "ask", rules=["deploys"], watched=trial)
    assert [tuple(row.values()) for row in get_report(activity)["rules"]] == [
        ("trial", 0, 2, 0),
        ("default", 0, 1, 0),
        ("deploys", 0, 0, 1),
        ("enforced", 1, 0, 0),
    ]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(("old_definition_days", "is_changed"), [(3, True), (9, False)])
def test_tool_is_changed_if_another_definition_is_recent(get_report, order, old_definition_days, is_changed):
    offers = [("old", old_definition_days), ("new", 1), ("new", 0)]
    activity = AgentActivity()
    for digest, days in (offers[index] for index in order):
        add_offer(activity, "read", digest, days * 24 * HOUR_MS)
    [row] = get_report(activity)["tools"]
    assert (row["offered"], row["calls"], row["changed"]) == (True, 0, is_changed)


def test_tool_that_is_no_longer_offered_is_omitted(get_report):
    activity = AgentActivity()
    add_offer(activity, "removed", age_ms=50 * HOUR_MS)
    assert get_report(activity)["tools"] == []


@pytest.mark.parametrize(
    ("rule", "has_rule"),
    [
        ("{allow: read}", True),
        ("{allow: 're*'}", True),
        ("{allow: READ}", False),
        ("{deny: READ}", True),
        ("{deny: write}", False),
        ("{ask: '*'}", True),
        ("{deny: '*', if: {path: {one_of: [a]}}}", False),
        ("{deny: '*', over_limit: 5/minute}", False),
    ],
)
def test_tool_has_rule_only_if_one_is_about_it(get_report, rule, has_rule):
    activity = AgentActivity()
    add_offer(activity, "read")
    assert get_report(activity, f"[{rule}]")["tools"][0]["has_rule"] == has_rule


def test_memory_is_bounded_in_names_and_in_time(get_report, monkeypatch):
    monkeypatch.setattr(activity_module, "MAX_NAMES", 3)
    monkeypatch.setattr(activity_module, "MAX_OFFERED_TOOLS", 2)
    activity = AgentActivity()
    add_decision(activity, "allowed", "allow", now_ms=NOW_MS - 200 * HOUR_MS)
    for number in range(10):
        add_decision(activity, "denied", "deny", tool=f"t{number}")
        add_offer(activity, f"offered{number}", age_ms=number)
    assert get_calls_by_tool(get_report(activity)) == {"(others)": 7, "t0": 1, "t1": 1, "t2": 1}
    assert len(activity.offered_tools) <= 4
    assert "offered0" in activity.offered_tools
    assert activity.get_buckets(PERIODS["week"], NOW_MS - 200 * HOUR_MS).popitem()[1] == {}


def test_overview_of_each_agent_survives_restart_and_counts_each_call_once(provider, tmp_path):
    settings = build_settings(tmp_path) | {"audit": {"to": str(tmp_path / "audit.jsonl")}}
    with Proxy(tmp_path / "proxy", provider, POLICY, **settings) as proxy:
        for key_user, tool in itertools.product(("support-bot", "ops-bot"), ("read", "wipe")):
            call_tool(proxy, tool, key_user)
    with Proxy(tmp_path / "proxy", provider, POLICY, **settings) as proxy:
        call_tool(proxy, "read", "support-bot")
        assert get_calls_by_tool(fetch_overview(proxy, "agent=support")) == {"read": 2, "wipe": 1}
        call_tool(proxy, "read", "support-bot")
        tools = [{"type": "function", "function": {"name": "erase"}}]
        proxy.send_request(headers=build_headers("ops-bot"), tools=tools)
        support, ops, top_level = (fetch_overview(proxy, f"agent={name}") for name in ("support", "ops", "-"))
    assert get_calls_by_tool(support) == {"read": 3, "wipe": 1}
    assert support["rules"] == [{"rule": "default", "denied": 1, "would_deny": 0, "would_ask": 0}]
    assert {"rule": "default", "denied": 0, "would_deny": 1, "would_ask": 0} in ops["rules"]
    unused_tool = {"calls": 0, "denied": 0, "watched": 0, "offered": True, "changed": False, "has_rule": False}
    assert {"tool": "erase"} | unused_tool in ops["tools"]
    assert (ops["mode"], ops["persistent"], ops["failed"]) == ("watch", True, False)
    assert (top_level["agent"], top_level["tools"]) == (None, [])


@pytest.mark.anyio
async def test_unreadable_log_is_reported_and_new_calls_are_counted(admin, monkeypatch):
    def raise_error(*_):
        raise PermissionError

    monkeypatch.setattr("callgate.audit.reading.search.search_log", raise_error)
    while (overview := (await admin.get("/api/overview")).json())["loading"]:
        await asyncio.sleep(0.01)
    assert overview["failed"]
    await admin.record_decision()
    assert get_calls_by_tool((await admin.get("/api/overview")).json()) == {"bash": 1}


@pytest.mark.parametrize("query", ["period=year", "agent=typo"])
@pytest.mark.anyio
async def test_invalid_parameter_is_named(admin, query):
    response = await admin.get(f"/api/overview?{query}")
    assert (response.status_code, response.json()["error"]["message"].split(":")[0]) == (400, query.split("=")[0])


@pytest.mark.anyio
async def test_named_approver_cannot_see_counts_of_other_calls(start):
    admin = start(approvals={"approvers": {"user": "olga"}})
    headers = build_bearer_header(get_key("olga"))
    assert (await admin.get("/api/overview", headers=headers)).status_code == 403
    assert (await admin.get("/api/status", headers=headers)).json()["may_view_overview"] is False


@pytest.mark.anyio
async def test_stored_calls_are_counted_by_outcome_and_compressed_archive_is_reported(admin):
    for verdict in ("allow", "deny", "allow"):
        await admin.record_decision(verdict=verdict)
    admin.audit.file.with_name(f"{admin.audit.file.name}.000001.gz").touch()
    while (overview := (await admin.get("/api/overview")).json())["loading"]:
        await asyncio.sleep(0.01)
    assert ([(row["calls"], row["denied"]) for row in overview["tools"]], overview["compressed_files"]) == ([(3, 1)], 1)
