"""Selects the recorded calls to learn from, and groups them by tool and role set."""

import re
from collections import Counter
from dataclasses import dataclass, field

from callgate.audit.records import MAX_NAME_LENGTH, Record
from callgate.audit_tools.learn.argument import ArgumentBudget, ArgumentProfile, OpenSets
from callgate.audit_tools.learn.callers import Roles, RoleSets
from callgate.audit_tools.learn.identifiers import IdentifierFormat

MAX_TOOLS = 1000
MAX_GROUPS = 8  # Per tool. Callers with further role sets share one overflow group.
MAX_GROUP_MEMBERS = 50  # The maximum number of users or role sets stored per group.
TOOL_NAME = re.compile(rf"[\w.:/@+-]{{1,{MAX_NAME_LENGTH}}}")  # Excludes glob and list syntax.

UNANSWERED = "needed an approval that nobody was asked for"


@dataclass
class ToolUsage:
    """The usage of one tool by callers with the same roles. It becomes one rule."""

    call_count: int = 0
    """The number of calls that were learned from."""
    approved_count: int = 0
    """The number of those calls that required approval."""
    unapproved_count: int = 0
    """The number of calls that matched an `ask` rule in watch mode. They were never approved, so they are not allowed.
    """
    arguments: ArgumentProfile = field(default_factory=lambda: ArgumentProfile(""))
    role_sets: set[Roles] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    first_caller: dict[str, object] = field(default_factory=dict)
    """The first caller, in the format of a policy test's `as`."""


class UsageCollector:
    def __init__(self) -> None:
        self.tools: dict[str, dict[Roles | None, ToolUsage]] = {}
        self.role_sets = RoleSets()
        self.exclusion_counts: Counter[str] = Counter()
        """The number of excluded calls, by reason."""
        self._budget = ArgumentBudget()
        self._tool_names_by_type: dict[str, set[str]] = {"tool_offered": set(), "tool_use": set()}

    def list_uncalled_tools(self) -> list[str]:
        """Returns the tools that a request offered and no response called."""
        return sorted(
            self._tool_names_by_type["tool_offered"].difference(self._tool_names_by_type["tool_use"], self.tools)
        )

    def add_record(self, record: Record) -> None:
        if (names := self._tool_names_by_type.get(record["type"])) is not None and len(names) < MAX_TOOLS:
            names.add(record["tool_name"])
        if record["type"] != "tool_use" or "receipt" in record:
            return
        roles = frozenset(record.get("roles", ()))
        self.role_sets.add(roles)
        if exclusion_reason := self._get_exclusion_reason(record):
            self.exclusion_counts[exclusion_reason] += 1
            if exclusion_reason == UNANSWERED:
                self._get_usage(record, roles).unapproved_count += 1
            return
        usage = self._get_usage(record, roles)
        usage.call_count += 1
        usage.approved_count += _was_approved(record)
        if "input" in record:
            usage.arguments.observe_value(record["input"], self._budget)

    def collect_open_sets(self) -> OpenSets:
        """Returns the identifier formats by argument name. Those of the most frequently called tools come first."""
        open_sets: dict[str, list[IdentifierFormat]] = {}
        usages = [usage for groups in self.tools.values() for usage in groups.values()]
        for usage in sorted(usages, key=lambda usage: -usage.call_count):
            for name, identifier_format in usage.arguments.iter_open_sets():
                open_sets.setdefault(name, []).append(identifier_format)
        return open_sets

    def _get_usage(self, record: Record, roles: Roles) -> ToolUsage:
        groups = self.tools.setdefault(record["tool_name"], {})
        # Callers without roles get a separate group, since their rule applies to every caller.
        key = roles if not roles or roles in groups or len(groups) < MAX_GROUPS else None
        if key not in groups:
            groups[key] = ToolUsage(first_caller={"user": record.get("user"), "roles": sorted(roles)})
        usage = groups[key]
        if len(usage.role_sets) < MAX_GROUP_MEMBERS:
            usage.role_sets.add(roles)
        if "user" in record and len(usage.users) < MAX_GROUP_MEMBERS:
            usage.users.add(record["user"])
        return usage

    def _get_exclusion_reason(self, record: Record) -> str | None:
        # Watch mode releases denied calls. A call that only the default denied is still learned.
        by_rule = record["rules"] != ["default"]
        if not record["released"] or record["verdict"] == "incomplete":
            return "withheld"
        if (record["verdict"] == "deny" and by_rule) or record.get("watched", {}).get("verdict") == "deny":
            return "denied by a rule"
        if not TOOL_NAME.fullmatch(record["tool_name"]):
            return "had a name that no real tool has"
        if record["tool_name"] not in self.tools and len(self.tools) >= MAX_TOOLS:
            return f"came after the first {MAX_TOOLS} tools"
        return UNANSWERED if record["verdict"] == "ask" and by_rule and not _was_approved(record) else None


def _was_approved(record: Record) -> bool:
    """Returns whether a released call required and received approval."""
    return record["verdict"] == "ask" and ("approver" in record or record.get("approval") in ("approved", "remembered"))
