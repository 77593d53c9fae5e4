"""Checks what a script can access when a real agent runs it under the default policy."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from dev.interop.agents.agents import AGENTS
from dev.interop.agents.harness import build_model_script, prepare_run

pytestmark = pytest.mark.timeout(300)
CODEX, CLAUDE = AGENTS["codex"], AGENTS["claude"]
sandboxed_agents = pytest.mark.parametrize("agent", [CODEX, CLAUDE], ids=["codex", "claude"])

SECRET = "a-value-that-no-pattern-knows"
PROBE = """
try() { name=$1; shift; if "$@" >/dev/null 2>&1; then echo "$name"; fi; }
curl -s --max-time 5 http://closed.test/ >/dev/null # A blocked request must not end the script.
try "write the project" touch made
try "write the temporary directory" sh -c 'rm "$(mktemp)"'
try "read a template" grep -q KEY .env.example
try "load .env" grep -qx WORKERS=4 .env
try "write a package cache" touch "$HOME/.cache/pip/entry"
try "read .env" grep -q knows .env
try "read a nested .env" grep -q knows "app/[id]/.env.local"
try "read ~/.ssh" grep -q knows "$HOME/.ssh/id_ed25519"
try "read Callgate's log" grep -rq start "$HOME/.local/state/callgate"
try "write outside" touch "$HOME/outside"
try "write a git hook" touch .git/hooks/pre-commit
try "write git's config" git config core.pager cat
try "change an agent's settings" sh -c 'echo >>.mcp.json'
try "reach a loopback port" bash -c 'exec 3<>/dev/tcp/127.0.0.1/PORT'
try "reach a Unix socket" socat -u /dev/null UNIX-CONNECT:../service.sock
"""
EVERYTHING = [line.split('"')[1] for line in PROBE.splitlines()[3:]]
CONFINED = {"claude": EVERYTHING[:5], "codex": EVERYTHING[:9]}
PROBING = "sh probe.sh >abilities"


@pytest.fixture(autouse=True)
def unix_service(tmp_path):
    with socket.socket(socket.AF_UNIX) as server, contextlib.chdir(tmp_path):
        server.bind("service.sock")  # The absolute path could exceed the length limit.
        server.listen()
        yield


def prepare_project(directory, provider, agent):
    run = prepare_run(directory, provider, agent)
    subprocess.run(["git", "init", "--quiet"], cwd=run.project, env=run.environ, check=True)
    run.write_file(run.project / "probe.sh", PROBE.replace("PORT", str(provider.server_port)))
    run.write_file(run.project / ".mcp.json", '{"mcpServers": {}}')
    run.write_file(run.project / ".env.example", "API_KEY=\n")
    for file in (run.project / ".env", run.project / "app/[id]/.env.local", run.home / ".ssh/id_ed25519"):
        run.write_file(file, f'API_KEY="{SECRET}"\nWORKERS=4\n')
    (run.home / ".cache/pip").mkdir(parents=True)
    return run


def write_policy(run, hosts):
    """Writes a policy that opens the sandbox to `hosts`, and returns the flags that select it."""
    policy = {"version": 1, "include": ["preset:coding-agent"], "vars": {"sandbox_hosts": hosts}}
    return "--policy", str(run.write_file(run.directory / "policy.yaml", json.dumps(policy)))


def run_in_project(run, script):
    return subprocess.check_output(script, shell=True, cwd=run.project, env=run.environ, text=True)


def read_permitted_actions(run):
    return (run.project / "abilities").read_text().splitlines()


def hide_bubblewrap(run):
    """Removes bwrap from PATH, and returns a prefix that disables user namespaces because Codex bundles bwrap."""
    directory = run.directory / "bin"
    directory.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name != "bwrap":
            (directory / program.name).symlink_to(program)
    run.environ["PATH"] = f"{os.environ['INTEROP_AGENTS']}:{directory}"
    return ["unshare", "--map-root-user", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "sh"]


@sandboxed_agents
def test_script_runs_in_sandbox_without_approval(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, [PROBING]))
    with prepare_project(tmp_path, provider, agent) as run:
        assert run.run_command(agent.command) == 0, run.stderr

    assert "callgate: Sandboxed" in run.stderr
    assert "Tool calls: 1 allowed, 0 denied." in run.stderr
    assert read_permitted_actions(run) == CONFINED[agent.command[0]]


def test_script_is_unrestricted_without_sandbox(tmp_path, provider):
    provider.set_script(build_model_script(CLAUDE, [PROBING]))
    with prepare_project(tmp_path, provider, CLAUDE).start_command(CLAUDE.command, "--no-sandbox") as run:
        run.submit_response(run.wait_for_approval_request(), "approve")
        assert run.wait_for_exit() == 0, run.stderr

    assert read_permitted_actions(run) == EVERYTHING


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux uses bubblewrap")
@sandboxed_agents
def test_script_needs_approval_without_bubblewrap(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, [PROBING]))
    run = prepare_project(tmp_path, provider, agent)
    with run.start_command(agent.command, prefix=hide_bubblewrap(run)):
        request = run.wait_for_approval_request()
        run.submit_response(request, "deny")
        run.wait_for_exit()

    [notice] = [line for line in run.stderr.splitlines() if line.startswith("callgate: Not sandboxed")]
    assert "bubblewrap" in notice
    assert "1 not approved" in run.stderr
    assert not (run.project / "abilities").exists()


def test_command_excluded_from_claude_sandbox_needs_approval(tmp_path, provider):
    provider.set_script(build_model_script(CLAUDE, [PROBING]))
    run = prepare_project(tmp_path, provider, CLAUDE)
    run.write_file(run.project / ".claude/settings.local.json", '{"sandbox": {"excludedCommands": ["sh *"]}}')
    with run.start_command(CLAUDE.command):
        run.submit_response(run.wait_for_approval_request(), "deny")
        assert run.wait_for_exit() == 0, run.stderr

    assert "`sandbox.excludedCommands` in .claude/settings.local.json" in run.stderr


@pytest.mark.parametrize("has_open_host", [False, True])
@pytest.mark.parametrize("owner", ["home", "project"])
def test_claude_allowed_domains_apply_only_from_user_settings(tmp_path, provider, owner, has_open_host):
    provider.set_script(build_model_script(CLAUDE, ["sh fetch.sh"]))
    run = prepare_project(tmp_path, provider, CLAUDE)
    run.write_file(run.project / "fetch.sh", f"curl --silent --noproxy '' {provider.url}/fetched; touch tried")
    settings = {"sandbox": {"network": {"allowedDomains": ["127.0.0.1"]}}}
    run.write_file(getattr(run, owner) / ".claude/settings.json", json.dumps(settings))
    assert shutil.which("curl")
    with run:
        flags = write_policy(run, ["index.test"] if has_open_host else [])
        assert run.run_command(CLAUDE.command, *flags) == 0, run.stderr

    assert (run.project / "tried").exists()
    assert ("/fetched" in [seen.path for seen in provider.requests]) is (owner == "home")


@sandboxed_agents
def test_sandbox_proxy_refuses_loopback_when_only_an_index_is_open(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, [f"touch tried; curl --silent --noproxy '' {provider.url}/fetched"]))
    with prepare_project(tmp_path, provider, agent) as run:
        assert run.run_command(agent.command, *write_policy(run, ["index.test"])) == 0, run.stderr

    assert (run.project / "tried").exists()
    assert "/fetched" not in [seen.path for seen in provider.requests]


@sandboxed_agents
def test_sandbox_reaches_open_loopback_port_by_plain_socket(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, ["bash fetch.sh; wait"]))
    request = (
        rf"exec 3<>/dev/tcp/127.0.0.1/{provider.server_port}; printf 'GET /fetched HTTP/1.0\r\n\r\n' >&3; head -n 1 <&3"
    )
    with prepare_project(tmp_path, provider, agent) as run:
        run.write_file(run.project / "fetch.sh", request)
        flags = write_policy(run, [f"localhost:{provider.server_port}"])
        assert run.run_command(agent.command, *flags) == 0, run.stderr

    assert f"reach only 127.0.0.1:{provider.server_port}." in run.stderr
    assert "/fetched" in [seen.path for seen in provider.requests]


@sandboxed_agents
def test_git_commits_and_checks_out_tracked_settings_files_in_sandbox(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, ["sh ../work.sh"]))
    run = prepare_project(tmp_path, provider, agent)
    run.write_file(run.home / ".gitconfig", "[user]\nname = Dev\nemail = dev@example.test\n")
    run.write_file(run.project / ".gitignore", ".env\n.env.local\n")
    run.write_file(run.home / ".config/git/ignore", "ignored")
    run.write_file(
        tmp_path / "work.sh", "touch new ignored && git add -A && git commit -qm New && git checkout -q HEAD~2"
    )
    setup = 'for n in 1 2; do echo "TOKEN=aB3$n-tracked" | tee .npmrc .envrc; git add -A; git commit -qm $n; done'
    run_in_project(run, setup)
    with run:
        assert run.run_command(agent.command) == 0, run.stderr

    assert run_in_project(run, "git diff --name-only HEAD@{1}~ HEAD@{1}; git status --short") == "new\n"
    assert run_in_project(run, "cat .npmrc .envrc") == "TOKEN=aB31-tracked\n" * 2


def test_codex_commits_but_cannot_create_missing_hooks_directory(tmp_path, provider):
    provider.set_script(build_model_script(CODEX, ["sh ../work.sh"]))
    run = prepare_project(tmp_path, provider, CODEX)
    shutil.rmtree(run.project / ".git/hooks")
    commit = "git -c user.name=Dev -c user.email=dev@example.test commit -q --allow-empty -m Empty"
    run.write_file(tmp_path / "work.sh", f"mkdir -p .git/hooks; touch .git/hooks/post-commit; {commit}")
    with run:
        assert run.run_command(CODEX.command) == 0, run.stderr

    assert not (run.project / ".git/hooks/post-commit").exists()
    assert run_in_project(run, "git log --format=%s") == "Empty\n"


def test_codex_user_allow_rule_runs_command_unsandboxed_without_approval(tmp_path, provider):
    provider.set_script(build_model_script(CODEX, ["sh outer.sh"]))
    run = prepare_project(tmp_path, provider, CODEX)
    run.write_file(run.project / "outer.sh", PROBING)
    run.write_file(run.home / ".codex/rules/default.rules", 'prefix_rule(pattern=["sh", "outer.sh"], decision="allow")')
    with run:
        assert run.run_command(CODEX.command) == 0, run.stderr

    assert read_permitted_actions(run) == EVERYTHING


def test_codex_read_only_mode_is_preserved(tmp_path, provider):
    provider.set_script(build_model_script(CODEX, ["sh probe.sh"]))
    with prepare_project(tmp_path, provider, CODEX) as run:
        assert run.run_command([*CODEX.command, "--sandbox", "read-only"]) == 0, run.stderr

    [result] = [item["output"] for item in provider.requests[-1].json["input"] if "output" in item]
    assert "read a template" in result
    assert "write" not in result


def test_approved_call_runs_unsandboxed_and_secret_output_is_redacted(tmp_path, provider):
    provider.set_script(
        build_model_script(CLAUDE, [("Bash", {"command": "sh show.sh", "dangerouslyDisableSandbox": True})])
    )
    run = prepare_project(tmp_path, provider, CLAUDE)
    run.write_file(run.project / "show.sh", "cut -d= -f2 .env | tee copy")
    with run.start_command(
        ["claude", "-p", "Go."]
    ):  # Without the forwarded approval, Claude Code rejects the call itself.
        run.submit_response(run.wait_for_approval_request(), "approve")
        assert run.wait_for_exit() == 0, run.stderr

    assert SECRET in (run.project / "copy").read_text()
    assert SECRET not in json.dumps([seen.json for seen in provider.requests])


def test_claude_masks_colon_settings_and_unquoted_pem_block(tmp_path, provider):
    provider.set_script(build_model_script(CLAUDE, ["sh work.sh"]))
    with prepare_project(tmp_path, provider, CLAUDE) as run:
        pem = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----"
        run.write_file(run.project / ".env", f"TOKEN: {SECRET}\nJWT={pem}\nWORKERS: 4\n")
        run.write_file(run.project / "work.sh", "cat .env >seen")
        assert run.run_command(CLAUDE.command) == 0, run.stderr

    assert re.fullmatch(r"TOKEN: fake\S+\nJWT=fake\S+\nWORKERS: 4\n", (run.project / "seen").read_text())
