"""The verdicts of a run's policy with the agent's own allow rules, and for a push in the sandbox."""

import json
from pathlib import Path

import pytest

from callgate.calls import ToolCall
from callgate.launch.agents import create_launcher
from callgate.launch.setup.run_policy import RunPolicy
from callgate.policy import Context, evaluate_policy

CLAUDE_RULES = json.dumps({"permissions": {"allow": ["Bash(git:*)", "Bash(cat *)", "mcp__github", "Bash", 7]}})
CODEX_RULES = 'prefix_rule(pattern=[["git", "cat"]], decision="allow")'


def load_sandboxed_policy(agent, *, can_escalate=True):
    run_policy = RunPolicy("preset:coding-agent", create_launcher([agent], {}))
    run_policy.mark_sandboxed(can_escalate=can_escalate)
    return run_policy.load_for_run("preset:coding-agent", cwd=Path.cwd(), own_files=[])


def get_verdict(policy, command, *, escalates=True):
    call = ToolCall("Bash", {"command": command, "dangerouslyDisableSandbox": escalates})
    return evaluate_policy(policy, call, Context()).verdict


@pytest.mark.parametrize(
    ("agent", "files"),
    [("claude", {"~/.claude/settings.json": CLAUDE_RULES}), ("codex", {"~/.codex/rules/a.rules": CODEX_RULES})],
)
def test_user_allow_rule_applies_but_lifts_no_denial_or_publishing_rule(file_writer, agent, files):
    file_writer(files)
    policy = load_sandboxed_policy(agent)

    commands = ["git fetch", "git fetch && make", "git push", "cat .env"]
    assert [get_verdict(policy, command) for command in commands] == ["allow", "ask", "ask", "deny"]
    assert evaluate_policy(policy, ToolCall("mcp__github__create_issue", {}), Context()).verdict == "ask"


@pytest.mark.parametrize(
    ("agent", "files"),
    [
        ("claude", {".claude/settings.json": CLAUDE_RULES, ".claude/settings.local.json": CLAUDE_RULES}),
        ("claude", {"~/.claude/settings.json": CLAUDE_RULES.replace('"Bash",', '"Edit(~/**)",')}),
        ("codex", {".codex/rules/a.rules": CODEX_RULES}),
        ("codex", {"~/.codex/rules/a.rules": f"{CODEX_RULES} ("}),
    ],
)
def test_allow_rule_in_agent_writable_or_malformed_file_is_ignored(file_writer, agent, files):
    file_writer(files)

    assert get_verdict(load_sandboxed_policy(agent), "git fetch") == "ask"


@pytest.mark.parametrize(("default", "expected"), [("ask", "allow"), ("deny", "deny")])
def test_allowed_tool_does_not_lift_default_denial(file_writer, default, expected):
    file_writer(
        {
            "~/.claude/settings.json": '{"permissions": {"allow": ["mcp__db"]}}',
            "policy.yaml": f"{{version: 1, include: [preset:coding-agent], default: {default}}}",
        }
    )
    run_policy = RunPolicy("policy.yaml", create_launcher(["claude"], {}))
    policy = run_policy.load_for_run("policy.yaml", cwd=Path.cwd(), own_files=())

    assert evaluate_policy(policy, ToolCall("mcp__db__drop_table", {}), Context()).verdict == expected


def test_user_settings_symlinked_into_project_are_ignored(file_writer):
    file_writer({"dotfiles/settings.json": CLAUDE_RULES})
    (Path.home() / ".claude").symlink_to(Path.cwd() / "dotfiles")

    assert get_verdict(load_sandboxed_policy("claude"), "git fetch") == "ask"


@pytest.mark.parametrize(("can_escalate", "expected"), [(True, "deny"), (False, "ask")])
def test_push_in_sandbox_is_denied_only_if_model_can_escalate(file_writer, can_escalate, expected):
    policy = load_sandboxed_policy("claude", can_escalate=can_escalate)

    assert get_verdict(policy, "git commit -m a && git push", escalates=False) == expected
    assert get_verdict(policy, "git commit -m 'Fix git push'", escalates=False) == "allow"
    assert get_verdict(policy, "git push") == "ask"
