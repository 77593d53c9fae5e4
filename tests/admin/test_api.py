"""The admin listener's routes, over a real audit log, policy and approval service."""

import re

import pytest

from callgate.admin import feed, metrics
from callgate.admin.app import build_api_routes
from callgate.audit import Stats
from tests.support.approvals.calls import OPERATOR, TOKEN, request_approval, wait_for_requests
from tests.support.paths import REPOSITORY_ROOT
from tests.support.valkey_server import find_free_port

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "offered", ["", "Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xff"]
)
async def test_route_requires_token_in_authorization_header(admin, offered):
    routes = [(min(route.methods), route.path) for route in build_api_routes(admin.proxy)]
    for method, path in [*routes, ("GET", "/unknown"), ("GET", "/console/unknown.js")]:
        headers = {"authorization": offered, "cookie": f"token={TOKEN}"}
        assert (await admin.request(method, path, params={"token": TOKEN}, headers=headers)).status_code == 401


async def test_probes_metrics_and_console_need_no_credential(admin):
    del admin.headers["authorization"]
    for path in ("/healthz", "/readyz", "/metrics", "/", "/console/main.js"):
        response = await admin.get(path)
        assert response.status_code == 200
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "set-cookie" not in response.headers
    admin.ready = False
    assert [(await admin.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]


@pytest.mark.parametrize(
    ("listen", "path", "headers", "status"),
    [
        ("127.0.0.1", "/api/status", {"host": "LocalHost:9000", "origin": "http://localhost:9000"}, 200),
        ("127.0.0.1", "/api/status", {"host": "[::1]:8485"}, 200),
        ("127.0.0.1", "/api/status", {"host": "gate.example", "origin": "https://gate.example"}, 200),
        ("127.0.0.1", "/api/status", {"origin": "https://gate.example"}, 200),
        ("127.0.0.1", "/api/status", {"origin": "http://127.0.0.1:3000"}, 403),
        ("127.0.0.1", "/api/status", {"origin": "null"}, 403),
        ("127.0.0.1", "/api/status", {"host": "other.example", "origin": "http://other.example"}, 403),
        ("127.0.0.1", "/api/status", {"host": "localhost.other.example"}, 403),
        ("127.0.0.1", "/api/status", {"host": "192.0.2.1"}, 403),
        ("127.0.0.1", "/", {"host": "other.example"}, 403),
        ("127.0.0.1", "/metrics", {"host": "other.example"}, 403),
        ("0.0.0.0", "/api/status", {"host": "192.0.2.1:8485"}, 200),
        ("0.0.0.0", "/api/status", {"host": "other.example"}, 403),
        ("0.0.0.0", "/readyz", {"host": "192.0.2.1:8485"}, 200),
        ("0.0.0.0", "/metrics", {"host": "service.example:8485"}, 200),
        ("0.0.0.0", "/metrics", {"origin": "http://other.example"}, 403),
    ],
)
async def test_foreign_host_or_origin_is_rejected_with_valid_token(start, listen, path, headers, status):
    admin = start(listen=f"{listen}:8485", hosts=["Gate.Example"])
    assert (await admin.get(path, headers=headers)).status_code == status


async def test_request_is_listed_and_resolved_once(admin):
    waiting_call = request_approval(
        admin.approvals, arguments=(arguments := {"command": "\x1b[2J \ud800", "id": 2**70})
    )
    await wait_for_requests(admin.approvals)
    [summary] = (await admin.get("/api/approvals")).json()["approvals"]
    path = f"/api/approvals/{summary['id']}"
    assert (await admin.get(path)).json()["arguments"] == arguments
    other = await admin.post(f"{path}/approve", json={"approver": "bob", "arguments_sha256": "0" * 64})
    assert (other.status_code, other.json()["error"]["code"]) == (409, "other_arguments")

    body = {"approver": " bob\u202e ", "reason": "Not\r\nnow.", "arguments_sha256": summary["arguments_sha256"]}
    assert (await admin.post(f"{path}/deny", json=body)).json()["status"] == "denied"
    answer = await waiting_call
    assert (answer.is_approved, answer.approver, answer.reason) == (False, r"bob\u202e", "Not now.")
    again = await admin.post(f"{path}/approve", json={"approver": "cy"})
    assert (again.status_code, again.json()["error"]["status"]) == (409, "denied")
    assert (await admin.post("/api/approvals/unknown/approve", json={"approver": "cy"})).status_code == 404


@pytest.mark.parametrize(
    ("body", "status"),
    [
        *[(body, 400) for body in (b"", b"[]", b"{}", b"\xff", b"[" * 9999, b'{"approver": " "}', b'{"approver": 1}')],
        (b'{"approver": "a", "approver": "b"}', 400),
        (b'{"approver": "a", "approved": false}', 400),
        (b" " * 2**20 + b'{"approver": "a"}', 413),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_invalid_body_leaves_request_pending(admin, body, status):
    request_approval(admin.approvals)
    [request] = await wait_for_requests(admin.approvals)
    assert (await admin.post(f"/api/approvals/{request.id}/approve", content=body)).status_code == status
    assert await admin.approvals.list_pending_requests(OPERATOR) == [request]


async def test_disabled_approvals_error_names_the_setting(start):
    assert "Add `approvals" in (await start(approvals=False).get("/api/approvals")).text


async def test_store_outage_fails_only_approval_routes(start):
    admin = start(store=f"redis://127.0.0.1:{find_free_port()}")
    assert [(await admin.get(path)).status_code for path in ("/api/approvals", "/metrics")] == [503, 200]
    samples = await admin.get_samples()
    assert (samples["store_up",], samples["store_failures_total",]) == (0, 1)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"arguments": '{"order": 9007199254740993}', "user": "ann", "roles": ["support"]}, "allow"),
        ({"arguments": {"order": 9007199254740992}, "user": "ann", "roles": ["support"]}, "ask"),
        ({"arguments": "", "user": "ann"}, "deny"),
        ({"arguments": "{order: 1}"}, "arguments: not valid JSON"),
        ({"roles": ["support"]}, "roles: name a user"),
        ({"claims": '{"tier": 1}'}, "claims: name a user"),
        ({"now": "soon"}, "`now`"),
        ({"tool": "audit", "user": "ann", "claims": '{"tier": 1}', "now": "2030-01-31T09:00:00Z"}, "allow"),
        ({"tool": "audit", "user": "ann", "claims": {"tier": 1}, "now": "2020-01-31T09:00:00Z"}, "deny"),
        ({"tool": "audit", "user": "ann", "claims": "", "now": "2030-01-31T09:00:00Z"}, "deny"),
    ],
)
async def test_dry_run_returns_verdict_or_validation_error(admin, call, expected):
    result = (await admin.post("/api/check", json={"tool": "refund"} | call)).json()
    assert (result.get("verdict") or result["error"]["message"]).startswith(expected)


