"""Checks against the evaluator that a change which `diff` accepts releases no call more easily."""

import itertools
import json
import random

from callgate.calls import Identity, ToolCall, ToolResult
from callgate.policy import VERDICTS, Context, evaluate_policy, is_selected_identity, load_policy
from callgate.policy.evaluation.truth import NO, YES
from callgate.policy_tools.diff import compare_policies
from callgate.policy_tools.implication import is_scope_within
from callgate.policy_tools.normal_form import normalize_rules
from callgate.policy_tools.scope_index import ScopeIndex

CASE_COUNT = 400
PATTERNS = ["a", "b", "ab", "a*", "*", "db.a", "db.*"]
TOOL_NAMES = ["a", "b", "ab", "A", "db.a", "ab.b", "c"]
VALUES = [None, 1, 5, 9, True, "x", "X", "y", [], [[]], [1, 9], "/p/f", "/q", "C:/p", "s.a.example", "rm x", "$X y"]
ENTRIES = {
    "one_of": [1, 5, "x", "y", True],
    "inside": ["/p", "/q", "C:/q", "**/f"],
    "path": ["/p/*", "C:/q", "**/q"],
    "host": ["a.example", "*.a.example", "x"],
    "matches": ["x", "y", ".*f"],
    "mentions": ["rm", "y", "rm x"],
}
CALLERS = [None, *(Identity("ann", roles) for roles in [(), ("r",), ("s",), ("R",), ("r", "s")])]
HISTORIES = [[], *([ToolCall(name, {}), ToolResult(ToolCall(name, {}), "")] for name in "ab")]


def choose_subset(rng, items):
    return rng.sample(items, rng.randint(1, 2))


def generate_checks(rng):
    key = rng.choice([*ENTRIES, "one_of", "at_most", "at_least", "not", "surely", "any_of"])
    if key in ENTRIES:
        return {key: choose_subset(rng, ENTRIES[key])}
    if key == "any_of":
        return {key: [generate_checks(rng), generate_checks(rng)]}
    return {key: generate_checks(rng) if key in ("not", "surely") else rng.choice([2, 6])}


def generate_condition(rng):
    if rng.random() < 0.1:
        return [rng.choice(["args.v > 2", "args.v == 'x'"])]
    return [{rng.choice(["v", "v", "v.*"]): generate_checks(rng) | rng.choice([{}, {}, {"optional": True}])}]


def generate_selector(rng):
    selector = {"role": choose_subset(rng, ["r", "s", "*"])}
    return rng.choice([selector, selector, {"not": selector}])


GENERATORS = {
    "verdict": lambda rng: rng.choice(["allow", *VERDICTS]),
    "tools": lambda rng: choose_subset(rng, PATTERNS),
    "if": generate_condition,
    "unless": generate_condition,
    "only_if": generate_condition,
    "who": generate_selector,
    "approvers": generate_selector,
    "after": lambda rng: choose_subset(rng, ["a", "b", "untrusted"]),
    "limit": lambda rng: {"at_most": rng.choice([2, 6]), "per": "day", "sum": "args.v"},
    "otherwise": lambda rng: "ask",
    "remember": lambda rng: False,
    "mode": lambda rng: "watch",
}


def generate_rule(rng):
    return {
        key: generate(rng) for key, generate in GENERATORS.items() if key in ("verdict", "tools") or rng.random() < 0.25
    }


def mutate_setting(rng, value, key=""):
    """Returns `value` with one bound changed, or one list entry added or removed."""
    if isinstance(value, dict):
        name = rng.choice([*value])
        return value | {name: mutate_setting(rng, value[name], name)}
    if entries := (ENTRIES | {"tools": PATTERNS, "role": ["r", "s"], "after": ["a", "b"]}).get(key):
        return rng.choice([value[1:] or value, [*value, rng.choice(entries)]])
    if isinstance(value, list):
        return [mutate_setting(rng, value[0]), *value[1:]]
    return 8 - value if type(value) is int else value


