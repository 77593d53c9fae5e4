"""Renders a learned policy as YAML. Text from the log is always quoted or escaped, including in comments."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from callgate.audit_tools.learn.argument import OpenSets, Proposal
from callgate.audit_tools.learn.generalization import WORKDIR
from callgate.audit_tools.learn.usage import ToolUsage, UsageCollector
from callgate.text import escape_unprintable

BARE = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z_/](?:[\w./@+ -]*[\w./])?", re.ASCII)
UNOBSERVED_VALUE = "/never/observed"

HEADER = """\
# Learned from {calls} in an audit log. Review it before enforcing it: it allows whatever
# the agents did, mistakes and attacks included. Arguments that no rule names are not checked,
# and the deny rules of the old policy are not carried over."""
DIGESTS = """\
# The log has only digests of {calls}, which show nothing but the tool's name.
# To learn from their arguments, record with `audit: {{content: arguments}}`."""


class DraftRule(NamedTuple):
    tool: str
    usage: ToolUsage
    who: dict[str, list[str]]
    proposals: list[Proposal]


def render_policy(study: UsageCollector) -> str:
    open_sets = study.collect_open_sets()
    by_tool = [_build_rules(tool, study, open_sets) for tool in sorted(study.tools)]
    rules = [rule for each in by_tool for rule in each]
    other_tool = "any_other_tool"
    while other_tool in study.tools:
        other_tool += "_"
    tests = [*(test for each in by_tool for test in _generate_tests(each)), {"call": other_tool, "expect": "deny"}]

    lines = [HEADER.format(calls=_format_call_count(sum(rule.usage.call_count for rule in rules)))]
    if digests := sum(rule.usage.call_count - rule.usage.arguments.occurrence_count for rule in rules):
        lines.append(DIGESTS.format(calls=_format_call_count(digests)))
    lines += [
        f"# Left out: {_format_call_count(count)} ({reason})." for reason, count in study.exclusion_counts.items()
    ]
    if uncalled_tools := study.list_uncalled_tools():
        lines.append("# Offered and never called, so this policy denies them:")
        lines += [f"#   {escape_unprintable(tool)}" for tool in uncalled_tools]
    lines += ["version: 1", "default: deny"]
    if any(_is_relative(proposal.checks) for rule in rules for proposal in rule.proposals):
        lines.append(
            "workdir: $cwd  # Some paths were relative. Start Callgate where the tools run, or name the place."
        )
    lines += ["", "rules:", "\n\n".join("\n".join(_render_rule(rule)) for rule in rules)]
    lines += ["", "tests:", *(f"  - {_render_flow_yaml(test)}" for test in tests)]
    return "\n".join(lines) + "\n"


def _build_rules(tool: str, study: UsageCollector, open_sets: OpenSets) -> list[DraftRule]:
    """Returns the rules for `tool`. An `ask` rule overrides any `allow` rule, so one is generated only if no call was
    learned.
    """
    usages = list(study.tools[tool].values())
    rules = []
    for usage in [usage for usage in usages if usage.call_count] or usages:
        proposals = list(usage.arguments.propose_checks(open_sets)) if usage.arguments.occurrence_count else []
        rules.append(DraftRule(tool, usage, study.role_sets.build_who_clause(usage.role_sets, usage.users), proposals))
    return rules


def _render_rule(rule: DraftRule) -> Iterator[str]:
    usage = rule.usage
    if not usage.call_count:
        call_count = _format_call_count(usage.unapproved_count)
        yield f"  - ask: {_render_flow_yaml(rule.tool)}  # {call_count}, all of which needed approval"
    elif usage.approved_count:
        approved = f"{usage.approved_count:,} approved by a person. This rule asks nobody."
        yield f"  - allow: {_render_flow_yaml(rule.tool)}  # {_format_call_count(usage.call_count)}, {approved}"
    else:
        yield f"  - allow: {_render_flow_yaml(rule.tool)}  # {_format_call_count(usage.call_count)}"
    if rule.who:
        remark = "  # Keep the role that matters, and drop `user`." if "user" in rule.who else ""
        yield f"    who: {_render_flow_yaml(rule.who)}{remark}"
    if any(proposal.checks for proposal in rule.proposals):
        # `only_if` would make the rule for `read` also restrict `Read` and `files.read`.
        yield "    if:"
    unchecked: dict[str, list[str]] = {}
    for key, checks, remark, _ in rule.proposals:
        if checks:
            yield f"      {_quote_scalar('.'.join(key))}: {_render_flow_yaml(checks)}" + (
                f"  # {remark}" if remark else ""
            )
        else:
            unchecked.setdefault(remark, []).append(escape_unprintable(".".join(key)))
    for remark, names in unchecked.items():
        yield f"    # Not checked: {', '.join(names)} ({remark})"


def _generate_tests(rules: list[DraftRule]) -> Iterator[dict[str, Any]]:
    """Yields test cases for each rule: a call with observed values, and variants with another caller or value."""
    for rule in rules:
        checked = [proposal for proposal in rule.proposals if proposal.checks]
        if not all(proposal.example is not None or "optional" in (proposal.checks or ()) for proposal in checked):
            continue
        examples = {proposal.key: proposal.example for proposal in checked if proposal.example is not None}
        test: dict[str, Any] = {"call": rule.tool}
        if checked:
            test["with"] = _build_nested_arguments(examples)
        if rule.who:
            test["as"] = rule.usage.first_caller
        yield test | {"expect": "allow" if rule.usage.call_count else "ask"}
        if all(each.who for each in rules):
            yield test | {"as": {"user": "someone-with-no-role"}, "expect": "deny"}
        # If the tool has several rules, another rule might allow the changed value.
        if checked and len(rules) == 1 and (outside := _pick_rejected_value(checked[0])) is not None:
            yield test | {"with": _build_nested_arguments(examples | {checked[0].key: outside}), "expect": "deny"}


def _pick_rejected_value(proposal: Proposal) -> Any:
    if proposal.checks and "at_most" in proposal.checks:
        return math.floor(proposal.checks["at_most"]) + 1
    return None if re.search(r"/never\b", repr(proposal.checks)) else UNOBSERVED_VALUE


def _build_nested_arguments(values: dict[tuple[str, ...], Any]) -> Any:
    if () in values:
        return values[()]
    names = dict.fromkeys(key[0] for key in values)
    members = {
        name: _build_nested_arguments({key[1:]: value for key, value in values.items() if key[0] == name})
        for name in names
    }
    return [members["*"]] if "*" in members else members


def _is_relative(checks: dict[str, Any] | None) -> bool:
    options = checks.get("any_of", [checks]) if checks else []
    return any(directory.startswith(WORKDIR) for option in options for directory in option.get("inside", ()))


def _render_flow_yaml(value: Any, key: str = "") -> str:
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{_quote_scalar(name)}: {_render_flow_yaml(item, name)}" for name, item in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(_render_flow_yaml(item, key) for item in value) + "]"
    if isinstance(value, str):
        text = re.sub(r"\$(?=[A-Za-z_{])", "$$", value)  # A single $ would be read as a variable.
        return _quote_scalar(text.replace(WORKDIR, "$cwd", 1) if key == "inside" else text)
    # YAML parses 1e-07 as a string.
    return str(value).lower() if isinstance(value, bool) else re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))


def _quote_scalar(text: str) -> str:
    if BARE.fullmatch(text):
        return text
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else ascii(char)[1:-1] for char in escaped) + '"'


def _format_call_count(count: int) -> str:
    return "1 call" if count == 1 else f"{count:,} calls"
