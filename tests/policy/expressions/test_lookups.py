"""Lookups, `let`, `messages` and the extension functions, without I/O."""

import json

import pytest

from callgate.calls import Message, ServerSideHistory, ToolCall
from callgate.policy import Context, LookupResponse, evaluate_policy
from callgate.policy.expressions.expression import Expression
from callgate.policy.lookups import MAX_LOOKUPS
from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_condition, load_policy_text

LOOKUPS = {
    "order": {"service": "shop", "get": "/orders/{id}"},
    "search": {"service": "shop", "get": "/search/{kind}?q={text}"},
    "decide": {"service": "shop", "post": "/decide"},
}


def evaluate_rules(rules, arguments, responses=None, **file):
    """Evaluates a call to `t`. `responses` maps a request's target to its value."""
    policy = load_policy_text(json.dumps({"lookups": LOOKUPS, "rules": rules, **file}))
    known = {target: LookupResponse(value) for target, value in (responses or {}).items()}
    return evaluate_policy(policy, ToolCall("t", arguments), Context(lookups=lambda each: known.get(each.target)))


def get_missing_targets(expression, arguments, responses=None, **file):
    decision = evaluate_rules([{"allow": "t", "only_if": expression}], arguments, responses, **file)
    return sorted(request.target for request in decision.missing_lookups)


@pytest.mark.parametrize(
    ("value", "segment"),
    [("a;b?c#d", "a%3Bb%3Fc%23d"), ("%2e%2e", "%252e%252e"), ("é \r\n", "%C3%A9%20%0D%0A"), (7, "7"), (7.0, "7")],
)
def test_argument_is_percent_encoded_into_one_segment(value, segment):
    assert get_missing_targets("order(args.id).ok", {"id": value}) == [f"/orders/{segment}"]


def test_argument_cannot_add_query_parameter():
    assert get_missing_targets("search('a', args.q).ok", {"q": "x/y&admin=1"}) == ["/search/a?q=x%2Fy%26admin%3D1"]


@pytest.mark.parametrize("value", ["a/notes", "a/", "a\\notes"])
def test_path_argument_with_slash_requests_nothing(value):
    """ASGI and WSGI servers decode `%2F` before routing, so `a%2Fnotes` would select `/orders/{id}/notes`."""
    assert get_missing_targets("order(args.id).ok || search(args.id, 'q').ok", {"id": value}) == []


@pytest.mark.parametrize(
    "value", ["", ".", "..", "../a", "a/..", "a\\..\\b", "..;x", "a\0b", "x" * 513, None, True, 1.5, ["a"], {}]
)
def test_unsafe_argument_is_indeterminate_and_requests_nothing(value):
    decision = evaluate_rules([{"allow": "t", "only_if": "order(args.id) == null"}], {"id": value})
    assert (decision.verdict, decision.missing_lookups) == ("deny", ())


@pytest.mark.parametrize(
    ("expression", "responses", "expected"),
    [
        ("order('a').n + order('b').n + order('a').n > 0", {}, "a b"),
        ("['a', 'b', 'c'].map(id, order(id).n).sum() > 0", {}, "a b c"),
        ("order(order('a').next).ok", {}, "a"),
        ("order(order('a').next).ok", {"/orders/a": {"next": "b"}}, "b"),
        ("order('a').ok || tool == 't'", {}, ""),
        ("tool == 't' ? first.ok : second.ok", {}, "a"),
        ("first.n == second.n", {}, "a b"),
    ],
)
def test_decision_lists_only_lookups_that_it_needs(expression, responses, expected):
    let = {"first": "order('a')", "second": "order('b')"}
    assert get_missing_targets(expression, {}, responses, let=let) == [f"/orders/{id}" for id in expected.split()]


def test_call_that_another_rule_denies_needs_no_lookup():
    decision = evaluate_rules([{"allow": "t", "only_if": "order('a').ok"}, {"id": "never", "deny": "t"}], {})
    assert (decision.rules, decision.missing_lookups) == (("never",), ())


def test_missing_lookup_of_shared_expression_is_reported_for_enforced_rule():
    rules = [{"deny": "t", "if": "order('a').bad", "mode": "watch"}, {"deny": "t", "if": "order('a').bad"}]
    assert len(evaluate_rules(rules, {}).missing_lookups) == 1


def test_watched_rule_does_not_exhaust_lookups_of_enforced_rule():
    rules = [
        {"deny": "t", "if": "args.ids.exists(id, order(id) == null)", "mode": "watch"},
        {"allow": "t", "only_if": "order('a').ok"},
    ]
    assert evaluate_rules(rules, {"ids": [*range(MAX_LOOKUPS)]}, {"/orders/a": {"ok": True}}).verdict == "allow"


