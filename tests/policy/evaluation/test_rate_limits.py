import json
from decimal import Decimal

import pytest

from callgate.policy import Quota
from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_call, load_policy_text

TOTAL = "rules: [{id: r, allow: pay, limit: {sum: args.n, at_most: 2.5, per: 2 Days, by: args.to}, otherwise: ask}]"


def test_quota_has_exact_amount_and_key():
    decision = evaluate_call(TOTAL, "pay", {"n": 0.1, "to": "acme"})
    assert decision.verdict == "allow"
    assert decision.limits == (Quota("r", Decimal("2.5"), 172800, Decimal("0.1"), "acme", "args.n"),)
    assert "acme" not in json.dumps(decision.to_json())


@pytest.mark.parametrize("spellings", [["acme", " ACME"], [7, 7.0, "7"], [["a", 1], ["A", 1.0]]])
def test_key_variants_share_one_counter(spellings):
    assert len({evaluate_call(TOTAL, "pay", {"n": 1, "to": to}).limits[0].key for to in spellings}) == 1


@pytest.mark.parametrize(
    "arguments",
    [{"n": n, "to": "a"} for n in (-1, "1", True, None, [1], 2.6)] + [{"to": "a"}, {"n": 1}, {"n": 1, "to": {}}],
    ids=str,
)
def test_negative_unknown_or_oversized_amount_exceeds_rate_limit(arguments):
    decision = evaluate_call(TOTAL, "pay", arguments)
    assert (decision.verdict, decision.is_grantable) == ("ask", False)
    assert "`limit`" in decision.reason


def test_exhausted_sum_reason_quotes_sum_expression():
    assert "the total of `args.n`" in evaluate_call(TOTAL, "pay", {"n": 1, "to": "a"}, exhausted=["r"]).reason


def test_rate_shorthand_equals_mapping_form():
    forms = ("5/10 minutes", "{at_most: 5, per: 10 minutes}")
    assert len({load_policy_text(f"rules: [{{id: r, allow: a, limit: {form}}}]").hash for form in forms}) == 1


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("{at_most: 5}", "`per` is missing"),
        ("{at_most: 5, per: month}", "expected a period"),
        ("{at_most: 0, per: day}", "greater than 0"),
        ("{at_most: 1.5, per: day}", "whole number"),
        ("{at_most: 5, per: day, sum: amount}", "unknown name `amount`"),
        ("{at_most: 5, per: day, sum: caller.user}", "type string"),
        ("{at_most: 5, per: day, by: caller.claims}", "type map"),
        ("{at_most: 5, per: day, bye: tool}", "did you mean `by`"),
    ],
)
def test_invalid_rate_limit_is_load_error(limit, cause):
    with pytest.raises(FileError, match=f"policy.yaml:3: .*{cause}"):
        load_policy_text(f"rules:\n- allow: a\n  limit: {limit}")
