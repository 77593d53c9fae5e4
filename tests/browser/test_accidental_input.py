"""Keys and clicks must not approve a call that the approver did not choose and see."""

import pytest

from tests.support.approvals.proxy import POLICY, SETTINGS, PendingCall, call_admin_api
from tests.support.console import advance_clock, freeze_clock, locate_button, locate_card, wait_until_settled

pytestmark = pytest.mark.browser
RECORD_SUBMISSIONS = """() => {
  const sendRequest = fetch;
  window.submissions = [];
  window.fetch = (url, options) => {
    if (options.method === "POST") submissions.push(url.split("/").at(-1));
    return sendRequest(url, options);
  };
}"""
LONG_TEXT = "\n".join(f"line {index}" for index in range(200))
LONG_EDIT = {"old_string": LONG_TEXT, "new_string": LONG_TEXT.replace("line 100", "changed")}


@pytest.fixture(scope="module")
def proxy(browser, module_proxy_factory):
    return module_proxy_factory(POLICY, **SETTINGS)


@pytest.fixture
def create_cards(console, proxy):
    def create_settled_cards(*arguments):
        cards = [locate_card(console, PendingCall(proxy, arguments=each)) for each in arguments]
        cards[-1].wait_for()
        wait_until_settled(console)
        return cards

    console.set_viewport_size({"width": 1280, "height": 900})
    console.evaluate(RECORD_SUBMISSIONS)
    freeze_clock(console)
    return create_settled_cards


def get_submissions(page):
    return page.evaluate("submissions")


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_typing_after_card_ends_triggers_no_shortcut_until_escape(console, proxy, create_cards, expect):
    first = PendingCall(proxy)
    [second] = create_cards(None)
    console.keyboard.type("jrNo, ")
    call_admin_api(proxy, f"approvals/{first.id}/deny", {"approver": "bob"})
    expect(locate_card(console, first)).to_contain_text("Denied by bob")
    console.keyboard.press("j")
    wait_until_settled(console)
    for key in ("Shift+A", "Enter", "c", "j", "Shift+D"):
        console.keyboard.press(key)
    expect(console.get_by_text("to use shortcuts again")).to_be_visible()
    expect(locate_card(console, first)).to_be_focused()
    assert get_submissions(console) == []

    console.keyboard.press("Escape")
    console.keyboard.press("j")
    expect(second).to_be_focused()
    wait_until_settled(console)
    console.keyboard.press("Shift+A")
    assert get_submissions(console) == ["approve"]


def test_prose_and_immediate_approval_after_selection_are_ignored(console, create_cards):
    create_cards(None)
    console.keyboard.press("j")
    console.keyboard.press("Shift+A")
    advance_clock(console, 1000)
    console.keyboard.type("tell ")
    console.keyboard.press("Shift+A")
    assert get_submissions(console) == []
    advance_clock(console, 2000)
    console.keyboard.press("Shift+A")
    assert get_submissions(console) == ["approve"]


def test_help_overlay_blocks_shortcut_and_click_behind_it(console, create_cards, expect):
    [card] = create_cards(None)
    console.set_viewport_size({"width": 1280, "height": 1200})
    console.keyboard.type("j?")
    wait_until_settled(console)
    console.keyboard.press("Shift+A")
    console.mouse.click(*get_center(locate_button(card, "Approve")))
    expect(console.locator("#keys")).to_be_hidden()
    assert get_submissions(console) == []


@pytest.mark.parametrize("input_method", ["Shift+A", "Enter", "Space", "click"])
def test_approval_with_arguments_out_of_view_only_scrolls_to_them(console, create_cards, expect, input_method):
    card, *_ = create_cards(None, LONG_EDIT, {"content": LONG_TEXT})
    locate_button(card, "Approve").focus()
    card.locator(".arguments").evaluate("view => scrollBy(0, view.getBoundingClientRect().bottom)")
    expect(locate_button(card, "Approve")).to_be_in_viewport()
    if input_method == "click":
        console.mouse.click(*get_center(locate_button(card, "Approve")))
    else:
        console.keyboard.press(input_method)
    assert get_submissions(console) == []
    expect(card.locator(".arguments")).to_be_in_viewport(ratio=1)
    wait_until_settled(console)
    console.keyboard.press("Shift+A")
    assert get_submissions(console) == ["approve"]


@pytest.mark.parametrize("arguments", [{"content": "a\nb\nc\nd"}, {"content": LONG_TEXT}, LONG_EDIT])
def test_exact_text_toggle_stays_under_pointer(console, create_cards, expect, arguments):
    *_, card = create_cards(None, None, arguments)
    console.evaluate("scrollTo(0, document.body.scrollHeight)")
    toggle = locate_button(card, "Exact text")
    center = get_center(toggle)
    for expected in ("true", "false"):
        console.mouse.click(*center)
        expect(toggle).to_have_attribute("aria-pressed", expected)
        wait_until_settled(console)
    assert get_submissions(console) == []


def test_second_click_is_ignored_when_another_cards_button_moves_under_pointer(console, create_cards, expect):
    first, second = create_cards(None, None)
    center = get_center(locate_button(first, "Approve"))
    console.mouse.click(*center)
    expect(first).to_contain_text("Approved")
    console.keyboard.press("c")
    wait_until_settled(console)
    console.mouse.click(*center)
    expect(second).to_contain_text("moved under the pointer")
    assert get_submissions(console) == ["approve"]
    console.mouse.click(*center)
    expect(second).to_contain_text("Approved")
