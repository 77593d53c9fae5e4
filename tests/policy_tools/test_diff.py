import dataclasses

import pytest

from callgate.policy import PolicyFile
from callgate.policy_tools.diff import compare_policies
from tests.support.policy.harness import load_policy_text, run_cli

REFUNDS = (
    "rules: [{allow: read}, {id: refunds, allow: refund, only_if: {amount: {at_most: 100}}, limit: 5/day,"
    " otherwise: ask, approvers: {role: [finance, lead]}}]"
)
LOOKUP = (
    "vars: {size: 1}\nlookups: {get_order: {service: shop, get: '/orders/{id}'}}\nlet: {order: get_order(args.id)}\n"
    "rules: [{allow: a, require: [{condition: order.size < vars.size, message: Too large.}]}]"
)


def list_effects(old, new):
    return [change.effect for change in compare_policies(load_policy_text(old), load_policy_text(new))]


@pytest.mark.parametrize(
    ("text", "part", "stricter_part"),
    [
        ("mode: watch", "watch", "enforce"),
        ("default: ask", "ask", "deny"),
        ("undeclared: allow", "allow", "deny"),
        ("on_deny: retry", "retry", "error"),
        ("redact: [a]", "[a]", "[a, b]"),
        (REFUNDS, "100", "50"),
        (REFUNDS, "5/day", "4/day"),
        (REFUNDS, "5/day", "5/week"),
        (REFUNDS, "[finance, lead]", "finance"),
        (REFUNDS, "lead]", "lead], if: approver.user != args.owner"),
        (REFUNDS, "allow: refund,", "allow: refund, who: {role: staff},"),
        (REFUNDS, "{allow: read}, ", ""),
        (REFUNDS, "{allow: read}", "{allow: read}, {deny: wipe}"),
        (REFUNDS, "{allow: read}", "{allow: read}, {ask: read}"),
        (REFUNDS, "{allow: read}", "{allow: read}, {deny: '*', over_limit: 9/minute}"),
        (REFUNDS, "{allow: read}", "{allow: read, if: {path: {inside: /srv}}}"),
        ("rules: [{allow: a}, {deny: a, mode: watch}]", ", mode: watch", ""),
        ("rules: [{allow: a}, {ask: a, remember: true}]", "true", "false"),
        ("rules: [{allow: '*'}, {deny: a, if: {command: {mentions: [rm]}}}]", "[rm]", "[rm, dd]"),
        ("vars: {sites: [a.example, b.example]}\nrules: [{allow: a, if: {url: {host: $sites}}}]", ", b.example", ""),
    ],
)
def test_stricter_edit_tightens_and_its_reverse_loosens(text, part, stricter_part):
    stricter_text = text.replace(part, stricter_part)
    assert list_effects(text, stricter_text) == ["tightens"]
    assert list_effects(stricter_text, text) == ["loosens"]


@pytest.mark.parametrize(
    ("text", "part", "other_part"),
    [
        (REFUNDS, "id: refunds", "id: renamed"),
        (REFUNDS, ", approvers: {role: [finance, lead]}", ""),
        (REFUNDS, "otherwise: ask", "otherwise: ask, match_arguments: [order]"),
        ("rules: [{allow: a, if: {force: true}}]", "true", "1"),
        ("trust: {a: all}", "a:", "b:"),
        ("on_pending: error", "error", "notice"),
        ("vars: {team: a}\nrules: [{ask: a, approvers: {if: approver.user == vars.team}}]", "team: a", "team: b"),
        (LOOKUP, "size: 1", "size: 2"),
        (LOOKUP, "/orders/", "/drafts/"),
        (LOOKUP, "args.id", "args.other"),
    ],
)
def test_unprovable_edit_loosens_in_both_directions(text, part, other_part):
    other_text = text.replace(part, other_part)
    assert list_effects(text, other_text) == list_effects(other_text, text) == ["loosens"]


@pytest.mark.parametrize(
    ("old", "new", "effects"),
    [
        ("rules: [{allow: a}, {deny: b}]", "vars: {t: b}\nrules: [{deny: $t}, {allow: [a]}]", []),
        ("rules: [{deny: b}]", "rules: [{deny: b, reason: No.}]", ["neutral"]),
        ("rules: [{allow: a}]", "rules: [{allow: a}, {allow: b, mode: watch}]", ["neutral"]),
        ("rules: [{allow: a}]", "rules: [{allow: a}, {ask: b}]", ["loosens"]),
        ("rules: [{allow: a}, {allow: a, only_if: {n: 1}}]", "rules: [{allow: a}]", ["loosens"]),
        ("rules: [{allow: b}, {allow: a, only_if: {n: 1}}]", "rules: [{allow: b}]", ["tightens"]),
        (LOOKUP, LOOKUP.replace("Too large.", "'It has {{ order.size }}.'"), ["loosens"]),
    ],
)
def test_change_has_expected_effects(old, new, effects):
    assert list_effects(old, new) == effects


def test_condition_moved_under_interpolated_message_loosens():
    """The failure of the ownership check no longer hides the message, so it discloses another user's record."""
    old = LOOKUP.replace("Too large.", "'It has {{ order.size }}.'").replace("a, req", "a, only_if: order.is_own, req")
    new = old.replace("only_if: order.is_own, ", "").replace(
        "order.size < vars.size", "[order.is_own, order.size < vars.size]"
    )
    assert list_effects(old, new) == ["loosens"]


def test_file_key_of_later_release_loosens():
    class LaterPolicyFile(PolicyFile):
        strictness: int = 0

    old = load_policy_text("version: 1")
    new = dataclasses.replace(old, expanded_files=(LaterPolicyFile(strictness=1),))
    assert [(change.effect, change.subject) for change in compare_policies(old, new)] == [("loosens", "strictness")]


def test_command_follows_includes_and_ignores_location_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("old", "new"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "policy.yaml").write_text("include: [team.yaml, preset:coding-agent]")
        (tmp_path / directory / "team.yaml").write_text(REFUNDS)
    assert run_cli("diff", "old/policy.yaml", "new/policy.yaml").stdout == "No change in meaning.\n"
    (tmp_path / "new/team.yaml").write_text(REFUNDS.replace("5/day", "50/day"))
    result = run_cli("diff", "old/policy.yaml", "new/policy.yaml")
    assert result.exit_code == 1
    assert result.stdout.startswith("loosens   rule refunds (new/team.yaml:1): limit: 5/day -> 50/day\n")
    (tmp_path / "new/team.yaml").write_text(REFUNDS.replace("{allow: read}", "{deny: read}"))
    assert run_cli("diff", "old/policy.yaml", "new/policy.yaml").exit_code == 0
    assert run_cli("diff", "old/policy.yaml", "missing.yaml").exit_code == 2
