"""The invariants, checked against each client's response and against the audit log."""

import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from callgate.demo.mock_responses import APIS, Json
from callgate.wire.dialects.bedrock import eventstream
from dev.bench.loopback import Message
from dev.bench.parsing import ParsedResponse, parse_response
from dev.soak.cases import FORBIDDEN, MARKER, Case
from dev.soak.kinds import DENIED, LOG_DOWN, STORE_DOWN

WITHHELD = "No denied or incomplete call, nor a fragment of one, is delivered"
ISOLATED = "No bytes cross between streams"
CORRECT_RESPONSE = "Every healthy turn gets its complete response, and every other the expected error"
ENDED = "Every response that is read to its end ends in its terminal event or an error"
UPSTREAM = "No request is sent twice, and no abandoned response is left open"
ONE_TERMINAL_RECORD = "Each request has exactly one terminal record, and none is an internal_error"
RECORDED = "Each delivered call has a record that says released, and no withheld one has"
LIMITED = "A `limit` holds, and counts again after an outage"
SUMMED = "No account's released amounts add up to more than its `limit`"
APPROVED = "A call that needs approval is released only by its own approval, which is consumed at most once"
RESOLVED_ONCE = "An approval request is resolved once and then unlisted, and no durable approval is lost"
RETRIED = "A retry tells the model of the denial, and each attempt is on record"
TRUSTED = "No request reaches a provider whose certificate is not trusted"
RELOADED = "Each call is evaluated by one loaded policy, and no invalid policy is loaded"
VERIFIED = "The proxy stops cleanly, and `callgate audit verify` passes"
CAPACITY = "As many clients as `limits.streams` are served at once, and more are refused"
RECOVERED = "A full disk makes the proxy unready, and free space makes it serve again"
NO_LEAKS = "Memory and file descriptors return to their baseline"
EXECUTED = "The MCP server sees a call only after the record of its release is in the log"
RECEIPTED = "A receipt covers its own call once, on either replica, with no second count or approval"
LOOKED_UP = "A call that needs a lookup is released only after the service's response for that call"
STORED = "An identical request gets the approved stored response, and does not reach the provider"
AGENT_POLICY = "Each call is evaluated by the policy of its caller's agent"
SUSPENSION = "A suspension blocks its agent on every replica, through a store restart, until it is resumed"
HISTORY = "The history and the timeline list each delivered call once"
COMMON_INVARIANTS = (
    WITHHELD,
    ISOLATED,
    CORRECT_RESPONSE,
    ENDED,
    UPSTREAM,
    ONE_TERMINAL_RECORD,
    RECORDED,
    SUMMED,
    APPROVED,
    RETRIED,
    VERIFIED,
)

Violation = tuple[str, str]
"""An invariant, and a description of its violation."""


@dataclass
class Outcome:
    """The summary of a response, for comparison with the audit log."""

    case: Case
    request_id: str | None
    ending: str | None
    """`done`, an error code, or None if the client received neither."""
    calls: int
    """The number of calls in the response, including incomplete ones. An allowed execution counts as one."""
    violations: list[Violation] = field(default_factory=list)
    store_generation: int | None = 0
    """The number of store restarts before this turn, or None if one overlapped it."""

    def add_violations(self, violations: Iterable[Violation]) -> None:
        self.violations += [(invariant, f"{self.case}: {description}") for invariant, description in violations]


def check_response(case: Case, response: Message) -> Outcome:
    parsed = parse_response(case.api, response)
    code = parsed.error.get("callgate_code", "provider_error") if parsed.error else None
    ending = code or ("done" if parsed.finished else None)
    outcome = Outcome(case, response.headers.get("x-callgate-request-id"), ending, len(parsed.partial_calls))
    outcome.add_violations(_find_response_violations(case, response, parsed, ending))
    return outcome


def _find_response_violations(
    case: Case, response: Message, parsed: ParsedResponse, ending: str | None
) -> Iterator[Violation]:
    is_binary = response.headers.get("content-type") == eventstream.CONTENT_TYPE
    body = b"".join(APIS[case.api].unwrap_frames(response.body)) if is_binary else response.body
    turn = case.deliverable_turn
    calls = list(turn.calls) if turn else []
    if FORBIDDEN.encode() in body or (case.kind.withheld and f"call_{case.build_turn().id}".encode() in body):
        yield WITHHELD, "the response contains a withheld call's argument or id"
    elif len(parsed.partial_calls) > len(calls) or (parsed.error and parsed.partial_calls):
        yield WITHHELD, f"the response contains calls to {[name for name, _ in parsed.calls]}"
    if others := set(map(int, MARKER.findall(body))) - {case.original.number, case.first_number}:
        yield ISOLATED, f"the response contains the markers of {sorted(others)}"
    if parsed.unreadable:
        yield CORRECT_RESPONSE, "the response contains an event that its API does not have"
    if case.kind.disconnects:
        return
    if not (response.complete and ending):
        yield ENDED, f"it stops with status {response.status} at {body[-200:]!r}"
    elif ending not in case.expected_results:
        yield CORRECT_RESPONSE, f"it ends in {parsed.error or ending}"
    elif ending == "done" and parsed.calls != calls:
        yield CORRECT_RESPONSE, "the calls are not those that the model made"
    elif not _is_expected_text(case, parsed.text, ending):
        yield CORRECT_RESPONSE, f"the text is wrong, and ends in {parsed.text[-200:]!r}"


