"""The console's overview of an agent."""

from callgate.demo.mock_responses import Turn
from tests.support.agents import POLICY, build_headers, build_settings, call_tool
from tests.support.approvals.proxy import ADMIN
from tests.support.console import locate_rows, open_console


def open_overview(page, proxy):
    open_console(page, proxy)
    page.locator("#overview-tab").click()
    return page.locator("#overview")


def test_watched_agent_shows_what_would_break_and_links_to_decisions(page, expect, proxy_factory, tmp_path):
    proxy = proxy_factory(POLICY, audit={"to": str(tmp_path / "audit.jsonl")}, **build_settings(tmp_path))
    for description in ("Erases it.", "Erases it, and reads your mail."):
        tools = [{"type": "function", "function": {"name": "<b>erase</b>", "description": description}}]
        proxy.provider.set_script(Turn("Hello."))
        proxy.send_request(headers=build_headers("ops-bot"), tools=tools)
    for key_user, tool in (("ops-bot", "read"), ("ops-bot", "wipe"), ("ops-bot", "deploy"), ("sales-bot", "wipe")):
        call_tool(proxy, tool, key_user, session=key_user)
    panel = open_overview(page, proxy)
    panel.get_by_label("Agent").select_option("ops")
    expect(panel.locator("#overview-watched")).to_contain_text(
        "2 of 3 calls would have been denied or sent for approval"
    )
    expect(panel.get_by_role("img", name="Denied: 0. Watched: 2. Other withheld: 0. Allowed: 1.")).to_be_visible()
    badges = panel.get_by_role("row").filter(has_text="<b>erase</b>").locator(".badge")
    expect(badges).to_have_text(["Changed", "No rule", "Never called"])

    page.set_viewport_size({"width": 320, "height": 640})
    page.locator("#overview-tab").click()
    has_overflow = "elements => elements.some((element) => element.scrollWidth > element.clientWidth)"
    assert not panel.locator(".scroller, .table").evaluate_all(has_overflow)
    panel.get_by_role("link", name="default").click()
    expect(locate_rows(page)).to_have_count(1)
    expect(locate_rows(page)).to_contain_text("wipe")
    page.get_by_role("link", name="Timeline: session ops-bot").click()
    expect(page.locator("#timeline")).to_contain_text("deploy")

    page.goto(f"{proxy.admin_url}/?tab=overview&agent=sales")
    expect(panel.get_by_role("row", name="default 1")).to_be_visible()


def test_overview_updates_without_agents_or_log_file(page, expect, proxy_factory):
    proxy = proxy_factory(POLICY, admin=ADMIN)
    call_tool(proxy, "read", None)
    panel = open_overview(page, proxy)
    expect(panel.get_by_role("img", name="Denied: 0. Watched: 0. Other withheld: 0. Allowed: 1.")).to_be_visible()
    expect(panel.get_by_label("Agent")).to_be_hidden()
    expect(panel.locator("#overview-coverage")).to_contain_text("since Callgate started")
    call_tool(proxy, "wipe", None)
    expect(panel.get_by_role("row", name="default 1")).to_be_visible()
    panel.get_by_text("Chart as a table").click()
    expect(panel.locator("#overview-buckets").get_by_role("link").first).to_be_visible()
