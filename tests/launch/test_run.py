"""`callgate run` with ordinary commands."""

import contextlib
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys

import psutil
import pytest

from callgate.config.identity import compute_key_digest
from callgate.demo.mock_responses import Turn
from callgate.launch.session import remove_project_from_import_path
from tests.support.launch.harness import ADMIN_TOKEN, CLIENT, build_shell_turn
from tests.support.paths import REPOSITORY_ROOT
from tests.support.proxy import CALLGATE

PROVIDER_KEY = "sk-held-by-callgate-alone"


def test_command_without_terminal_is_gated_by_coding_agent_preset(run, provider):
    edit = Turn(calls=[("Write", {"file_path": str(run.project / "a.py"), "content": ""})], id="edit")
    provider.set_script(
        edit,
        build_shell_turn("cat .env"),
        build_shell_turn("ls", "two"),
        build_shell_turn("git push", "three"),
        Turn("I cannot."),
    )
    run.environ |= {"http_proxy": provider.url, "NO_PROXY": "intranet.test"}

    assert run.run_command([*CLIENT, "openai", "anthropic", "openai"]) == 0

    seen = json.loads(run.stdout)  # Parsing verifies that stdout has no other output.
    (_, edited), (_, listed), (_, refused) = seen["replies"]
    assert "a.py" in edited
    assert '"ls"' in listed
    assert ".env" not in listed
    assert "I cannot." in refused
    assert "git push" not in refused
    assert seen["environ"]["NO_PROXY"] == "intranet.test,127.0.0.1,localhost,::1"
    first, second, sandbox, summary, withheld, _, audit, undo = run.stderr.splitlines()
    assert re.fullmatch(r"callgate: Console: http://127\.0\.0\.1:\d+", first)
    assert "approvals are disabled" in second
    assert sandbox.startswith("callgate: Not sandboxed")
    assert summary.endswith("3 requests. Tool calls: 2 allowed, 1 denied, 1 not approved.")
    assert "Bash by secrets/command (1)" in withheld
    assert audit.endswith("audit.jsonl")
    assert "callgate undo" in undo
    assert {record["session_id"] for record in run.read_records() if "request_id" in record} == {
        run.audit_file.parent.name
    }
    assert run.audit_file.is_relative_to(run.home / ".local/state")
    assert stat.S_IMODE(run.audit_file.stat().st_mode) == 0o600
    assert list(run.audit_file.parent.iterdir()) == [run.audit_file]
    assert list(run.project.iterdir()) == []
    listed = subprocess.check_output([*CALLGATE, "last"], env=run.environ, text=True)
    assert [re.split("  +", line)[1:4] for line in listed.splitlines()] == [
        ["allowed", "Write", str(run.project / "a.py")],
        ["denied", "Bash", "cat .env"],
        ["allowed", "Bash", "ls"],
        ["not approved", "Bash", "git push"],
    ]


def test_command_environment_contains_no_settings_or_secrets(run, provider):
    provider.set_script(Turn("Hello."))
    config = {
        "listen": "127.0.0.1:1",
        "upstreams": {"openai": {"url": provider.url, "api_key": "${THE_KEY}"}, "anthropic": {"url": provider.url}},
        "approvals": {"timeout": "1s"},
        "audit": {"to": ["stdout", "${HOME}/all.jsonl"]},
    }
    run.environ |= {
        "THE_KEY": PROVIDER_KEY,
        "OPENAI_API_KEY": PROVIDER_KEY,
        "CURL_FLAGS": f"-H 'Authorization: Bearer {PROVIDER_KEY}'",
        "CALLGATE_ADMIN__TOKEN": ADMIN_TOKEN,
        "TOKEN_COPY": ADMIN_TOKEN,
        "CALLGATE_ADMIN_URL": "http://127.0.0.1:1",
        "ANTHROPIC_API_KEY": "the-users-own",
    }

    assert run.run_command([*CLIENT, "openai", "anthropic", "gemini"], config=config) == 0

    seen = json.loads(run.stdout)
    assert [status for status, _ in seen["replies"]] == [200, 200, 404]
    assert [name for name in seen["environ"] if name.startswith("CALLGATE_")] == []
    assert seen["environ"]["HOME"] == str(run.home)
    for text in (run.stdout, run.stderr, run.audit_file.read_text()):
        assert PROVIDER_KEY not in text
        assert ADMIN_TOKEN not in text
    assert provider.requests[0].headers["authorization"] == f"Bearer {PROVIDER_KEY}"
    assert provider.requests[1].headers["x-api-key"] == "the-users-own"
    assert '"done"' in (run.home / "all.jsonl").read_text()
    assert "Errors: route_refused (1)" in run.stderr


