"""Builds the tables of `/api/overview`. Their keys are external names."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from callgate.admin.overview.activity import OFFER_INTERVAL_MS, RETENTION_MS, AgentActivity, Bucket, Period
from callgate.audit.outcomes import GRANTED_OUTCOMES
from callgate.audit.reading.counts import OTHERS
from callgate.policy import Policy
from callgate.policy.evaluation.truth import YES

MAX_CALLED_TOOLS = 500
RELEASED_OUTCOMES = ("allowed", *GRANTED_OUTCOMES, "watched")


def build_report(activity: AgentActivity, policy: Policy, period: Period, now_ms: int) -> dict[str, Any]:
    buckets = activity.get_buckets(period, now_ms)
    since_ms = min(buckets)
    return {
        "since": since_ms,
        "bucket_ms": period.bucket_ms,
        "buckets": [{"since": start_ms, "outcomes": _count_outcomes(bucket)} for start_ms, bucket in buckets.items()],
        "rules": _list_rules(buckets.values()),
        "tools": _list_tools(buckets.values(), activity, policy, since_ms, now_ms),
    }


def _count_outcomes(bucket: Bucket) -> dict[str, int]:
    return +Counter({outcome: sum(row["calls"] for row in counts.tools.values()) for outcome, counts in bucket.items()})


def _list_rules(buckets: Collection[Bucket]) -> list[dict[str, Any]]:
    """Returns the rules that denied a call, or would have withheld a released one if enforced. Most calls first."""
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for bucket in buckets:
        for outcome, counts in bucket.items():
            if outcome == "denied":
                for rule, row in counts.rules.items():
                    totals[rule]["denied"] += row["calls"]
            elif outcome in RELEASED_OUTCOMES:
                # An `ask` in `counts.rules` was enforced, unless the outcome is `watched`.
                for rule, row in (*counts.watched.items(), *(counts.rules.items() if outcome == "watched" else ())):
                    totals[rule].update(would_deny=row["deny"], would_ask=row["ask"])
    return [
        {"rule": rule, "denied": row["denied"], "would_deny": row["would_deny"], "would_ask": row["would_ask"]}
        for rule, row in sorted(totals.items(), key=lambda item: (-item[1].total(), item[0]))
        if row.total()
    ]


def _list_tools(
    buckets: Collection[Bucket], activity: AgentActivity, policy: Policy, since_ms: int, now_ms: int
) -> list[dict[str, Any]]:
    """Returns the offered tools and the MAX_CALLED_TOOLS most called ones. Most calls first."""
    calls: Counter[str] = Counter()
    calls_by_outcome: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for bucket in buckets:
        for outcome, counts in bucket.items():
            for name, row in counts.tools.items():
                calls[name] += row["calls"]
                calls_by_outcome[outcome][name] += row["calls"]
    offered = {
        name: tool for name, tool in activity.offered_tools.items() if tool.offered_at >= since_ms - OFFER_INTERVAL_MS
    }
    names = offered.keys() | dict(calls.most_common(MAX_CALLED_TOOLS))
    return [
        {
            "tool": name,
            "calls": calls[name],
            "denied": calls_by_outcome["denied"][name],
            "watched": calls_by_outcome["watched"][name],
            "offered": name in offered,
            "changed": name in offered and offered[name].other_offered_at >= now_ms - RETENTION_MS,
            "has_rule": name == OTHERS or _has_rule(policy, name),
        }
        for name in sorted(names, key=lambda name: (-calls[name], name))
    ]


def _has_rule(policy: Policy, name: str) -> bool:
    """Returns whether a rule is about the tool `name`. A conditional `deny` or `ask` of every tool does not count."""
    return any(
        name_match is YES
        if rule.verdict == "allow"
        else rule.tools != ("*",) or not (rule.applicability_clauses or rule.limit)
        for rule, name_match in policy.find_rules(name)
    )
