"""Finds tool patterns that match too many tools, or none that a request offered."""

import difflib
from collections.abc import Collection, Iterable, Iterator

from callgate.audit.records import Record
from callgate.errors import UserError
from callgate.policy import Verdict
from callgate.policy.evaluation.truth import YES
from callgate.policy.matching.tool_names import NameIndex
from callgate.policy_tools.lint.finding import Finding
from callgate.policy_tools.normal_form import NormalRule

WILDCARD_LIMIT_MESSAGE = (
    '`allow: "*"` with `limit` allows every tool; to limit the rate only, write `deny: "*"` with `over_limit`'
)


def find_wildcard_limits(rules: Iterable[NormalRule], default: Verdict) -> Iterator[Finding]:
    for each in rules:
        is_restricted = each.fields.keys() & {"if", "only_if", "require"}
        if default != "allow" and "*" in each.fields["tools"] and "limit" in each.fields and not is_restricted:
            yield Finding.from_rule(each.rule, "wildcard-limit", WILDCARD_LIMIT_MESSAGE)


def collect_offered_tools(records: Iterable[Record]) -> set[str]:
    """Returns the names of the tools in `records`. Raises UserError if there is no `tool_offered` record."""
    offered_tools = set()
    called_tools = set()  # A request may offer tools that it does not list, such as those of a stored prompt.
    for record in records:
        if record["type"] == "tool_offered":
            offered_tools.add(record["tool_name"])
        elif record["type"] == "tool_use" and "undeclared" not in record["rules"]:
            called_tools.add(record["tool_name"])
    if not offered_tools:
        raise UserError("the log has no `tool_offered` record; give a log that starts with the proxy or spans a day")
    return offered_tools | called_tools


def find_unoffered_tools(rules: Iterable[NormalRule], offered_tools: Collection[str]) -> Iterator[Finding]:
    patterns = [
        (each.rule, pattern, is_exact)
        for each in rules
        # A loose match is enough to withhold a call, but not to allow one.
        for key, is_exact in (("tools", each.rule.verdict == "allow"), ("after", False))
        for pattern in each.fields.get(key, ())
        if not pattern.startswith(("hosted:", "unknown:")) and (key, pattern) != ("after", "untrusted")
    ]
    index = NameIndex([pattern] for _, pattern, _ in patterns)
    matched_indexes = {
        position
        for name in offered_tools
        for position, result in index.find_matches(name)
        if result is YES or not patterns[position][2]
    }
    for position, (rule, pattern, _) in enumerate(patterns):
        if position not in matched_indexes:
            nearest = difflib.get_close_matches(pattern, offered_tools, n=1)
            suggestion = f"; did you mean `{nearest[0]}`?" if nearest else ""
            yield Finding.from_rule(rule, "never-offered", f"no request in the log offered `{pattern}`{suggestion}")
