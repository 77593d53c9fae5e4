"""The pseudo-terminal between the command and the real terminal. Bytes pass both ways unchanged."""

import asyncio
import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Protocol

from callgate.launch.host import child
from callgate.launch.terminal.modes import ScreenModes

READ_BYTES = 65536
MAX_DEFERRED_BYTES = 16 * 2**20
"""The output that is buffered while a prompt is shown. Above this size, the command's writes block."""
TYPING_PAUSE_SECONDS = 0.7
FRAME_GAP_SECONDS = 0.005
MAX_FRAME_SECONDS = 1
REDRAW_SECONDS = 0.3
MAX_DRAIN_READS = 16  # Bounds the final drain, because a background process may write indefinitely.


class Overlay(Protocol):
    """A view that temporarily receives the screen and keyboard instead of the command."""

    def draw_screen(self) -> None: ...

    def handle_input(self, keys: bytes) -> None: ...


def is_interactive() -> bool:
    """Returns whether stdout is the controlling terminal and this process is in its foreground group."""
    try:
        return os.tcgetpgrp(1) == os.getpgrp()
    except OSError:
        return False


class PseudoTerminal:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # A separate descriptor, so that the shell's stays blocking. macOS cannot poll /dev/tty.
        real_name = os.ttyname(1) if sys.platform == "darwin" else "/dev/tty"
        self._real = os.open(real_name, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
        self._master, self._slave = os.openpty()
        os.set_blocking(self._master, False)
        self._original_settings = termios.tcgetattr(self._real)
        termios.tcsetattr(self._slave, termios.TCSANOW, self._original_settings)
        self.name = os.ttyname(self._slave)
        self.modes = ScreenModes()
        self._overlay: Overlay | None = None
        self._overlay_lock = asyncio.Lock()
        self._deferred_output = bytearray()
        self._unsent_keys = bytearray()
        self._typed_at = 0.0
        self._printed_at = 0.0

    @contextlib.contextmanager
    def relay_io(self) -> Iterator[None]:
        self._enter_raw_mode()
        self._loop.add_reader(self._real, self._read_keys)
        self._loop.add_reader(self._master, self._read_output)
        self._loop.add_signal_handler(signal.SIGWINCH, self._sync_size)
        try:
            yield
        except Exception:  # The command was terminated, so it may not have reset its modes.
            self._drain_output()
            self.write_output(self.modes.build_reset_sequence())
            raise
        finally:
            self._leave_raw_mode()
            self._loop.remove_signal_handler(signal.SIGWINCH)
            self._loop.remove_reader(self._real)
            self._loop.remove_reader(self._master)
            self._loop.remove_writer(self._master)
            for descriptor in (self._real, self._master, self._slave):
                os.close(descriptor)

    def kill_foreground_job(self) -> None:
        with contextlib.suppress(OSError):
            if (group_id := os.tcgetpgrp(self._master)) > 0:  # 0 would select Callgate's own group.
                os.killpg(group_id, signal.SIGKILL)

    def suspend_from_thread(self) -> None:
        """Restores the terminal for the shell, suspends the job, and returns after `fg`."""
        asyncio.run_coroutine_threadsafe(self._suspend_job(), self._loop).result()

    async def _suspend_job(self) -> None:
        if self._overlay:
            self.write_output(self.modes.build_restore_sequence())
        self._leave_raw_mode()
        child.suspend_job()
        self._enter_raw_mode()
        if self._overlay:
            self.write_output(self.modes.build_enter_sequence())
            self._overlay.draw_screen()

    async def wait_until_idle(self) -> None:
        """Waits until the user has stopped typing and the command has finished drawing a frame."""
        while (wait := self._typed_at + TYPING_PAUSE_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        deadline = time.monotonic() + MAX_FRAME_SECONDS
        while time.monotonic() < min(deadline, self._printed_at + FRAME_GAP_SECONDS):
            await asyncio.sleep(FRAME_GAP_SECONDS / 2)

    @contextlib.asynccontextmanager
    async def show_overlay(self, overlay: Overlay) -> AsyncIterator[None]:
        """Routes keyboard input to `overlay` and buffers the command's output for the duration of the block."""
        await self._overlay_lock.acquire()
        self._overlay = overlay
        self.write_output(self.modes.build_enter_sequence())
        try:
            yield
        finally:
            self._overlay = None
            self._overlay_lock.release()
            overwritten = self.modes.alternate
            self.write_output(self.modes.build_restore_sequence())
            self._forward_output(bytes(self._deferred_output))
            self._deferred_output.clear()
            self._loop.add_reader(self._master, self._read_output)
        if overwritten:
            await self._force_redraw()
        self._sync_size()

    def get_size(self) -> os.terminal_size:
        try:
            return os.get_terminal_size(self._real)
        except OSError:
            return os.terminal_size((0, 0))

    def write_output(self, data: bytes) -> None:
        """Writes `data` to the real terminal, ignoring a hangup."""
        remaining = memoryview(data)
        with contextlib.suppress(OSError):
            while remaining:
                try:
                    remaining = remaining[os.write(self._real, remaining) :]
                except BlockingIOError:
                    select.select([], [self._real], [])

    async def _force_redraw(self) -> None:
        """Changes the window size briefly, which is the only way to make a program redraw its whole screen."""
        columns, rows = self.get_size()
        termios.tcsetwinsize(self._master, (rows, max(columns - 1, 1)))
        await asyncio.sleep(REDRAW_SECONDS)

    def _sync_size(self) -> None:
        if self._overlay:
            self._overlay.draw_screen()
        else:
            columns, rows = self.get_size()
            termios.tcsetwinsize(self._master, (rows, columns))

    def _enter_raw_mode(self) -> None:
        with contextlib.suppress(termios.error):
            tty.setraw(self._real, termios.TCSANOW)
        self._sync_size()

    def _drain_output(self) -> None:
        for _ in range(MAX_DRAIN_READS):
            self._read_output()

    def _leave_raw_mode(self) -> None:
        self._drain_output()
        with contextlib.suppress(termios.error):
            termios.tcsetattr(self._real, termios.TCSADRAIN, self._original_settings)

    def _read_output(self) -> None:
        output = _read_descriptor(self._master, on_eof=lambda: self._loop.remove_reader(self._master))
        if not self._overlay:
            self._forward_output(output)
            return
        self._deferred_output += output
        if len(self._deferred_output) > MAX_DEFERRED_BYTES:
            self._loop.remove_reader(self._master)

    def _forward_output(self, output: bytes) -> None:
        self._printed_at = time.monotonic()
        self.modes.track_output(output)
        self.write_output(output)

    def _read_keys(self) -> None:
        keys = _read_descriptor(self._real, on_eof=lambda: self._loop.remove_reader(self._real))
        if self._overlay:
            self._overlay.handle_input(keys)
            return
        if not keys.startswith(b"\x1b"):  # Mouse reports and terminal responses do not count as typing.
            self._typed_at = time.monotonic()
        self._unsent_keys += keys
        self._send_keys()

    def _send_keys(self) -> None:
        """Writes pending input without blocking: during a long paste, the command may be blocked on its echo."""
        with contextlib.suppress(BlockingIOError):
            del self._unsent_keys[: os.write(self._master, self._unsent_keys)]
        if self._unsent_keys:
            self._loop.add_writer(self._master, self._send_keys)
        else:
            self._loop.remove_writer(self._master)


def _read_descriptor(descriptor: int, on_eof: Callable[[], object]) -> bytes:
    try:
        data = os.read(descriptor, READ_BYTES)
    except BlockingIOError:
        return b""
    except OSError:  # Linux reports a hangup as EIO.
        data = b""
    if not data:
        on_eof()
    return data
