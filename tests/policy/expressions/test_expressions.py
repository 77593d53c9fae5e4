import json

import pytest
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings

from callgate.calls import Identity, ServerSideHistory, ToolCall, ToolResult
from callgate.policy import Context, InputDependencies, evaluate_policy
from callgate.policy.expressions.analysis import ExpressionAnalysis
from callgate.policy.expressions.compiler import VARIABLES
from callgate.policy.expressions.syntax import read_and_patch
from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_call, evaluate_condition, format_test_id, load_policy_text

HEAD = "vars: {cap: 10, open: true, teams: [a, b], root: $cwd/src}\ntrust: {order: all, user: [email]}"
OWN = "results.exists(r, r.tool == 'order' && r.args.id == args.id && args.amount <= r.value.total)"


def evaluate_expression(expression, arguments=None, history=()):
    return evaluate_condition(json.dumps(expression), arguments or {}, head=HEAD, history=history)


def build_tool_result(tool, value, arguments=None, **more):
    text = value if isinstance(value, str) else json.dumps(value)
    return ToolResult(ToolCall(tool, arguments or {"id": "A1"}), text, **more)


@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("args.n <= vars.cap && vars.open", {"n": 9.5}, "yes"),
        ("args.n <= vars.cap", {"n": 11}, "no"),
        ("args.n * args.price + 1 < 5", {"n": 2, "price": 1.5}, "yes"),
        ("args.team in vars.teams && vars.root.endsWith('/src')", {"team": "b"}, "yes"),
        ("args.to.lowerAscii().split('@')[1] == 'a.example'", {"to": "Kim@A.example"}, "yes"),
        ("args.all(key, key in ['to', 'body'])", {"to": "a", "bcc": "b"}, "no"),
        ("has(args.n) == false", {"n": "a"}, "no"),
        ("'a' in args.tags && args.pair == [1, 2]", {"tags": ["a"], "pair": [1, 2]}, "yes"),
        ("args.force == true", {"force": None}, "no"),
        ("args.n == 1", {"n": 1, "other": "a\0", "OTHER": 2**70}, "yes"),
        ("args.text == 'vars.unknown' // and vars.other", {"text": "a"}, "no"),
        ("tool != '' || caller.user == 'kim'", {}, "yes"),
        ("args.cents / 100.0 <= 500 && size(args.code) < 2.5", {"cents": 50000, "code": "NO"}, "yes"),
        ("args.cents / 100.0 <= 500", {"cents": 50001}, "no"),
        ("args.cents / 100.0 == 1 && args.cents / 100.0 in [1, 2]", {"cents": 100}, "yes"),
        ("args.code.substring(0, 2) == 'NO' && args.code.substring(2) == ''", {"code": "NO"}, "yes"),
        ("args.name.substring(1, 3) == '日本'", {"name": "é日本"}, "yes"),
        ("args.items.map(i, i + 'x') + ['y'] == ['ax', 'y']", {"items": ["a"]}, "yes"),
        ("double(args.n) > 100.0", {"n": "100.5"}, "yes"),
        ("args.code.substring(0, 3) == 'NO'", {"code": "NO"}, "unsure"),
        ("double(args.n) > 100.0", {"n": "NaN"}, "unsure"),
        ("args.items.exists(i, double(i) * 2 > 100)", {"items": ["nan"]}, "unsure"),
        ("args.a / args.b > 0.5", {"a": 0.0, "b": 0.0}, "unsure"),
        ("(args.n + args.n) - (args.n + args.n) > 1", {"n": 1e308}, "unsure"),
        # Errors, and values that are not booleans.
        ("args.n < 5", {}, "unsure"),
        ("args.n < 5", {"n": "1"}, "unsure"),
        ("args.n", {"n": 1}, "unsure"),
        ("1 / args.n > 0", {"n": 0}, "unsure"),
        ("caller.user == 'kim'", {}, "unsure"),
        ("has(caller.claims.admin)", {}, "unsure"),
        ("now.getHours() < 24", {}, "unsure"),
        # Arguments that a tool might parse differently from CEL.
        ("args.to == 'kim'", {"to": "kim\0,eve"}, "unsure"),
        ("args.n > 0", {"n": 2**70}, "unsure"),
        ("args.n < 5", {"n": 1, "N": 9}, "unsure"),
        ("has(args.bcc)", {"BCC": "eve"}, "unsure"),
        ("'bcc' in args", {"Bcc": "eve"}, "unsure"),
        ("args['a'].b < 5", {"a": {"b": 1}, "a.b": 9}, "unsure"),
        ("args.items.all(i, !has(i.free))", {"items": [{"Free": True}]}, "unsure"),
        ("args.force == true", {"force": "true"}, "unsure"),
        ("args.id in [1, 2]", {"id": "1"}, "unsure"),
        ("args.team in vars.teams", {"team": ["a"]}, "unsure"),
        ("args.ids[0] == 1", {"ids": ["1"]}, "unsure"),
        ("args.ids[0] == 1", {"ids": [1, 2.5]}, "yes"),
        ("1 in args.ids", {"ids": [2, "1"]}, "unsure"),
        ("'a' in args.ids", {"ids": {"a": 1}}, "yes"),
        ("args.ids.exists(id, id == 1)", {"ids": ["1"]}, "unsure"),
        ("args.ids.exists(id, id in [1, 2])", {"ids": ["1"]}, "unsure"),
        ("args.ids.exists(id, id == 1)", {"ids": [2, None]}, "no"),
        ("args.items.exists(item, item.id == 1)", {"items": [{"id": 1}]}, "yes"),
        ("cel.bind(all, args.ids, all[0] == 1)", {"ids": ["1"]}, "unsure"),
        # Cost.
        ("args.items.all(i, i > 0)", {"items": [1] * 2000}, "yes"),
        ("args.items.all(i, args.items.all(j, j > 0))", {"items": [1] * 200}, "unsure"),
        ("args.items.all(i, !args.text.contains('ab'))", {"items": [1] * 5000, "text": "a" * 10**6}, "unsure"),
        ("args.a.contains(args.b)", {"a": "a" * 10**6, "b": "a" * 10**5 + "b"}, "unsure"),
    ],
    ids=format_test_id,
)
def test_expression_returns_expected_result_for_arguments(expression, arguments, expected):
    assert evaluate_expression(expression, arguments) == expected


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([build_tool_result("order", {"total": 40})], "yes"),
        ([build_tool_result("order", "total: 40")], "yes"),
        ([build_tool_result("order", {"output": '{"total": 40}'})], "yes"),
        ([build_tool_result("order", {"type": "text", "text": '{"total": 40}', "annotations": None})], "yes"),
        (
            [
                build_tool_result("order", "No such order"),
                build_tool_result("order", {"total": 40}),
                ServerSideHistory("cache"),
            ],
            "yes",
        ),
        ([build_tool_result("order", {"total": 40, "note": "a" * 2000})] * 1000, "yes"),
        ([], "no"),
        ([build_tool_result("order", {"total": 39})], "no"),
        ([build_tool_result("ticket", {"total": 40})], "no"),
        ([build_tool_result("order", {"total": 40}, failed=True)], "no"),
        ([build_tool_result("order", '{"total": 1, "total": 40}')], "unsure"),
        ([build_tool_result("order", {"total": 40}, {"id": "A1", "ID": "B2"})], "unsure"),
        ([build_tool_result("order", {"total": 40}, {"id": "A1\0"})], "unsure"),
        ([ServerSideHistory("cache")], "unsure"),
        ([ToolResult(None, "{}")], "unsure"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_results_variable_contains_only_trusted_results(history, expected):
    assert evaluate_expression(OWN, {"id": "A1", "amount": 40}, history) == expected


def test_result_value_contains_only_trusted_fields():
    history = [build_tool_result("user", {"people": [{"email": "a", "bio": "b"}, "c"], "note": {"text": "d"}})]
    assert evaluate_expression("results[0].value == {'people': [{'email': 'a'}]}", {}, history) == "yes"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("results.exists(r, r.tool == 'order')", "yes"),
        ("!results.exists(r, r.tool == 'order')", "no"),
        ("results.all(r, r.tool == 'user')", "no"),
        ("tool != '' || size(results) == 9", "yes"),
        ("!results.exists(r, r.tool == 'user')", "unsure"),
        ("results.all(r, r.tool == 'order')", "unsure"),
        ("results.exists_one(r, r.tool == 'order')", "unsure"),
        ("size(results) == 1", "unsure"),
        ("results.exists(r, results.all(s, s.tool == r.tool))", "unsure"),
        ("results.exists(r, r.tool == 'user') ? false : true", "unsure"),
    ],
)
def test_result_that_depends_on_server_side_history_is_indeterminate(expression, expected):
    assert (
        evaluate_expression(expression, {}, [ServerSideHistory("previous_response_id"), build_tool_result("order", {})])
        == expected
    )


