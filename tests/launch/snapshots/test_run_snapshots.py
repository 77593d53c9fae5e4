"""Snapshots under `callgate run`, and the `last` and `undo` commands."""

import fcntl
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from callgate.calls import ToolCall
from callgate.demo.mock_responses import Turn
from callgate.launch.agents import create_launcher
from callgate.launch.setup.run_policy import RunPolicy
from callgate.launch.setup.run_snapshots import RunSnapshots
from callgate.launch.snapshots.call_effects import may_change_files
from callgate.launch.snapshots.workspace import Workspace
from tests.support.launch.harness import ADMIN_TOKEN, CLIENT, build_shell_turn
from tests.support.policy.coding_agent import build_bash_call, load_preset
from tests.support.proxy import CALLGATE

SANDBOXED_POLICY = "{version: 1, include: [preset:coding-agent], default: ask, vars: {sandboxed: true}}"
SEND_REQUEST = shlex.join([*CLIENT, "openai"])
FAKE_CLAUDE = f"""#!{sys.executable}
import json, os, subprocess, sys
_, _, settings, hook_input, *client = sys.argv
command = json.load(open(settings))["hooks"]["DirectoryAdded"][0]["hooks"][0]["command"]
subprocess.run(command, shell=True, input=hook_input, text=True)
os.execv(client[0], client)
"""


@pytest.fixture
def policy_flags(run):
    return "--policy", str(run.write_file(run.directory / "policy.yaml", SANDBOXED_POLICY))


@pytest.fixture
def store_directory(run, monkeypatch):
    monkeypatch.setenv("HOME", str(run.home))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    directory = Workspace(run.project).store_directory
    directory.parent.mkdir(parents=True)
    return directory


def run_callgate(run, *arguments):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run([*CALLGATE, *arguments], cwd=run.project, env=run.environ, check=False, **options)


def test_undo_restores_state_before_run_or_call(run, provider, policy_flags):
    first, second = (run.write_file(run.project / name / "file", name) for name in ("first", "second\x1b[2J"))
    provider.set_script(
        *(build_shell_turn(command, command[-3:]) for command in ("ls -la", "rm -r first", "rm -r second"))
    )
    script = f"{SEND_REQUEST}; {SEND_REQUEST}; rm -r first; {SEND_REQUEST}; rm -r sec*"
    run.run_command(["sh", "-c", script], *policy_flags)
    assert "3 allowed" in run.stderr
    later = run.write_file(run.project / "later", "")

    unconfirmed = run_callgate(run, "undo")
    assert unconfirmed.returncode == 2
    assert "  recreate first/file\n" in unconfirmed.stdout
    assert unconfirmed.stdout.endswith("the undo reverts them too:\n  later\n")
    assert "\x1b" not in unconfirmed.stdout
    assert list(run.project.iterdir()) == [later]

    snapshot_ids = re.findall(r"rm -r \S+  \(undo (\w+)\)", listed := run_callgate(run, "last").stdout)
    assert "ls -la\n" in listed
    backup_id = run_callgate(run, "undo", snapshot_ids[1], "--yes").stdout.split()[-1]
    assert [path.exists() for path in (first, second, later)] == [False, True, False]
    assert run_callgate(run, "undo", "--yes").returncode == 0
    assert first.read_text() == "first"
    run_callgate(run, "undo", backup_id, "--yes")
    assert list(run.project.iterdir()) == [later]


@pytest.mark.parametrize("variables", ["", ", snapshots: true"])
def test_destructive_command_needs_approval_if_snapshot_fails(run, provider, policy_flags, store_directory, variables):
    Path(policy_flags[1]).write_text(SANDBOXED_POLICY.replace("true", f"true{variables}"))
    store_directory.touch()
    provider.set_script(build_shell_turn("rm -r src"))
    run.environ["CALLGATE_ADMIN__TOKEN"] = ADMIN_TOKEN
    run.start_command([*CLIENT, "openai"], *policy_flags)

    run.submit_response(run.wait_for_approval_request(), "approve")

    assert run.wait_for_exit() == 0
    assert "1 approved" in run.stderr
    assert "A snapshot failed" in run.stderr


