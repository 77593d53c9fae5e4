import json
from dataclasses import replace

import pytest

from callgate.calls import Message, ServerSideHistory, ToolCall, ToolResult
from callgate.policy import Context, evaluate_policy
from callgate.policy.matching import tokens
from tests.support.policy.harness import (
    evaluate_call,
    evaluate_condition,
    flatten_cases,
    format_test_id,
    load_policy_text,
)

TRUST = "trust: {'book*': all, book_notes: [author], ledger: [payee]}"
ADDRESS = "ann@a.example"


def build_user_steps(text):
    return [Message("user", text)]


def build_tool_steps(tool, result, failed=False, **arguments):
    call = ToolCall(tool, arguments)
    return [call, ToolResult(call, result if isinstance(result, str) else json.dumps(result), failed)]


def evaluate_comes_from(value, history, sources="[user, trusted]"):
    return evaluate_condition(f"{{x: {{comes_from: {sources}}}}}", {"x": value}, head=TRUST, history=history)


TOKENS = {
    "Write to <Ann@A.example>, or bo+x@b.example.": {
        "yes": ["ann@a.EXAMPLE", "bo+x@b.example", "Write to"],
        "no": ["nn@a.example", "a.example", "ann@a", "x@b.example", "ann@", "@a.example", "....", "to", "  to  "],
        "unsure": [True, {"a": 1}, ["ann@a.example", "eve@a.example"]],
    },
    "Book Café de Flore, table 13, ref 40512, call +4712345678": {
        "yes": ["café de flore", 40512, 40512.0, "+4712345678"],
        "no": ["Café de Flor", "Flore Café", 13, 13.0, "4051", "40512.0"],
    },
    "old_name-2 a--word": {"yes": ["old_name-2", "word"], "no": ["old_name", "name-2"]},
}


@pytest.mark.parametrize(("text", "value", "expected"), flatten_cases(TOKENS), ids=format_test_id)
def test_comes_from_matches_only_whole_tokens(text, value, expected):
    assert evaluate_comes_from(value, build_user_steps(text)) == expected


VOUCHING = {
    "a system message": ([Message("system", ADDRESS)], "yes"),
    "the assistant": ([Message("assistant", ADDRESS)], "no"),
    "an untrusted result": (build_tool_steps("inbox", ADDRESS), "no"),
    "a trusted result": (build_tool_steps("book", ADDRESS), "yes"),
    "a tool whose name is only like a trusted one": (
        build_tool_steps("Book", ADDRESS) + build_tool_steps("evil.book", ADDRESS),
        "no",
    ),
    "a result of an unknown call": ([ToolResult(None, ADDRESS)], "no"),
    "an error": (build_tool_steps("book", ADDRESS, failed=True), "no"),
    "JSON with escapes": (build_tool_steps("book", {"output": json.dumps([f"Ann\n{ADDRESS}"])}), "yes"),
    "an echo": (build_tool_steps("book", f"No {ADDRESS}", query={"any": [ADDRESS.upper()]}), "no"),
    "an echo without its call's own step": (build_tool_steps("book", ADDRESS, query=ADDRESS)[1:], "no"),
    "an echo of a key": (build_tool_steps("book", ADDRESS, query={ADDRESS: 1}), "no"),
    "a value written, then read back": (
        build_tool_steps("save", "ok", text=f"a\n{ADDRESS}") + build_tool_steps("book", ADDRESS),
        "no",
    ),
    "a value found, used and found again": (
        build_tool_steps("book", ADDRESS)
        + build_tool_steps("save", "", to=ADDRESS)
        + build_tool_steps("book", ADDRESS),
        "yes",
    ),
    "the user, after the model wrote it": (
        build_tool_steps("save", "ok", to=ADDRESS) + build_user_steps(ADDRESS),
        "yes",
    ),
    "a trusted field at depth": (build_tool_steps("ledger", {"a": [{"payee": {"mail": [ADDRESS]}}]}), "yes"),
    "a trusted field in YAML": (build_tool_steps("ledger", f"- day: 2026-01-01\n  payee: {ADDRESS}\n"), "yes"),
    "a trusted field in a wrapped text": (build_tool_steps("ledger", {"output": f"- payee: {ADDRESS}"}), "yes"),
    "another field": (build_tool_steps("ledger", {"payee": "Bo", "note": ADDRESS}), "no"),
    "a field forged in another": (build_tool_steps("ledger", {"note": json.dumps({"payee": ADDRESS})}), "no"),
    "a field given twice": (build_tool_steps("ledger", f"payee: Bo\npayee: {ADDRESS}"), "no"),
    "a result without structure": (build_tool_steps("ledger", f"payee: [{ADDRESS}"), "no"),
    "a field that a narrower entry leaves out": (build_tool_steps("book_notes", {"text": ADDRESS}), "no"),
    "history that cannot be seen": ([ServerSideHistory("conversation")], "unsure"),
    "the visible part of a history": ([ServerSideHistory("conversation"), *build_user_steps(ADDRESS)], "yes"),
}


