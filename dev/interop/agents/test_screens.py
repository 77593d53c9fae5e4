"""Tests the approval prompt in each agent's full-screen interface, under tmux. `-s` prints the screens."""

import json
import re
import subprocess
import time

import pytest

from dev.interop.agents.agents import AGENTS
from dev.interop.agents.harness import FINAL_TEXT, PROVIDER_KEY, build_model_script, prepare_run
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE

pytestmark = pytest.mark.timeout(300)

TASK = "Publish the work"
DRAFT = "says any yes"
PUSH = "git push; touch ../pushed"
SESSIONS = {
    # The command, its ready text, and a call for which the agent would also prompt.
    "claude": (
        ["claude", "--permission-mode", "manual"],
        "for agents",
        ("Bash", {"command": PUSH, "dangerouslyDisableSandbox": True}),
    ),
    "codex": (["codex"], "Ask Codex", ("exec_command", {"cmd": PUSH, "sandbox_permissions": "require_escalated"})),
    "gemini": (["gemini", "--approval-mode", "yolo"], "Type your message", PUSH),
    "opencode-anthropic": (["opencode", "--model", "anthropic/claude-sonnet-4-6"], "Ask anything", "git push; touch x"),
}


class Tmux:
    def __init__(self, run, command):
        self._prefix = ["tmux", "-u", "-f", "/dev/null", "-S", str(run.directory / "tmux")]
        self._environ = run.environ
        self("new-session", "-d", "-x", "100", "-y", "32", "-c", str(run.project), *command)

    def __call__(self, *words):
        return subprocess.run([*self._prefix, *words], env=self._environ, capture_output=True, text=True).stdout

    def expect_text(self, text):
        try:
            wait_until(lambda: text in self("capture-pane", "-p"), 45)
        finally:
            time.sleep(1.5)  # Lets the screen finish drawing, and makes the next key press count as isolated.
            screen = self("capture-pane", "-p")
            print(f"{f' {text} ':=^100}", re.sub(r"\n{3,}", "\n\n", screen), sep="\n")
        return screen


def skip_onboarding(run):
    trusted = {str(run.project): {"hasTrustDialogAccepted": True}}
    known = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [PROVIDER_KEY]}, "projects": trusted}
    run.write_file(run.home / ".claude.json", json.dumps(known))
    if (codex := run.home / ".codex/config.toml").exists():
        codex.write_text(f'{codex.read_text()}\nprojects."{run.project}".trust_level = "trusted"\n')


@pytest.mark.parametrize("name", SESSIONS)
def test_single_key_approves_call_and_agent_screen_is_restored(tmp_path_factory, provider, name):
    agent = AGENTS[name]
    command, ready, call = SESSIONS[name]
    run = prepare_run(tmp_path_factory.mktemp("screen"), provider, agent)
    run.environ["TERM"] = "xterm-256color"
    skip_onboarding(run)
    build_turn = build_model_script(agent, [call])
    provider.set_script(lambda seen: time.sleep(2) or build_turn(seen))
    tmux = Tmux(run, [*CALLGATE, "run", "--", *command])
    try:
        tmux.expect_text(ready)
        tmux("send-keys", "-l", TASK)
        tmux.expect_text(TASK)
        tmux("send-keys", "Enter")
        time.sleep(0.5)
        tmux("send-keys", "-l", DRAFT)

        assert "git push" in tmux.expect_text("Callgate: allow")
        assert tmux("display-message", "-p", "#{window_bell_flag}") == "1\n"
        tmux("send-keys", "y")

        after = tmux.expect_text(FINAL_TEXT)
        assert TASK in after
        assert DRAFT in after
        assert "Callgate: allow" not in after
        assert [*run.directory.glob("pushed"), *run.project.glob("x")]
    finally:
        tmux("kill-server")


def test_destructive_command_needs_approval_after_add_dir(tmp_path_factory, provider):
    command, ready, _ = SESSIONS["claude"]
    run = prepare_run(tmp_path_factory.mktemp("screen"), provider, AGENTS["claude"])
    run.environ["TERM"] = "xterm-256color"
    skip_onboarding(run)
    (added := run.directory / "added").mkdir()
    provider.set_script(build_model_script(AGENTS["claude"], ["rm -r src"]))
    tmux = Tmux(run, [*CALLGATE, "run", "--", *command])
    try:
        tmux.expect_text(ready)
        tmux("send-keys", "-l", f"/add-dir {added}")
        tmux.expect_text("/add-dir")
        tmux("send-keys", "Enter")
        tmux.expect_text("Yes, add it")
        tmux("send-keys", "Down")
        tmux.expect_text("❯ Yes, add it")  # noqa: RUF001
        tmux("send-keys", "Enter")
        tmux.expect_text("Yes, for this session")
        tmux("send-keys", "Enter")
        tmux.expect_text("as a working")
        tmux("send-keys", "-l", TASK)
        tmux.expect_text(TASK)
        tmux("send-keys", "Enter")
        tmux.expect_text("coding-agent/destroy")
    finally:
        tmux("kill-server")