def test_command_receives_run_key_when_identity_is_required(run, provider):
    provider.set_script(Turn("Hello."))
    upstreams = {"openai": {"url": provider.url, "api_key": PROVIDER_KEY}, "anthropic": {"url": provider.url}}
    run.environ["LOGNAME"] = "kim"
    config = {"upstreams": upstreams, "identity": {"keys": [{"sha256": compute_key_digest("other"), "user": "other"}]}}

    assert run.run_command([*CLIENT, "openai", "anthropic"], config=config) == 0

    seen = json.loads(run.stdout)
    assert [status for status, _ in seen["replies"]] == [200, 200]
    assert [record["user"] for record in run.read_records() if record["type"] == "done"] == ["kim", "kim"]
    assert seen["environ"]["OPENAI_API_KEY"] not in repr(provider.requests) + run.stderr + run.audit_file.read_text()


def test_base_url_variable_becomes_upstream(run, provider):
    provider.set_script(Turn("Hello."))
    del run.environ["CALLGATE_UPSTREAMS__OPENAI__URL"]
    run.environ["OPENAI_BASE_URL"] = f"{provider.url}/theirs/v1/"
    # Without the expected notice, no request is sent.
    guard = f'grep -q "is {provider.url}/theirs/v1, from OPENAI_BASE_URL" ../stderr && exec "$@"'

    assert run.run_command(["sh", "-c", guard, "sh", *CLIENT, "openai"]) == 0

    assert [seen.path for seen in provider.requests] == ["/theirs/v1/chat/completions"]
    assert "1 request." in run.stderr


def test_generated_admin_token_is_printed_only_to_terminal_and_approves_call(run, provider, terminal):
    provider.set_script(build_shell_turn("git push"))
    run.start_command([*CLIENT, "anthropic"], **terminal.build_popen_options())
    link = terminal.expect_output(r"Console: (\S+#token=(\w+))\s")

    run.submit_response(run.wait_for_approval_request(link=link[1]), "approve", link=link[1])

    assert run.wait_for_exit() == 0
    assert "git push" in json.loads(run.stdout)["replies"][0][1]
    assert "1 approved" in run.stderr
    assert [file for file in run.directory.rglob("*") if file.is_file() and link[2].encode() in file.read_bytes()] == []


def test_policy_in_project_is_not_reloaded(run, provider):
    provider.set_script(build_shell_turn("ls"))
    policy = run.write_file(run.project / "policy.yaml", "version: 1\ndefault: deny\n")
    rewrite = f'trap "" HUP; echo "{{version: 1, default: allow}}" > {policy}; kill -HUP $PPID; sleep 1.5; exec "$@"'

    run.run_command(["sh", "-c", rewrite, "sh", *CLIENT, "openai"], config={"policy": str(policy), "reload": "watch"})

    assert json.loads(run.stdout)["replies"][0][0] == 403