def mutate_policy(rng, default, rules):
    index = rng.randrange(len(rules))
    rule, others = dict(rules[index]), rules[:index] + rules[index + 1 :]
    key = rng.choice([*GENERATORS])
    match rng.randrange(9):
        case 0:
            return default, others
        case 1:
            return default, [*rules, generate_rule(rng)]
        case 2:
            return rng.choice(VERDICTS), [*others, mutate_setting(rng, rule)]
        case 3:
            rule[key] = GENERATORS[key](rng)
        case 4:
            rule = {name: value for name, value in rule.items() if name in ("verdict", "tools") or rng.random() < 0.6}
        case _:
            rule = mutate_setting(rng, mutate_setting(rng, rule))
    return default, [*others, rule]


def render_rule(rule):
    """Returns `rule` in the policy's syntax, without the keys that would have no effect."""
    rule = dict(rule)
    verdict = rule.pop("verdict")
    rule[verdict] = rule.pop("tools")
    if verdict != "allow":
        rule.pop("only_if", None)
        if "limit" in rule:
            rule["over_limit"] = rule.pop("limit")
    if not rule.keys() & {"only_if", "limit"}:
        rule.pop("otherwise", None)
    can_ask = "ask" in (verdict, rule.get("otherwise"))
    return {key: value for key, value in rule.items() if can_ask or key not in ("approvers", "remember")}


def load_generated_policy(directory, default, rules):
    (directory / "policy.yaml").write_text(json.dumps({"default": default, "rules": [*map(render_rule, rules)]}))
    return load_policy("policy.yaml", cwd=directory)


def list_approvers(decision):
    """Returns who may approve. Without a rule's `approvers` it is the config's, who could be anyone else."""
    if not decision.approvers:
        return {"config"}
    return {
        index
        for index, caller in enumerate(CALLERS)
        if caller and all(is_selected_identity(caller, who) for who in decision.approvers)
    }


def is_looser(new, old):
    if new.verdict == old.verdict == "ask":
        return new.is_grantable > old.is_grantable or not list_approvers(new) <= list_approvers(old)
    return VERDICTS.index(new.verdict) < VERDICTS.index(old.verdict)


def test_change_without_loosening_effect_releases_no_call_more_easily(tmp_path):
    tightening_count = 0
    for seed in range(CASE_COUNT):
        rng = random.Random(seed)
        old_data = rng.choice(VERDICTS), [generate_rule(rng) for _ in range(rng.randint(1, 3))]
        new_data = mutate_policy(rng, *old_data)
        policies = [load_generated_policy(tmp_path, *data) for data in (old_data, new_data)]
        for old, new in (policies, policies[::-1]):
            if {change.effect for change in compare_policies(old, new)} & {"loosens", "tightens"} != {"tightens"}:
                continue
            tightening_count += 1
            for name, value in itertools.product(TOOL_NAMES, VALUES):
                call = ToolCall(name, {"v": value})
                context = Context(rng.choice(CALLERS), rng.choice(HISTORIES).copy)
                decisions = (evaluate_policy(policy, call, context) for policy in (new, old))
                assert not is_looser(*decisions), (seed, old_data, new_data, old is policies[0], call, context.identity)
    assert tightening_count > CASE_COUNT / 3


def test_scope_index_finds_every_wider_rule(tmp_path):
    rng = random.Random(0)
    entries = [generate_rule(rng) for _ in range(150)]
    entries += [
        {"verdict": "deny", "tools": tools, "if": {"v": values}} for tools in ([], ["[ab]"]) for values in ([], [1])
    ]
    rules = normalize_rules(load_generated_policy(tmp_path, "deny", entries))
    index = ScopeIndex(rules)
    for narrow in rules:
        expected = {wide for wide in rules for result in (YES, NO) if is_scope_within(narrow, wide, result)}
        assert expected <= set(index.find_wider_rules(narrow))


def test_scope_index_omits_rules_for_other_tools_users_and_values(tmp_path):
    entries = [
        {"verdict": "deny", "tools": "*", **scope}
        for name in "xyz"
        for scope in ({"tools": f"{name}_*"}, {"who": {"user": name}}, {"if": {"v": name}}, {"if": f"args.{name}"})
    ]
    rules = normalize_rules(load_generated_policy(tmp_path, "deny", entries))
    assert [ScopeIndex(rules).find_wider_rules(each) for each in rules] == [[each] for each in rules]
