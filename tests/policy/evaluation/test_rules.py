import json

import pytest

from callgate.calls import ToolCall
from callgate.policy import Context, InputDependencies, Quota, evaluate_policy, load_policy
from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_call, flatten_cases, load_policy_text

NAMES = {
    "drop": {
        "yes": ["drop"],
        "unsure": ["DROP", "db.drop", "a.b.Drop", "mcp__db__drop", "mcp_db_drop", "x" * 300],
        "no": ["dropx", "x_drop", "drop.x", "hosted:drop", "mcp_db_index_drop", ""],
    },
    "drop_*": {"yes": ["drop_", "drop_a.b"], "unsure": ["Drop_a", "mcp__db__drop_a"], "no": ["xdrop_a"]},
    "db.drop": {"yes": ["db.drop"], "unsure": ["drop", "mcp__db__drop"], "no": ["web.drop"]},
    "mcp__db__drop": {"unsure": ["drop", "db.drop", "mcp_db_drop"], "no": ["mcp__web__drop", "mcp_web_drop"]},
    "delete_repo": {"unsure": ["mcp_github_delete_repo", "mcp_my_git_delete_repo"], "no": ["mcp_git_undelete_repo"]},
    "mcp__db": {"unsure": ["mcp__db__drop"], "no": ["mcp__web__drop"]},
    "db.*": {"yes": ["db.x"], "unsure": ["mcp__db__x"], "no": ["x", "web.x"]},
    "*_[a-c]?_*": {"yes": ["x_b1_y"], "unsure": ["x_B1_y"], "no": ["x_d1_y"]},
    "*": {"yes": ["", "a\nb", "hosted:mcp"]},
}


@pytest.mark.parametrize(("pattern", "name", "expected"), flatten_cases(NAMES))
def test_tool_name_match_is_exact_indeterminate_or_absent(pattern, name, expected):
    allowed = evaluate_call(f"rules: [{{allow: '{pattern}'}}]", name).verdict == "allow"
    denied = evaluate_call(f"{{default: allow, rules: [{{deny: '{pattern}'}}]}}", name).verdict == "deny"
    assert (allowed, denied) == (expected == "yes", expected != "no")


YES, NO, UNSURE = {"x": 1}, {"x": 2}, {"x": "1"}


@pytest.mark.parametrize(
    ("default", "rules", "verdicts"),
    [
        ("deny", "{allow: t, if: {x: 1}}", "allow deny deny"),
        ("ask", "{allow: t, unless: {x: 1}}", "ask allow ask"),
        ("allow", "{allow: t, only_if: {x: 1}}, {allow: '*'}", "allow deny deny"),
        ("deny", "{allow: t, only_if: {x: 1}, otherwise: ask}", "allow ask ask"),
        ("allow", "{deny: t, if: {x: 1}}", "deny allow deny"),
        ("allow", "{deny: t, unless: {x: 1}}", "allow deny deny"),
        ("deny", "{ask: t, if: {x: 1}}", "ask deny deny"),
        ("deny", "{ask: t, if: {x: 1}}, {allow: t}", "ask allow ask"),
        ("allow", "{ask: t}, {deny: t, if: {x: 1}}", "deny ask deny"),
        ("allow", "{allow: T, only_if: {x: 1}, otherwise: ask}", "allow ask ask"),
        ("deny", "{allow: T, only_if: {x: 1}, otherwise: ask}", "deny deny deny"),
        ("allow", "{allow: t, if: {x: 1}, only_if: {y: 1}}", "deny allow deny"),
    ],
)
def test_strictest_verdict_wins_for_each_check_result(default, rules, verdicts):
    text = f"{{default: {default}, rules: [{rules}]}}"
    assert [evaluate_call(text, "t", arguments).verdict for arguments in (YES, NO, UNSURE)] == verdicts.split()


@pytest.mark.parametrize("clause", ["allow: t, if", "allow: t, unless", "allow: t, only_if"])
def test_missing_optional_argument_satisfies_allow_rule(clause):
    assert evaluate_call(f"rules: [{{{clause}: {{x: {{equals: 1, optional: true}}}}}}]", "t").verdict == "allow"


@pytest.mark.parametrize("clause", ["deny: t, if", "deny: t, unless", "ask: t, if", "ask: t, unless"])
def test_missing_optional_argument_triggers_no_deny_or_ask_rule(clause):
    assert (
        evaluate_call(f"rules: [{{allow: t}}, {{{clause}: {{x: {{equals: 1, optional: true}}}}}}]", "t").verdict
        == "allow"
    )


