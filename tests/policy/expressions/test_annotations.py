"""The `annotations` variable, in rules and in each command that reads a policy."""

import json

import pytest

from callgate.calls import ToolCall
from callgate.errors import UserError
from callgate.policy import Context, evaluate_policy
from callgate.policy_tools.diff import compare_policies
from tests.support.audit_logs import build_tool_use, run_audit_command_json, write_log
from tests.support.policy.harness import load_policy_text, run_cli

ALLOW_ALL = "version: 1\nrules:\n- {allow: '*'}\n"
ASK_DESTRUCTIVE = ALLOW_ALL + "- {ask: '*', if: annotations.destructiveHint}\n"


@pytest.fixture
def policy_file(tmp_path):
    (tmp_path / "policy.yaml").write_text(ASK_DESTRUCTIVE)
    return str(tmp_path / "policy.yaml")


@pytest.mark.parametrize(
    ("expression", "annotations", "expected"),
    [
        ("annotations.destructiveHint", {}, "yes"),
        ("annotations.destructiveHint", {"destructiveHint": False}, "no"),
        ("annotations.destructiveHint", {"readOnlyHint": True}, "no"),
        ("annotations.destructiveHint", {"readOnlyHint": True, "destructiveHint": True}, "no"),
        ("annotations.destructiveHint", {"readOnlyHint": "true", "destructiveHint": 0}, "yes"),
        ("annotations.openWorldHint && !annotations.idempotentHint && !annotations.readOnlyHint", {}, "yes"),
        ("annotations.destructiveHint", None, "unsure"),
        ("has(annotations.destructiveHint)", None, "unsure"),
        ("annotations.?readOnlyHint.orValue(true)", None, "unsure"),
        ("tool == 'b' && annotations.destructiveHint", None, "no"),
        ("is_safe", {"readOnlyHint": True}, "yes"),
        ("is_safe", None, "unsure"),
    ],
)
def test_expression_reads_hints_with_mcp_defaults(expression, annotations, expected):
    rules = json.dumps([{"allow": "a", "only_if": expression}])
    policy = load_policy_text(f"let: {{is_safe: annotations.readOnlyHint}}\nrules: {rules}")
    decision = evaluate_policy(policy, ToolCall("a", {}, annotations=annotations), Context())
    assert decision.applicable_rules[0].clause_results[0].result.value == expected
    assert (decision.dependencies.annotations, policy.needs_annotations("a")) == (True, True)
    assert not policy.needs_annotations("b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rules: [{ask: a, if: annotations.destructive}]", "has no `destructive`; it has readOnlyHint"),
        ("rules: [{ask: a, if: annotations.readOnlyHint == 'true'}]", "invalid expression"),
        ("rules: [{ask: a, approvers: {if: annotations.readOnlyHint}}]", "not available in `approvers`"),
        ("tests: [{call: a, annotations: {readonlyHint: true}, expect: deny}]", "readOnlyHint"),
        (ASK_DESTRUCTIVE + "tests: [{call: a, annotations: {}, expect: allow}]", "expected allow, got ask"),
    ],
)
def test_misuse_is_load_error(text, message):
    with pytest.raises(UserError, match=message):
        load_policy_text(text)


@pytest.mark.parametrize(
    ("options", "exit_code", "text"),
    [
        (["--annotations", '{"title": "Read", "readOnlyHint": true}'], 0, "allow"),
        (["--annotations", "{}"], 3, "is true"),
        ([], 3, "the tool's annotations are not known"),
        (["--annotations", '{"readOnlyHint": "yes"}'], 2, "readOnlyHint"),
    ],
)
def test_check_takes_annotations(policy_file, options, exit_code, text):
    result = run_cli("check", policy_file, "read", *options)
    assert (result.exit_code, text in result.output) == (exit_code, True)


def test_lint_accepts_rule_and_diff_reports_its_direction(policy_file):
    assert run_cli("lint", policy_file).exit_code == 0
    lenient, strict = load_policy_text(ALLOW_ALL), load_policy_text(ASK_DESTRUCTIVE)
    effects = [[change.effect for change in compare_policies(*pair)] for pair in [(lenient, strict), (strict, lenient)]]
    assert effects == [["tightens"], ["loosens"]]


def test_replay_uses_recorded_annotations(policy_file, tmp_path):
    recorded = [{"annotations": {"readOnlyHint": True}}, {"annotations": {"readOnlyHint": False}}, {}]
    log = write_log(tmp_path / "audit.jsonl", [build_tool_use(**fields) for fields in recorded])
    report = run_audit_command_json("replay", "--policy", policy_file, log)
    outcomes = [(call["request_id"], call["now"], call.get("needs")) for call in report["calls"]]
    assert outcomes == [("req1", ["ask"], None), ("req2", ["allow", "ask"], ["the tool's annotations"])]


def test_replay_of_execution_has_unknown_history(tmp_path):
    (tmp_path / "policy.yaml").write_text(ALLOW_ALL + "- {deny: '*', after: untrusted}")
    log = write_log(tmp_path / "audit.jsonl", [build_tool_use(execution=True), build_tool_use()])
    report = run_audit_command_json("replay", "--policy", tmp_path / "policy.yaml", log)
    assert [call["status"] for call in report["calls"]] == ["changed", "unknown"]
