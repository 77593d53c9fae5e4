"""The tests drive Chromium or, with TEST_BROWSER=firefox, the system's Firefox through WebDriver BiDi."""

import os
import shutil

import pytest

from tests.support.approvals.proxy import call_admin_api, list_pending_ids
from tests.support.console import INSTALL_TEST_CLOCK, open_console
from tests.support.valkey_server import skip_missing_dependency

OFFLINE_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]
OFFLINE_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.trr.mode": 5,
    "dom.push.connection.enabled": False,
}
FIREFOX_MOUSE_PREFERENCES = {"ui.primaryPointerCapabilities": 6, "ui.allPointerCapabilities": 6}


def find_executable(*names):
    return next(filter(None, map(shutil.which, names)), None) or skip_missing_dependency(f"{names[0]} on PATH")


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright import sync_api
    except ImportError:
        skip_missing_dependency("Playwright, from the `test` dependency group")
    sync_api.expect.set_options(timeout=20_000)
    with sync_api.sync_playwright() as playwright:
        if os.environ.get("TEST_BROWSER") == "firefox":
            program = find_executable("firefox-esr", "firefox")
            preferences = OFFLINE_FIREFOX_PREFERENCES | FIREFOX_MOUSE_PREFERENCES
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences
            )
        else:
            program = find_executable("chromium", "chromium-browser")
            yield playwright.chromium.launch(executable_path=program, args=OFFLINE_CHROMIUM_ARGUMENTS)


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(browser):
    """A page whose script errors and CSP violations fail the test."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, ignore_https_errors=True, locale="en-US")
    page.add_init_script(f"{{{INSTALL_TEST_CLOCK}}}")
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "console",
        lambda line: "content security policy" in line.text.lower().replace("-", " ") and errors.append(line.text),
    )
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def console(page, proxy):
    """The page, signed in to the module's `proxy` with the admin token."""
    open_console(page, proxy)
    yield page
    for approval_id in list_pending_ids(proxy):
        call_admin_api(proxy, f"approvals/{approval_id}/deny", {"approver": "teardown"})
