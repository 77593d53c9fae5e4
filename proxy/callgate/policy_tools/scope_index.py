"""An index that finds the rules whose scope could contain that of another, without comparing every pair."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from callgate.policy.matching.tool_names import NameIndex
from callgate.policy_tools.implication import LIST_CHECKS, list_checks
from callgate.policy_tools.normal_form import NormalRule, to_canonical_json

type Term = tuple[str, ...]

ANY_SCOPE: Term = ()


class ScopeIndex:
    def __init__(self, rules: Sequence[NormalRule]) -> None:
        self._rules = rules
        self._names = NameIndex(each.fields["tools"] for each in rules)
        groups_by_rule = [list(_iter_term_groups(each)) for each in rules]
        counts = Counter(term for groups in groups_by_rule for group in groups for term in group)
        self._indexes_by_term: defaultdict[Term, set[int]] = defaultdict(set)
        for index, groups in enumerate(groups_by_rule):
            for term in min(groups, key=lambda group: sum(counts[term] for term in group), default=[ANY_SCOPE]):
                self._indexes_by_term[term].add(index)

    def find_wider_rules(self, narrow: NormalRule) -> list[NormalRule]:
        """Returns, in order, a superset of the rules for which `is_scope_within(narrow, rule, …)` holds."""
        groups = [[ANY_SCOPE], *_iter_term_groups(narrow)]
        if all(groups):
            indexes = set[int]().union(*(self._indexes_by_term.get(term, ()) for group in groups for term in group))
        else:  # An empty list is within every list.
            indexes = set(range(len(self._rules)))
        tools = narrow.fields["tools"]
        if tools and "[" not in tools[0]:  # Any other glob matches its own text.
            indexes &= dict(self._names.find_matches(tools[0])).keys()
        return [self._rules[index] for index in sorted(indexes)]


def _iter_term_groups(rule: NormalRule) -> Iterator[list[Term]]:
    """Yields the terms of each list and expression in the scope of `rule`. A narrower rule has a term of each group."""
    for selector in rule.fields.get("who", ()):
        for key in ("user", "role"):
            if key in selector and "*" not in selector[key]:
                yield [(key, name) for name in selector[key]]
    for text, checks in rule.list_conjuncts("if"):
        if checks is None:
            yield [(text,)]
        for key, setting in list_checks(checks or {}):
            if key in LIST_CHECKS:
                yield [(text, key, to_canonical_json(entry)) for entry in setting]