def test_placeholder_with_dollar_sign_is_rejected():
    with pytest.raises(FileError, match=r"policy.yaml:1: .*without `\$`"):
        load_policy_text("lookups: {order: {service: shop, get: '/orders/${id}'}}")


def test_lookup_count_is_bounded():
    ids = [str(number) for number in range(MAX_LOOKUPS + 1)]
    rules = [{"allow": "t", "only_if": "args.ids.all(id, order(id).ok)"}]
    assert len(evaluate_rules(rules, {"ids": ids}).missing_lookups) == MAX_LOOKUPS
    decision = evaluate_rules(rules, {"ids": ids}, {f"/orders/{id}": {"ok": True} for id in ids})
    assert f"more than {MAX_LOOKUPS} lookups" in decision.reason


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [("order('a').all(x, x.n > 0)", "allow"), ("order('a').all(x, x in order('a'))", "deny")],
)
def test_cost_limit_covers_lookup_responses(expression, verdict):
    responses = {"/orders/a": [{"n": 1, "text": "x" * 100}] * 5000}
    assert evaluate_rules([{"allow": "t", "only_if": expression}], {}, responses).verdict == verdict


def test_post_body_is_canonical_json():
    rules = [{"allow": "t", "only_if": "decide({'z': args, 'a': timestamp(0)}).ok"}]
    (request,) = evaluate_rules(rules, {"n": 1}).missing_lookups
    assert request.body == '{"a":"1970-01-01T00:00:00+00:00","z":{"n":1}}'


def test_let_is_evaluated_once_per_call(monkeypatch):
    texts = []
    compute_value = Expression._compute_value
    monkeypatch.setattr(Expression, "_compute_value", lambda *each: texts.append(each[0].text) or compute_value(*each))
    rules = [{"allow": "t", "only_if": f"double_n > {bound}"} for bound in range(3)]
    assert evaluate_rules(rules, {"n": 2}, let={"double_n": "args.n * 2", "unused": "args.n * 3"}).verdict == "allow"
    assert [text for text in texts if "*" in text] == ["args.n * 2"]


LET = """vars: {enabled: true}
let:
  flag: args.flag
  whole: args
  start: timestamp(args.start)
  age: timestamp('2030-01-02T00:00:00Z') - start
  times: '[start, start + age]'
  enabled: vars.enabled
  one: '1'
  ids: '[one]'
  flag_or_default: 'has(args.flag) ? args.flag : false'
"""


@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("flag == true", {"flag": True}, "yes"),
        ("flag == true", {"flag": "true"}, "unsure"),
        ("flag == true", {}, "unsure"),
        ("whole.force == true", {"force": False, "Force": True}, "unsure"),
        ("has(whole.force)", {"Force": True}, "unsure"),
        ("age == duration('24h') && times[1] > start", {"start": "2030-01-01T00:00:00Z"}, "yes"),
        ("args.l.exists(x, x > 0) && args.n + 1 < 5", {"l": [1, 2], "n": 1000}, "no"),
        ("!args.l.all(x, x < 0) && cel.bind(n, args.n, n < 5)", {"l": [1, 2], "n": 1000}, "no"),
        ("args.l.exists(x, x > 0) && flag < 5", {"l": [1, 2], "flag": 1000}, "no"),
        ("args.l.exists(x, x > 0) && args.?n.optMap(n, n).value() < 5", {"l": [1, 2], "n": 1000}, "no"),
        ("args.l.exists(x, x > 0) && args.l.sortBy(x, -x) == [2, 1]", {"l": [1, 2]}, "yes"),
        ("cel.bind(absent, args.absent, args.n == 1)", {"n": 1}, "yes"),
        ("[1].all(flag, flag == 1)", {}, "yes"),
        ("cel.bind(x, args.flag, x == true)", {"flag": "true"}, "unsure"),
        ("args.?flag.orValue(false) == true", {"flag": "true"}, "unsure"),
        ("args.?flag.orValue(false)", {"Flag": True}, "unsure"),
        ("args.?flag.orValue(false)", {}, "no"),
        ("args.?n.optMap(n, n + 1).orValue(0) == 2 && [?args.?m] == []", {"n": 1}, "yes"),
        ("args.n.sum() == 0.3 && [].sum() == 0", {"n": [0.1, 0.2]}, "yes"),
        ("args.n.sum() > 0", {"n": [1, True]}, "unsure"),
        ("args.n.sum() > 0", {"n": [2**62] * 5}, "unsure"),
        ("math.greatest(0, args.n) == 1.5", {"n": 1.5}, "yes"),
        ("math.greatest(0.0, math.sqrt(args.n)) < 1", {"n": -1.0}, "unsure"),
        ("args.n.distinct().sort() == lists.range(args.n.size() - 1)", {"n": [1, 0, 1]}, "yes"),
        ("args.n.distinct().size() > 0", {"n": list(range(50_000))}, "unsure"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_let_and_functions_give_expected_result(expression, arguments, expected):
    assert evaluate_condition(json.dumps(expression), arguments, head=LET) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "args.flag == enabled",
        "args.n == one",
        "args.n in ids",
        "args.n in [one]",
        "flag_or_default == true",
        "true in [flag]",
        "cel.bind(x, true, args.flag == x)",
        "cel.bind(x, args.flag, x) == true",
        "args.?flag == optional.of(true)",
        "args.?absent.orValue(args.flag) == true",
        "args.?absent.or(args.?flag).orValue(false) == true",
        "args.?flag.optMap(x, x).orValue(false) == true",
        "dyn(args.flag) == true",
    ],
)
def test_indirect_comparison_with_constant_of_another_type_is_indeterminate(expression):
    assert evaluate_condition(json.dumps(expression), {"flag": True, "n": 1}, head=LET) == "yes"
    assert evaluate_condition(json.dumps(expression), {"flag": "true", "n": "1"}, head=LET) == "unsure"


