"""Approval cards in a browser, against a real proxy."""

import pytest

from tests.support.approvals.calls import TOKEN
from tests.support.approvals.proxy import POLICY, SETTINGS, PendingCall, call_admin_api, list_pending_ids
from tests.support.console import (
    advance_clock,
    freeze_clock,
    locate_button,
    locate_card,
    locate_rows,
    open_console,
    submit_credential,
    wait_until_settled,
)
from tests.support.polling import wait_until

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
LINES = "\n".join(f"line {n}" for n in range(301))
# Drops the first POST's response and fails every GET, so the page cannot learn that the POST succeeded.
DROP_FIRST_RESPONSE = """() => {
  const send = fetch;
  let lost = false;
  window.fetch = async (url, options) => {
    if (options.method === "GET") throw new TypeError("lost");
    const response = await send(url, options);
    if (lost) return response;
    lost = true;
    throw new TypeError("lost");
  };
}"""
IS_FOCUSED_AND_UNCOVERED = """button => {
  const { x, top, bottom } = button.getBoundingClientRect();
  const isUncovered = (y) => document.elementFromPoint(x + 20, y) === button;
  return button === document.activeElement && isUncovered(top + 2) && isUncovered(bottom - 2);
}"""
RECORD_NOTIFICATIONS = """
  window.shown = [];
  document.hasFocus = () => false;
  window.Notification = class {
    static permission = "granted";
    static requestPermission = async () => "granted";
    constructor(title, { body }) { shown.push(Object.assign(this, { body, open: true })); }
    close() { this.open = false; }
  };
"""


@pytest.fixture(scope="module")
def proxy(browser, module_proxy_factory):
    return module_proxy_factory(POLICY, **SETTINGS)


def test_token_from_form_or_url_authenticates_without_cookie(page, proxy, expect):
    page.goto(proxy.admin_url)
    submit_credential(page, "wrong")
    expect(page.get_by_text("is missing or wrong")).to_be_visible()
    expect(page.get_by_text("Nothing is waiting")).to_be_hidden()
    page.evaluate("token => { location.hash = `token=${token}`; }", TOKEN)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert page.url == f"{proxy.admin_url}/"
    page.reload()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert page.context.cookies() == []


def test_approval_releases_call_and_sends_reason_only_to_audit_log(console, proxy, expect):
    card = locate_card(console, pending_call := PendingCall(proxy))
    for text in ("git push", "commands", "Commands need a look.", " left"):
        expect(card).to_contain_text(text)
    expect(locate_button(card, "Always")).to_have_count(0)
    console.get_by_label("Your name").fill("ann")
    card.get_by_label("Reason to deny").fill("Looks fine.")
    expect(card).to_contain_text("Approve only logs it.")
    locate_button(card, "Approve").click()
    expect(card).to_contain_text("Approved by ann")
    assert pending_call.outcome == (True, True, "ann")
    assert "Looks fine." in str(proxy.wait_for_records(pending_call.response.result()))
    assert "Looks fine." not in pending_call.text


def test_shortcuts_apply_only_to_selected_card(console, proxy, expect):
    first, second, third = (PendingCall(proxy) for _ in range(3))
    expect(locate_card(console, third)).to_be_visible()
    names = console.locator(".card button, .card input").evaluate_all("all => all.map(each => each.ariaLabel)")
    assert len(set(names)) == len(names) == 12

    console.keyboard.press("Shift+A")
    console.keyboard.type("jjjk")
    expect(locate_card(console, second)).to_be_focused()
    wait_until_settled(console)
    console.keyboard.press("Shift+A")
    assert second.outcome == (True, True, "console")
    expect(locate_card(console, second)).to_contain_text("Approved")
    console.keyboard.press("Shift+A")
    assert list_pending_ids(proxy) == [first.id, third.id]

    console.keyboard.type("jrAsk Dana, just in case.\n")
    assert third.outcome == (False, False, "console")
    assert "Ask Dana, just in case." in third.text
    expect(locate_card(console, third)).to_be_focused()
    console.keyboard.press("k")
    console.keyboard.press("Shift+D")
    assert first.outcome == (False, False, "console")


