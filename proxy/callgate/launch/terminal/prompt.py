"""The terminal prompt for pending approval requests."""

import asyncio
import contextlib
import re
import time
from typing import Literal

from callgate.approvals import ApprovalError, ApprovalRequest, ApprovalService, Approver, NotPendingError
from callgate.config.os_user import get_login_name
from callgate.launch.terminal.page import ApprovalPage
from callgate.launch.terminal.pseudo_terminal import PseudoTerminal

IDLE_BEFORE_SECONDS = 0.6
IDLE_AFTER_SECONDS = 0.25
"""A key counts only with this much idle input before and after it, so typing or pasting cannot approve a call."""
WARNING_SECONDS = 3
TYPING_NOTICE = "Input was ignored as typing. Press a single key."

BELL = b"\a"
APPROVE_KEY = b"y"
GRANT_KEYS: dict[bytes, Literal["session", "always"]] = {b"s": "session", b"a": "always"}
DENY_KEYS = (b"n", b"\x1b", b"\x03")  # Escape and Ctrl-C also deny.
ROW_KEYS = {b"\x1b[A": -1, b"\x1bOA": -1, b"\x1b[B": 1, b"\x1bOB": 1}
PAGE_KEYS = {b"\x1b[5~": -1, b"\x1b[6~": 1}
KEY = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|.", re.DOTALL)
"""Matches one escape sequence (an arrow key, or a mouse or focus report) or one byte."""


class TerminalPrompt:
    def __init__(self, terminal: PseudoTerminal, approvals: ApprovalService, footer: str) -> None:
        """Shows `footer` under every request, because a full-screen agent hides the startup messages."""
        self._footer = footer
        self._terminal = terminal
        self._approvals = approvals
        self._events: asyncio.Queue[bytes | None] = asyncio.Queue()
        """Key presses, and None whenever the pending requests change."""
        self._dismissed_ids: set[str] = set()
        self._request: ApprovalRequest | None = None
        self._page: ApprovalPage | None = None
        approvals.monitor.add_listener(lambda: self._events.put_nowait(None))

    async def run_prompt_loop(self) -> None:
        """Shows the pending requests one at a time, oldest first, until cancelled."""
        while True:
            while not self._get_pending_requests():
                await self._events.get()
            await self._terminal.wait_until_idle()
            if self._get_pending_requests():
                async with self._terminal.show_overlay(self):
                    while pending := self._get_pending_requests():
                        await self._prompt_for_request(pending[0])

    def draw_screen(self) -> None:
        if self._request:
            self._page = ApprovalPage(self._request, *self._terminal.get_size(), self._footer)
            self._show_page()

    def handle_input(self, keys: bytes) -> None:
        for key in KEY.findall(keys):
            self._events.put_nowait(key)

    def _get_pending_requests(self) -> list[ApprovalRequest]:
        return [
            request
            for request in self._approvals.monitor.list_awaited_requests()
            if request.id not in self._dismissed_ids
        ]

    def _show_page(self, notice: str = "") -> None:
        if self._page:
            self._terminal.write_output(self._page.render_screen(notice))

    async def _prompt_for_request(self, request: ApprovalRequest) -> None:
        """Shows one request, and returns when it is resolved through any channel."""
        self._request = request
        self.draw_screen()
        self._terminal.write_output(BELL)
        idle_since = time.monotonic()
        while key := await self._read_key(request):
            is_isolated = time.monotonic() - idle_since >= IDLE_BEFORE_SECONDS and await self._is_input_idle(request)
            idle_since = time.monotonic()
            if not is_isolated:
                self._show_page(TYPING_NOTICE)
            elif await self._submit_response(request, key.lower()):
                self._dismissed_ids.add(request.id)  # It may remain listed as pending briefly.

    async def _read_key(self, request: ApprovalRequest) -> bytes | None:
        """Returns the next non-scrolling key, or None once the request is resolved or dismissed."""
        while any(each.id == request.id for each in self._get_pending_requests()):
            key = await self._events.get()
            if self._page and (key in ROW_KEYS or key in PAGE_KEYS):
                self._page.scroll_rows(ROW_KEYS[key] if key in ROW_KEYS else PAGE_KEYS[key] * self._page.height)
                self._show_page()
            elif key and len(key) == 1:
                return key
        return None

    async def _is_input_idle(self, request: ApprovalRequest) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._read_key(request), IDLE_AFTER_SECONDS)
            return False
        return True

    async def _submit_response(self, request: ApprovalRequest, key: bytes) -> bool:
        """Submits the response that `key` selects. Returns whether the request was resolved or dismissed."""
        if request.approvers:
            return key in DENY_KEYS
        remember = GRANT_KEYS.get(key)
        approved = key == APPROVE_KEY or remember in request.grant_durations
        if not approved and key not in DENY_KEYS:
            return False
        try:
            receipt = await self._approvals.submit_response(
                request.id, Approver(get_login_name()), is_approved=approved, grant_duration=remember
            )
        except NotPendingError:
            return True
        except ApprovalError as error:
            self._show_page(str(error))
            return False
        if receipt.warning:
            self._show_page(receipt.warning)
            await asyncio.sleep(WARNING_SECONDS)
        return True
