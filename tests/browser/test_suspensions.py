"""The console's kill switch."""

from tests.support.agents import POLICY, build_settings, call_tool, get_error_code
from tests.support.console import open_console


def test_operator_suspends_and_resumes_agent(page, expect, proxy_factory, tmp_path):
    proxy = proxy_factory(POLICY, **build_settings(tmp_path))
    open_console(page, proxy)
    page.locator("#suspensions-tab").click()
    form = page.locator("#suspend-form")
    form.get_by_label("Name or id").fill("suport")
    form.get_by_label("Reason").fill("<b>Refund loop</b>")
    form.get_by_role("button").click()
    expect(page.locator("#suspensions-error")).to_contain_text("has no `suport`")

    form.get_by_label("Name or id").fill("support")
    form.get_by_role("button").click()
    expect(page.locator("#suspensions-list")).to_contain_text("<b>Refund loop</b>")
    expect(page.locator("#suspension-count")).to_have_text("1 suspension")
    assert get_error_code(call_tool(proxy, "read", "support-bot")) == "suspended"

    page.get_by_role("button", name="Resume: agent support").click()
    expect(page.locator("#suspension-count")).to_be_hidden()
    assert call_tool(proxy, "read", "support-bot").status_code == 200
