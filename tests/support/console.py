"""Locators and actions for the console's browser tests."""

import re

from callgate.demo.mock_responses import build_request
from tests.support.approvals.calls import TOKEN
from tests.support.approvals.proxy import list_pending_ids, script_call
from tests.support.polling import wait_until

# Replaces `performance.now`, so that no result depends on the machine's speed. Unless it is frozen, the clock advances
# only while a card's input is delayed. A click event makes the console refresh its cards.
INSTALL_TEST_CLOCK = """
  let now = 0;
  performance.now = () => (now += 0.0001);
  const refreshCards = () => dispatchEvent(new MouseEvent("click"));
  window.testClock = {
    isFrozen: false,
    advance(milliseconds) {
      refreshCards();
      now += milliseconds;
      refreshCards();
    },
  };
  setInterval(() => {
    if (!testClock.isFrozen && document.querySelector(".card.input-delayed:not([data-status])")) testClock.advance(701);
  }, 50);
"""


def open_console(page, proxy):
    page.goto(f"{proxy.admin_url}/#token={TOKEN}")
    page.get_by_text("Live", exact=True).wait_for()


def locate_card(page, pending_call):
    return page.get_by_role("article").filter(has_text=pending_call.id)


def locate_button(container, text):
    """Locates a button by the start of its accessible name, which has the form `text: call`."""
    return container.get_by_role("button", name=re.compile(f"^{text}(:|$)"))


def advance_clock(page, milliseconds):
    page.evaluate("milliseconds => testClock.advance(milliseconds)", milliseconds)


def freeze_clock(page):
    """Stops the page's clock, so that an input delay ends only in `advance_clock` or `wait_until_settled`."""
    page.evaluate("testClock.isFrozen = true")


def wait_until_settled(page):
    """Advances the page's clock past the input delay and the typing pause."""
    advance_clock(page, 1100)


def locate_rows(page):
    return page.locator(".row:visible")


def submit_credential(page, credential):
    page.get_by_label("Key, JWT or admin token").fill(credential)
    page.keyboard.press("Enter")


def request_approval_and_disconnect(proxy, tool, headers=None):
    before = set(list_pending_ids(proxy))
    script_call(proxy.provider, tool)
    path, body = build_request("chat", streamed=True)
    with proxy.http.stream("POST", f"{proxy.url}/mock{path}", json=body, headers=headers):
        wait_until(lambda: set(list_pending_ids(proxy)) - before)