def test_default_value_does_not_constrain_type_of_other_operand():
    assert evaluate_condition("'args.a == args.?b.orValue(0)'", {"a": "x", "b": "x"}) == "yes"


DIALOGUE = [Message("system", "Be brief."), Message("assistant", "Cancel it?"), Message("user", "Yes")]


@pytest.mark.parametrize(
    ("expression", "history", "expected"),
    [
        ("messages.map(m, m.role) == ['assistant', 'user']", DIALOGUE, "yes"),
        ("messages.last().value().text == 'Yes'", DIALOGUE, "yes"),
        ("messages.exists(m, m.text == 'No')", DIALOGUE, "no"),
        ("messages.exists(m, m.text == 'No')", [ServerSideHistory("id"), *DIALOGUE], "unsure"),
        ("messages.exists(m, m.text == 'Yes')", [ServerSideHistory("id"), *DIALOGUE], "yes"),
        ("messages.exists(m, m.text == 'No')", [Message("user", "x" * 1000)] * 2000, "no"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_messages_has_user_and_assistant_texts(expression, history, expected):
    assert evaluate_condition(json.dumps(expression), {}, history=history) == expected


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("let:\n  a: b + 1\n  b: a + 1", ":2: let `a`: it uses `b`, but an entry may use only earlier ones"),
        ("let:\n  a: a + 1", ":2: let `a`: it uses `a`"),
        ("let:\n  args: '1'", ":2: let `args`: `args` is reserved"),
        ("let:\n  my-name: '1'", ":2: let `my-name`: a name has only"),
        ("let:\n  a: '{\"k\": args.?k}'", ":2: .*an optional value must end in"),
        ("let:\n  a: lists.range(args.n)", ":2: .*`lists.range` takes only"),
        ("lookups: {f: {service: s, post: /a}}\nlet:\n  a: f(args.?k)", ":3: .*an optional value must end in"),
        ("lookups: {f: {service: s, get: '/{a}'}}\nlet:\n  a: f(1, 2)", ":3: .*is called as f.a."),
        ("lookups:\n  f: {service: s}", ":2: .*exactly one of `get` and `post`"),
        ("lookups:\n  f: {service: s, post: '/{id}'}", ":2: .*has no placeholders"),
        ("lookups:\n  f: {service: s, get: '/a?{key}=1'}", ":2: .*must be a value"),
        *(
            (f"lookups:\n  f: {{service: s, get: '{path}'}}", ":2: .*expected a percent-encoded path")
            for path in ("a", "//a", "http://a/b", "/a/../b", "/{id", "/{}", "/a#b", "/a b", "/%{id}", "{id}")
        ),
    ],
)
def test_invalid_definition_is_rejected_with_its_line(text, error):
    with pytest.raises(FileError, match=f"policy.yaml{error}"):
        load_policy_text(text)


def test_policy_hash_covers_let_and_lookups_that_rules_read():
    text = "lookups: {f: {service: s, get: /a}}\nlet: {x: f().one}\nrules: [{allow: t, if: x}]"
    texts = [text, text.replace("/a", "/b"), text.replace("one", "two"), text.replace("service: s", "service: z")]
    assert len({load_policy_text(each).hash for each in texts}) == 4


def test_inline_test_without_needed_mock_fails():
    text = (
        "lookups: {f: {service: s, get: '/{id}'}}\nrules: [{allow: t, if: f(7).ok}]\ntests:\n- {call: t, expect: deny"
    )
    with pytest.raises(FileError, match=r':4: .*needs a mock response.*"id": "7"'):
        load_policy_text(text + ", lookups: [{lookup: f, with: {id: 8}}]}")
    assert load_policy_text(text + ", lookups: [{lookup: f, with: {id: 7}}]}").tests == 1