def test_caller_and_time_are_bound_and_recorded_as_dependencies():
    text = """
        rules:
          - allow: pay
            if: ["args.team == caller.claims.team && 'ops' in caller.roles", "now.getHours('Asia/Tokyo') == 9"]
    """
    kim = Identity("kim", ("ops",), {"team": "a"})
    decision = evaluate_policy(load_policy_text(text), ToolCall("pay", {"team": "a"}), Context(kim, now=60))
    assert decision.verdict == "allow"
    assert decision.dependencies == InputDependencies(("team",), identity=True, claims=True, time=True)
    assert (
        evaluate_policy(load_policy_text(text), ToolCall("pay", {"team": "a"}), Context(kim, now=3600)).verdict
        == "deny"
    )


def test_reason_quotes_failed_expression_without_argument_values():
    text = "rules: [{allow: a, only_if: [args.n > 0, {n: {at_most: 5}}, 'args.map[args.key] && args.last']}]"
    assert evaluate_call(text, "a", {"n": 0}).reason.endswith("the expression `args.n > 0` is false.")
    assert evaluate_call(text, "a", {"n": 6}).reason.endswith("`n` fails the check `at_most`.")
    assert evaluate_call(text, "a", {"n": 1, "map": {"a": True}, "key": "a"}).reason.endswith(
        "because `last` is missing."
    )
    assert "private" not in evaluate_call(text, "a", {"n": 1, "map": {}, "key": "private", "last": True}).reason