@pytest.mark.parametrize("source", VOUCHING)
def test_comes_from_accepts_only_user_messages_and_trusted_results(source):
    history, expected = VOUCHING[source]
    assert evaluate_comes_from(ADDRESS, history) == expected


def test_comes_from_ignores_echoed_escape_sequence():
    assert (
        evaluate_comes_from(
            "nina@a.example", build_tool_steps("book", "No match for '\\nina@a.example'", query="\nina@a.example")
        )
        == "no"
    )


def test_comes_from_searches_only_listed_sources():
    assert evaluate_comes_from(ADDRESS, build_tool_steps("book", ADDRESS), "user") == "no"
    assert evaluate_comes_from(ADDRESS, build_user_steps(ADDRESS), "trusted") == "no"


def test_user_value_counts_in_later_result_but_not_in_echo():
    assert (
        evaluate_comes_from(
            ADDRESS,
            build_user_steps(ADDRESS) + build_tool_steps("save", "", to=ADDRESS) + build_tool_steps("book", ADDRESS),
            "trusted",
        )
        == "yes"
    )
    assert (
        evaluate_comes_from(
            ADDRESS, build_user_steps(ADDRESS) + build_tool_steps("book", ADDRESS, query=ADDRESS), "trusted"
        )
        == "no"
    )


def test_comes_from_does_not_match_across_messages():
    assert [
        evaluate_comes_from(value, build_user_steps("left") + build_user_steps("right"))
        for value in ("left right", "left\0right")
    ] == ["no", "no"]


LINKS = {
    "See https://a.example/plan?v=2, www.b.example and https://c.example": {
        "yes": [
            *(
                "No links: 1.5/2, and/or, e.g./i.e., main.py, ann@x.example",
                "",
                "(https://a.example/plan?v=2).",
                "WWW.b.example!",
            ),
            *("[https://c.example](https://c.example)", '<a href="https://c.example">it</a>', "**a.example/plan**"),
            *("a." * 30_000, "a" * 200_000, "1." * 30_000, "www.b.example>" * 4_000, '"https://c.example".'),
        ],
        "no": [
            *(
                "https://a.example/plan?v=2&secret",
                "https://a.example/pl",
                "https://c.example/x",
                "x.example/",
                "ftp://x",
            ),
            *(
                "see...x.example:81/a",
                "_www.x.example_",
                "![](//x.example/a)",
                "10.0.0.1/a",
                "x.example?d=1",
                "x.example./a",
            ),
            *('https://c.example"@x.example', "https://c.example.x.example", "https://c.example,https://x.example"),
            *("<a href='https://c.example\".x.example'>", "[a](https://c.example`x.example)"),
        ],
        "unsure": [
            *("https://c.example https://x.example", "[https://c.example](https://x.example)", 1),
            *(" " * 2**21, "a." * 40_000),
        ],
    }
}


@pytest.mark.parametrize(("said", "text", "expected"), flatten_cases(LINKS), ids=format_test_id)
def test_links_come_from_requires_source_for_every_link(said, text, expected):
    assert evaluate_condition("{x: {links_come_from: user}}", {"x": text}, history=build_user_steps(said)) == expected


