"""Decision history, filters in the URL, session timelines, rejected reloads and restarts."""

import re
import signal

import pytest

from callgate.admin.token import resolve_admin_token
from callgate.config.model import Config
from callgate.demo.mock_responses import Turn
from tests.support.agents import POLICY, build_headers, build_settings, call_tool, get_error_code
from tests.support.approvals.calls import TOKEN
from tests.support.approvals.proxy import PendingCall, call_admin_api, script_call
from tests.support.console import locate_button, locate_rows, submit_credential

pytestmark = pytest.mark.browser
SESSION = "<b>a&b</b> #1"
MESSAGES = [
    {"role": "user", "content": "Deploy."},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "<i>notes</i>"},
]


@pytest.fixture(scope="module")
def proxy(browser, module_proxy_factory, tmp_path_factory, provider):
    """A restarted proxy. Its log has a session of `support`, and then 120 allowed calls of `sales`."""
    directory = tmp_path_factory.mktemp("history")
    settings = build_settings(directory, timeout="30s") | {
        "audit": {"to": str(directory / "audit.jsonl"), "content": "all"},
    }
    first = module_proxy_factory(POLICY, **settings)
    call_tool(first, "read", "support-bot", "ann", SESSION)
    pending_call = PendingCall(first, "deploy", headers=build_headers("support-bot", "ann", SESSION), messages=MESSAGES)
    call_admin_api(first, f"approvals/{pending_call.id}/approve", {"approver": "olga"})
    pending_call.response.result()
    call_tool(first, "drop_table", "support-bot", "ann", SESSION)
    for start in (0, 60):
        provider.set_script(Turn("Many.", calls=[("read", {"n": n}) for n in range(start, start + 60)]))
        first.send_request(streamed=False, headers=build_headers("sales-bot", session="bulk"))
    first.stop_process()
    return module_proxy_factory(POLICY, **settings)


def open_link(page, proxy, query):
    page.goto(f"{proxy.admin_url}/?{query}#token={TOKEN}")


def test_history_survives_restart_and_pages_without_gaps_or_duplicates(page, proxy, expect):
    script_call(proxy.provider, "read", {"n": 120})
    proxy.send_request(headers=build_headers("sales-bot"))
    open_link(page, proxy, "agent=sales")
    previews = locate_rows(page).locator(".preview")
    expect(previews).to_have_count(100)
    locate_button(page, "Show older").click()
    expect(previews).to_have_text([f"n: {n}" for n in range(120, -1, -1)])
    expect(locate_button(page, "Show older")).to_be_hidden()


def test_filter_controls_select_rows_and_are_kept_in_url(page, proxy, expect):
    open_link(page, proxy, "user=ann&since=1h")
    tools = locate_rows(page).locator(".tool")
    expect(tools).to_have_text(["drop_table", "deploy", "read"])
    locate_button(page, "Filters").click()
    form = page.get_by_role("form", name="Filters")
    for label, text, expected in [
        ("Tool", "d*", ["drop_table", "deploy"]),
        ("Rule", "deploys", ["deploy"]),
        ("Session", SESSION, ["deploy"]),
        ("Agent", "support", ["deploy"]),
    ]:
        form.get_by_label(label).fill(text)
        page.keyboard.press("Enter")
        expect(tools).to_have_text(expected)
    form.get_by_label("Until").fill("2020-01-01T00:00")
    expect(page.get_by_text("No decision matches.")).to_be_visible()
    for key in ("until", "rule"):
        page.get_by_role("button", name=f"Remove filter: {key}").click()
    locate_button(page, "Denied").click()
    assert TOKEN not in page.url
    page.reload()
    expect(tools).to_have_text(["drop_table"])
    page.go_back()
    expect(tools).to_have_text(["drop_table", "deploy"])


