"""Named approvers, grants and durable approval requests, on two replicas behind nginx with TLS."""

import json

import pytest

from callgate.config.identity import compute_key_digest
from tests.support.approvals.calls import TOKEN
from tests.support.approvals.listener import ROLES_BY_USER, get_key
from tests.support.approvals.proxy import ADMIN, SETTINGS, PendingCall, get_tool_use, script_call
from tests.support.console import (
    locate_button,
    locate_card,
    locate_rows,
    request_approval_and_disconnect,
    submit_credential,
)
from tests.support.issuer import MockIssuer, sign_token
from tests.support.nginx import run_nginx
from tests.support.valkey_server import StoreServer

pytestmark = pytest.mark.browser
POLICY = """
version: 1
rules:
  - {id: payouts, ask: bash_payout, approvers: {role: finance}}
  - {id: restarts, ask: "bash_restart*"}
"""
LINT = {"command": "bun run lint"}
AS_ANN = {"x-callgate-key": get_key("ann"), "x-callgate-session": "one"}


@pytest.fixture(scope="module")
def store(browser, tmp_path_factory):
    server = StoreServer(tmp_path_factory.mktemp("store"))
    server.start_process()
    yield server
    server.stop_process()


@pytest.fixture(scope="module")
def replicas(store, module_proxy_factory):
    keys = [
        {"sha256": compute_key_digest(get_key(user)), "user": user, "roles": roles}
        for user, roles in ROLES_BY_USER.items()
    ]
    with MockIssuer() as issuer:
        settings = SETTINGS | {
            "admin": ADMIN | {"jwt_header": "X-Forwarded-Access-Token"},
            "approvals": {
                "timeout": "30s",
                "keep": "8h",
                "approvers": {"role": "ops"},
                "remember_in": "remembered.yaml",
            },
            "identity": {"keys": keys, "jwt": issuer.settings},
            "store": store.url,
        }
        yield [module_proxy_factory(POLICY, **settings) for _ in range(2)]


@pytest.fixture(scope="module")
def url(replicas, tmp_path_factory):
    with run_nginx(tmp_path_factory.mktemp("nginx"), replicas) as url:
        yield url


def test_durable_request_requires_named_approver_other_than_caller(page, url, replicas, expect):
    request_approval_and_disconnect(replicas[0], "bash_payout", AS_ANN)
    card = page.get_by_role("article")
    page.goto(f"{url}#token={TOKEN}")
    expect(card).to_contain_text("Only a named approver may approve")
    expect(locate_button(card, "Approve")).to_have_count(0)

    locate_button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "bash_payout" not in page.content()
    assert TOKEN not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    submit_credential(page, get_key("ann"))
    expect(page.get_by_text("Signed in as ann")).to_be_visible()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    locate_button(page, "Sign out").click()
    submit_credential(page, get_key("fay"))
    expect(card.locator(".badge, .countdown")).to_have_text(["Kept", "7 h 59 min left"])
    expect(page.get_by_label("Your name")).to_be_hidden()
    expect(locate_button(page, "Remembered")).to_be_hidden()
    locate_button(card, "Approve").click()
    expect(card).to_contain_text("it gets the call when it retries")
    use = get_tool_use(replicas[1], replicas[1].send_request(headers=AS_ANN))
    assert (use["released"], use["approver"]) == (True, "fay")


def test_proxy_authenticated_user_sees_decisions_from_both_replicas(page, url, replicas, expect):
    def set_session(value):
        page.context.add_cookies([{"name": "session", "value": value, "url": url}])

    set_session(sign_token(sub="joe", roles=["finance"]))
    page.goto(url)
    expect(page.get_by_text("Signed in as joe")).to_be_visible()
    expect(locate_button(page, "Sign out")).to_be_hidden()
    for number, proxy in enumerate(replicas):
        pending_call = PendingCall(proxy, "bash_payout", {"amount": number}, headers=AS_ANN)
        locate_button(locate_card(page, pending_call), "Deny").click()
        assert pending_call.outcome == (False, False, "joe")
    locate_button(page, "2 Denied").click()
    expect(locate_rows(page).locator(".preview")).to_have_text(["amount: 1", "amount: 0"])
    expect(page.get_by_text("Counted on the 2 replicas")).to_be_visible()

    set_session("ended")
    expect(page.get_by_text("Your sign-in has ended.")).to_be_visible()


@pytest.mark.parametrize(("choice", "terms"), [("This session", "In session one"), ("Always", "Always")])
def test_grant_matches_proposed_scope_and_can_be_revoked(page, url, replicas, provider, expect, choice, terms):
    tool = f"bash_restart_{choice.split()[-1]}"
    card = locate_card(page, pending_call := PendingCall(replicas[0], tool, LINT, headers=AS_ANN))
    page.goto(url)
    submit_credential(page, get_key("olga"))
    expect(card).to_contain_text("remember, for ann:")
    offer = card.locator(".offer .prose").text_content()
    assert f"{tool} run `bun run lint`" in offer
    locate_button(card, choice).click()
    expect(card.locator(".outcome")).to_contain_text("Approved by olgaRemembered")
    assert pending_call.outcome == (True, True, "olga")

    script_call(provider, tool, {"command": "bun run lint --fix"})
    assert tool in replicas[1].send_request(headers=AS_ANN).text
    expect(locate_rows(page).filter(has_text=f"{tool} bun run lint --fix").locator(".badge")).to_have_text("Remembered")

    locate_button(page, "Try a call").click()
    form = page.locator("#dry-run-form")
    for label, text in {"Tool": tool, "Arguments": json.dumps(LINT), "User": "ann", "Session": "one"}.items():
        form.get_by_label(label, exact=True).fill(text)
    locate_button(form, "Check").click()
    expect(page.locator("#dry-run-result")).to_contain_text("Released. A grant covers the call")

    locate_button(page, "Remembered").click()
    grant_row = page.locator(".grant").filter(has_text=offer)
    expect(grant_row).to_contain_text(f"{terms} · for ann · by olga")
    locate_button(grant_row, "Revoke").click()
    expect(grant_row).to_contain_text("Revoked")
    repeated_call = PendingCall(replicas[1], tool, LINT, headers=AS_ANN)
    locate_button(locate_card(page, repeated_call), "Deny").click()
    assert repeated_call.outcome == (False, False, "olga")


def test_console_reports_store_outage_and_recovers(page, url, store, expect):
    page.goto(f"{url}#token={TOKEN}")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    with store.suspend_process():
        expect(page.get_by_text("The approval store is down.")).to_be_visible()
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