@pytest.mark.parametrize(
    ("who", "user", "roles", "expected"),
    [
        ("{role: [ops, 'dev-*']}", "kim", ["hr", "dev-web"], "yes"),
        ("{role: ops}", "kim", [], "no"),
        ("{role: ops}", "kim", ["Ops"], "unsure"),
        ("{role: ops}", None, [], "unsure"),
        ("{user: '*@a.example', role: ops}", "kim@a.example", ["hr"], "no"),
        ("{user: 'ci[bot]'}", "ci[bot]", [], "yes"),
        ("{not: {role: hr}}", "kim", ["ops"], "yes"),
        ("{not: {role: hr}}", "kim", ["ops", "hr"], "no"),
        ("{not: {role: hr}}", None, [], "unsure"),
    ],
)
def test_who_matches_caller_user_and_roles(who, user, roles, expected):
    text = f"rules: [{{allow: a, who: {who}}}, {{allow: b}}, {{deny: b, who: {who}}}]"
    verdicts = [evaluate_call(text, tool, user=user, roles=roles).verdict for tool in "ab"]
    assert verdicts == {"yes": ["allow", "deny"], "no": ["deny", "allow"], "unsure": ["deny", "deny"]}[expected]


LIMITED = """
    rules:
      - {allow: '*'}
      - {id: few, allow: page, who: {role: ops}, limit: 3/2 hours, otherwise: ask}
"""


@pytest.mark.parametrize("caller", [{"user": "kim", "roles": ["ops"]}, {}], ids=["applies", "might apply"])
def test_exhausted_rate_limit_gives_otherwise_verdict(caller):
    assert evaluate_call(LIMITED, "page", **caller).limits == (Quota("few", 3, 7200),)
    exhausted_decision = evaluate_call(LIMITED, "page", exhausted=["few"], **caller)
    assert (exhausted_decision.verdict, exhausted_decision.rules, exhausted_decision.limits) == ("ask", ("few",), ())
    assert "`limit`" in exhausted_decision.reason


def test_rate_limit_of_inapplicable_rule_is_ignored():
    decision = evaluate_call(LIMITED, "page", user="kim", exhausted=["few"])
    assert (decision.verdict, decision.limits) == ("allow", ())


@pytest.mark.parametrize(("tool", "expected"), [("a", "retry"), ("ab", "notice"), ("abc", "error"), ("z", "notice")])
def test_strictest_on_deny_of_deciding_rules_is_used(tool, expected):
    text = """
        on_deny: notice
        rules:
          - {deny: "a*", on_deny: retry}
          - {deny: "ab*"}
          - {deny: abc, on_deny: error}
          - {ask: "a*", on_deny: error}
    """
    assert evaluate_call(text, tool).on_deny == expected


def test_can_retry_is_true_if_any_on_deny_is_retry():
    texts = ["on_deny: retry", "rules: [{deny: a, on_deny: retry}]", "on_deny: notice"]
    assert [load_policy_text(text).can_retry for text in texts] == [True, True, False]


EXPLAINED = """
    rules:
      - allow: mail
        only_if:
          size: {at_most: 500}
          to, cc: {email_domain: a.example}
      - {allow: mail, who: {role: boss}}
      - {allow: pay, if: {amount: {at_most: 500}}}
      - {id: tidy, allow: tidy, only_if: {all: false}, reason: One at a time.}
"""


def test_decision_reports_rule_argument_and_check_without_value():
    decision = evaluate_call(EXPLAINED, "mail", {"size": 1, "to": "a@a.example", "cc": "hidden@b.example"}, user="kim")
    assert decision.rules == ("policy.yaml:2",)
    assert decision.reason == "The policy denies this call: one value of `cc` fails the check `email_domain`."
    (finding,), (silent,) = decision.applicable_rules, decision.inapplicable_rules
    assert (finding.line, finding.verdict, finding.definitely_applies, silent.line) == (2, "deny", True, 6)
    assert [(note.argument, note.check) for note in finding.clause_results] == [("cc", "email_domain")]
    assert decision.dependencies == InputDependencies(("size", "to", "cc"), identity=True, history=False)
    assert "hidden" not in json.dumps(decision.to_json())


def test_default_reason_cites_failed_check_without_value():
    decision = evaluate_call(EXPLAINED, "pay", {"amount": 503})
    assert decision.rules == ("default",)
    assert decision.reason == "No rule allows this call: `amount` fails the check `at_most`."


def test_conditional_allow_uses_custom_reason_only_for_denials():
    reasons = [evaluate_call(EXPLAINED, "tidy", {"all": value}).reason for value in (True, False)]
    assert reasons == ["One at a time.", "A rule allows this call."]


