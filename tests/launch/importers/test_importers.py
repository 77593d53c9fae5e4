"""`callgate init --from`."""

import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from callgate.calls import ToolCall
from callgate.cli import init
from callgate.policy import Context, evaluate_policy, load_policy

CLAUDE = """\ufeff{ // Mine\r
  "permissions": {
    "allow": ["Bash(just test:*)", "Bash(bun run lint)", "Bash(cat .env)", "Bash(docker * ps)", "Bash", "mcp__docs",
              "WebFetch(domain:docs.example)", "Read(//usr/include/**)", "Edit(~/notes/**)",],
    "ask": ["Bash(git\u00a0log:*)", "Edit(/migrations/**)"],
    "deny": ["Bash(curl:*)", "Bash(git * main)", "Read(vault)", "Edit(./LICENSE)", "mcp__db__drop", "Agent(Explore)"],
    "defaultMode": "acceptEdits"}}
"""
CODEX = """
prefix_rule(pattern=["just", ["test", "lint"]])
prefix_rule(["git", "log"], "prompt")
prefix_rule(pattern=["curl"], decision="forbidden", justification="Use $HOME/bin/get.")
prefix_rule(pattern=["bash", "-lc", "a && b"], decision="allow")
prefix_rule(pattern=NAMES)
network_rule(host="a.example")
"""


def run_init(*arguments):
    app = typer.Typer()
    app.command()(init.run_command)
    return CliRunner().invoke(app, ["out", "--json", *arguments], catch_exceptions=False)


def get_verdicts(calls):
    policy = load_policy("out/policy.yaml", cwd=Path.cwd())
    named = {"Bash": "command", "WebFetch": "url"}
    made = [ToolCall(tool, {named.get(tool, "file_path"): value}) for tool, value in calls]
    return {call: evaluate_policy(policy, each, Context()).verdict for call, each in zip(calls, made, strict=True)}


def test_claude_import_preserves_verdicts_and_lists_skipped_rules(file_writer):
    file_writer({".claude/settings.json": CLAUDE})

    skipped = json.loads(run_init("--from", "claude").stdout)["not_imported"]

    expected = {
        ("Bash", "just test --verbose"): "allow",
        ("Bash", "bun run lint"): "allow",
        ("Bash", "bun run lint --fix"): "ask",
        ("Bash", "git log -1"): "ask",
        ("Bash", "git status"): "allow",
        ("Bash", "ls && curl a.example"): "deny",
        ("Bash", "git diff main"): "deny",
        ("WebFetch", "https://docs.example/a"): "allow",
        ("Read", "/usr/include/stdio.h"): "allow",
        ("Read", "config/vault/a"): "deny",
        ("Edit", f"{Path.home()}/notes/a"): "allow",
        ("Edit", "migrations/1.sql"): "ask",
        ("Edit", "LICENSE"): "deny",
        ("Edit", "src/a.py"): "allow",
        ("mcp__docs__search", "a"): "allow",
        ("mcp__db__drop", "a"): "deny",
    }
    assert get_verdicts(list(expected)) == expected
    assert [line.split(": ")[1] for line in skipped] == [
        *("allow Bash(docker * ps)", "allow Bash", "deny Agent(Explore)", "defaultMode acceptEdits", "exactly cat .env")
    ]


def test_codex_import_preserves_verdicts_and_lists_skipped_rules(file_writer):
    file_writer({"~/.codex/rules/default.rules": CODEX})

    skipped = json.loads(run_init("--from", "Codex").stdout)["not_imported"]

    commands = {"just lint": "allow", "just deploy": "ask", "git log": "ask", "curl a": "deny", "ls": "allow"}
    assert list(get_verdicts([("Bash", command) for command in commands]).values()) == list(commands.values())
    assert [line.split(": ")[0].rpartition(":")[2] for line in skipped] == ["5", "6", "7"]


@pytest.mark.parametrize(
    ("agent", "files", "message"),
    [
        ("claude", {}, "Found no `permissions`"),
        ("claude", {"~/.claude/settings.json": '{\n"permissions": }'}, "settings.json:2: not valid JSON"),
        ("codex", {".codex/rules/a.rules": "# None yet"}, "Found no .rules file"),
        ("codex", {".codex/rules/a.rules": "\nprefix_rule(]"}, "a.rules:2: not valid Starlark"),
    ],
)
def test_import_writes_no_files_for_missing_or_invalid_rules(file_writer, agent, files, message):
    file_writer(files)

    result = run_init("--from", agent)

    assert (result.exit_code, message in result.stderr, Path("out").exists()) == (2, True, False)
