"""The decisions panel, the dry-run panel and the connection status."""

import signal

import pytest

from callgate.demo.mock_responses import Turn
from tests.support.approvals.proxy import ADMIN, SETTINGS, PendingCall, call_admin_api, script_call
from tests.support.console import locate_button, locate_rows, open_console, request_approval_and_disconnect
from tests.support.valkey_server import find_free_port

pytestmark = pytest.mark.browser
POLICY = """
version: 1
include: [preset:coding-agent]
rules:
  - {id: anything, allow: [run, ping]}
  - {id: commands, ask: bash_remote}
  - {id: no-deleting, deny: delete_all, reason: Keep the data.}
  - {id: tried-out, deny: ping, mode: watch}
  - {id: gold, allow: audit, if: 'caller.claims.tier == 1 && now > timestamp("2040-01-01T00:00:00Z")'}
"""
# Returns the tabs that are clipped, or that touch another tab or the outage banner.
LIST_OBSTRUCTED_TABS = """() => {
  const tabs = [...document.querySelectorAll("#tabs button")].filter((tab) => tab.offsetWidth);
  const obstacles = [...tabs, document.getElementById("connection-error")];
  const isTouching = (a, b) => a.left < b.right + 3 && b.left < a.right + 3 && a.top < b.bottom && b.top < a.bottom;
  return tabs.filter((tab) => {
    const box = tab.getBoundingClientRect();
    if (box.right > innerWidth || tab.scrollWidth > tab.clientWidth) return true;
    return obstacles.some((other) => other !== tab && isTouching(box, other.getBoundingClientRect()));
  }).map((tab) => tab.id);
}"""


@pytest.fixture(scope="module")
def proxy(browser, module_proxy_factory):
    return module_proxy_factory(POLICY, **SETTINGS)


def send_tool_call(proxy, name, arguments=None):
    script_call(proxy.provider, name, arguments)
    proxy.send_request()


def test_decision_rows_mask_arguments_and_match_every_filter_term(console, proxy, expect):
    send_tool_call(proxy, "run", {"command": "git status"})
    send_tool_call(proxy, "run", {"command": "pytest -q --password hunter2"})
    search = console.get_by_label("Filter decisions")
    search.fill("anything RUN")
    expect(locate_rows(console).locator(".preview")).to_contain_text(["pytest -q --password", "git status"])
    assert "hunter2" not in console.content()

    row = locate_rows(console).filter(has_text="git status")
    row.click()
    expect(row.locator(".command")).to_have_text("git status")
    search.fill(" ".join(row.locator("summary, dd, .field").all_inner_texts()).replace("\n", " "))
    expect(locate_rows(console).locator(".preview")).to_have_text(["git status"])
    search.fill("git push")
    expect(console.get_by_text("No decision matches.")).to_be_visible()


def test_new_decisions_are_buffered_while_list_is_hovered(console, proxy, expect):
    send_tool_call(proxy, "run", {"command": "first"})
    locate_rows(console).filter(has_text="first").hover()
    send_tool_call(proxy, "run", {"command": "second"})
    expect(locate_button(console, "Show 1 new")).to_be_visible()
    expect(locate_rows(console).first).to_contain_text("first")
    console.mouse.move(5, 5)
    expect(locate_rows(console).first).to_contain_text("second")


def test_new_decision_count_includes_only_rows_that_match_filters(console, proxy, expect):
    locate_button(console, "Pause").click()
    console.get_by_label("Filter decisions").fill("needle")
    locate_button(console, r"\d+ Allowed").click()
    for tool, command in [("run", "other"), ("delete_all", "needle"), ("run", "needle")]:
        send_tool_call(proxy, tool, {"command": command})
    locate_button(console, r"Show \d+ new").wait_for()
    locate_button(console, "Show 1 new").click()
    expect(locate_rows(console).locator(".call")).to_have_text(["run needle"])


@pytest.mark.parametrize("width", [320, 1280])
def test_rows_show_end_of_long_paths(console, proxy, expect, width):
    console.set_viewport_size({"width": width, "height": 720})
    locate_button(console, "Decisions").click()
    for name in ("cart", "tax"):
        send_tool_call(proxy, "run", {"file_path": f"/srv{'/packages' * 30}/{name}{width}.ts"})
    calls = locate_rows(console).filter(has_text=f"{width}.ts").locator(".call")
    expect(calls).to_contain_text([f"/tax{width}.ts", f"/cart{width}.ts"])
    assert calls.evaluate_all("calls => calls.every(call => call.scrollHeight <= call.clientHeight + 1)")


