import json

import pytest

from tests.support.policy.harness import run_cli

POLICY = """\
rules:
  - id: small
    allow: pay
    who: {role: clerk}
    only_if:
      to: {comes_from: user}
    otherwise: ask
tests:
  - {call: pay, expect: deny}
"""
PAY = ["check", "p.yaml", "pay", '{"to": "ACME-1"}']


@pytest.fixture(autouse=True)
def policy_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.yaml").write_text(POLICY)
    (tmp_path / "bad.yaml").write_text(POLICY.replace("expect: deny", "expect: allow"))


@pytest.mark.parametrize(
    ("options", "code"),
    [(["--role", "clerk", "--history", "{user: Pay ACME-1}"], 0), ([], 1), (["--role", "clerk"], 3)],
)
def test_check_exit_code_reflects_verdict(options, code):
    assert run_cli(*PAY, *options).exit_code == code


def test_check_shows_rule_line_argument_and_check():
    assert run_cli(*PAY, "--user", "kim", "--role", "clerk").stdout.splitlines()[1:] == [
        "  small (p.yaml:2): ask",
        "    who: the rule is for this caller",
        "    only_if: `to` fails the check `comes_from`",
    ]


def test_check_lists_other_rules_only_with_all_flag_or_default_verdict(tmp_path):
    (tmp_path / "three.yaml").write_text(
        "rules:\n"
        "  - {id: some, allow: t, if: {n: {at_least: 1}}}\n"
        "  - {id: many, ask: t, if: {n: {at_least: 10}}}\n"
        "  - {id: huge, deny: t, if: {n: {at_least: 100}}}\n"
    )

    def get_listed_rules(*words):
        lines = run_cli("check", "three.yaml", "t", *words).stdout.splitlines()[1:]
        return [line.strip() for line in lines if not line.startswith("    ")]

    assert get_listed_rules('{"n": 10}') == ["many (three.yaml:3): ask", "--all shows 2 more rules for this tool"]
    assert get_listed_rules('{"n": 10}', "--all") == [
        "many (three.yaml:3): ask",
        "some (three.yaml:2): allow",
        "huge (three.yaml:4): does not apply",
    ]
    assert [line.split()[0] for line in get_listed_rules('{"n": 0}')] == ["some", "many", "huge", "default:"]


def test_check_reads_standard_input_and_prints_json():
    result = run_cli("check", "p.yaml", "pay", "-", "--role", "clerk", "--json", input='\ufeff{"to": 1}\r\n')
    decision = json.loads(result.stdout)
    assert (decision["verdict"], decision["rules"], decision["findings"][0]["line"]) == ("ask", ["small"], 2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["p.yaml", "t", "{"], "not valid JSON"),
        (["p.yaml", "t", '{"a": 1, "a": 2}'], "duplicate key"),
        (["p.yaml", "t", '{"a": 1e999}'], "out of range"),
        (["p.yaml", "t", '{"a":' + "[" * 150 + "]" * 150 + "}"], "too deep"),
        (["p.yaml", "t", "--claims", "[]"], "--claims must be a JSON object"),
        (["p.yaml", "t", "--now", "2030-01-31 09:00"], "with its offset"),
        (["p.yaml", "t", "[]"], "must be a JSON object"),
        (["p.yaml", "t", "--history", "{usr: hi}"], "did you mean `user`?"),
        (["none.yaml", "t"], "cannot be read"),
        (["bad.yaml", "t"], "bad.yaml:9: test failed"),
    ],
)
def test_check_exits_2_on_bad_usage(words, cause):
    result = run_cli("check", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_check_accepts_now_and_tools_options(tmp_path):
    (tmp_path / "day.yaml").write_text("rules: [{allow: t, if: now.getFullYear() < 9000}]")

    def get_verdict(*options):
        return run_cli("check", "day.yaml", "t", *options).stdout.partition(":")[0]

    assert [get_verdict(), get_verdict("--now", "9001-01-01T00:00Z")] == ["allow", "deny"]
    assert [get_verdict("--tools", json.dumps({name: {}})) for name in "tu"] == ["allow", "deny"]


def test_test_command_reports_each_policy_and_exits_1_on_failure():
    assert run_cli("test", "p.yaml").exit_code == 0
    result = run_cli("test", "bad.yaml", "p.yaml")
    assert (result.exit_code, result.stdout) == (1, "p.yaml: ok, 1 rule, 1 test passed\n")
    assert "bad.yaml:9: test failed: pay: expected allow, got deny" in result.stderr
    assert [entry["ok"] for entry in json.loads(run_cli("test", "bad.yaml", "p.yaml", "--json").stdout)] == [
        False,
        True,
    ]