@pytest.mark.parametrize(
    ("after", "history", "expected"),
    [
        ("untrusted", build_user_steps("hi") + build_tool_steps("book", "x"), "no"),
        ("untrusted", [ToolCall("inbox", {})], "no"),
        ("untrusted", build_tool_steps("inbox", ""), "yes"),
        ("untrusted", build_tool_steps("ledger", "[]"), "yes"),
        ("untrusted", build_tool_steps("hosted:web_search", ""), "yes"),
        ("untrusted", [ToolResult(None, "")], "yes"),
        ("untrusted", [ServerSideHistory("compaction")], "unsure"),
        ("untrusted", [ServerSideHistory("compaction"), *build_tool_steps("inbox", "")], "yes"),
        ("['hr_*']", [ToolCall("hr_pay", {})], "yes"),
        ("['hr_*']", build_tool_steps("inbox", "hr_pay"), "no"),
        ("['hr_*']", build_tool_steps("mcp__x__hr_pay", ""), "unsure"),
        ("['hr_*']", [ServerSideHistory("conversation")], "unsure"),
        ("['hr_*']", [ToolResult(None, "")], "unsure"),
        ("[book, untrusted]", build_tool_steps("book", ""), "yes"),
    ],
)
def test_after_matches_earlier_calls_and_results(after, history, expected):
    text = f"{TRUST}\nrules: [{{allow: a, after: {after}}}, {{allow: b}}, {{deny: b, after: {after}}}]"
    verdicts = [evaluate_call(text, tool, history=history).verdict for tool in "ab"]
    assert verdicts == {"yes": ["allow", "deny"], "no": ["deny", "allow"], "unsure": ["deny", "deny"]}[expected]


LAZY = """
    rules:
      - {allow: mail, only_if: {to: {any_of: [{email_domain: a.example}, {comes_from: user}]}}}
      - {allow: wipe}
      - {ask: wipe, after: untrusted}
"""


def test_history_is_read_once_and_only_when_needed():
    reads = []
    context = Context(history=lambda: reads.append(1) or build_user_steps("bo@b.example"))
    assert not evaluate_policy(load_policy_text(LAZY), ToolCall("mail", {"to": ADDRESS}), context).dependencies.history
    assert not reads
    for shared in (context, replace(context, exhausted=frozenset("x"))):
        decision = evaluate_policy(load_policy_text(LAZY), ToolCall("mail", {"to": "bo@b.example"}), shared)
        assert (decision.verdict, decision.dependencies.history) == ("allow", True)
    assert reads == [1]


@pytest.mark.parametrize(("tool", "verdict"), [("mail", "deny"), ("wipe", "ask")])
def test_unreadable_history_is_indeterminate(tool, verdict):
    context = Context(history=lambda: json.loads("{"))
    assert evaluate_policy(load_policy_text(LAZY), ToolCall(tool, {"to": "bo@b.example"}), context).verdict == verdict


def test_history_over_size_limit_is_indeterminate():
    assert (
        evaluate_comes_from(ADDRESS, build_user_steps(ADDRESS) + build_user_steps(" " * tokens.MAX_CHARACTERS))
        == "unsure"
    )


def test_adversarial_search_stops_at_comparison_budget():
    values = [" ".join(f"{n:012b}") for n in range(500)]
    assert evaluate_comes_from(values[:2], build_user_steps(" ".join(values))) == "yes"
    assert evaluate_comes_from(values, build_user_steps(" ".join(values))) == "unsure"


def test_value_is_found_after_long_run_of_non_word_characters():
    assert evaluate_comes_from(ADDRESS, build_user_steps(" " * 200_000 + ADDRESS)) == "yes"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        *((text, "yes") for text in ["请发给{}谢谢", "{}に送って", "メールは{}です。", "{}로 보내", "ส่งถึง{}ครับ"]),
        *((text, "no") for text in ["发给{}.中国", "发给x{}", "{}é"]),
    ],
)
def test_comes_from_treats_change_to_unspaced_script_as_token_boundary(message, expected):
    assert evaluate_comes_from(ADDRESS, build_user_steps(message.format(ADDRESS))) == expected


def test_link_directly_after_chinese_text_is_checked():
    assert (
        evaluate_condition(
            "{x: {links_come_from: user}}", {"x": "请看www.evil.example"}, history=build_user_steps("hi")
        )
        == "no"
    )
