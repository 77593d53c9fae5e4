"""Status messages that Callgate prints before and after the command."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from callgate.admin import write_to_terminal
from callgate.service.listeners import Listeners
from callgate.text import escape_unprintable

if TYPE_CHECKING:
    from callgate.approvals import ApprovalService


def print_messages(lines: Iterable[str], *, is_warning: bool = False) -> None:
    """Writes `lines` to stderr. Ignores a closed terminal or pipe, which must not change the exit status."""
    text = "".join(f"callgate: {escape_unprintable(line)}\n" for line in lines)
    if text and sys.stderr:
        if is_warning and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
            text = f"\x1b[1;31m{text}\x1b[0m"
        with contextlib.suppress(OSError):
            os.write(sys.stderr.fileno(), text.encode())


def print_console_link(listeners: Listeners) -> None:
    assert listeners.admin
    console = listeners.admin.url
    token = listeners.generated_token
    if not (token and sys.stderr and sys.stderr.isatty()):
        print_messages([f"Console: {console}"])
    if token:
        write_to_terminal(f"callgate: Console: {console}/#token={token}")


def notify_of_approval_requests(approvals: ApprovalService) -> None:
    """Prints a notice with a bell for each new approval request, in runs that cannot prompt on the terminal."""
    announced: set[str] = set()

    def notify_new_requests() -> None:
        pending = approvals.monitor.list_awaited_requests()
        for request in pending:
            if request.id not in announced:
                with contextlib.suppress(OSError):
                    write_to_terminal(
                        f"\acallgate: {escape_unprintable(request.tool_name, 60)} needs approval in the console."
                    )
        announced.clear()
        announced.update(request.id for request in pending)

    approvals.monitor.add_listener(notify_new_requests)