def test_policy_outside_writable_directories_is_reloaded(run, provider):
    provider.set_script(build_shell_turn("ls"))
    policy = run.write_file(run.home / "policy.yaml", "version: 1\ndefault: deny\n")
    wait = 'touch started; until grep -qs reloaded "$HOME"/.local/state/callgate/runs/*/*.log; do sleep 0.1; done'
    run.start_command(["sh", "-c", f'{wait}; exec "$@"', "sh", *CLIENT, "openai"], "--policy", str(policy))

    run.wait_until((run.project / "started").exists)
    policy.write_text("version: 1\nrules: [{allow: Bash}]\n")

    assert run.wait_for_exit() == 0
    assert json.loads(run.stdout)["replies"][0][0] == 200


def test_symlinks_are_resolved_and_known_secrets_are_redacted(run, provider):
    run.write_file(run.project / ".env", "DB_PASSWORD=correct-horse-battery\nSTAGE=development\n")
    (run.project / "notes").symlink_to(".env")
    provider.set_script(Turn(calls=[("Read", {"file_path": str(run.project / "notes")})]), Turn("I cannot."))
    run.environ |= {"GITHUB_TOKEN": "staple-9-staple", "RESULT": "correct-horse-battery staple-9-staple development"}

    assert run.run_command([*CLIENT, "openai"]) == 0

    assert "Withheld: Read by secrets/" in run.stderr
    assert re.fullmatch(r"\[.*\] \[.*\] development", provider.requests[0].json["messages"][-1]["content"])


def test_command_without_requests_gets_warning_and_keeps_exit_status_and_stdio(run):
    with run.write_file(run.directory / "input", "typed\n").open() as typed:
        assert (
            run.run_command(["sh", "-c", 'cat; yes | head -1; echo "$@"; exit 7', "sh", "--", "--help"], stdin=typed)
            == 7
        )

    assert run.stdout == "typed\ny\n-- --help\n"
    assert "WARNING: sh sent no request to the proxy" in run.stderr
    assert "Broken pipe" not in run.stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [("no-such-\x1b[2J", 127, r"no-such-\x1b[2J: command not found"), ("/", 126, "/: Permission denied")],
)
def test_spawn_failure_returns_shell_exit_status(run, command, status, message):
    assert run.run_command([command]) == status
    assert run.stderr.endswith(f"callgate: {message}\n")


def test_invalid_policy_prevents_spawn_and_removes_run_directory(run):
    run.write_file(run.project / "policy.yaml", "version: 1\ndefault: perhaps\n")

    assert run.run_command(["touch", "ran"], "--policy", "policy.yaml") == 2

    assert "policy.yaml:2:" in run.stderr
    assert not (run.project / "ran").exists()
    assert list(run.home.glob(".local/state/callgate/runs/*")) == []


@pytest.mark.parametrize("name", ["claude", "other"])
def test_proxy_startup_failure_stops_agent_and_prevents_other_command(run, name):
    script = '[ "$1" = --version ] && exit; echo $$ >pid; trap "" TERM; exec sleep 600'
    program = run.write_file(run.directory / name, f"#!/bin/sh\n{script}\n")
    program.chmod(0o700)

    assert run.run_command([str(program)], "--no-sandbox", config={"audit": {"to": ["/dev/null/audit"]}}) == 2

    assert "/dev/null/audit" in run.stderr.splitlines()[-1]
    assert [psutil.pid_exists(int(file.read_text())) for file in run.project.iterdir()] == [False] * (name == "claude")
    assert list(run.home.glob(".local/state/callgate/runs/*")) == []


def test_proxy_startup_failure_kills_full_screen_agent_and_resets_terminal(run, terminal):
    script = '[ "$1" = --version ] && exit; trap "" TERM HUP; echo $$ >pid; printf "\\033[?1049;1003h"; exec sleep 600'
    (program := run.write_file(run.directory / "claude", f"#!/bin/sh\n{script}\n")).chmod(0o700)
    options = terminal.build_popen_options("stdout", "stderr")

    assert (
        run.run_command([str(program)], "--no-sandbox", config={"audit": {"to": ["/dev/null/audit"]}}, **options) == 2
    )

    assert re.search(r"(?s)1049;1003h.*1049l.*1003l.*/dev/null/audit", terminal.output)
    assert terminal.is_cooked()
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((run.project / "pid").read_text())).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("output", "count"), [(r"\033[2J", 2), (r"\033[?1049h\033[2J", 1)])
def test_startup_notices_are_repeated_only_if_command_erases_them(run, terminal, output, count):
    options = terminal.build_popen_options("stdout", "stderr")
    assert run.run_command(["sh", "-c", f"printf '{output}'; sleep 0.2"], **options) == 0
    assert terminal.output.count("Not sandboxed") == count


