import asyncio
import json
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callgate.audit_tools.learn import UsageCollector, render_policy
from callgate.calls import Identity, ToolCall
from callgate.policy import Context, evaluate_policy, load_policy
from tests.support.audit_logs import (
    build_tool_use,
    open_audit_log,
    record_request,
    run_audit_command,
    run_audit_command_json,
    write_log,
)


def load_policy_text(text, directory):
    """Loads `text` as a policy, which also runs its embedded tests."""
    (directory / "learned.yaml").write_text(text)
    policy = load_policy(str(directory / "learned.yaml"), cwd=Path("/work/project"))
    return lambda name, arguments, who=None: evaluate_policy(policy, ToolCall(name, arguments), Context(who)).verdict


def draft_policy(calls):
    study = UsageCollector()
    for name, arguments in calls:
        record = {"type": "tool_use", "verdict": "allow", "released": True, "rules": ["x"]}
        study.add_record(record | {"tool_name": name, "input": arguments})
    return render_policy(study)


@pytest.mark.parametrize(
    ("name", "seen", "also", "never"),
    [
        ("path", ["/srv/app/a.py", "/srv/app/lib/b.py"], ["/srv/app/c.py"], ["/srv/app-old/a", "/srv/app/../x"]),
        ("path", [f"/srv/app/d{n}/a.py" for n in range(200)], ["/srv/app/new/a.py"], ["/srv/other/a.py"]),
        ("dir", ["/srv/app"], ["/srv/app/lib"], ["/srv/other"]),
        ("path", ["/etc/resolv.conf", "/home/ann/notes.txt", "/"], [], ["/etc/shadow", "/home/ann/.ssh/id_rsa"]),
        ("path", [f"/home/ann/{d}/a.txt" for d in "abcdef"], ["/home/ann/a/b.txt"], ["/home/ann/.ssh/id_rsa"]),
        ("filePath", ["src/a.py", "../x.py", "~/y"], ["/work/project/src/b.py"], ["b.py", "../z.py", "~/z"]),
        ("file", ["C:\\app\\a.txt"], ["C:\\app\\b.txt"], ["C:\\Windows\\a.txt"]),
        ("url", ["https://a.example/x", "www.b.example"], ["https://a.example/y?z"], ["https://x.a.example/"]),
        ("to", [["a@acme.example"], "b@gmail.com"], [["c@acme.example", "b@gmail.com"]], ["c@gmail.com"]),
        ("command", ["git status", "ls -l src | wc -l"], ["git status -s && ls"], ["git push", "ls; rm x", "ls > x"]),
        ("cmd", ["npm run test", "python -m pytest a"], ["python -m pytest"], ["npm run x", "python -m pip"]),
        ("command", ["rm build/a", "python -c 'x'", "echo $HOME > a"], [], ["rm -rf /", "python -c 'y'", "echo > b"]),
        ("command", [["git", "diff", "a"]], [["git", "diff"]], [["git", "push"]]),
        ("command", ["bash ci.sh", "timeout 5 make test"], ["bash ci.sh -v", "make test"], ["bash x.sh", "make"]),
        (
            "query",
            ["SELECT total FROM orders WHERE id = 1", "select * from shop.items i join orders o on o.id = i.id"],
            ["SELECT count(*) FROM shop.items"],
            ["DROP TABLE orders", "SELECT * FROM users", "SELECT 1 FROM orders; DELETE FROM orders"],
        ),
        ("sql", ["SELECT `a` FROM `t`", "DELETE FROM t WHERE a = 1"], ["SELECT b FROM t"], ["DELETE FROM t"]),
        ("query", ["SHOW TABLES", "PRAGMA table_info(t)", "-- All.\nSELECT a FROM t"], [], ["DROP TABLE t"]),
        ("statement", [f"UPDATE t SET a = {n}" for n in range(20)], [], ["DROP TABLE t"]),
        ("query", ["select the best laptop", "update on the storm", "weather"], ["Anything"], []),
        ("unit", ["c", "f", "no", "012", "$cwd", "$$x"], [], ["k", False, 12]),
        ("amount", [5, 20.5, 1e-7], [10], [21, -1, "10"]),
        ("user_id", [5, 20], [], [10]),
        ("force", [False], [], [True, 0]),
        ("body", ["Hello there", "https://a.example", "Bye now"], ["Anything"], []),
        ("day", ["2026-01-31"] * 9, ["2026-02-01"], []),
        ("code", [f"c{n}" for n in range(30)], ["c77"], ["c 1", "../c1"]),
        ("order_id", [f"ORD-{n}" for n in range(990, 999)], ["ORD-1000"], ["INV-990", "ORD-1; DROP", "ORD-1\n"]),
        ("order_id", [*(f"A{n}X" for n in range(30)), "not known"], ["B7Y"], ["not found"]),
        ("id", [str(uuid.uuid5(uuid.NAMESPACE_DNS, str(n))) for n in range(9)], [str(uuid.UUID(int=10))], ["a-b"]),
        ("id", [f"a{sep}{n}" for sep in "-_.:/" for n in range(4)], ["b.7"], ["a/../b", "/a", "a" * 50]),
        ("ticket_id", list(range(100, 130)), [5000], [-1, "100"]),
        ("airport", ["JFK", "LAX", "SFO", "ORD", "EWR"], ["SEA"], ["SEAT", "*"]),
        ("method", ["GET", "POST", "PUT", "HEAD", "PATCH"], [], ["DELETE"]),
        ("project_id", ["p1", "p2", "p3"] * 10, [], ["p4"]),
        ("file_id", ["3", "9", "11"], [], ["13"]),
        ("recipient", [f"GB29NWBK{n}" for n in range(8)], [], ["GB29NWBK9"]),
        ("first_name", ["Ann", "Bob"] * 5, ["José"], []),
        ("cc", [[], None], [], [["x@a.example"]]),
        ("items", [[{"price": 1}, {"price": 3, "gift": True}]], [[{"price": 2}]], [[{"price": 2}, {"price": 9}]]),
        ("options", [{"mode": "r"}, {}], [None], [{"mode": "w"}]),
    ],
)
def test_learned_check_allows_similar_values_and_denies_others(tmp_path, name, seen, also, never):
    verdict = load_policy_text(draft_policy(("tool", {name: value}) for value in seen), tmp_path)
    assert [value for value in seen + also if verdict("tool", {name: value}) != "allow"] == []
    assert [value for value in never if verdict("tool", {name: value}) != "deny"] == []
    assert verdict("other", {}) == "deny"


