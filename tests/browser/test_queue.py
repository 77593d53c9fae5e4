"""Durable requests, bulk denial, unconsumed approvals and grants in the console."""

import pytest

from callgate.config.identity import compute_key_digest
from tests.support.approvals.calls import TOKEN
from tests.support.approvals.listener import get_key
from tests.support.approvals.proxy import SETTINGS, call_admin_api, list_pending_ids, script_call
from tests.support.console import locate_button, locate_rows, submit_credential

pytestmark = pytest.mark.browser
POLICY = """
version: 1
rules:
  - {id: payouts, ask: payout, approvers: {role: finance}}
  - {id: others, ask: "job_*"}
"""


@pytest.fixture(scope="module")
def grant_file(tmp_path_factory):
    return tmp_path_factory.mktemp("grants") / "remembered.yaml"


@pytest.fixture(scope="module")
def proxy(browser, module_proxy_factory, grant_file):
    keys = [{"sha256": compute_key_digest(get_key(user)), "user": user} for user in ("ann", "bot")]
    approvals = {"timeout": "20ms", "keep": "1h", "remember_in": str(grant_file)}
    return module_proxy_factory(POLICY, **SETTINGS | {"approvals": approvals, "identity": {"keys": keys}})


def create_request(proxy, tool, user="ann", **arguments):
    """Sends a request that ends while its call is pending, in a session of its own."""
    script_call(proxy.provider, tool, arguments)
    proxy.send_request(headers={"x-callgate-key": get_key(user), "x-callgate-session": f"{tool}-{arguments}"})


def test_decisions_name_approver_of_durable_request_and_approval_can_be_cancelled(console, proxy, expect):
    for _ in range(2):
        create_request(proxy, "job_export")
    expect(locate_button(console, "1 Pending")).to_be_visible()
    console.get_by_label("Your name").fill("dana")
    locate_button(console.get_by_role("article"), "Approve").click()
    expect(locate_button(console, "1 Approved")).to_be_visible()
    expect(locate_button(console, "0 Pending")).to_be_visible()
    expect(locate_rows(console).filter(has_text="job_export")).to_contain_text("by dana (unverified)")

    locate_button(console, "Unconsumed").click()
    row = console.locator(".grant").filter(has_text="job_export")
    expect(row).to_contain_text("For ann · approved by dana (unverified)")
    locate_button(row, "Cancel").click()
    expect(row).to_contain_text("Cancelled")
    create_request(proxy, "job_export")
    assert len(list_pending_ids(proxy)) == 1


def test_bulk_denial_applies_only_to_listed_calls_of_selected_caller(console, proxy, expect):
    for index in range(3):
        create_request(proxy, "job_loop", "bot", index=index)
    create_request(proxy, "job_report")
    expect(console.get_by_role("article")).to_have_count(4)
    locate_button(console, "Deny many…").click()
    console.get_by_label("From bot").check()
    create_request(proxy, "job_late", "bot")
    locate_button(console, "Deny 3 calls").click()
    expect(console.locator(".card[data-status=denied]")).to_have_count(3)
    pending = call_admin_api(proxy, "approvals").json()["approvals"]
    assert [each["tool_name"] for each in pending] == ["job_report", "job_late"]


def test_admin_token_can_deny_but_not_approve_call_with_named_approvers(console, proxy, expect):
    create_request(proxy, "payout")
    card = console.get_by_role("article")
    expect(card).to_contain_text("Only a named approver may approve")
    expect(card.locator(".user-message")).to_be_visible()
    expect(locate_button(card, "Approve")).to_have_count(0)
    locate_button(card, "Deny").click()
    expect(card).to_contain_text("Denied by console (unverified)")


def test_grant_closes_covered_card_and_double_click_revokes_once(console, proxy, expect):
    for service in ("web", "mail"):
        create_request(proxy, "job_restart", service=service)
    cards = console.get_by_role("article")
    expect(cards).to_have_count(2)
    locate_button(cards.first, "Always").click()
    expect(cards.last).to_contain_text("Covered by a grant from console")

    revocations = []
    console.on("request", lambda request: request.url.endswith("/revoke") and revocations.append(request))
    locate_button(console, "Remembered").click()
    locate_button(console, "Revoke").evaluate("button => { button.click(); button.click(); }")
    expect(console.locator("#remembered .grant")).to_contain_text("Revoked")
    assert len(revocations) == 1


def test_invalid_grant_file_shows_error_instead_of_empty_state(console, grant_file, expect):
    grant_file.write_text("answers: [")
    locate_button(console, "Remembered").click()
    expect(console.get_by_text("The grant file is invalid")).to_contain_text("remembered.yaml")
    expect(console.get_by_text("Nothing is remembered")).to_be_hidden()
    grant_file.unlink()
    expect(console.get_by_text("Nothing is remembered")).to_be_visible()


def test_sign_out_clears_typed_name(console, expect):
    console.get_by_label("Your name").fill("dana")
    locate_button(console, "Sign out").click()
    submit_credential(console, TOKEN)
    expect(console.get_by_text("unverified name")).to_be_visible()
    expect(console.get_by_label("Your name")).to_have_value("")
