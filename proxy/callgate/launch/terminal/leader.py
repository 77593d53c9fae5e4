"""The session leader of the command's pseudo-terminal. It runs as a script: `leader.py TERMINAL COMMAND...`.

The kernel ignores Ctrl-Z for an orphaned process group, so this process does a shell's job control: it starts the
command as the foreground job, forwards signals, and stops and exits with it.
"""

import contextlib
import fcntl
import os
import signal
import sys
import termios
from typing import NoReturn

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run_session_leader(terminal_name: str, command: list[str]) -> int:
    """Runs `command` and returns its exit status. The parent has already blocked the signals to forward."""
    blocked_signals = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    signal.signal(signal.SIGCHLD, lambda *_: None)  # BSD discards a signal that has no handler and no default action.
    os.setsid()  # Not `posix_spawn(setsid=True)`, which Python builds for older glibc versions lack.
    terminal = os.open(terminal_name, os.O_RDWR)
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    pid = os.fork()
    if not pid:
        _exec_command(command, terminal)
    while True:
        signal_number = signal.sigwait(blocked_signals)
        if signal_number != signal.SIGCHLD:
            with contextlib.suppress(PermissionError):  # The child has changed its uid, as under sudo.
                os.kill(pid, signal_number)
            continue
        changed_pid, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if changed_pid and os.WIFSTOPPED(status):
            os.kill(os.getpid(), signal.SIGSTOP)
            os.killpg(pid, signal.SIGCONT)
        elif changed_pid:
            return to_exit_status(status)


def to_exit_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def _exec_command(command: list[str], terminal: int) -> NoReturn:
    os.setpgid(0, 0)
    os.tcsetpgrp(terminal, os.getpid())
    for signal_number in IGNORED_BY_PYTHON:
        signal.signal(signal_number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvp(command[0], command)
    except OSError as error:
        os.write(2, f"callgate: {command[0]!r}: {error.strerror}\n".encode())
    os._exit(126)


if __name__ == "__main__":
    sys.exit(run_session_leader(sys.argv[1], sys.argv[2:]))