def test_rarely_called_tool_uses_identifier_format_of_other_tools(tmp_path):
    calls = [("get", {"order_id": f"ORD-{n}", "account_id": f"AC{n}"}) for n in range(20)]
    calls += [("cancel", {"order_id": "ORD-1"}), ("archive", {"order_id": "x.1"}), ("pay", {"account_id": "AC1"})]
    verdict = load_policy_text(draft_policy(calls), tmp_path)
    assert verdict("cancel", {"order_id": "ORD-77"}) == "allow"
    assert verdict("archive", {"order_id": "ORD-77"}) == "deny"
    assert verdict("pay", {"account_id": "AC2"}) == "deny"


def test_command_check_is_retained_when_values_exceed_limits(tmp_path):
    text = draft_policy(("bash", {"command": f"rm file{n}"}) for n in range(100))
    assert load_policy_text(text, tmp_path)("bash", {"command": "rm -rf /"}) == "deny"
    assert "76 too long or varied" in text


def test_masked_command_does_not_allow_other_commands(tmp_path):
    text = draft_policy([("bash", {"command": "mysql -p[masked] app"})])
    assert load_policy_text(text, tmp_path)("bash", {"command": "rm -rf /"}) == "deny"
    assert "1 masked" in text


def test_learned_rule_does_not_restrict_similarly_named_tools(tmp_path):
    calls = [("read", {"mode": "a"}), ("Read", {"mode": "b"}), ("fs.read", {"mode": "c"})]
    verdict = load_policy_text(draft_policy(calls), tmp_path)
    assert [verdict(*call) for call in calls] == ["allow"] * 3


def test_calls_denied_by_rule_are_not_learned(log_path, tmp_path):
    uses = [
        build_tool_use("watched", verdict="deny", released=True, rules=("default",), mode="watch"),
        build_tool_use("forbidden", verdict="deny", released=True, rules=("no-wipe", "default"), mode="watch"),
        build_tool_use("denied", verdict="deny", rules=("default",)),
        build_tool_use("sibling", released=False),
        build_tool_use("cut", verdict="incomplete"),
        build_tool_use("approved", verdict="ask", released=True, approver="ann"),
        build_tool_use("unanswered", verdict="ask", released=True, mode="watch"),
        build_tool_use("*"),
        build_tool_use("fetch", {"url": "https://a.example/"}),
        build_tool_use("fetch", {"url": "https://b.example/?token=abcdefgh"}),
        build_tool_use("fetch", {"url": "https://c.example/"}, "deny", released=True, mode="watch"),
    ]
    text = run_audit_command("learn", write_log(log_path, uses, content="arguments")).stdout
    verdict = load_policy_text(text, tmp_path)
    verdicts = [verdict(each.call.name, each.call.arguments) for each in uses]
    assert verdicts == ["allow", "deny", "deny", "deny", "deny", "allow", "ask", "deny", "allow", "deny", "deny"]
    assert "[masked]" not in text


