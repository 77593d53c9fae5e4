import json

import pytest

from callgate.audit.writing import serializer
from callgate.calls import Identity
from callgate.policy import load_policy
from tests.support.audit_logs import build_tool_use, run_audit_command, write_log

INSIDE = "{allow: read, only_if: {path: {inside: /srv/app}}}"
CALL = {"path": "/srv/app/a", "auth": {"password": "hunter22", "realm": "r"}, "note": "token=abcdefgh"}


def run_replay(path, rules, *options, default="deny"):
    policy = path.with_name("new.yaml")
    policy.write_text(f"version: 1\ndefault: {default}\nrules: [{rules}]\n")
    return run_audit_command("replay", "--policy", policy, path, *options)


def get_replay_outcome(path, rules, **more):
    result = run_replay(path, rules, "--json", **more)
    return result.exit_code, [(call["status"], *call["now"]) for call in json.loads(result.stdout)["calls"]]


SAME, DENIED, UNKNOWN = (0, []), (1, [("changed", "deny")]), (3, [("unknown", "allow", "ask", "deny")])


@pytest.mark.parametrize(
    ("content", "rules", "expected"),
    [
        ("digests", "{allow: read}", SAME),
        ("digests", "{allow: other}", DENIED),
        ("digests", INSIDE, UNKNOWN),
        ("digests", "{allow: read, only_if: {path: {inside: /srv, optional: true}}}", UNKNOWN),
        ("digests", "{allow: read, only_if: {absent: 1}}", DENIED),
        ("digests", INSIDE + ", {deny: read}", DENIED),
        ("digests", "{deny: read, if: {path: x}}", DENIED),
        ("digests", INSIDE + ", {ask: read}", (1, [("changed", "ask", "deny")])),
        ("digests", "{allow: read}, {allow: read, if: {path: x}}", SAME),
        ("arguments", INSIDE, SAME),
        ("arguments", "{allow: read, only_if: {path: {inside: /tmp}}}", DENIED),
        ("arguments", "{allow: read, only_if: {auth.realm: r}}", SAME),
        ("arguments", "{allow: read, only_if: {auth.password: {max_length: 8}}}", UNKNOWN),
        ("arguments", "{allow: read, only_if: {auth: {schema: {type: object}}}}", UNKNOWN),
        ("arguments", "{allow: read}, {deny: read, if: {'**': {contains: abc}}}", UNKNOWN),
        ("all", "{allow: read}, {deny: read, after: untrusted}", UNKNOWN),
        ("all", "{allow: read, only_if: {path: {comes_from: user}}}", UNKNOWN),
        ("digests", "{allow: read, who: {user: ann, role: dev}}", SAME),
        ("digests", "{allow: read, who: {role: ops}}", DENIED),
    ],
)
def test_replay_of_allowed_call_returns_expected_outcome(log_path, content, rules, expected):
    write_log(
        log_path,
        [build_tool_use("read", CALL), build_tool_use("cut", verdict="incomplete")],
        content=content,
        identity=Identity("ann", ("dev",)),
    )
    assert get_replay_outcome(log_path, rules) == expected


def test_replay_report_lists_changes_and_missing_inputs(log_path):
    write_log(log_path, [build_tool_use("read"), build_tool_use("wipe\x1b[2J", verdict="deny")])
    result = run_replay(log_path, INSIDE, default="allow")
    assert result.stdout.splitlines() == [
        rf"{log_path}:4  deny -> allow  wipe\x1b[2J(path)  [default] The policy allows this call by default.",
        "Cannot judge 1 of read: the policy needs `path`, of which the log has only a digest",
        "1 changed, 0 unchanged, 1 unknown.",
    ]
    assert run_replay(log_path, INSIDE, "--allow-unknown").exit_code == 0


def test_replay_under_original_policy_has_no_missing_inputs(log_path):
    assert get_replay_outcome(write_log(log_path), INSIDE)[0] == 3
    same = load_policy(str(log_path.with_name("new.yaml")), cwd=log_path.parent).hash
    log_path.unlink()
    assert get_replay_outcome(write_log(log_path, [build_tool_use(policy=same)]), INSIDE) == SAME


@pytest.mark.parametrize(
    ("calls", "statuses"),
    [
        ([(0, "ann"), (1, "ann"), (2, "ann")], ["changed"]),
        ([(0, "ann"), (1, "ann"), (2, "bob")], []),
        ([(0, "ann"), (30, "ann"), (40, "ann"), (61, "ann")], ["changed"]),
        ([(100, "ann"), (0, "ann")], ["unknown"]),
    ],
)
def test_rate_limits_are_counted_per_user_at_recorded_times(log_path, monkeypatch, calls, statuses):
    for second, user in calls:
        monkeypatch.setattr(serializer.time, "time_ns", lambda second=second: (1_800_000_000 + second) * 10**9)
        write_log(log_path, [build_tool_use()], identity=Identity(user))
    assert [status for status, *_ in get_replay_outcome(log_path, "{allow: read, limit: 2/minute}")[1]] == statuses


def test_rate_limit_is_indeterminate_after_unknown_calls(log_path):
    write_log(
        log_path, [build_tool_use("read", {"path": "token=abcdefgh"}), build_tool_use("read")], content="arguments"
    )
    rule = "{allow: read, only_if: {path: {inside: /srv}}, limit: 1/hour}"
    assert "the count for a `limit`" in run_replay(log_path, rule).stdout


def test_replay_fails_on_invalid_policy_or_log(log_path):
    assert run_replay(write_log(log_path), "{alow: read}").exit_code == 2
    log_path.write_bytes(log_path.read_bytes().replace(b'"verdict":"allow"', b'"verdict":7', 1))
    assert run_replay(log_path, "{allow: read}").exit_code == 3
    log_path.write_text("not a log\n")
    assert run_replay(log_path, "{allow: read}").exit_code == 2
