"""Pins the values that users store or parse. The expected values are those of release 0.2.0."""

import json
import re

import pytest

from tests.support.paths import REPOSITORY_ROOT
from tests.support.policy.harness import evaluate_call, load_policy_text, run_cli

POLICY = r"""trust: {lookup: [iban]}
redact: [{pattern: 'acme_\d+', kind: acme}]
vars: {cap: 9}
rules:
  - id: payouts
    allow: pay
    who: {not: {role: intern}}
    if: {to: {not: {equals: nobody}}, ".": {schema: {type: object}}}
    only_if: args.amount < vars.cap
    limit: {sum: args.amount, at_most: 100, per: day, by: args.to}
    otherwise: ask
    approvers: {role: lead}
  - {id: no-interns, deny: pay, who: {role: intern}}
"""
ARGUMENTS = {"to": "Acme ", "amount": 10}
EXPECTED_DECISION = {
    "verdict": "ask",
    "rules": ["payouts"],
    "reason": "This call needs approval: the expression `args.amount < vars.cap` is false.",
    "on_deny": "error",
    "limits": [{"rule": "payouts", "sum": "args.amount", "at_most": 100, "seconds": 86400}],
    "findings": [
        {
            "id": "payouts",
            "file": "p.yaml",
            "line": 5,
            "verdict": "ask",
            "sure": True,
            "notes": [
                {
                    "clause": "who",
                    "answer": "yes",
                    "text": "the rule is for this caller",
                    "argument": None,
                    "check": None,
                },
                {
                    "clause": "if",
                    "answer": "yes",
                    "text": "`to` is not the expected value",
                    "argument": "to",
                    "check": "not",
                },
                {
                    "clause": "only_if",
                    "answer": "no",
                    "text": "the expression `args.amount < vars.cap` is false",
                    "argument": None,
                    "check": "expression",
                },
            ],
        }
    ],
    "silent": [
        {
            "id": "no-interns",
            "file": "p.yaml",
            "line": 13,
            "verdict": None,
            "sure": False,
            "notes": [
                {
                    "clause": "who",
                    "answer": "no",
                    "text": "the rule is not for this caller",
                    "argument": None,
                    "check": None,
                }
            ],
        }
    ],
    "consulted": {
        "arguments": ["to", ".", "amount"],
        "identity": True,
        "history": False,
        "origins": False,
        "results": False,
        "claims": False,
        "time": False,
        "declared": False,
        "annotations": False,
    },
    "approvers": [{"role": ["lead"]}],
    "watched": None,
}


@pytest.fixture
def policy_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.yaml").write_text(POLICY)
    return "p.yaml"


def test_check_json_output_matches_released_format(policy_file):
    result = run_cli("check", policy_file, "pay", json.dumps(ARGUMENTS), "--user", "kim", "--json")
    assert json.loads(result.stdout) == EXPECTED_DECISION | {"mode": "enforce"}


def test_policy_hash_matches_released_value():
    assert load_policy_text(POLICY).hash == "d4f8b8a0fbc2e554a84841b6589ad3ef1941d056504c1517c553b2ed96139954"


def test_rate_limit_key_is_rule_id_and_normalized_by_value():
    (quota,) = evaluate_call(POLICY, "pay", ARGUMENTS, user="kim").limits
    assert (quota.rule, quota.key) == ("payouts", "acme")


def test_policy_schema_has_no_generated_definition_names():
    assert [
        name
        for name in json.loads((REPOSITORY_ROOT / "schemas/policy.json").read_text())["$defs"]
        if not re.fullmatch("[A-Za-z]+", name)
    ] == []