@pytest.mark.parametrize(
    ("expression", "is_quick"),
    [("args.n < 5", True), ("args.all(k, k != '')", False), ("size(results) > 0", False)],
)
def test_expression_with_loop_or_history_is_not_evaluated_inline(expression, is_quick):
    call = ToolCall("a", {"n": 1}, text='{"n": 1}')
    assert (
        load_policy_text(f"rules: [{{allow: a, if: {json.dumps(expression)}}}]").can_evaluate_inline(call) is is_quick
    )


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("args.n <", "Syntax error"),
        ("", "Syntax error"),
        ("arg.n < 5", "unknown name `arg"),
        ("caller.usr == 'a'", "did you mean `caller.user`"),
        ("caller.user == 1", "no matching overload"),
        ("caller.user", "type string; expected bool"),
        ("vars.cpa > 1", "did you mean `cap`"),
        ("vars.cap == 'a'", "no matching overload"),
        ("args.n < $cap", "`vars.cap` in an expression"),
        ("has(vars.cap)", "`has` is for a field"),
        ("results.exists(r, r.vaule.a)", "did you mean `value`"),
        ("args.a.matches('(')", "invalid regular expression"),
        ("args.a.matches(args.b)", "takes only literals"),
        ("now.getHours('Europe/Olso') < 9", "Invalid timezone"),
        ("now < timestamp('tomorrow')", "`timestamp`"),
        ("args.a.all(args, args > 0)", "is reserved"),
    ],
)
def test_invalid_expression_is_load_error_with_line_number(expression, cause):
    with pytest.raises(FileError) as error:
        load_policy_text(f"vars: {{cap: 1}}\nrules:\n- allow: a\n  if:\n  - 'true'\n  - {json.dumps(expression)}")
    assert "policy.yaml:6: " in str(error.value)
    assert cause in str(error.value)


def test_policy_hash_includes_variable_read_only_by_expression():
    hashes = {
        load_policy_text(f"{{vars: {{cap: {cap}}}, rules: [{{allow: a, if: args.n < vars.cap}}]}}").hash
        for cap in (1, 2)
    }
    assert len(hashes) == 2


@pytest.mark.parametrize("expression", ["!has(args.force)", "size(args) == 0", "!has(args.force) && tool == 'a'"])
def test_cached_no_argument_result_is_not_reused_for_other_calls(expression):
    loaded = load_policy_text(f"rules: [{{allow: [a, b], if: {json.dumps(expression)}}}]")
    calls = [ToolCall("a", {}), ToolCall("a", {"force": 1}), ToolCall("a", {"FORCE": 1}), ToolCall("a", {})]
    assert [evaluate_policy(loaded, call, Context()).verdict for call in calls] == ["allow", "deny", "deny", "allow"]
    assert (evaluate_policy(loaded, ToolCall("b", {}), Context()).verdict == "allow") == ("tool" not in expression)


def analyze_with_bindings(text):
    environment = cel.NewEnv(variables=VARIABLES, extensions=[ext_bindings.ExtBindings()])
    tree, _ = read_and_patch(environment.compile(text).serialize(), ())
    return ExpressionAnalysis(tree, {}, {}, ())


def test_static_analysis_includes_binding_initializer_and_result():
    analysis = analyze_with_bindings("cel.bind(amount, args.amount, amount < args.maximum)")
    assert (analysis.variables, list(analysis.arguments)) == ({"args"}, ["amount", "maximum"])


def test_binding_that_shadows_args_is_rejected():
    with pytest.raises(ValueError, match="`args`"):
        analyze_with_bindings("cel.bind(args, {'a': 1}, args.a == 1)")


@pytest.mark.parametrize("depth", range(14, 20))
def test_deeply_nested_expression_is_evaluated_or_rejected_at_load(depth):
    text = f"rules:\n- allow: a\n  if: {'dyn(1 + ' * depth}args.x{')' * depth} > 0"
    if depth < 16:
        assert evaluate_policy(load_policy_text(text), ToolCall("a", {"x": 1}), Context()).verdict == "allow"
    else:
        with pytest.raises(FileError, match=r"yaml:3: invalid expression: it is nested too deeply"):
            load_policy_text(text)
