import json

import pytest

from callgate.yamlfile import FileError
from tests.support.policy.harness import load_policy_text, run_cli

RULES = """\
rules:
  - id: refunds
    allow: refund
    who: {role: staff}
    only_if: {amount: {at_most: 100}, currency: EUR}
    limit: {sum: args.amount, at_most: 200, per: day}
    otherwise: ask
    approvers: {role: [finance, lead]}
  - {id: wipes, deny: wipe}
tests:
"""
REFUND = "call: refund, with: {amount: 80, currency: EUR}, as: {user: ann, roles: staff}"


@pytest.mark.parametrize(
    ("test", "failure"),
    [
        ("expect: allow, decided_by: refunds, totals: {refunds: 80}", None),
        ("earlier: {times: 2}, expect: ask, approvers: {role: [lead, finance]}, totals: {refunds: 240}", None),
        ("earlier: {times: 2, as: {user: bob, roles: staff}}, expect: allow, totals: {refunds: 80}", None),
        ("earlier: {times: 2, as: {user: ann}}, expect: allow, totals: {refunds: 80}", None),
        ("earlier: {with: {amount: 0.1, currency: EUR}, times: 3}, expect: allow, totals: {refunds: 80.3}", None),
        ("now: 2030-01-02T09:00Z, earlier: {times: 2, now: 2030-01-01T08:00Z}, expect: allow", None),
        ("now: 2030-01-02T09:00Z, earlier: {times: 2, now: 2030-01-01T10:00Z}, expect: allow", "got ask"),
        ("expect: allow, decided_by: wipes", "expected allow from wipes, got allow from refunds"),
        ("earlier: {times: 2}, expect: ask, approvers: {role: finance}", "expected the approvers"),
        ("earlier: {times: 2}, expect: ask, approvers: []", "expected the approvers of the config"),
        ("expect: allow, totals: {refunds: 160}", "expected a total of 160 for refunds, got 80"),
        ("expect: allow, totals: {wipes: 0}", "got none for this call"),
    ],
)
def test_assertion_passes_or_names_its_failure(test, failure):
    text = f"{RULES}  - {{{REFUND}, {test}}}"
    if failure:
        with pytest.raises(FileError, match=f"policy.yaml:11: test failed.*{failure}"):
            load_policy_text(text)
    else:
        assert load_policy_text(text).tests == 1


def test_coverage_lists_rules_and_conditions_until_tests_decide_them(tmp_path):
    path = tmp_path / "policy.yaml"
    tests = [
        f"{REFUND}, expect: allow",
        "call: refund, expect: deny, as: {user: bob}",
        f"{REFUND}, earlier: {{times: 2}}, expect: ask",
        f"{REFUND.replace('80', '101')}, expect: ask",
        f"{REFUND.replace('EUR', 'USD')}, expect: ask",
        "call: wipe, expect: deny",
    ]
    gaps = ["`who`", "`limit`", "`amount` under `only_if`", "`currency` under `only_if`", None]
    for count in range(1, len(tests) + 1):
        path.write_text(RULES + "".join(f"  - {{{test}}}\n" for test in tests[:count]))
        (result,) = json.loads(run_cli("test", str(path), "--coverage", "--json").stdout)
        assert [gap["condition"] for gap in result["uncovered"]] == gaps[count - 1 :]


@pytest.mark.parametrize(
    ("text", "has_notice"),
    [("mode: watch", True), ("rules: [{deny: a, mode: watch}]", True), ("rules: [{deny: a}]", False)],
)
def test_test_command_reports_watch_mode(tmp_path, text, has_notice):
    (tmp_path / "policy.yaml").write_text(text)
    assert ("watch mode" in run_cli("test", str(tmp_path / "policy.yaml")).stdout) == has_notice
