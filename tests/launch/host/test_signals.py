"""Signals and job control, through real processes and a terminal."""

import os
import signal
import sys

import psutil
import pytest

from tests.support.launch.harness import ADMIN_TOKEN
from tests.support.polling import wait_until

# Uses the wakeup fd to report each delivery, because Python coalesces handler calls for close signals.
LISTENER = """
import os, signal
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
for name in "INT QUIT HUP USR1".split():
    signal.signal(getattr(signal, "SIG" + name), lambda *_: None)
os.write(1, b"ready\\n")
while True:
    os.write(1, signal.Signals(os.read(reader, 1)[0]).name.encode() + b"\\n")
"""
LISTEN = [sys.executable, "-S", "-c", LISTENER]
JOB_SHELL = ["bash", "-c", 'set -m; "$@"; echo "shell got $?"; read -r; fg >/dev/null', "bash"]


def get_received_signals(run):
    return run.stdout.split()[1:]


def test_signals_are_forwarded_and_fatal_signal_sets_exit_status(run):
    run.start_command(LISTEN).wait_until(lambda: "ready" in run.stdout)

    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1"):
        run.process.send_signal(getattr(signal, name))
        run.wait_until(lambda name=name: name in get_received_signals(run))
    run.process.terminate()

    assert run.wait_for_exit() == 128 + signal.SIGTERM
    assert get_received_signals(run) == ["SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1"]
    assert run.read_records()[-2]["event"] == "stop"


def test_terminal_sigint_and_sighup_are_delivered_once(run, terminal):
    run.start_command(LISTEN, **terminal.build_popen_options("stderr")).wait_until(lambda: "ready" in run.stdout)
    assert terminal.output.startswith("callgate: Console: http://127.0.0.1:")

    run.process.send_signal(signal.SIGSTOP)  # Prevents a duplicate SIGINT from being coalesced with the first.
    terminal.send_keys("\x03")
    run.wait_until(lambda: get_received_signals(run))
    run.process.send_signal(signal.SIGCONT)
    run.process.send_signal(signal.SIGUSR1)  # It is forwarded after any SIGINT.
    run.wait_until(lambda: "SIGUSR1" in get_received_signals(run))
    assert get_received_signals(run) == ["SIGINT", "SIGUSR1"]

    terminal.close_master()
    run.wait_until(lambda: "SIGHUP" in get_received_signals(run))
    run.process.terminate()
    assert run.wait_for_exit() == 128 + signal.SIGTERM


@pytest.mark.parametrize(("script", "keys"), [("", "\x1a"), ("kill -STOP $$;", "")], ids=["Ctrl-Z", "by itself"])
def test_suspended_command_returns_terminal_to_shell_and_resumes_on_fg(run, terminal, script, keys):
    command = ["sh", "-c", f'echo ready; {script} read -r line; echo "read $line"; exit 5']
    run.start_command(command, prefix=JOB_SHELL, **terminal.build_popen_options("stdout", "stderr"))
    terminal.expect_output("ready")

    terminal.send_keys(keys)
    terminal.expect_output(f"shell got {128 + signal.SIGTSTP}")
    # The three processes are Callgate, the pseudo-terminal's session leader and the command.
    assert [each.status() for each in psutil.Process(run.process.pid).children(recursive=True)] == ["stopped"] * 3
    assert terminal.is_cooked()
    terminal.send_keys("\nhello\n")

    terminal.expect_output("read hello")
    assert run.wait_for_exit() == 5


def test_stopped_command_without_terminal_is_not_resumed(run):
    run.environ["CALLGATE_ADMIN__TOKEN"] = ADMIN_TOKEN
    run.start_command(["sh", "-c", "echo $$; kill -STOP $$; exit 3"])
    command = psutil.Process(int(run.wait_until(lambda: run.stdout)))
    wait_until(lambda: command.status() == "stopped")

    assert run.call_admin_api("status")["approvals"]
    assert command.status() == "stopped"
    os.kill(command.pid, signal.SIGCONT)
    assert run.wait_for_exit() == 3
