"""Follows the CI page in a git repository, and runs its workflow's steps on proposed changes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from callgate.yamlfile import read_document
from tests.support.audit_logs import build_tool_use, open_audit_log, write_log
from tests.support.paths import REPOSITORY_ROOT

BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (REPOSITORY_ROOT / "docs/policy-ci.md").read_text(), re.M | re.S)


def run_shell(command, directory, **variables):
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(directory), **variables}
    return subprocess.run(["bash", "-ec", command], cwd=directory, env=environment, capture_output=True, text=True)


@pytest.fixture
def repository(tmp_path):
    directory = tmp_path / "repository"
    for _, text in BLOCKS:
        if named := re.match(r"# (\S+\.yaml)\n", text):
            (directory / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (directory / named[1]).write_text(text)
    (directory / "config.yaml").write_text("policy: policy.yaml\n")
    uses = [build_tool_use("get_order", {"id": "A1"}), build_tool_use("refund", {"amount": 60}, rules=("refunds",))]
    for path in (directory / "logs/audit.jsonl", directory / "traffic.jsonl"):
        with open_audit_log(path) as log:
            log.record_offered_tools(dict.fromkeys(["get_order", "refund", "delete_account"], "0" * 64), None)
        write_log(path, uses, content="arguments")
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@a.example commit -qm Start"
    assert run_shell(commit, directory).returncode == 0
    return directory


def test_documented_commands_produce_documented_output(repository):
    for language, text in BLOCKS:
        if language == "sh":
            assert run_shell(text, repository).returncode == 0
        elif language == "console":
            for session in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, _, expected = session.partition("\n")
                assert run_shell(command, repository).stdout == expected


@pytest.mark.parametrize(
    ("old_text", "new_text", "failing_steps"),
    [
        ("at_most: 100", "at_most: 90", []),
        (
            "rules:",
            "mode: watch\nrules:\n  - {deny: delete_acount}\n  - {ask: refund, if: args.amount == 60}",
            ["Lint", "Diff", "Replay"],
        ),
    ],
)
def test_workflow_fails_expected_steps(repository, old_text, new_text, failing_steps):
    policy = repository / "policy.yaml"
    policy.write_text(policy.read_text().replace(old_text, new_text))
    steps = read_document(repository / ".github/workflows/policy.yaml").data["jobs"]["policy"]["steps"]
    results = {
        step["name"]: run_shell(step["run"], repository, BASE="HEAD", RUNNER_TEMP=str(repository.parent))
        for step in steps
        if "run" in step and step["name"] != "Install"
    }
    statuses = {name: result.returncode for name, result in results.items() if result.returncode}
    assert statuses == dict.fromkeys(failing_steps, 1), results
