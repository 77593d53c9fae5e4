"""Multi-team policies: caller-scoped includes, watched rules and approvers."""

import pytest

from callgate.calls import Identity, ToolCall, ToolResult
from callgate.policy import Context, evaluate_policy, is_selected_identity, load_policy
from callgate.policy.schema.selectors import ApproverSelector
from callgate.yamlfile import FileError
from tests.support.policy.harness import evaluate_call, load_policy_text


@pytest.fixture
def load(tmp_path):
    def load_files(main, variables=None, **others):
        for name, text in {"main": main, **others}.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        return load_policy("main.yaml", cwd=tmp_path, variables=variables)

    return load_files


def evaluate_for_caller(loaded, tool, *roles, arguments=None, history=()):
    return evaluate_policy(loaded, ToolCall(tool, arguments or {}), Context(Identity("kim", roles), lambda: history))


def test_include_with_who_applies_only_to_matching_callers(load):
    loaded = load(
        "{vars: {team: [ops]}, include: [{file: ops.yaml, who: {role: $team}}], rules: [{allow: read}]}",
        ops="{include: [{file: lead.yaml, who: {role: lead}}], rules: [{allow: restart}, {deny: read}]}",
        lead="rules: [{allow: wipe}]",
    )

    def get_allowed_tools(*roles):
        return [
            tool for tool in ("read", "restart", "wipe") if evaluate_for_caller(loaded, tool, *roles).verdict == "allow"
        ]

    assert get_allowed_tools("lead") == ["read"]
    assert get_allowed_tools("ops") == ["restart"]
    assert get_allowed_tools("ops", "lead") == ["restart", "wipe"]
    assert evaluate_policy(loaded, ToolCall("read", {}), Context()).verdict == "deny"


def test_file_included_twice_applies_to_both_caller_groups(load):
    loaded = load(
        "include: [{file: a.yaml, who: {role: x}}, {file: a.yaml, who: {role: y}}]", a="rules: [{id: r, allow: t}]"
    )
    assert [evaluate_for_caller(loaded, "t", role).verdict for role in "xyz"] == ["allow", "allow", "deny"]


@pytest.mark.parametrize("how", ["who: {role: x}", "mode: watch"])
def test_trust_of_confined_include_is_not_exported(load, how):
    loaded = load(
        f"{{default: allow, include: [{{file: a.yaml, {how}}}], rules: [{{deny: send, after: untrusted}}]}}",
        a="{trust: {web: all}, rules: [{deny: post, after: untrusted}]}",
    )
    history = [ToolResult(ToolCall("web", {}), "text")]
    assert evaluate_for_caller(loaded, "send", "y", history=history).verdict == "deny"
    own = evaluate_for_caller(loaded, "post", "x", history=history)
    assert (own.verdict, own.watched) == ("allow", None)


def test_confined_includes_can_have_different_workdirs(load):
    teams = {name: f"{{workdir: /{name}, rules: [{{allow: t, if: {{p: {{inside: /{name}}}}}}}]}}" for name in "ab"}
    loaded = load("include: [{file: a.yaml, who: {role: a}}, {file: b.yaml, who: {role: b}}]", **teams)
    assert [evaluate_for_caller(loaded, "t", role, arguments={"p": "x"}).verdict for role in "ab"] == ["allow", "allow"]


def test_watched_include_reports_verdict_without_enforcing_it(load):
    loaded = load(
        "{include: [{file: new.yaml, mode: Watch}], rules: [{id: old, allow: [a, c]}]}",
        new="rules: [{id: no, deny: a}, {id: yes, allow: b}]",
    )
    a, b, c = (evaluate_for_caller(loaded, tool) for tool in "abc")
    assert (a.verdict, a.rules, a.watched.verdict, a.watched.rules) == ("allow", ("old",), "deny", ("no",))
    assert (b.verdict, b.watched.verdict) == ("deny", "allow")
    assert c.watched is None


def test_watched_rate_limit_is_counted_but_not_enforced():
    text = """
        default: allow
        rules: [{id: few, allow: a, limit: 1/day, mode: watch}, {deny: b, mode: watch}]
        tests: [{call: b, expect: deny}]
    """
    assert [quota.rule for quota in evaluate_call(text, "a").limits] == ["few"]
    used_up = evaluate_call(text, "a", exhausted=["few"])
    assert (used_up.verdict, used_up.watched.verdict) == ("allow", "deny")


def test_decision_lists_approvers_of_every_ask_rule():
    text = """
        rules:
          - {ask: [a, b, c]}
          - {ask: a, approvers: {role: finance}}
          - {allow: a, only_if: {n: 1}, otherwise: ask, approvers: {not: {user: kim}}}
          - {ask: b, remember: false}
    """
    finance, not_kim = evaluate_call(text, "a").approvers
    assert evaluate_call(text, "a", {"n": 1}).approvers == (finance,) == (ApproverSelector(role=["finance"]),)
    assert [is_selected_identity(Identity(name), not_kim) for name in ("ann", "kim", "KIM")] == [True, False, False]
    assert [evaluate_call(text, tool).is_grantable for tool in "abc"] == [False, False, True]


def test_includes_add_redaction_patterns(load):
    loaded = load("{include: a.yaml, redact: [a+, b+]}", a="redact: [b+, {pattern: c+, kind: card}]")
    assert [(entry.kind, entry.pattern) for entry in loaded.redact] == [
        ("card", "c+"),
        ("secret", "a+"),
        ("secret", "b+"),
    ]


def test_variable_overrides_replace_preset_values_but_not_user_values(load):
    overrides = {"max_payment": 5, "own_domains": ["a.example"], "unknown": 1}
    loaded = load("{include: preset:assistant, vars: {own_domains: [b.example]}}", overrides)
    assert (loaded.vars["max_payment"], loaded.vars["own_domains"]) == (5, ["b.example"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("include: [{file: preset:secrets, mod: watch}]", "did you mean `mode`"),
        ("include: [{who: {role: a}}]", "`file` is missing"),
        ("include: [{file: preset:secrets, who: {role: $team}}]", "unknown variable `\\$team`"),
        ("rules: [{deny: a, approvers: {role: b}}]", "`approvers` has no effect"),
        ("rules: [{allow: a, limit: 1/day, remember: false}]", "`remember` has no effect"),
        ("rules: [{deny: a, if: true}]", "an expression, or a list"),
        ("rules: [{deny: a, if: []}]", "not empty"),
        ("redact: ['(']", "not a valid RE2 pattern"),
        *[
            (f"rules: [{{deny: a, if: {{owner: '{value}'}}}}]", "unknown variable `\\$user`.*caller.user")
            for value in ("$user.id", "${user}", "/home/$user/mail", "$user@a.example")
        ],
    ],
)
def test_invalid_key_is_load_error(text, cause):
    with pytest.raises(FileError, match=f"policy.yaml:1: .*{cause}"):
        load_policy_text(text)
