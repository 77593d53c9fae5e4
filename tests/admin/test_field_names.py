"""The external field names of the admin API, which `callgate approvals --json` prints unchanged, and of the webhook."""

import pytest

from callgate.approvals.notifiers import webhook
from callgate.config.admin import Webhook
from tests.support.approvals.calls import request_approval, wait_for_requests

pytestmark = pytest.mark.anyio
COMMON_FIELDS = {
    *("id", "tool_name", "tool_id", "arguments_sha256", "rules", "reason", "policy", "user", "session_id"),
    *("request_id", "asked_at", "expires_at", "kept", "approvers", "remember", "agent", "actor"),
}
SUMMARY_FIELDS = COMMON_FIELDS | {"seconds_left", "refusal"}
CARD_FIELDS = SUMMARY_FIELDS | {"arguments", "arguments_text", "fields", "preview", "offer", "scopes", "user_message"}
GRANT_FIELDS = {"id", "covers", "scope", "lasts", "user", "agent", "session_id", "approver", "verified", "given"}


async def test_approval_and_grant_field_names_are_stable(start, tmp_path):
    admin = start(approvals={"remember_in": tmp_path / "remembered.yaml"})
    request_approval(admin.approvals, "restart")
    [request] = await wait_for_requests(admin.approvals)
    message = webhook._build_message(Webhook(url="http://127.0.0.1:1", secret="s" * 16), request, "")
    assert message["approval"].keys() == COMMON_FIELDS | {"argument_names"}
    assert (await admin.get("/api/approvals")).json()["approvals"][0].keys() == SUMMARY_FIELDS
    assert (await admin.get("/api/approvals?full")).json()["approvals"][0].keys() == CARD_FIELDS

    approval = await admin.post(f"/api/approvals/{request.id}/approve", json={"approver": "bob", "remember": "always"})
    expected = {"id": request.id, "status": "approved", "approver": "bob", "remembered": "always", "warning": None}
    assert approval.json() == expected | {"verified": False}
    [grant] = (await admin.get("/api/remembered")).json()["remembered"]
    assert (grant.keys(), grant["scope"]) == (GRANT_FIELDS, {"tool": "restart", "rule": "restarts"})
