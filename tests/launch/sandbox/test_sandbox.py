"""The sandbox spec and the checks that it is enforced. dev/interop/agents tests them with the real agents."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from callgate.errors import UserError
from callgate.launch.agents import create_launcher
from callgate.launch.agents.claude import settings as claude_settings
from callgate.launch.agents.permission_hook import ForwardedApprovals
from callgate.launch.host import host_paths
from callgate.launch.sandbox.project_files import ProjectFiles
from callgate.launch.sandbox.spec import SandboxSpec, build_sandbox_spec
from callgate.launch.setup.run_policy import RunPolicy

ON_PRESET = "version: 1\ndefault: ask\ninclude: [preset:coding-agent]\n"
PROGRAMS = {
    "bwrap": "",
    "socat": "",
    "claude": """case $* in
        *--help) echo "claude sandbox status";;
        *) printf '{"enabled": %s}' "${ENABLED-true}";;
    esac""",
    "codex": """case $* in
        sandbox*) echo "${TRIAL-confined}";;
        *app-server) read -r line; echo '{"id": "initialize"}'; read -r line
            printf '{"id": "configRequirements/read", "result": {"requirements": %s}}' "${NEEDS-null}";;
    esac""",
}


def run_git(*words):
    subprocess.run(
        ["git", "-c", "user.name=A", "-c", "user.email=a@example.test", *words], check=True, capture_output=True
    )


@pytest.fixture
def sandbox_factory(tmp_path, file_writer, monkeypatch):
    """A function that enables a sandbox with fake programs, and returns the launcher and the failure reason."""
    monkeypatch.setattr(claude_settings, "MANAGED_DIRECTORY", tmp_path / "home/managed")

    def apply_sandbox(words, files=None, environ=None, programs=None):
        file_writer(files or {})
        for name, script in (PROGRAMS | (programs or {})).items():
            if script is not None:
                file_writer({f"~/bin/{name}": f"#!/bin/sh\n{script}"})
                Path.home().joinpath("bin", name).chmod(0o700)
        launcher = create_launcher(words.split(), {"PATH": f"{Path.home()}/bin", **(environ or {})})
        spec = SandboxSpec([Path.cwd(), Path("/srv")], [], [], [Path("/hidden")], [], [Path.cwd() / ".mcp.json"])
        return launcher, launcher.enable_sandbox(spec, tmp_path)

    return apply_sandbox


def test_preset_spec_hides_secrets_and_makes_settings_read_only(file_writer, tmp_path):
    ordinary = ["src/app.py", ".env.example", "venv/site-packages/certifi/cacert.pem", "sub/.env/bin/python"]
    file_writer(
        dict.fromkeys([*ordinary, ".env", "app/[id]/.env.local", ".mcp.json", "~/.ssh/id", "~/vault", "../.env"], "")
    )
    Path(".env.test").symlink_to(Path.home() / "vault")
    run_git("init")
    policy = RunPolicy("preset:coding-agent", create_launcher(["app"], dict(os.environ)))

    found = build_sandbox_spec(ProjectFiles(policy.initial.vars, os.environ), [Path.home() / "missing"])

    assert {str(path.relative_to(Path.cwd().parent)) for path in found.unreadable if path.is_relative_to(tmp_path)} == {
        *("project/.env", "project/app/[id]/.env.local", "home/.ssh", "home/vault", ".env")
    }
    assert [str(path.relative_to(Path.cwd())) for path in found.read_only] == [".git/config", ".git/hooks", ".mcp.json"]
    assert not host_paths.is_within(Path.home(), found.writable)


def test_forged_worktree_entry_is_ignored(file_writer, tmp_path):
    run_git("init")
    run_git("commit", "--allow-empty", "--message", "First")
    run_git("worktree", "add", "../second")
    forged = {"gitdir": f"{tmp_path}/victim/.git", "HEAD": "ref: refs/heads/x", "commondir": "../.."}
    file_writer({f".git/worktrees/forged/{name}": f"{text}\n" for name, text in forged.items()})
    run_git("init", "../victim")

    assert host_paths.select_other_worktrees(host_paths.list_worktrees(os.environ)) == [str(tmp_path / "second")]


@pytest.mark.parametrize(
    ("name", "text", "reloadable"),
    [("~/p.yaml", ON_PRESET, True), ("p.yaml", ON_PRESET, False), ("~/p.yaml", "version: 1\ndefault: allow", False)],
)
def test_policy_is_reloadable_only_if_agent_cannot_write_it(file_writer, name, text, reloadable):
    file_writer({name: text})

    assert RunPolicy(str(Path(name).expanduser()), create_launcher(["app"], {})).reloadable is reloadable


def test_reload_unsets_sandboxed_for_stricter_policy_and_rejects_writable_include(file_writer):
    file_writer({"~/p.yaml": ON_PRESET, "more.yaml": "version: 1"})
    source = str(Path.home() / "p.yaml")
    policy = RunPolicy(source, create_launcher(["app"], {}))
    policy.mark_sandboxed()

    def reload_policy(text):
        file_writer({source: text})
        return policy.load_for_run(source, cwd=Path.cwd(), own_files=[]).vars["sandboxed"]

    assert reload_policy(ON_PRESET + "vars: {extra_tools: [a]}") is True
    assert reload_policy(ON_PRESET + "vars: {extra_secret_paths: ['**/vault']}") is False
    with pytest.raises(UserError, match="the agent can write"):
        reload_policy(f"version: 1\ninclude: [{Path.cwd()}/more.yaml]")


def build_claude_settings(name, **settings):
    return {name: json.dumps(settings)}


@pytest.mark.parametrize(
    ("words", "files", "environ", "doubt"),
    [
        ("claude", {}, {}, None),
        (
            "claude --add-dir /srv/a",
            build_claude_settings("~/.claude/settings.json", sandbox={"excludedCommands": []}),
            {},
            None,
        ),
        (
            "claude",
            build_claude_settings(".claude/settings.json", sandbox={"network": {"allowedDomains": ["a.test"]}}),
            {},
            None,
        ),
        (
            "claude",
            build_claude_settings("~/.claude/settings.json", sandbox={"excludedCommands": ["docker"]}),
            {},
            "excludedCommands",
        ),
        (
            "claude",
            build_claude_settings(".claude/settings.local.json", sandbox={"filesystem": {"allowRead": ["~"]}}),
            {},
            "allowRead",
        ),
        (
            "claude",
            build_claude_settings("~/managed/managed-settings.d/a.json", sandbox={"aNewSwitch": True}),
            {},
            "aNewSwitch",
        ),
        (
            "claude",
            build_claude_settings(".claude/settings.json", sandbox={"filesystem": {"allowWrite": ["~/a"]}}),
            {},
            "home/a",
        ),
        (
            "claude",
            build_claude_settings(".claude/settings.json", permissions={"allow": ["Edit(//etc/**)"]}),
            {},
            "/etc/",
        ),
        ("claude --add-dir /srv ../other -p Go", {}, {}, "/other (--add-dir)"),
        ("claude --allowedTools Read Edit(~/**)", {}, {}, "--allowedTools"),
        ("claude", {}, {"ENABLED": "false"}, "keeps its sandbox off"),
        ("codex -s workspace-write", {"~/.codex/config.toml": 'sandbox_mode = "danger-full-access"'}, {}, None),
        ("codex --sandbox=danger-full-access", {}, {}, "has no sandbox"),
        ("codex", {".codex/rules/a.rules": 'prefix_rule(pattern=["sh"])'}, {}, "a.rules allows"),
        ("codex", {".codex/rules/a.rules": 'prefix_rule(pattern=["sh"], decision="forbidden")'}, {}, None),
        ("codex", {"~/.codex/rules/a.rules": 'prefix_rule(pattern=["sh"])'}, {}, None),
        ("codex --yolo", {}, {}, "--yolo"),
        ("codex --add-dir ..", {}, {}, "--add-dir"),
        ("codex", {".codex/config.toml": 'default_permissions = "mine"'}, {}, "`mine`"),
        ("codex", {".codex/config.toml": 'permissions.callgate.filesystem."/" = "write"'}, {}, "Rename it"),
        ("codex", {}, {"NEEDS": '{"allowedSandboxModes": ["read-only"]}'}, "allowedSandboxModes"),
        ("codex", {}, {"TRIAL": "open"}, "failed a probe"),
        ("gemini", {}, {}, "cannot hide files"),
    ],
)
def test_sandbox_is_trusted_only_if_no_setting_weakens_it(sandbox_factory, words, files, environ, doubt):
    _, reason = sandbox_factory(words, files, environ)

    assert reason is None if doubt is None else doubt in reason


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only Linux uses bubblewrap")
@pytest.mark.parametrize(("bwrap", "doubt"), [(None, "apt install bubblewrap"), ("echo No way >&2; exit 1", "No way")])
def test_missing_or_failing_bubblewrap_is_reported(sandbox_factory, bwrap, doubt):
    assert doubt in sandbox_factory("claude", programs={"bwrap": bwrap})[1]


@pytest.mark.parametrize(("words", "writable"), [("codex -s workspace-write", 2), ("codex exec -s read-only", 0)])
def test_codex_profile_replaces_sandbox_mode_without_weakening_it(sandbox_factory, words, writable):
    launcher, _ = sandbox_factory(words)

    profile = tomllib.loads("\n".join(pair for _, pair in launcher.find_option("-c")))["permissions"]["callgate"]
    assert list(profile["filesystem"].values()).count("write") == writable
    assert "deny" not in profile["filesystem"].values()
    assert "domains" not in profile["network"]
    assert "-s" not in launcher.arguments


def test_permission_hook_allows_approved_call_once(tmp_path):
    approvals = ForwardedApprovals(tmp_path)
    approvals.add_approval({"cmd": "git push", "justification": "It is ready."})

    def run_hook(command):
        request = json.dumps({"tool_name": "Bash", "tool_input": {"command": command}})
        return subprocess.check_output(approvals.build_hook_command(), shell=True, input=request, text=True)

    assert ['"allow"' in run_hook(command) for command in ("git push -f", "git push", "git push")] == [
        False,
        True,
        False,
    ]