def test_outcome_filters_show_counts_and_matching_rows(page, proxy_factory, provider, expect):
    proxy = proxy_factory(POLICY, **SETTINGS)
    open_console(page, proxy)
    for action, name in [("approve", "ann"), ("deny", "bob")]:
        pending_call = PendingCall(proxy, "bash_remote")
        call_admin_api(proxy, f"approvals/{pending_call.id}/{action}", {"approver": name})
        pending_call.response.result()  # Its decision is recorded after the approver's response returns.
    send_tool_call(proxy, "ping")
    provider.set_script(Turn("Both.", calls=[("run", {}), ("delete_all", {})]), Turn("Done.", id="two"))
    proxy.send_request()
    request_approval_and_disconnect(proxy, "bash_remote")

    for count, texts in {
        "1 Approved": ["by ann"],
        "2 Denied": ["by the policy", "by bob"],
        "1 Withdrawn": ["bash_remote"],
        "1 Withheld": ["with its reply"],
        "1 Watched": ["released in watch mode, would deny · tried-out"],
    }.items():
        locate_button(page, count).click()
        expect(locate_rows(page).locator("summary")).to_contain_text(texts)
        expect(locate_rows(page)).to_have_count(len(texts))
    expect(locate_button(page, "6 All")).to_be_visible()
    locate_button(page, "2 Denied").click()
    for row, text in zip(locate_rows(page).all(), ["Denied by the policy", "Denied by bob (unverified)"], strict=True):
        row.click()
        expect(row.get_by_text(text, exact=True)).to_be_visible()


def test_timed_out_call_is_listed_under_its_outcome(page, proxy_factory, expect):
    proxy = proxy_factory(POLICY, **SETTINGS | {"approvals": {"timeout": "50ms"}})
    send_tool_call(proxy, "bash_remote")
    open_console(page, proxy)
    locate_button(page, "1 Timed out").click()
    expect(locate_rows(page)).to_contain_text(["bash_remote"])


def test_console_reports_row_limit_unresponsive_proxy_and_restart(page, proxy_factory, provider, expect):
    settings = SETTINGS | {"admin": ADMIN | {"listen": f"127.0.0.1:{find_free_port()}"}}
    proxy = proxy_factory(POLICY, **settings)
    for _ in range(11):
        provider.set_script(Turn("Many.", calls=[("run", {"n": n}) for n in range(91)]))
        proxy.send_request(streamed=False)
    open_console(page, proxy)
    expect(locate_button(page, "1,001 Allowed")).to_be_visible()
    expect(page.locator(".row")).to_have_count(100)
    expect(page.get_by_text("The latest 500 of each outcome are listed")).to_be_visible()

    proxy.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_text("Not responding", exact=True)).to_be_visible()
        expect(page.get_by_text("This page shows how things stood at")).to_be_visible()
    finally:
        proxy.process.kill()
    expect(page.get_by_text("Offline")).to_be_visible()
    for width, font_size in [(320, 16), (320, 32), (1280, 16), (1280, 24)]:
        page.set_viewport_size({"width": width, "height": 720})
        page.evaluate("size => { document.documentElement.style.fontSize = `${size}px`; }", font_size)
        assert page.evaluate(LIST_OBSTRUCTED_TABS) == []

    proxy_factory(POLICY, **settings)
    expect(page.get_by_text("Callgate restarted at")).to_be_visible()
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    expect(page.locator(".row")).to_have_count(100)
    page.reload()
    expect(page.get_by_text("No decisions yet.")).to_be_visible()


def test_dry_run_shows_verdict_and_deciding_rules_in_viewport(console, proxy, expect):
    result = console.locator("#dry-run-result")
    locate_button(console, "Try a call").click()
    console.get_by_role("textbox", name="Tool").fill("Bash")
    console.get_by_label("Arguments").fill('{"command": "rm -rf /etc/x"}')
    console.keyboard.press("Control+Enter")
    deciding = call_admin_api(proxy, "check", {"tool": "Bash", "arguments": {"command": "rm -rf /etc/x"}}).json()[
        "rules"
    ]
    expect(result.locator(".finding:visible summary > code")).to_have_text(deciding)
    expect(result.locator(".finding p:visible")).to_have_count(0)
    expect(result).to_be_in_viewport(ratio=0.95)
    result.get_by_text("other rules for this tool").click()
    expect(result.get_by_text("does not apply").first).to_be_visible()

    console.get_by_label("Arguments").fill("{oops")
    locate_button(console, "Check").click()
    expect(result).to_contain_text("arguments: not valid JSON: key must be a string at line 1, column 2")


def test_dry_run_result_is_cleared_when_input_or_policy_changes(console, proxy, expect):
    result = console.locator("#dry-run-result")
    locate_button(console, "Try a call").click()
    for label, text in {"Tool": "audit", "User": "ann", "Claims": '{"tier": 1}'}.items():
        console.get_by_role("textbox", name=label, exact=True).fill(text)
    for time, verdict in [("2039-06-01T12:00", "Deny"), ("2040-06-01T12:00", "Allow")]:
        console.get_by_label("Local time").fill(time)
        expect(result.locator(".badge")).to_have_count(0)
        locate_button(console, "Check").click()
        expect(result.locator(".badge")).to_have_text(verdict)
    expect(result).to_contain_text("policy.yaml:9")

    proxy.policy_file.write_text(POLICY.replace("tier == 1", "tier == 2"))
    proxy.process.send_signal(signal.SIGHUP)
    expect(result).to_have_text("The policy has changed. Check again.")
