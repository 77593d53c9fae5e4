import json

import pytest

from callgate.policy import list_preset_names
from callgate.policy_tools.lint import lint_policy
from tests.support.audit_logs import open_audit_log, write_log
from tests.support.paths import REPOSITORY_ROOT
from tests.support.policy.harness import run_cli


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lint_text(tmp_path):
    def run_lint(text, offered_tools=None):
        (tmp_path / "policy.yaml").write_text(text)
        return lint_policy("policy.yaml", tmp_path, offered_tools)

    return run_lint


@pytest.mark.parametrize(
    ("code", "rule", "others"),
    [
        ("contradiction", "allow: a, only_if: {n: {at_least: 100, at_most: 10}}", ""),
        ("contradiction", "deny: a, if: [{n: {at_least: 100}}, {n: {at_most: 10}}]", ""),
        ("contradiction", "allow: a, if: {n: {at_least: 100}}, only_if: {n: {at_most: 10}}", ""),
        ("contradiction", "allow: a, require: [{condition: {n: {one_of: [1, 2], at_least: 3}}, message: m}]", ""),
        ("contradiction", "allow: a, if: [{n: x}, {n: [y, z]}]", ""),
        ("contradiction", "allow: a, if: {n: {equals: x, not: [x, y]}}", ""),
        ("contradiction", "ask: a, if: {n: {at_most: 5}}, unless: {n: {at_most: 10}}", ""),
        ("contradiction", "ask: a, if: 'false'", ""),
        ("contradiction", "ask: a, approvers: {role: x, not: {role: [x, y]}}", ""),
        ("shadowed", "ask: refund", "{deny: refund}"),
        ("shadowed", "allow: drop_table, who: {role: admin}", "{deny: 'drop_*'}"),
        ("shadowed", "allow: a, if: {n: {at_most: 5}}", "{ask: a, if: {n: {at_most: 10}}}"),
        ("shadowed", "allow: a, if: {n: {at_most: 5}}", "{allow: [a, b]}"),
        ("shadowed", "deny: a", "{deny: a}"),
        ("wildcard-limit", "allow: '*', limit: 60/minute", "{allow: read}"),
        (None, "allow: a, only_if: {n: {at_least: 10, at_most: 10}}", ""),
        (None, "allow: a, if: {n: {one_of: []}}", ""),
        (None, "allow: a, if: {n: {one_of: []}}", "{deny: a, if: {n: x}}"),
        (None, "allow: a, if: {n: {one_of: []}}, unless: {n: x}", ""),
        (None, "allow: a, who: {role: []}", "{deny: a, who: {role: guest}}"),
        (None, "allow: a, who: {user: [], not: {user: bob}}", ""),
        (None, "allow: a, if: {n: {any_of: [{at_least: 9}, {at_most: 1}]}}", ""),
        (None, "allow: a", "{deny: a, if: {n: 1}}"),
        (None, "allow: a", "{deny: a, over_limit: 5/day}"),
        (None, "allow: a", "{deny: a, mode: watch}"),
        (None, "allow: a", "{deny: a, unless: {n: 1}}"),
        (None, "allow: [a, b]", "{deny: a}"),
        (None, "allow: a, only_if: {n: 1}", "{ask: a}"),
        (None, "deny: a, reason: Use b.", "{deny: '*'}"),
    ],
)
def test_rule_has_expected_finding(lint_text, code, rule, others):
    findings = lint_text(f"rules:\n  - {others or '{allow: z}'}\n  - {{id: suspect, {rule}}}")
    assert [(each.code, each.rule_id, each.line) for each in findings] == ([(code, "suspect", 3)] if code else [])


def test_unused_definitions_are_reported_with_their_lines(lint_text):
    findings = lint_text(
        "vars:\n  base: /srv\n  source: $base/src\n  size: 1\n  spare: 2\n"
        "let:\n  small: args.n < vars.size\n  large: args.n > 9\n"
        "lookups:\n  get_order: {service: shop, get: '/orders/{id}'}\n"
        "rules: [{allow: a, if: [small, {path: {inside: $source}}]}]"
    )
    assert [(each.code, each.line) for each in findings] == [("unused", 5), ("unused", 8), ("unused", 10)]


def test_override_of_included_rule_or_variable_is_no_finding(lint_text, tmp_path):
    (tmp_path / "team.yaml").write_text("vars: {n: 1}\nrules: [{allow: a, if: {n: $n}}]")
    assert lint_text("include: [team.yaml, preset:coding-agent]\nvars: {n: 2}\nrules: [{deny: [a, Bash]}]") == []


@pytest.mark.parametrize("preset", list_preset_names())
def test_shipped_preset_has_no_findings(preset):
    assert lint_policy(f"preset:{preset}", REPOSITORY_ROOT) == []


def test_tool_name_is_reported_unless_it_can_match_an_offered_tool(lint_text):
    findings = lint_text(
        "include: preset:secrets\nrules:\n- {deny: [delete_acount, drop, 'hosted:mcp']}\n- {allow: [Read, 'get_*']}\n"
        "- {ask: get_page, after: [untrusted, get_payrol]}",
        {"delete_account", "mcp__db__drop", "read", "get_page"},
    )
    assert [each.message.split("`")[1] for each in findings] == ["delete_acount", "Read", "get_payrol"]
    assert findings[0].message.endswith("did you mean `delete_account`?")


def test_command_reads_offered_tools_from_log_and_sets_exit_status(tmp_path):
    (tmp_path / "policy.yaml").write_text("rules: [{id: wipes, deny: wipe_al}]")
    with open_audit_log(tmp_path / "audit.jsonl") as log:
        log.record_offered_tools({"wipe_all": "0" * 64}, None)
    result = run_cli("lint", "policy.yaml", "audit.jsonl", "--json")
    assert (result.exit_code, json.loads(result.stdout)[0]["rule"]) == (1, "wipes")
    assert run_cli("lint", "policy.yaml").exit_code == 0
    assert run_cli("lint", "missing.yaml").exit_code == 2
    assert "tool_offered" in run_cli("lint", "policy.yaml", str(write_log(tmp_path / "old.jsonl"))).stderr