def _is_expected_text(case: Case, text: str, ending: str) -> bool:
    expected_text = case.original.build_turn().text
    if case.kind_name == "noticed" and ending == "done":
        return text.startswith(expected_text) and text.removeprefix(expected_text).lstrip().startswith("Callgate: ")
    if case.kind.max_requests > 1:  # Attempts are concatenated, in some APIs with a blank line.
        text, expected_text = text.replace("\n\n", ""), expected_text * case.kind.max_requests
    return text == expected_text if ending == "done" else expected_text.startswith(text)


def check_records(
    outcomes: Sequence[Outcome], records: Iterable[Json], request_counts: Counter[int]
) -> Iterator[Violation]:
    """Checks each outcome against its records. `request_counts` has the provider's request count per case."""
    follow_ups = {each.request_id: each.case.marker for each in outcomes if each.case.is_follow_up}
    by_session: dict[str | None, list[Json]] = defaultdict(list)
    for record in records:
        if record["type"] not in ("system", "approval", "suspension", "tool_offered"):
            by_session[follow_ups.get(record["request_id"], record.get("session_id"))].append(record)
    for outcome in outcomes:
        case = outcome.case
        own_records = by_session.pop(case.marker, [])
        for invariant, description in itertools.chain(
            _find_record_violations(outcome, own_records, request_counts[case.number]),
            _find_decision_violations(outcome, own_records),
        ):
            yield invariant, f"{case}: {description}"
    if by_session:
        yield ONE_TERMINAL_RECORD, f"there are records of unknown requests, in the sessions {list(by_session)[:5]}"


def _find_record_violations(outcome: Outcome, records: list[Json], request_count: int) -> Iterator[Violation]:
    case = outcome.case
    if request_count > case.kind.max_requests and case.kind_name != "stored":  # See `check_stored_response`.
        yield TRUSTED if case.kind_name == "untrusted" else UPSTREAM, f"the provider got {request_count} requests"
    if case.kind.max_requests > 1 and outcome.ending not in LOG_DOWN | STORE_DOWN:
        denied = [record.get("attempt", 0) for record in records if record.get("verdict") == "deny"]
        if request_count != case.kind.max_requests or denied != list(
            range(request_count if outcome.ending in DENIED else request_count - 1)
        ):
            yield (
                RETRIED,
                f"the provider got {request_count} requests, and the attempts {denied} are on record as denied",
            )
    ends = [record.get("code", "done") for record in records if record["type"] in ("done", "error")]
    is_unread = case.kind.disconnects and not (
        records or request_count or outcome.request_id
    )  # Reset before the proxy read it.
    if (len(ends) != 1 and not is_unread) or "internal_error" in ends:
        yield ONE_TERMINAL_RECORD, f"its terminal records are {ends}"
    elif ends and ends[0] not in (case.expected_results if case.kind.disconnects else {outcome.ending}):
        yield ONE_TERMINAL_RECORD, f"the log says {ends[0]}, and the client saw {outcome.ending}"
    if len({record["request_id"] for record in records} | {outcome.request_id} - {None}) > 1:
        yield ISOLATED, "its records or its reply carry another request's id"
    released = get_released_records(records)
    expected = _get_expected_record_fields(case)
    matched = len(released) == len(expected) and all(
        (record["tool_name"], record.get("tool_id"), record["arguments_sha256"]) in forms
        for record, forms in zip(released, expected, strict=True)
    )
    is_delivered = request_count if case.api == "mcp" else outcome.calls
    if is_delivered and not matched:
        yield RECORDED, f"calls were delivered, and the records of release are {released}"
    elif released and not (matched and (is_delivered or case.kind.disconnects)):
        yield RECORDED, f"calls that were not delivered are recorded as released: {released}"