@pytest.mark.parametrize(("path", "is_withheld"), [("../linked", True), (".claude/worktrees/a", False)])
def test_destructive_command_needs_approval_after_entering_outside_worktree(
    run, provider, policy_flags, path, is_withheld
):
    provider.set_script(
        Turn(calls=[("EnterWorktree", {"path": path})]),
        build_shell_turn("git reset --hard", "two"),
        build_shell_turn("ls", "three"),
    )

    run.run_command(["sh", "-c", f"{SEND_REQUEST}; {SEND_REQUEST}"], *policy_flags)

    assert ("Bash by coding-agent/destroy" in run.stderr) is is_withheld


@pytest.mark.parametrize(
    ("arguments", "settings", "expected"),
    [
        (["--add-dir", "src"], "{}", True),
        (["--add-dir", "src", "../other"], "{}", False),
        ([], '{"permissions": {"additionalDirectories": ["~/other"]}}', False),
        ([], '{"disableAllHooks": true}', False),
        (["--bare"], "{}", False),
    ],
)
def test_policy_relies_on_snapshots_only_if_shell_stays_in_workspace(file_writer, arguments, settings, expected):
    file_writer({"~/.claude/settings.json": settings})
    launcher = create_launcher(["/nonexistent/claude", *arguments], dict(os.environ))
    policy = RunPolicy("preset:coding-agent", launcher)

    RunSnapshots(policy, "run", launcher, is_enabled=True)

    assert policy.load_for_run("preset:coding-agent", cwd=Path.cwd(), own_files=()).vars["snapshots"] is expected


@pytest.mark.parametrize(("directory", "is_withheld"), [("../other", True), ("src", False)])
def test_destructive_command_needs_approval_after_adding_outside_directory(
    run, provider, policy_flags, directory, is_withheld
):
    provider.set_script(build_shell_turn("git reset --hard"), build_shell_turn("ls", "two"))
    hook_input = json.dumps({"directory": str(run.project / directory)})
    (program := run.write_file(run.directory / "claude", FAKE_CLAUDE)).chmod(0o700)

    run.run_command([str(program), hook_input, *CLIENT, "openai"], *policy_flags)

    assert ("Bash by coding-agent/destroy" in run.stderr) is is_withheld
    assert ("Snapshots do not include" in run.stderr) is is_withheld


def test_slow_snapshot_shows_progress_and_delays_only_writes(run, provider, policy_flags, store_directory, terminal):
    store_directory.mkdir()
    fcntl.flock(lock := os.open(store_directory, os.O_RDONLY), fcntl.LOCK_EX)
    provider.set_script(build_shell_turn("cat a"), build_shell_turn("touch a", "two"))
    command = ["sh", "-c", f"{SEND_REQUEST} >read; {SEND_REQUEST} >write"]
    run.start_command(command, *policy_flags, **terminal.build_popen_options("stdout", "stderr"))

    terminal.expect_output("Saving a snapshot")
    assert "cat a" in (run.project / "read").read_text()
    assert (run.project / "write").read_text() == ""
    os.close(lock)

    terminal.expect_output("2 allowed")
    assert run.wait_for_exit() == 0


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (ToolCall("Read", {"file_path": "a"}), False),
        (build_bash_call("cd src && git diff | grep x 2>/dev/null"), False),
        (build_bash_call("echo x >a"), True),
        (build_bash_call("sed -i s/a/b/ a"), True),
        (build_bash_call("sort -o a b"), True),
        (build_bash_call("find . -delete"), True),
        (build_bash_call("ls $(make clean)"), True),
        (build_bash_call("git diff --output=a"), True),
        (build_bash_call("ls \0 \ud800 $(((("), True),
        (build_bash_call("ls \ud800 >a"), True),
        (ToolCall("write_stdin", {"chars": "y"}), True),
        (ToolCall("mcp__files__run", {"command": "ls"}), True),
    ],
)
def test_only_known_reads_skip_snapshot(call, expected):
    assert may_change_files(call, load_preset()) is expected


def test_run_without_snapshots_withholds_destructive_command(run, provider, policy_flags, store_directory):
    provider.set_script(build_shell_turn("rm -r src"), build_shell_turn("ls", "two"))

    run.run_command([*CLIENT, "openai"], "--no-snapshots", *policy_flags)

    assert "Bash by coding-agent/destroy" in run.stderr
    assert not store_directory.exists()
