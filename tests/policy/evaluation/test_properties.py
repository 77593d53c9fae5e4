import json
import re
from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.calls import Message, ServerSideHistory, ToolCall, ToolResult
from callgate.policy.evaluation.truth import Truth
from callgate.policy.matching.tokens import Corpus
from callgate.policy.matching.tool_names import NameIndex
from tests.support.policy.harness import evaluate_call

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
pick = st.sampled_from
STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}

checks = pick([1, "word", {"at_most": 1}, {"not": 1}, {"comes_from": "user"}, {"equals": 1, "optional": True}])
conditions = st.dictionaries(pick(["x", "y", "x, y", "*", "**"]), checks, min_size=1, max_size=2)
tools = pick(["t", "t", "T", "*", "u"])
scope = {"if": conditions, "unless": conditions, "who": st.just({"role": "r"}), "after": pick(["untrusted", "u"])}
on_deny = {"on_deny": pick(["error", "notice", "retry"])}
withholding = st.one_of(st.fixed_dictionaries({key: tools}, optional=scope | on_deny) for key in ("ask", "deny"))
guard = {"allow": tools, "only_if": conditions, "otherwise": pick(["ask", "deny"])}
rule = (
    withholding | st.fixed_dictionaries({"allow": tools}, optional=scope) | st.fixed_dictionaries(guard, optional=scope)
)
defaults = pick(list(STRICTNESS))
situations = st.fixed_dictionaries(
    {
        "tool": pick(["t", "t", "n.t"]),
        "arguments": st.dictionaries(pick("xy"), pick([1, 2, "word", "Word", None, [1, 2]])),
        "user": pick([None, "kim"]),
        "roles": pick([[], ["r"]]),
        "history": st.lists(
            pick([Message("user", "word"), ToolResult(ToolCall("u", {}), ""), ServerSideHistory("x")]), max_size=2
        ),
    }
)


def evaluate_rules(default, rules, situation):
    return evaluate_call(json.dumps({"default": default, "rules": rules}), **situation)


@seeded
@given(defaults, st.lists(rule, min_size=2, max_size=5), situations, st.data())
def test_verdict_is_independent_of_rule_order(default, rules, situation, data):
    named = [rule | {"id": f"r{n}"} for n, rule in enumerate(rules)]
    one, other = (evaluate_rules(default, order, situation) for order in (named, data.draw(st.permutations(named))))
    assert (one.verdict, set(one.rules), one.on_deny) == (other.verdict, set(other.rules), other.on_deny)


@seeded
@given(defaults, st.lists(rule, max_size=4), withholding, situations)
def test_adding_a_deny_or_ask_rule_never_loosens_a_verdict(default, rules, added, situation):
    before, after = evaluate_rules(default, rules, situation), evaluate_rules(default, [*rules, added], situation)
    if before.rules == ("default",) and before.verdict == "deny" and "ask" in added:
        assert after.verdict != "allow"  # a rule that definitely applies overrides the default
    else:
        assert STRICTNESS[after.verdict] >= STRICTNESS[before.verdict]


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text("a/\\.:@[%\0é $'\n"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(pick(["x", "cmd"]), inner),
    max_leaves=6,
)


@seeded
@given(json_values)
def test_no_value_satisfies_a_check_and_its_opposite(value):
    for check in ({"inside": "/a"}, {"path": "**/a"}, {"public_host": True}, {"email_domain": "a.a"}, {"runs": "a"}):
        rules = [{"allow": "yes", "if": {"x": check}}, {"allow": "no", "if": {"x": {"not": check}}}]
        assert "deny" in [
            evaluate_call(json.dumps({"rules": rules}), tool, {"x": value}).verdict for tool in ("yes", "no")
        ]


@seeded
@given(st.lists(st.text("ab*?[]!", min_size=1, max_size=5), max_size=8), st.text("ab[]", max_size=4))
def test_name_index_matches_linear_glob_scan(patterns, name):
    found = NameIndex([pattern] for pattern in patterns).find_matches(name)
    assert found == tuple((n, Truth.YES) for n, pattern in enumerate(patterns) if fnmatchcase(name, pattern))


@seeded
@given(st.text("ab.@ ,", min_size=1, max_size=12), st.data())
def test_token_index_matches_linear_search(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    value = text[start : data.draw(st.integers(start + 1, len(text)))]
    inner = {n for token in re.finditer(r"\w+([.@]\w+)*", text) for n in range(token.start() + 1, token.end())}
    stands = any(text.startswith(value, n) and not {n, n + len(value)} & inner for n in range(len(text)))
    assert bool(Corpus([(0, text)]).find_value(value)) == (stands and bool(re.search(r"\w", value)))
