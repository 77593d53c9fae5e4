"""The commands that preset:coding-agent allows only because a snapshot covers what they destroy."""

import pytest

from callgate.calls import ToolCall
from tests.support.policy.coding_agent import HOME, build_bash_call, get_outcome, load_preset, parse_cases

OUTCOMES = {
    "free": """
        git reset --hard origin/main && git clean -fdx && git status
        cd src && git checkout main -- a.py
        git stash clear
        git branch -D topic
        rm -rf src/* docs 2>/dev/null
        git reset --hard 2>&1 | tail -3 && git status &>/dev/null
    """,
    "always": """
        rm -rf .
        rm -rf .git
        rm -rf src/$name
        rm -rf src ../linked/src
        mv ../linked/src old && rm -rf old
        ls | xargs rm -rf
        cd ../linked && git reset --hard
        cd $directory && git reset --hard
        git -C /tmp/clone clean -fd
        git --work-tree=../linked checkout .
        GIT_DIR=../linked/.git git reset --hard
        ssh host git reset --hard
        git stash clear && git gc --prune=now
        git update-ref -d refs/heads/linked
        git worktree remove ../linked
        git checkout -B linked
        git branch -M topic linked
        sleep 600 && git reset --hard &
        sleep 600; rm -rf src
        while true; do git clean -fd; done
        tail -f log | head -1 && git reset --hard
        cat pipe && git reset --hard & echo started
    """,
}


@pytest.mark.parametrize(("command", "expected"), parse_cases(OUTCOMES))
def test_destructive_command_is_allowed_only_if_snapshot_covers_it(command, expected):
    policies = [load_preset(sandboxed=True, snapshots=each, worktrees=(f"{HOME}/linked",)) for each in (False, True)]

    assert [get_outcome(policy, build_bash_call(command)) for policy in policies] == ["always", expected]


def test_branch_is_overwritten_without_approval_if_repository_has_one_checkout():
    assert get_outcome(load_preset(sandboxed=True, snapshots=True), build_bash_call("git checkout -B topic")) == "free"


@pytest.mark.parametrize(("option", "expected"), [("--author kim", "once"), ("--authorization abc", "always")])
def test_exact_grant_is_proposed_unless_command_may_contain_credential(option, expected):
    assert get_outcome(load_preset(), build_bash_call(f"tracker assign {option}")) == expected


@pytest.mark.parametrize(("script", "expected"), [("git reset --hard", "free"), ("cat pipe; git clean -f &", "always")])
def test_snapshot_covers_argv_unless_it_runs_in_background(script, expected):
    call = ToolCall("shell", {"command": ["bash", "-lc", script]})

    assert get_outcome(load_preset(sandboxed=True, snapshots=True), call) == expected