def test_learned_rule_is_scoped_to_caller_roles_and_values(log_path, tmp_path):
    admin, staff = Identity("ann", ("staff", "admin")), Identity("bob", ("staff",))
    write_log(
        log_path,
        [build_tool_use("wipe", {}), build_tool_use("refund", {"amount": 900})],
        content="arguments",
        identity=admin,
    )
    write_log(log_path, [build_tool_use("refund", {"amount": 20})], content="arguments", identity=staff)
    write_log(log_path, [build_tool_use("read", {})], content="arguments")
    verdict = load_policy_text(run_audit_command("learn", log_path).stdout, tmp_path)
    calls = [("wipe", {}), ("refund", {"amount": 900}), ("refund", {"amount": 20}), ("read", {})]
    callers = [Identity("cat", admin.roles), staff, Identity("dan"), None]
    allowed = [[verdict(*call, who) == "allow" for call in calls].count(True) for who in callers]
    assert allowed == [4, 2, 1, 1]


@pytest.mark.parametrize("roles", [("staff", "admin"), ("*",), ("$a",)])
def test_ambiguous_or_glob_like_roles_do_not_widen_access(log_path, tmp_path, roles):
    verdict = load_policy_text(
        run_audit_command("learn", write_log(log_path, identity=Identity("ann", roles))).stdout, tmp_path
    )
    assert [verdict("read", {}, who) for who in (Identity("ann", roles), Identity("bob", ("staff",)))] == [
        "allow",
        "deny",
    ]


def test_digest_only_log_yields_tool_names_and_explanatory_comment(log_path, tmp_path):
    text = run_audit_command("learn", write_log(log_path)).stdout
    assert load_policy_text(text, tmp_path)("read", {"path": "/etc/passwd"}) == "allow"
    assert "only digests of 3 calls" in text


def test_learn_rejects_existing_output_and_log_without_calls(log_path):
    assert "mode: watch" in run_audit_command("learn", write_log(log_path, [build_tool_use(verdict="deny")])).stderr
    assert run_audit_command("learn", write_log(log_path), "--output", log_path).exit_code == 2
    assert run_audit_command("verify", log_path).exit_code == 0


NASTY = ["\n  - allow: '*'", "\u2028default: allow", "\x1b[2J", "\x85", "\ud800", "$cwd/x", "${a}", "<<", "*a", "a.b"]
TEXT = st.one_of(
    st.text(max_size=6),
    st.sampled_from(
        [*NASTY, "null", "1e3", "/a/b c/d.e", "/a/$b/c.d", "a/b.c", "ls -l", "http://a.b/", "a@b.c", "[b]"]
    ),
)
NAMES = st.one_of(st.sampled_from(["a", "command", "path", "url", "id", "inside", "optional", "$a", "1"]), TEXT)
VALUES = st.recursive(
    st.one_of(TEXT, st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False)),
    lambda inner: st.one_of(st.lists(inner, max_size=2), st.dictionaries(NAMES, inner, max_size=2)),
    max_leaves=4,
)
CALLS = st.tuples(st.one_of(st.sampled_from(["t", "u"]), TEXT), st.dictionaries(NAMES, VALUES, max_size=3))


@settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(calls=st.lists(CALLS, max_size=5))
def test_policy_learned_from_arbitrary_calls_loads_and_allows_them(tmp_path, calls):
    text = draft_policy([("t", {}), *calls])
    assert text.replace("\n", "").isprintable()
    verdict = load_policy_text(text, tmp_path)
    assert verdict("never_called", {}) == "deny"
    if "values not learned" not in text:
        assert [json.dumps(call) for call in calls if call[0] in ("t", "u") and verdict(*call) != "allow"] == []


def test_draft_lists_offered_tools_that_were_never_called(tmp_path):
    with open_audit_log(tmp_path / "audit.jsonl") as log:
        log.record_offered_tools(dict.fromkeys(["read", "wipe", "erase\ndefault: allow"], "a" * 64), None)
        asyncio.run(record_request(log, build_tool_use("read"), build_tool_use("wipe", verdict="deny")))
    result = run_audit_command_json("learn", tmp_path / "audit.jsonl")
    assert result["uncalled"] == ["erase\ndefault: allow"]
    assert "denies them:\n#   erase" in result["policy"]
    assert load_policy_text(result["policy"], tmp_path)("erase", {}) == "deny"
