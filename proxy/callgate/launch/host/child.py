"""The child process: spawning, signal forwarding and job control.

Without a pseudo-terminal the child stays in Callgate's process group, so the shell treats both as one job.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from signal import SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2

from callgate.launch.terminal import leader

TERMINATION_SIGNALS = {SIGHUP, SIGINT, SIGQUIT, SIGTERM}
TERMINAL_SIGNALS = {SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU}
"""A terminal sends these to the whole process group. It sends SIGHUP only to the session leader."""
BLOCKED_SIGNALS = {*TERMINATION_SIGNALS, *TERMINAL_SIGNALS, SIGUSR1, SIGUSR2, SIGCHLD}
PR_SET_DUMPABLE = 4


class SpawnError(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.exit_status = status


def disable_process_dumps() -> None:
    """Stops other processes of this user from reading this process's memory and /proc/PID/environ, which hold keys."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, ctypes.c_ulong(0))


def block_signals() -> None:
    """Blocks signals so that `wait_for_exit` receives them. Call it before starting threads, which inherit the mask."""
    signal.signal(SIGCHLD, lambda *_: None)  # BSD discards a signal that has no handler and no default action.
    signal.pthread_sigmask(signal.SIG_BLOCK, BLOCKED_SIGNALS)


def spawn_command(command: Sequence[str], environ: Mapping[str, str], terminal: str | None = None) -> int:
    """Spawns `command` and returns its pid. `terminal` is the path of a pseudo-terminal to run it on."""
    for signal_number in TERMINATION_SIGNALS & signal.sigpending():
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            raise SpawnError(
                f"{signal.Signals(signal_number).name} was received before the command started.", 128 + signal_number
            )
    if not command[0]:
        raise SpawnError("The command's name is empty.", 127)
    try:
        if terminal and shutil.which(command[0]):  # For a missing program, posix_spawnp below raises the error.
            return _spawn_on_terminal(terminal, command, environ)
        return os.posix_spawnp(command[0], list(command), environ, setsigmask=(), setsigdef=leader.IGNORED_BY_PYTHON)
    except FileNotFoundError:
        raise SpawnError(f"{command[0]}: command not found", 127) from None
    except OSError as error:
        raise SpawnError(f"{command[0]}: {error.strerror}", 126) from None


def _spawn_on_terminal(terminal: str, command: Sequence[str], environ: Mapping[str, str]) -> int:
    """Spawns `command` under the session leader. Only TTY streams are replaced, so pipes and redirects still work."""
    flags = os.O_RDWR | os.O_NOCTTY
    streams = [
        (os.POSIX_SPAWN_OPEN, descriptor, terminal, flags, 0) for descriptor in range(3) if os.isatty(descriptor)
    ]
    argv = [sys.executable, "-I", "-S", leader.__file__, terminal, *command]
    return os.posix_spawn(sys.executable, argv, environ, file_actions=streams, setsigmask=BLOCKED_SIGNALS)


def wait_for_exit(pid: int, suspend: Callable[[], None]) -> int:
    """Forwards signals to `pid` until it exits, and returns its exit status (128 + N for signal N).

    When the child stops, `suspend` stops Callgate too, because the shell waits only on Callgate.
    """
    stop_requested = False
    while True:
        signal_number, delivered = _wait_for_signal(pid)
        if signal_number != SIGCHLD:
            stop_requested |= signal_number == SIGTSTP
            if not delivered:
                with contextlib.suppress(PermissionError):  # The child may have changed its uid, as under sudo.
                    os.kill(pid, signal_number)
            continue
        changed_pid, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if changed_pid and not os.WIFSTOPPED(status):
            return leader.to_exit_status(status)
        if changed_pid and (stop_requested or _get_foreground_group() is not None):
            suspend()
            stop_requested = False
            os.kill(pid, SIGCONT)


def _wait_for_signal(pid: int) -> tuple[int, bool]:
    """Returns the next signal and whether the child also received it. A duplicate SIGINT makes an agent quit."""
    if sys.platform == "darwin":  # macOS has no sigwaitinfo, so the sender is unknown.
        signal_number = signal.sigwait(BLOCKED_SIGNALS)
        return signal_number, signal_number in TERMINAL_SIGNALS and _get_foreground_group() == os.getpgrp()
    signal_info = signal.sigwaitinfo(BLOCKED_SIGNALS)
    by_kernel = signal_info.si_code > 0
    return signal_info.si_signo, signal_info.si_signo in TERMINAL_SIGNALS and (by_kernel or signal_info.si_pid == pid)


def suspend_self() -> None:
    """Stops this process, and returns after `fg` or `bg`."""
    signal.raise_signal(SIGTSTP)
    _deliver_pending_stop()


def suspend_job() -> None:
    """Stops the whole process group, as Ctrl-Z does on the real terminal. Returns only after `fg`."""
    while True:
        os.killpg(0, SIGTSTP)
        _deliver_pending_stop()
        if _get_foreground_group() in (None, os.getpgrp()):
            return
        time.sleep(0.1)  # The kernel ignores SIGTSTP in an orphaned process group.


def _deliver_pending_stop() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {SIGTSTP})
    signal.pthread_sigmask(signal.SIG_BLOCK, {SIGTSTP})


def _get_foreground_group() -> int | None:
    """Returns the foreground process group id, or None without a controlling terminal."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123 - a device
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None
