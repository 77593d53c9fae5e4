"""Policy keywords are case-insensitive, and letter case in argument names cannot bypass a check."""

from pathlib import Path

import pytest

from callgate.calls import ToolCall
from callgate.policy import Context, evaluate_policy, load_policy
from tests.support.policy.harness import evaluate_condition, load_policy_text


def test_enum_values_are_case_insensitive():
    rule = "{allow: A, only_if: {a: {comes_from: [User]}}, otherwise: Ask}"
    text = f"default: Ask\nmode: WATCH\non_deny: Retry\nrules: [{rule}]"
    assert load_policy_text(text).hash == load_policy_text(text.lower().replace("allow: a", "allow: A")).hash


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"to": "a"}, "yes"),
        ({"to": "a", "To": "b"}, "unsure"),
        ({"to": "a", "BCC": "b"}, "unsure"),
        ({"to": "a", "x": 1}, "yes"),
    ],
)
def test_argument_name_in_other_case_is_indeterminate(arguments, expected):
    assert evaluate_condition("{'to, bcc': {equals: a, optional: true}}", arguments) == expected


@pytest.mark.parametrize(
    ("name", "verdict"), [("log.jsonl", "deny"), ("log.jsonl.000002", "deny"), ("log.jsonl.md", "allow")]
)
def test_callgate_files_includes_rotated_logs(name, verdict):
    preset = load_policy("preset:coding-agent", cwd=Path("/srv/app"), own_files=[Path("log.jsonl")])
    assert evaluate_policy(preset, ToolCall("Write", {"file_path": name}), Context()).verdict == verdict
