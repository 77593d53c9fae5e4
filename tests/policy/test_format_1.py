"""Backward compatibility: format 1 policies from the first release load and give the same verdicts."""

from pathlib import Path

import pytest

from callgate.calls import ToolCall
from callgate.policy import Context, evaluate_policy, load_policy

RELEASED = sorted(Path(__file__).with_name("format-1").glob("*.yaml"))
OWN_TOOLS = """
version: 1
include: [preset:coding-agent]
rules:
  - {allow: load, only_if: {target: $may_read}}
  - {allow: save, only_if: {target: $may_write}}
  - {allow: run, only_if: {target: $may_run}}
"""


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_released_policy_passes_its_inline_tests(file, tmp_path):
    assert load_policy(str(file), cwd=tmp_path).tests


@pytest.mark.parametrize(
    ("tool", "target", "verdict"),
    [
        *[("load", "src/a.py", "allow"), ("load", ".env", "deny"), ("load", "/etc/passwd", "deny")],
        *[("save", "src/a.py", "allow"), ("save", ".git/hooks/pre-commit", "deny"), ("save", "policy.yaml", "deny")],
        *[("run", "ls src", "allow"), ("run", "cat .env", "deny"), ("run", "curl a.example", "deny")],
    ],
)
def test_preset_check_variables_apply_to_user_defined_tools(tool, target, verdict, tmp_path):
    (tmp_path / "policy.yaml").write_text(OWN_TOOLS)
    policy = load_policy("policy.yaml", cwd=tmp_path)
    assert evaluate_policy(policy, ToolCall(tool, {"target": target}), Context()).verdict == verdict