def test_missing_policy_denies_call_and_mentions_policy_option(tmp_path):
    decision = evaluate_policy(load_policy(None, cwd=tmp_path), ToolCall("t", {}), Context())
    assert decision.verdict == "deny"
    assert "--policy" in decision.reason


@pytest.mark.parametrize(
    ("rule", "size", "quick"),
    [
        ("allow: t", 9999, True),
        ("allow: t, if: {x: {contains: a}}", 9, True),
        ("allow: t, if: {x: {contains: a}}", 9999, False),
        ("allow: t, if: {x: {not: {runs: [ls]}}}", 9, False),
        ("allow: t, if: {'y, z.x': {runs: [ls]}}", 9, True),
        ("allow: t, if: {'y, X': {runs: [ls]}}", 9, False),
        ("allow: t, if: {x.y: {runs: [ls]}}", 9, False),
        ("allow: t, if: {'*': {runs: [ls]}}", 9, False),
        ("allow: t, if: {'**': {runs: [ls]}}", 9, False),
        ("allow: t, if: {'.': {schema: {type: object}}}", 9, False),
        ("allow: t, require: [{condition: {x: {runs: [ls]}}, message: m}]", 9, False),
        ("allow: other, if: {x: {runs: [ls]}}", 9, True),
        ("ask: T, after: untrusted", 9, False),
    ],
)
def test_only_small_call_with_simple_rules_is_evaluated_inline(rule, size, quick):
    arguments = {"x": "a" * size}
    assert (
        load_policy_text(f"rules: [{{{rule}}}]").can_evaluate_inline(
            ToolCall("t", arguments, text=json.dumps(arguments))
        )
        is quick
    )


@pytest.mark.parametrize(
    ("text", "is_inline"),
    [
        ('{"city": "Oslo", "description": "a b c"}', True),
        ('{"file_path": "src/a.py", "offset": 1, "limit": 2}', True),
        (json.dumps({"file_path": "a/" * 400}), False),
        ('{"command": "ls"}', False),
        ('{"job": {"Cmd": "cat a b c"}}', False),
        (r'{"job": {"c\u006dd": "cat a b c"}}', False),
        (r'{"job": "{\"commands\": \"cat a b c\"}"}', False),
    ],
)
def test_secrets_preset_evaluates_call_without_command_inline(text, is_inline):
    policy = load_policy_text("include: [preset:secrets]\nrules: [{allow: t}]")
    assert policy.can_evaluate_inline(ToolCall("t", json.loads(text), text=text)) is is_inline


@pytest.mark.parametrize(("rules", "values", "quick"), [(3, 3, True), (1, 100, False), (100, 1, False), (9, 9, False)])
def test_call_with_many_rules_or_values_is_not_evaluated_inline(rules, values, quick):
    arguments = {"x": ["a"] * values}
    text = "rules:\n" + "- {allow: t, if: {x: {inside: /a}}}\n" * rules
    assert load_policy_text(text).can_evaluate_inline(ToolCall("t", arguments, text=json.dumps(arguments))) is quick


@pytest.mark.parametrize(
    "pattern",
    ["Bash(rm:*)", "\u201cwipe\u201d", "wipe\u200b", "drop\u2013db", "Edit|Write", "mcp__db__.*", "^wipe$", "`a`"],
)
@pytest.mark.parametrize("template", ["deny: {}", "deny: a, after: {}"])
def test_unmatchable_tool_pattern_is_rejected_at_load(pattern, template):
    with pytest.raises(FileError, match=r"policy.yaml:1.*tool name"):
        load_policy_text("rules: [{" + template.format(f'"{pattern}"') + "}]")


@pytest.mark.parametrize("name", ["default_api:read", "files/read", "天気"])
def test_unusual_tool_name_loads_and_matches(name):
    assert evaluate_call(f"rules: [{{allow: '{name}'}}]", name).verdict == "allow"


@pytest.mark.parametrize(
    "rule", ["{ask: '*', if: {x: 1}}", "{deny: t, if: {x: '2'}, reason: Wrong.}"], ids=["silent guard", "indeterminate"]
)
def test_default_denial_reason_omits_rule_that_did_not_cause_it(rule):
    assert evaluate_call(f"rules: [{rule}]", "t", {"x": 2}).reason == "No rule allows this call."


def test_reason_names_missing_argument_instead_of_custom_reason():
    text = "{default: allow, rules: [{ask: t, if: {command: {contains: hooks}}, reason: It changes hooks.}]}"
    assert evaluate_call(text, "t").reason == "This call needs approval: `command` is missing or empty."