async def test_feed_is_bounded_and_counts_all_decisions(start, monkeypatch):
    monkeypatch.setattr(feed, "MAX_ROWS", 2)
    admin = start()
    for verdict in ("allow", "allow", "deny", "allow", "ask"):
        await admin.record_decision(verdict=verdict)
    response = await admin.get("/api/decisions")
    assert response.json()["counts"] == {"allow": 3, "ask": 1, "deny": 1, "incomplete": 0}
    assert [decision["number"] for decision in response.json()["decisions"]] == [2, 3, 4, 5]
    assert [each["verdict"] for each in (await admin.get("/api/decisions?after=4")).json()["decisions"]] == ["ask"]
    assert (await admin.get("/api/decisions?after=x")).status_code == 400


async def test_metrics_match_audit_records_and_documentation(admin):
    (await admin.record_decision()).record_done(
        "stop", Stats(2000, 500, input_tokens=30, output_tokens=4, total_cost_usd=0.5)
    )
    (await admin.record_decision(verdict="deny")).record_error("tool_call_denied", "No.", False, {}, None, Stats(1000))
    admin.audit.record_system_event("policy_rejected")
    admin.audit.record_system_event("keys_rejected")
    expected = {
        ("requests_total", "chat", "done", "openai"): 1,
        ("requests_total", "chat", "tool_call_denied", "openai"): 1,
        ("request_seconds_sum", "openai"): 3,
        ("first_token_seconds_sum", "openai"): 0.5,
        ("tool_calls_total", "false", "deny"): 1,
        ("rule_verdicts_total", "shell", "allow"): 1,
        ("hold_seconds_sum", "allow"): 0.25,
        ("tokens_total", "input", "openai"): 30,
        ("cost_usd_total", "openai"): 0.5,
        ("open_streams",): 7,
        ("requests_total", "none", "audit_unavailable", "none"): 0,
        ("requests_total", "chat", "audit_unavailable", "openai"): 0,
        ("policy_reload_failures_total",): 1,
        ("policy_stale",): 1,
        ("store_up",): 1,
        ("reload_failures_total", "keys"): 1,
    }
    samples = await admin.get_samples()
    assert {key: samples.get(key) for key in expected} == expected
    admin.audit.record_system_event("policy_loaded")
    assert (await admin.get_samples())["policy_stale",] == 0

    served = re.findall(r"# TYPE (callgate_\w+) (\w+)", (await admin.get("/metrics")).text)
    page = (REPOSITORY_ROOT / "docs/metrics.md").read_text()
    assert set(re.findall(r"^\| `(callgate_\w+)` \| (\w+)", page, re.MULTILINE)) == set(served)


async def test_metric_label_cardinality_is_bounded(start, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_RULES", 2)
    monkeypatch.setattr(metrics, "MAX_OUTCOMES", 2)
    admin = start()

    async def get_series_after(numbers):
        for name in map(str, numbers):
            request_log = await admin.record_decision(name, rule=name, user=name)
            request_log.set_upstream(name)
            request_log.record_error(name, name, False, {}, name, Stats(1))
        return set(await admin.get_samples())

    assert await get_series_after(range(3)) == await get_series_after(range(3, 30))
