"""A pseudo-terminal to use as a subprocess's controlling terminal."""

import contextlib
import fcntl
import os
import re
import termios

from tests.support.polling import wait_until


class Terminal:
    def __init__(self):
        self._master, self._slave = os.openpty()
        os.set_blocking(self._master, False)
        termios.tcsetwinsize(self._master, (24, 100))
        self.name = os.ttyname(self._slave)
        self._output = b""

    def build_popen_options(self, *streams):
        """Returns Popen options that attach stdin and `streams` to the terminal."""
        return dict.fromkeys(("stdin", *streams), self._slave) | {"preexec_fn": _set_controlling_terminal}

    @property
    def output(self):
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self._master, 65536):
                self._output += chunk
        return self._output.decode(errors="replace")

    def expect_output(self, pattern):
        return wait_until(lambda: re.search(pattern, self.output), 60)

    def send_keys(self, text):
        os.write(self._master, text.encode())

    def is_cooked(self):
        return bool(termios.tcgetattr(self._slave)[3] & termios.ICANON)

    def close_master(self):
        os.close(self._master)
        self._master = os.open(os.devnull, os.O_RDONLY)

    def __enter__(self):
        return self

    def __exit__(self, *args):
        os.close(self._master)
        os.close(self._slave)


def _set_controlling_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
