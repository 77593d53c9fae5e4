"""Determines who may see a recorded decision."""

import re
from typing import Any

from callgate.admin.proxy import RunningProxy
from callgate.approvals import Approver
from callgate.approvals.approvers import AccessTarget, resolve_approvers
from callgate.audit.records import Record
from callgate.calls import Identity, ToolCall
from callgate.policy.evaluation.rules import DEFAULT

ADMIN_ONLY = AccessTarget(())
READS_CALLER_CLAIMS = re.compile(r"(?<!\bapprover\.)\bclaims\b")
READS_ARGUMENTS = re.compile(r"\bargs\b")


def get_approvers(proxy: RunningProxy, record: Record) -> list[dict[str, Any]]:
    """Returns the approvers that the current policy gives to the rules of `record`."""
    rules = proxy.policies.get_policy(record.get("agent")).rules
    by_rules = [rule.approvers for rule in rules if rule.approvers and rule.id in record["rules"]]
    settings = proxy.config.approvals
    return resolve_approvers(by_rules, settings.approvers if settings else None)


def can_view_record(proxy: RunningProxy, viewer: Approver, record: Record) -> bool:
    if viewer.identity is None:
        return True
    if record["type"] == "suspension":
        return proxy.is_default_approver(viewer)
    return viewer.can_view(build_access_target(proxy, record))


def build_access_target(proxy: RunningProxy, record: Record) -> AccessTarget:
    """Returns the target of a stored `record`. It is `ADMIN_ONLY` unless the call needed an approval."""
    needed_approval = record["type"] == "question" or record.get("verdict") == "ask"
    if not (needed_approval and _has_current_rules(proxy, record)):
        return ADMIN_ONLY
    approvers = get_approvers(proxy, record)
    caller = None
    if "user" in record:
        caller = Identity(record["user"], tuple(record.get("roles", ())), actor=record.get("actor"))
    # The record lacks the caller's claims. With a missing input, an expression such as `!has(...)` would be true.
    conditions = " ".join(selector.get("if") or "" for selector in approvers)
    has_arguments = "input" in record and "masked" not in record
    if READS_CALLER_CLAIMS.search(conditions) or (READS_ARGUMENTS.search(conditions) and not has_arguments):
        return AccessTarget(approvers, caller)
    return AccessTarget(approvers, caller, ToolCall(record["tool_name"], record.get("input", {})))


def _has_current_rules(proxy: RunningProxy, record: Record) -> bool:
    """Returns whether the rule ids of `record` still denote rules with the approvers that they stood for."""
    if "agent" in record and record["agent"] not in proxy.config.agents:
        return False
    policy = proxy.policies.get_policy(record.get("agent"))
    rule_ids = {DEFAULT, *(rule.id for rule in policy.rules if rule.entry.id)}
    # A generated id is a line number, which a new comment shifts to another rule without changing the policy's hash.
    unnamed_rules = [
        rule
        for rule, _ in policy.find_rules(record["tool_name"])
        if not rule.entry.id and "ask" in (rule.verdict, rule.otherwise)
    ]
    if record["policy"] == policy.hash and all(rule.approvers == unnamed_rules[0].approvers for rule in unnamed_rules):
        rule_ids.update(rule.id for rule in unnamed_rules)
    return rule_ids.issuperset(record["rules"])
