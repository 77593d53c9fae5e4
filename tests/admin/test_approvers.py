"""Role-based access control in the admin API."""

import pytest

from tests.support.approvals.calls import TOKEN, request_approval, wait_for_requests
from tests.support.approvals.listener import build_bearer_header, get_key
from tests.support.issuer import sign_token

pytestmark = pytest.mark.anyio
OPS = {"approvers": {"role": "ops"}}


async def list_visible_tools(admin, credential):
    return [
        each["tool_name"]
        for each in (await admin.get("/api/approvals", headers=build_bearer_header(credential))).json()["approvals"]
    ]


async def test_only_rule_approver_other_than_caller_resolves_request(start):
    admin = start(approvals=OPS)
    waiting_call = request_approval(admin.approvals, "payout", user="Ann")
    [request] = await wait_for_requests(admin.approvals)
    path = f"/api/approvals/{request.id}"
    refusals = {
        get_key("ann"): "own call",
        get_key("nick"): "not one of",
        get_key("olga"): "not one of",
        TOKEN: "named approver",
    }
    for credential, cause in refusals.items():
        for action in ("approve",) if credential == TOKEN else ("approve", "deny"):
            response = await admin.post(
                f"{path}/{action}", json={"approver": "fay"}, headers=build_bearer_header(credential)
            )
            assert (response.status_code, cause in response.text) == (403, True)
        assert (await admin.get(path, headers=build_bearer_header(credential))).status_code == (
            200 if credential == TOKEN else 403
        )
        assert await list_visible_tools(admin, credential) == (["payout"] if credential == TOKEN else [])
    assert "named approver" in (await admin.get(path)).json()["refusal"]

    response = await admin.post(
        f"{path}/approve", json={"approver": "someone else"}, headers=build_bearer_header(get_key("fay"))
    )
    assert response.json() == {"id": request.id, "status": "approved", "approver": "fay", "verified": True}
    assert (await waiting_call).approver == "fay"


@pytest.mark.parametrize(("settings", "may"), [(OPS, get_key("olga")), ({}, TOKEN)])
async def test_approvers_default_to_config_and_then_admin_token(start, settings, may):
    admin = start(approvals=settings)
    request_approval(admin.approvals)
    [request] = await wait_for_requests(admin.approvals)
    path = f"/api/approvals/{request.id}/approve"
    for credential in {TOKEN, get_key("olga"), get_key("fay")} - {may}:
        assert (
            await admin.post(path, json={"approver": "a"}, headers=build_bearer_header(credential))
        ).status_code == 403
    assert (await admin.post(path, json={"approver": "a"}, headers=build_bearer_header(may))).status_code == 200


@pytest.mark.parametrize("header", ["authorization", "x-forwarded-access-token"])
async def test_direct_or_forwarded_jwt_identifies_approver(start, issuer, header):
    admin = start(jwt=issuer.settings, jwt_header="X-Forwarded-Access-Token")
    waiting_call = request_approval(admin.approvals, "payout")
    [request] = await wait_for_requests(admin.approvals)
    del admin.headers["authorization"]

    async def post_approval(jwt, **more):
        headers = {header: f"Bearer {jwt}" if header == "authorization" else jwt} | more
        return await admin.post(f"/api/approvals/{request.id}/approve", json={}, headers=headers)

    gus = {"sub": "gus", "roles": ["finance"]}
    assert (await post_approval(sign_token(**gus, exp=1))).status_code == 401
    assert (await post_approval(sign_token(**gus, aud="another app"))).status_code == 401
    assert (await post_approval(sign_token(sub="ann", roles=["finance"]))).status_code == 403
    assert (await post_approval(sign_token(**gus), origin="https://other.example")).status_code == 403
    assert (await post_approval(sign_token(**gus))).status_code == 200
    assert (await waiting_call).approver == "gus"


async def test_jwks_outage_returns_503_and_admin_token_still_works(start, issuer):
    admin = start(jwt=issuer.settings)
    issuer.status = 500
    response = await admin.get("/api/status", headers=build_bearer_header(sign_token()))
    assert (response.status_code, response.json()["error"]["code"]) == (503, "identity_unavailable")
    assert (await admin.get_samples())["jwks_fetch_failures_total",] == 1
    assert (await admin.get("/api/status")).status_code == 200


async def test_approver_sees_only_decisions_in_their_scope(start):
    admin = start(approvals=OPS)
    await admin.record_decision("payout", "ask", "payouts", user="ann", approval="timed_out")
    await admin.record_decision("bash", "ask", "pushes", user="ann", approval="timed_out")
    await admin.record_decision("ls")
    expected = {"fay": ["payout"], "olga": ["bash"], "ann": [], "nick": []}
    for user, tools in expected.items():
        feed = (await admin.get("/api/decisions", headers=build_bearer_header(get_key(user)))).json()
        assert [row["tool_name"] for row in feed["decisions"]] == tools
        assert sum(feed["outcomes"].values()) == len(tools)


@pytest.mark.parametrize(
    ("user", "may_try", "may_revoke"), [("olga", True, True), ("fay", True, False), ("nick", False, False)]
)
async def test_status_reports_viewer_permissions(start, tmp_path, user, may_try, may_revoke):
    admin = start(approvals=OPS | {"remember_in": tmp_path / "remembered.yaml"})
    admin.headers.update(build_bearer_header(get_key(user)))
    status = (await admin.get("/api/status")).json()
    assert (status["user"], status["may_try"], status["may_revoke"]) == (user, may_try, may_revoke)
    assert (await admin.post("/api/check", json={"tool": "a"})).status_code == (200 if may_try else 403)
    assert (await admin.get("/api/remembered")).status_code == (200 if may_revoke else 403)
    assert (await admin.post("/api/remembered/x/revoke", json={})).status_code == (404 if may_revoke else 403)