def test_link_keeps_filters_through_sign_in_and_reports_invalid_time(page, proxy, expect):
    page.set_viewport_size({"width": 320, "height": 720})
    page.goto(f"{proxy.admin_url}/?outcome=approved&since=soon")
    submit_credential(page, TOKEN)
    expect(page.locator("#rows-error")).to_contain_text("since")
    page.get_by_role("button", name="Remove filter: since").click()
    expect(locate_rows(page).locator(".tool")).to_have_text(["deploy"])


def test_timeline_lists_session_in_order_and_suspends_it(page, proxy, expect):
    open_link(page, proxy, "outcome=denied")
    page.get_by_role("link", name=f"Timeline: session {SESSION}").click()
    expect(page.get_by_role("heading", name=f"Session {SESSION}")).to_be_focused()
    labels = ["Allowed", "Result", "Asked", "Approved", "Approved", "Denied"]
    expect(locate_rows(page).locator(".badge")).to_have_text(labels)
    expect(locate_rows(page).nth(1)).to_contain_text("<i>notes</i>")

    page.get_by_label("Reason to suspend").fill("Drops tables")
    locate_button(page, "Suspend session").click()
    expect(page.get_by_text("Suspended by console (unverified)")).to_be_visible()
    expect(locate_button(page, "Suspend session")).to_be_hidden()
    assert get_error_code(call_tool(proxy, "read", "support-bot", session=SESSION)) == "suspended"
    assert call_tool(proxy, "read", "support-bot", session="other").status_code == 200
    expect(locate_rows(page).locator(".badge")).to_have_text([*labels, "Suspended", "Error"])

    page.get_by_role("link", name="Back to decisions").click()
    expect(locate_rows(page).locator(".tool")).to_have_text(["drop_table"])


def test_timeline_link_pages_to_earlier_entries(page, proxy, expect):
    open_link(page, proxy, "timeline=bulk")
    expect(locate_rows(page).last).to_be_in_viewport()
    locate_button(page, "Show earlier").click()
    expect(locate_rows(page).locator(".preview")).to_have_text([f"n: {n}" for n in range(120)])


def test_dry_run_of_watched_agent_says_that_call_is_released(page, proxy, expect):
    open_link(page, proxy, "tab=dry-run")
    form = page.locator("#dry-run-form")
    form.get_by_label("Tool").fill("drop_table")
    for agent, text in [("ops", "Released. The policy is in watch mode"), ("sales", "Withheld.")]:
        form.get_by_label("Agent").select_option(agent)
        locate_button(form, "Check").click()
        expect(page.locator("#dry-run-result")).to_contain_text(text)


def test_rejected_reload_is_shown_until_policy_is_valid(console, proxy, expect):
    proxy.policy_file.write_text(POLICY + "  - {alow: x}\n")
    proxy.process.send_signal(signal.SIGHUP)
    console.get_by_text("The previous policy is still in force.").click()
    expect(console.get_by_text(re.compile(r"policy\.yaml:7.*alow"))).to_be_visible()
    expect(console.locator("#connection")).to_have_text("Reload rejected")
    proxy.policy_file.write_text(POLICY)
    proxy.process.send_signal(signal.SIGHUP)
    expect(console.locator("#connection")).to_have_text("Live")
    expect(console.locator("#reload-warnings")).to_be_empty()


def test_replaced_token_is_reported_as_restart(console, expect):
    """The page's stored token is replaced, which the server cannot distinguish from a restart."""
    old_token, _ = resolve_admin_token(Config(admin={}))
    console.evaluate("token => sessionStorage.setItem('callgate-credential', token)", old_token)
    expect(console.get_by_text("Callgate restarted with a new admin token")).to_be_visible()
    expect(console.get_by_text("missing or wrong")).to_be_hidden()
    submit_credential(console, old_token)
    expect(console.get_by_text("This admin token is from an earlier start")).to_be_visible()
    submit_credential(console, old_token[1:])
    expect(console.get_by_text("missing or wrong")).to_be_visible()