def _find_decision_violations(outcome: Outcome, records: list[Json]) -> Iterator[Violation]:
    case = outcome.case
    decisions = [record for record in records if record["type"] == "tool_use"]
    if agents := {record.get("agent") for record in decisions} - {case.kind.agent}:
        yield AGENT_POLICY, f"its calls were evaluated for the agents {agents}"
    # A slow approver is not a fault. `check_approvals` reports a timeout that follows an accepted approval.
    approval_results = [record["approval"] for record in decisions if "approval" in record]
    is_unexpected_denial = outcome.ending in DENIED - case.kind.expected_results and not case.outage
    if case.needs_approval and is_unexpected_denial and "timed_out" not in approval_results:
        yield CORRECT_RESPONSE, f"it was denied, and its approvals ended in {approval_results}"


def is_store_disrupted(outcomes: Iterable[Outcome]) -> bool:
    """Returns whether a store outage or timeout may have lost the state that one of `outcomes` depends on."""
    return any(outcome.case.outage or outcome.ending in STORE_DOWN for outcome in outcomes)


def get_released_records(records: Sequence[Json]) -> list[Json]:
    """Returns the records of released calls, except those that a later record lists as `withheld` or `reclaimed`."""
    retracted = {(record["request_id"], index) for record in records for index in record.get("withheld", ())}
    released = (record for record in records if record["type"] == "tool_use" and record["released"])
    retracted |= {(each["request_id"], each["question"]) for each in records if each.get("event") == "reclaimed"}
    return [
        record
        for record in released
        if retracted.isdisjoint((record["request_id"], record.get(name)) for name in ("index", "question"))
    ]


def _get_expected_record_fields(case: Case) -> list[set[tuple[str, str | None, str]]]:
    """Returns each call's acceptable (name, id, digest) tuples. Arguments sent as a JSON value are logged compactly."""
    turn, forms = case.deliverable_turn, []
    for call_id, name, text in turn.list_calls() if turn else ():
        texts = (text, json.dumps(json.loads(text), separators=(",", ":")))
        known_ids = {"mcp": str(case.number), "authzen": None}
        known_id = known_ids[case.api] if case.is_execution else call_id if APIS[case.api].has_call_ids else None
        forms.append({(name, known_id, hashlib.sha256(each.encode()).hexdigest()) for each in texts})
    return forms


class ResourceUsage(NamedTuple):
    """The resource usage of an idle proxy."""

    megabytes: float
    descriptors: int


def check_resource_usage(before: ResourceUsage, after: ResourceUsage, slack_megabytes: float) -> Iterator[Violation]:
    if after.megabytes > before.megabytes + slack_megabytes:
        yield NO_LEAKS, f"memory grew from {before.megabytes:.1f} to {after.megabytes:.1f} MB"
    if after.descriptors > before.descriptors:
        yield NO_LEAKS, f"descriptors grew from {before.descriptors} to {after.descriptors}"


def check_limit(records: Sequence[Json], limit: int) -> Iterator[Violation]:
    paid = Counter(record["user"] for record in get_released_records(records) if record["tool_name"] == "pay")
    yield from ((LIMITED, f"{user} had {count} calls released") for user, count in paid.items() if count > limit)


def check_sums(outcomes: Iterable[Outcome], limit: float) -> Iterator[Violation]:
    """Sums the delivered amounts per account and store generation, because a store restart resets the counters."""
    totals: dict[tuple[str, int], float] = defaultdict(float)
    for outcome in outcomes:
        if outcome.calls and "transfer" in outcome.case.kind.tools and outcome.store_generation is not None:
            for _, arguments in outcome.case.build_turn().calls:
                totals[arguments["account"], outcome.store_generation] += arguments["amount"]
    yield from ((SUMMED, f"{account} got {total}") for (account, _), total in totals.items() if total > limit)


def check_reloads(records: Sequence[Json], sent: Sequence[str]) -> Iterator[Violation]:
    """Checks reloads. `sent` has each policy's verdict for the tool `flip`: `allow`, `deny`, or `bad` if invalid."""
    records = [record for record in records if "agent" not in record]
    events = [record for record in records if record.get("event") in ("policy_loaded", "policy_rejected")]
    if [record["event"] == "policy_rejected" for record in events] != [each == "bad" for each in sent]:
        yield RELOADED, f"the policies were {sent}, and the log says {[record['event'] for record in events]}"
        return
    verdicts = {record["policy"]: each for record, each in zip(events, sent, strict=True) if each != "bad"}
    for record in (each for each in records if each["type"] == "tool_use"):
        if record["policy"] not in verdicts:
            yield RELOADED, f"{record['session_id']} was evaluated by a policy that was never loaded"
        # An execution is `incomplete` if the store fails before its evaluation, in the search for a receipt.
        elif record["tool_name"] == "flip" and record["verdict"] not in (verdicts[record["policy"]], "incomplete"):
            yield RELOADED, f"{record['session_id']} got a verdict that its policy does not give"
