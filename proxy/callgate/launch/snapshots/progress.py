"""Shows the progress of a snapshot for which a call is waiting."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from callgate.launch.reporting import messages
from callgate.launch.terminal.pseudo_terminal import PseudoTerminal

REDRAW_SECONDS = 0.25
MESSAGE_INTERVAL_SECONDS = 5


@contextlib.asynccontextmanager
async def show_progress(terminal: PseudoTerminal | None, get_text: Callable[[], str]) -> AsyncIterator[None]:
    """Shows the result of `get_text` during the block: on `terminal` until a key is pressed, or else on stderr."""
    task = asyncio.create_task(
        _ProgressOverlay(terminal, get_text).show_until_dismissed() if terminal else _print_progress(get_text)
    )
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _print_progress(get_text: Callable[[], str]) -> None:
    while True:
        messages.print_messages([get_text()])
        await asyncio.sleep(MESSAGE_INTERVAL_SECONDS)


class _ProgressOverlay:
    def __init__(self, terminal: PseudoTerminal, get_text: Callable[[], str]) -> None:
        self._terminal = terminal
        self._get_text = get_text
        self._is_dismissed = False

    async def show_until_dismissed(self) -> None:
        await self._terminal.wait_until_idle()
        # Cancellation only ends the loop, so that the terminal still redraws the agent's screen.
        async with self._terminal.show_overlay(self):
            with contextlib.suppress(asyncio.CancelledError):
                while not self._is_dismissed:
                    self.draw_screen()
                    await asyncio.sleep(REDRAW_SECONDS)

    def draw_screen(self) -> None:
        text = f"\x1b[2J\x1b[H Callgate: {self._get_text()}\r\n\r\n Press a key to return to the agent."
        self._terminal.write_output(text.encode())

    def handle_input(self, keys: bytes) -> None:
        self._is_dismissed = True