def test_card_removal_blocks_misdirected_click_but_not_keyboard_denial(page, proxy, expect):
    page.set_viewport_size({"width": 1280, "height": 1400})
    open_console(page, proxy)
    pending_calls = [PendingCall(proxy, arguments={"command": f"git push origin v{n}"}) for n in range(4)]
    first, second, third, fourth = (locate_card(page, pending_call) for pending_call in pending_calls)
    expect(fourth).to_be_visible()
    bounding_boxes = [card.bounding_box() for card in (second, third)]
    locate_button(first, "Approve").click()
    page.mouse.move(5, 400)
    call_admin_api(proxy, f"approvals/{pending_calls[3].id}/deny", {"approver": "bob"})
    expect(first).to_contain_text("Approved")
    expect(fourth).to_contain_text("Denied by bob")
    freeze_clock(page)
    advance_clock(page, 20_000)
    expect(fourth).to_have_count(0)
    assert [card.bounding_box() for card in (second, third)] == bounding_boxes

    target_box = locate_button(second, "Approve").bounding_box()
    locate_button(second, "Deny").focus()
    page.keyboard.press("c")
    assert locate_button(third, "Approve").bounding_box() == target_box
    page.mouse.click(target_box["x"] + 20, target_box["y"] + 10)
    locate_button(second, "Deny").focus()
    page.keyboard.press("Enter")
    assert pending_calls[1].outcome == (False, False, "console")
    wait_until_settled(page)
    locate_button(third, "Deny").click()
    assert pending_calls[2].outcome == (False, False, "console")


def test_markup_is_escaped_and_invisible_characters_are_marked(console, proxy, expect):
    console.set_viewport_size({"width": 360, "height": 740})
    arguments = {
        "command": f"{MARKUP}\u202e\u200b\u3164\U000e0041\r",
        MARKUP: 2**64 + 1,
        "padded": " " * 2999 + "😀 the end",
    }
    card = locate_card(console, pending_call := PendingCall(proxy, "bash<b>", arguments))
    expect(card.get_by_role("heading")).to_have_text("bash<b>")
    expect(card.locator(".command")).to_contain_text(MARKUP)
    expect(card.locator("mark")).to_have_text(["U+202E", "U+200B", "U+3164", "U+E0041", "CR"])
    expect(card).to_contain_text("18446744073709551617")
    expect(card).not_to_contain_text("the end")
    card.get_by_role("button", name="more characters are not shown").click()
    expect(card).to_contain_text("😀 the end")
    assert console.evaluate("document.documentElement.scrollWidth <= innerWidth")
    locate_button(card, "Exact text").click()
    expect(card).to_contain_text('{"command": "<img src=x')

    call_admin_api(proxy, f"approvals/{pending_call.id}/deny", {"approver": MARKUP})
    expect(card).to_contain_text(f"Denied by {MARKUP}")
    assert card.locator("h3 b, img, script").count() == 0
    locate_button(console, "Decisions").click()
    row = locate_rows(console).filter(has_text="bash<b>")
    row.click()
    expect(row.locator(".command")).to_contain_text(MARKUP)
    assert row.locator(".tool b, img, script").count() == 0


def test_only_edits_render_as_diffs_with_unchanged_lines_folded(console, proxy, expect):
    patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: a\n-old\n+new\n*** End Patch\nEOF"
    calls = [
        {"content": "--- \n- a list item"},
        {"old_string": LINES, "new_string": LINES.replace("line 150", "changed")},
        {"command": patch},
    ]
    write, edit, shell = (locate_card(console, PendingCall(proxy, arguments=arguments)) for arguments in calls)
    expect(shell.locator(".removed, .added")).to_have_text(["-old", "+new"])
    expect(write).to_contain_text("- a list item")
    expect(write.locator(".removed, .added")).to_have_count(0)
    expect(edit.locator(".removed, .added")).to_have_text(["-line 150", "+changed"])
    expect(edit.locator(".line")).to_have_count(8)
    for _ in range(2):
        locate_button(edit, "147 unchanged lines").first.click()
    assert [line[1:] for line in edit.locator(".line:not(.added)").all_text_contents()] == LINES.split("\n")


def test_tall_card_keeps_header_and_buttons_in_viewport(console, proxy, expect):
    above, file = (
        locate_card(console, PendingCall(proxy, arguments=each)) for each in ({"command": "ls"}, {"content": LINES})
    )
    file.get_by_role("button", name="Show more").click()
    console.evaluate("scrollTo(0, 0)")
    expect(locate_button(file, "Approve")).to_be_in_viewport()
    file.get_by_text("line 150", exact=True).scroll_into_view_if_needed()
    expect(locate_button(file, "Approve")).to_be_in_viewport()
    expect(file.get_by_role("heading")).to_be_in_viewport()
    expect(locate_button(above, "Approve")).not_to_be_in_viewport()

    above.evaluate("card => card.focus({ preventScroll: true })")
    console.keyboard.press("Shift+A")
    expect(above).to_be_in_viewport()
    console.keyboard.press("Shift+D")
    expect(above).to_contain_text("Denied")


