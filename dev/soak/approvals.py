"""Checks the approval invariants against the responses that the simulated approver submitted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from callgate.demo.mock_responses import Json
from dev.soak.approver import SubmittedApproval
from dev.soak.checks import APPROVED, RESOLVED_ONCE, Outcome, Violation, get_released_records, is_store_disrupted
from dev.soak.kinds import APPROVAL_TOOLS


def check_approvals(records: Sequence[Json], approvals: Mapping[str, SubmittedApproval]) -> Iterator[Violation]:
    """Checks released calls against approvals. `check_records` has matched each delivered call to a record."""
    granted_sessions = {approval.grant_session for approval in approvals.values() if approval.grant_session}
    release_counts: Counter[str] = Counter()
    for record in get_released_records(records):
        if record["tool_name"] not in APPROVAL_TOOLS or "receipt" in record:  # See `check_receipts`.
            continue
        session = record["session_id"]
        approval = approvals.get(record.get("question", ""))
        if record.get("approval") == "remembered":
            if session not in granted_sessions:
                yield APPROVED, f"{session} used a grant that was not issued for it"
        elif approval and approval.arguments_sha256 == record["arguments_sha256"]:
            release_counts[record["question"]] += 1
        else:
            yield APPROVED, f"{session} had a call released without an approval"
    yield from (
        (APPROVED, f"approval {each} released {count} calls") for each, count in release_counts.items() if count > 1
    )
    for record in records:
        approval = approvals.get(record.get("question", ""))
        if approval and approval.accepted_count and record.get("approval") == "timed_out":
            yield RESOLVED_ONCE, f"approval {record['question']} was accepted, and its call timed out"


def check_approval_consumed(follow_ups: Sequence[Outcome]) -> Iterator[Violation]:
    """Checks that one of `follow_ups` consumed the approval of a durable request."""
    endings = [outcome.ending for outcome in follow_ups]
    if "done" not in endings and not is_store_disrupted(follow_ups):
        yield RESOLVED_ONCE, f"{follow_ups[0].case}: the approval released no call, and the turns ended in {endings}"