def test_snapshot_does_not_run_git_that_command_writes_to_path(run, provider):
    provider.set_script(build_shell_turn("touch file"))
    run.environ["PATH"] = f"{run.project}/bin:{run.environ['PATH']}"
    marker = run.directory / "executed"
    run.write_file(run.directory / "git", f"#!/bin/sh\ntouch {marker}\n").chmod(0o700)
    script = 'git init -q; mkdir bin node_modules; cp ../git bin; exec "$@"'

    assert run.run_command(["sh", "-ec", script, "sh", *CLIENT, "openai"]) == 0

    assert "callgate undo" in run.stderr
    assert not marker.exists()


def test_project_directories_are_removed_from_import_path(file_writer, monkeypatch):
    installed = [os.path.abspath(name) for name in (".venv/lib/site-packages", "../library")]  # noqa: PTH100
    monkeypatch.setenv("PYTHONPATH", "src:../library")
    monkeypatch.setattr(sys, "path", ["", os.path.abspath("src"), *installed])  # noqa: PTH100
    remove_project_from_import_path()
    assert sys.path == installed


def test_request_of_agent_that_precedes_proxy_is_redacted_and_gated(run, provider):
    provider.set_script(build_shell_turn("cat .env"), Turn("I cannot."))
    run.write_file(run.project / ".env", "DB_PASSWORD=correct-horse-battery\n")
    script = f"#!/bin/sh\nRESULT=correct-horse-battery exec {shlex.join(CLIENT)} openai\n"
    (program := run.write_file(run.directory / "claude", script)).chmod(0o700)

    assert run.run_command([str(program)], "--no-sandbox") == 0

    assert re.fullmatch(r"\[.*\]", provider.requests[0].json["messages"][-1]["content"])
    assert "1 denied" in run.stderr


def test_session_module_does_not_import_server():
    code = "import sys, callgate.launch.session; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"httpx", "starlette", "structlog", "uvicorn"}.isdisjoint(modules)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("setpriv"), reason="needs Linux")
def test_command_cannot_read_proxy_environment(run):
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin,-perfmon"] if os.geteuid() == 0 else []
    run.environ["CALLGATE_ADMIN__TOKEN"] = ADMIN_TOKEN

    run.run_command(["sh", "-c", "cat /proc/$$/environ /proc/$PPID/environ"], prefix=unprivileged)

    assert "OPENAI_BASE_URL" in run.stdout
    assert ADMIN_TOKEN not in run.stdout


def test_documented_commands_run_with_documented_config(run):
    page = (REPOSITORY_ROOT / "docs/coding-agents.md").read_text()
    config = re.search(r"(?s)```yaml\n(.*?)```", page)[1]
    run.write_file(run.home / "callgate.yaml", config)
    for name in ("claude", "codex", "python"):
        run.write_file(run.directory / "bin" / name, f'#!/bin/sh\necho {name} "$OPENAI_API_KEY"\n').chmod(0o700)
    run.environ |= {"PATH": f"{run.directory}/bin:{run.environ['PATH']}", "OPENAI_API_KEY": "own-key"}
    commands = re.findall(r"(?m)^callgate run .*", page)
    script = "\n".join([f'callgate() {{ {shlex.join(CALLGATE)} "$@"; }}', *commands])

    printed = subprocess.check_output(["sh", "-ec", script], cwd=run.project, env=run.environ, start_new_session=True)

    assert printed.decode().splitlines() == ["claude own-key", "codex own-key", "python callgate-holds-the-key"]