def test_retry_after_lost_response_reports_original_approval(console, proxy, expect):
    card = locate_card(console, pending_call := PendingCall(proxy))
    expect(card).to_be_visible()
    console.evaluate(DROP_FIRST_RESPONSE)
    expect(console.get_by_text("Offline")).to_be_visible()
    locate_button(card, "Approve").click()
    expect(card).to_contain_text("may not have counted")
    assert pending_call.outcome == (True, True, "console")
    locate_button(card, "Approve").click()
    expect(card.locator(".outcome")).to_have_text("Approved by console (unverified)")


def test_pending_requests_load_in_one_api_request(page, proxy, expect):
    pending_calls = [PendingCall(proxy) for _ in range(25)]
    open_console(page, proxy)
    urls = page.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
    assert page.get_by_role("article").count() == 25
    assert [url for url in urls if "/api/approvals/" in url] == []
    for pending_call in pending_calls:
        call_admin_api(proxy, f"approvals/{pending_call.id}/deny", {"approver": "bob"})


def test_notification_omits_arguments_and_closes_when_request_ends(page, proxy):
    page.add_init_script(RECORD_NOTIFICATIONS)
    open_console(page, proxy)
    locate_button(page, "Notify me").click()
    pending_call = PendingCall(proxy)
    locate_card(page, pending_call).wait_for()
    assert page.evaluate("shown.map(({ body, open }) => [body, open])") == [["bash: commands", True]]
    call_admin_api(proxy, f"approvals/{pending_call.id}/deny", {"approver": "bob"})
    locate_card(page, pending_call).get_by_text("Denied by bob").wait_for()
    assert page.evaluate("shown.map(({ open }) => open)") == [False]


def test_new_request_is_in_viewport_after_tall_card_ends(console, proxy, expect):
    card = locate_card(console, PendingCall(proxy, arguments={"content": "line\n" * 1500}))
    card.get_by_role("button", name="Show more").click()
    locate_button(card, "Deny").click()
    expect(card).to_contain_text("Denied")
    expect(locate_card(console, PendingCall(proxy))).to_be_in_viewport(ratio=0.9)
    expect(card).to_be_in_viewport(ratio=0.9)


def test_ended_cards_are_removed_above_pending_card_outside_viewport(console, proxy, expect):
    *ended_calls, last_call = (PendingCall(proxy) for _ in range(6))
    expect(locate_card(console, last_call)).to_be_attached()
    call_admin_api(proxy, "approvals/deny", {"ids": [each.id for each in ended_calls], "approver": "bob"})
    expect(console.locator(".card:not([data-status])")).to_have_count(1)
    advance_clock(console, 6000)
    expect(locate_card(console, last_call)).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("size", [{"width": 1280, "height": 720}, {"width": 360, "height": 740}])
def test_focused_show_more_button_is_not_covered_by_footer(console, proxy, size):
    console.set_viewport_size(size)
    card = locate_card(console, PendingCall(proxy, arguments={"content": LINES}))
    locate_button(card, "Exact text").focus()
    wait_until_settled(console)
    console.keyboard.press("Tab")
    wait_until(lambda: card.get_by_role("button", name="Show more").evaluate(IS_FOCUSED_AND_UNCOVERED))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("    return x", "\treturn x", ["    ", "\t"]),
        ("a = 1", "a = 1 ", [" "]),
        ("a b", "a  b", [" "]),
        ("keep", "keep\n  ", ["  "]),
        ("x" * 9000 + " limit=10", "x" * 9000 + " limit=99", ["10", "99"]),
        ("on" + "x" * 9000, "off" + "x" * 9000, ["n", "ff"]),
        ("mood: 😀", "mood: 😁", ["😀", "😁"]),
        ("unrelated", "something else", []),
    ],
    ids=["tab", "trailing", "inner", "blank line", "long prefix", "long suffix", "surrogates", "unrelated"],
)
def test_diff_marks_changed_characters(console, proxy, expect, old, new, expected):
    card = locate_card(console, PendingCall(proxy, arguments={"old_string": old, "new_string": new}))
    expect(card.locator(".added")).to_be_visible()
    assert card.locator(".changed").all_text_contents() == expected
    card.locator(".fold").evaluate_all("folds => folds.forEach(fold => fold.click())")
    assert "\n".join(line[1:] for line in card.locator(".diff .line:not(.removed)").all_text_contents()) == new
