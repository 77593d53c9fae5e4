"""`require` with its messages, and `over_limit`."""

import json

import pytest

from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_call, load_policy_text


def build_rule(*messages, **keys):
    return {"allow": "t", "require": [{"condition": "args.n < 0", "message": each} for each in messages], **keys}


def evaluate_rules(*rules, tool="t", exhausted=(), **arguments):
    text = json.dumps({"vars": {"fee": 4817}, "rules": rules})
    return evaluate_call(text, tool, {"n": 1} | arguments, exhausted=exhausted)


def test_reason_has_every_failed_message_once():
    passing = {"allow": "t", "require": [{"condition": {"n": 1}, "message": "Unused."}]}
    decision = evaluate_rules(build_rule("One.", "Two."), passing, build_rule("Two.", "Three."))
    assert (decision.verdict, decision.reason) == ("deny", "One. Two. Three.")


@pytest.mark.parametrize(("n", "verdict"), [(-1, "allow"), (1, "ask"), ("text", "ask")])
def test_requirement_binds_despite_other_allow_rule(n, verdict):
    assert evaluate_rules(build_rule("No.", otherwise="ask"), {"allow": "t"}, n=n).verdict == verdict


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (255.0, "255"),
        (19.99 * 3, "59.97"),
        (["a", None], '["a", null]'),
        ("{{ vars.fee }}{word}", "{{ vars.fee }}{word}"),
    ],
)
def test_value_is_interpolated_as_text(value, text):
    decision = evaluate_rules(build_rule("Pay ${{ args.v }}.", "Or {{args.absent}}."), v=value)
    assert decision.reason == f"Pay ${text}. Or (unknown)."
    assert decision.reason_template == "Pay ${{ args.v }}. Or {{args.absent}}."


def test_interpolated_value_is_escaped_and_truncated():
    reason = evaluate_rules(build_rule("{{ args.v }}"), v="\x1b" + "x" * 1000).reason
    assert reason.isprintable()
    assert len(reason) < 210


@pytest.mark.parametrize(
    "rules",
    [
        [build_rule("{{ vars.fee }}"), {"deny": "t"}],
        [build_rule("{{ vars.fee }}"), {"allow": "t", "only_if": "args.n == 2"}],
        [build_rule("{{ vars.fee }}"), build_rule("Not yours.")],
        [build_rule("{{ vars.fee }}", "Not yours.")],
        [build_rule("{{ vars.fee }}", only_if="args.n == 2")],
        [build_rule("{{ vars.fee }}", who={"role": "staff"})],
        [build_rule("{{ vars.fee }}", who={"role": "staff"}), {"allow": "t"}],
    ],
)
def test_interpolated_message_is_hidden_if_anything_else_denies(rules):
    decision = evaluate_rules(*rules)
    assert decision.verdict == "deny"
    assert "4817" not in json.dumps(decision.to_json())


@pytest.mark.parametrize("message", ["{{ args.n", "args.n }}", "{{ }}", "{{ unknown }}", "{{ args.n }} {{"])
def test_invalid_message_is_rejected_with_its_line(message):
    with pytest.raises(FileError, match=r"policy.yaml:5: invalid"):
        load_policy_text(f"rules:\n- allow: t\n  require:\n  - condition: 'true'\n    message: '{message}'")


@pytest.mark.parametrize(
    ("verdict", "tool", "exhausted", "expected"),
    [
        ("deny", "t", [], "allow"),
        ("deny", "t", ["rate"], "deny"),
        ("deny", "other", [], "deny"),
        ("ask", "t", ["rate"], "ask"),
        ("ask", "other", [], "deny"),
        ("ask", "other", ["rate"], "deny"),
    ],
)
def test_over_limit_applies_only_past_rate_and_grants_nothing(verdict, tool, exhausted, expected):
    rate = {"id": "rate", verdict: "*", "over_limit": "2/minute"}
    decision = evaluate_rules({"allow": "t"}, rate, tool=tool, exhausted=exhausted)
    assert (decision.verdict, decision.is_grantable) == (expected, False)
    assert [quota.rule for quota in decision.limits] == ([] if exhausted else ["rate"])


@pytest.mark.parametrize(("n", "verdict"), [(5, "allow"), (11, "deny"), (-1, "deny"), ("5", "deny")])
def test_over_limit_applies_to_excessive_or_unknown_amount(n, verdict):
    rate = {"deny": "t", "over_limit": {"sum": "args.n", "at_most": 10, "per": "day"}}
    assert evaluate_rules({"allow": "t"}, rate, n=n).verdict == verdict


def test_over_limit_does_not_count_call_that_fails_rule_condition():
    assert evaluate_rules({"allow": "t"}, {"deny": "t", "if": {"n": 2}, "over_limit": "1/day"}).limits == ()


@pytest.mark.parametrize("rule", ["allow: t, over_limit: 1/day", "deny: t, require: {condition: 'true', message: m}"])
def test_key_on_wrong_kind_of_rule_is_rejected(rule):
    with pytest.raises(FileError, match="has no effect"):
        load_policy_text(f"rules: [{{{rule}}}]")
