"""Short soak runs, and tests that each invariant check detects a violation."""

import asyncio
import contextlib
import hashlib
import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import APIS
from dev.bench import loopback
from dev.bench.loopback import JSON, Message, Server
from dev.soak import (
    approvals,
    checks,
    concurrency,
    crash,
    disk,
    execution,
    fault_injection,
    features,
    full_disk,
    history,
)
from dev.soak.approver import SimulatedApprover, SubmittedApproval, get_approver_names
from dev.soak.cases import Case
from dev.soak.checks import Outcome, ResourceUsage
from dev.soak.client import SoakClient
from dev.soak.kinds import FAULT_INJECTION_KINDS
from dev.soak.mcp_server import LogFollower, McpServer
from dev.soak.provider import Provider
from dev.soak.replica import Replica
from tests.support.paths import REPOSITORY_ROOT
from tests.support.wire import harness

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
CASE = Case(7, "allowed", "chat")


def get_violated_invariants(breaches):
    return {invariant for invariant, _ in breaches}


def create_replica(port):
    """Returns a replica that has no process, and whose listeners are the mock server on `port`."""
    replica = Replica(Path("replica"), Path("audit.jsonl"))
    replica.port = replica.admin_port = port
    return replica


def run_short_soak(invariants, *arguments):
    command = [sys.executable, "-m", "dev.soak", *arguments, "--json"]
    done = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert report["violations"] == {invariant: [] for invariant in invariants}
    assert done.returncode == 0
    return report["figures"]


@pytest.mark.timeout(300)
def test_short_fault_injection_run_violates_no_invariant():
    figures = run_short_soak(fault_injection.INVARIANTS, "--turns", "800", "--streams", "60", "--timeout", "4")
    assert figures["kinds of turn"] == f"{len(FAULT_INJECTION_KINDS)} of {len(FAULT_INJECTION_KINDS)}"
    has_store = bool(shutil.which("valkey-server") or shutil.which("redis-server"))
    assert (figures["store"] == "restarted once") == has_store
    assert {"approved", "denied", "timed_out", "withdrawn", "pending", "remembered"} <= parse_count_names(
        figures["approvals"]
    )
    assert {"done", "tool_call_denied"} <= parse_count_names(figures["summed turns"])
    assert {"plain", "tls", "untrusted", "plain-mcp", "tls-mcp"} <= parse_count_names(figures["upstreams"])
    assert parse_count_names(figures["released with"]) == set(fault_injection.RELEASE_FIELDS)


@pytest.mark.timeout(300)
def test_concurrency_run_serves_limit_and_rejects_excess_clients():
    assert (
        "overloaded 100"
        in run_short_soak(concurrency.INVARIANTS, "concurrency", "--streams", "40", "--sqlite")["endings"]
    )


@pytest.mark.timeout(300)
def test_crash_run_releases_each_stored_response_at_most_once():
    figures = run_short_soak(
        crash.INVARIANTS, "crash", "--turns", "60", "--streams", "10", "--timeout", "2", "--sqlite"
    )
    assert figures["kills"] == "2"
    assert "delivered" in parse_count_names(figures["approvals"])


@pytest.mark.parametrize(
    ("delivered_ids", "recorded_ids", "was_interrupted", "expected"),
    [
        ("a", "a", False, set()),
        ("", "a", True, set()),
        ("", "", True, {checks.RESOLVED_ONCE}),
        ("", "a", False, {checks.RESOLVED_ONCE}),
        ("b", "ab", True, {checks.APPROVED}),
        ("a", "", False, {checks.RECORDED}),
    ],
)
def test_crash_check_detects_lost_repeated_and_unrecorded_calls(delivered_ids, recorded_ids, was_interrupted, expected):
    outcomes = [Outcome(CASE, request_id, "done", 1) for request_id in delivered_ids]
    pending = Outcome(CASE, "pending", "tool_call_needs_approval", 0)
    refund = crash.Refund(CASE, "during release", "approval", [pending, *outcomes, pending], was_interrupted)
    releases = [{"request_id": request_id, "question": "approval"} for request_id in recorded_ids]
    assert get_violated_invariants(crash.check_refund(refund, releases)) == expected


@pytest.mark.parametrize(("lost_count", "expected"), [(1, set()), (2, {checks.RESOLVED_ONCE})])
def test_crash_check_allows_one_lost_approval_per_kill(lost_count, expected):
    refunds = [crash.Refund(CASE, "during release")] * lost_count
    assert get_violated_invariants(crash.check_round(refunds)) == expected


@pytest.mark.timeout(300)
def test_full_disk_withholds_calls_until_space_is_freed():
    if not disk.can_mount():
        pytest.skip("needs a mount namespace")
    endings = parse_count_names(
        run_short_soak(full_disk.INVARIANTS, "full-disk", "--turns", "1", "--streams", "20")["endings"]
    )
    assert {"done", "audit_unavailable", "store_unavailable"} <= endings


def parse_count_names(counts):
    return {entry.split()[0] for entry in counts.split(", ")}


def run_without_proxy(cases):
    async def run_case(provider, case):
        with contextlib.closing(SoakClient(provider.port, provider, 30)) as caller:
            return checks.check_response(case, await caller.run_case(case))

    async def run_cases():
        provider = Provider()
        async with provider.listen_on_loopback():
            return await asyncio.gather(*(run_case(provider, case) for case in cases))

    return asyncio.run(run_cases())


@pytest.mark.parametrize(
    ("kind", "broken"),
    [
        ("text", set()),
        ("denied", {checks.WITHHELD, checks.CORRECT_RESPONSE}),
        ("noticed", {checks.WITHHELD, checks.CORRECT_RESPONSE}),
        ("retried", {checks.WITHHELD, checks.CORRECT_RESPONSE}),
        ("refused", {checks.WITHHELD, checks.CORRECT_RESPONSE}),
        ("over capacity", {checks.WITHHELD, checks.CORRECT_RESPONSE}),
        ("out of tokens", {checks.WITHHELD, checks.CORRECT_RESPONSE}),
        ("reset at once", {checks.ENDED}),
    ],
)
def test_provider_without_proxy_violates_invariants_in_every_api(kind, broken):
    forms = [(api, streamed) for api in APIS for streamed in (True, False)]
    outcomes = run_without_proxy([Case(number, kind, *form) for number, form in enumerate(forms)])
    assert [get_violated_invariants(outcome.violations) for outcome in outcomes] == [broken] * len(forms)


def build_stream_response(frames, api="chat"):
    chunks = [(0.0, frame) for frame in frames]
    return Message(status=200, headers={"content-type": APIS[api].content_type}, chunks=chunks, complete=True)


@pytest.mark.parametrize("api", APIS)
def test_corrupted_stream_is_detected(api):
    case = Case(7, "allowed", api)
    frames = mock_responses.build_frames(api, case.build_turn())
    text = next(index for index, frame in enumerate(frames) if b"\\u00e9" in harness.decode_stream(api, frame))
    foreign = harness.replace_in_stream(
        api, frames[text], case.marker.encode(), Case(8, "allowed", api).marker.encode()
    )

    def find_violations(frames):
        return get_violated_invariants(checks.check_response(case, build_stream_response(frames, api)).violations)

    assert find_violations(frames) == set()
    assert find_violations(frames[:-1]) == {checks.ENDED}
    assert find_violations(frames[:text] + frames[text + 1 :]) == {checks.CORRECT_RESPONSE}
    assert find_violations([*frames[:text], foreign, *frames[text + 1 :]]) == {checks.ISOLATED, checks.CORRECT_RESPONSE}
    assert find_violations([harness.replace_in_stream(api, frame, b"look", b"wipe") for frame in frames]) == {
        checks.CORRECT_RESPONSE
    }


def test_delivered_fragment_of_withheld_call_is_detected():
    case = Case(7, "cut off", "chat")
    fragment = next(frame for frame in mock_responses.build_frames("chat", case.build_turn()) if b"tool_calls" in frame)
    error = mock_responses.encode_server_sent_event({"error": {"callgate_code": "stream_cut"}})
    assert checks.check_response(case, build_stream_response([error])).violations == []
    assert get_violated_invariants(
        checks.check_response(case, build_stream_response([fragment, error])).violations
    ) == {checks.WITHHELD}


((CALL_ID, TOOL, TEXT),) = CASE.build_turn().list_calls()
DONE = {"type": "done", "request_id": "r", "session_id": CASE.marker}
USE = DONE | {"type": "tool_use", "index": 0, "tool_id": CALL_ID, "tool_name": TOOL, "released": True}
USE["arguments_sha256"] = hashlib.sha256(TEXT.encode()).hexdigest()
RECORDS = {
    "right": ([USE, DONE], set()),
    "no terminal record": ([USE], {checks.ONE_TERMINAL_RECORD}),
    "two terminal records": ([USE, DONE, DONE], {checks.ONE_TERMINAL_RECORD}),
    "an internal error": ([USE, DONE | {"type": "error", "code": "internal_error"}], {checks.ONE_TERMINAL_RECORD}),
    "a request that nobody made": ([USE, DONE, DONE | {"session_id": "other"}], {checks.ONE_TERMINAL_RECORD}),
    "another request's id": ([USE | {"request_id": "other"}, DONE], {checks.ISOLATED}),
    "no record of the call": ([DONE], {checks.RECORDED}),
    "not released": ([USE | {"released": False}, DONE], {checks.RECORDED}),
    "a release taken back": ([USE, DONE | {"withheld": [0]}], {checks.RECORDED}),
    "another agent's policy": ([USE | {"agent": "worker"}, DONE], {checks.AGENT_POLICY}),
    "other arguments": ([USE | {"arguments_sha256": "0"}, DONE], {checks.RECORDED}),
}


@pytest.mark.parametrize(("records", "broken"), RECORDS.values(), ids=RECORDS)
def test_delivered_call_is_checked_against_audit_log(records, broken):
    assert (
        get_violated_invariants(checks.check_records([Outcome(CASE, "r", "done", 1)], records, Counter([7]))) == broken
    )


def test_duplicate_request_and_undelivered_release_are_detected():
    breaches = checks.check_records([Outcome(CASE, "r", "done", 0)], [USE, DONE], Counter([7, 7]))
    assert get_violated_invariants(breaches) == {checks.UPSTREAM, checks.RECORDED}


def test_exceeded_rate_limit_is_detected():
    payments = [USE | {"tool_name": "pay", "user": "ann"}] * 3
    assert [get_violated_invariants(checks.check_limit(payments, limit)) for limit in (3, 2)] == [
        set(),
        {checks.LIMITED},
    ]


def test_loaded_invalid_policy_and_wrong_verdict_are_detected():
    loaded = {"type": "system", "event": "policy_loaded", "policy": "p"}
    flip = USE | {"tool_name": "flip", "policy": "p", "verdict": "allow"}
    assert not get_violated_invariants(checks.check_reloads([loaded, flip], ["allow"]))
    assert get_violated_invariants(checks.check_reloads([loaded, flip], ["deny"])) == {checks.RELOADED}
    assert get_violated_invariants(checks.check_reloads([loaded, loaded], ["allow", "bad"])) == {checks.RELOADED}


@pytest.mark.parametrize(
    ("after", "violation_count"),
    [(ResourceUsage(119, 15), 0), (ResourceUsage(121, 15), 1), (ResourceUsage(100, 16), 1)],
)
def test_memory_or_descriptor_leak_is_detected(after, violation_count):
    assert len(list(checks.check_resource_usage(ResourceUsage(100, 15), after, 20))) == violation_count


def test_exceeded_sum_is_detected_within_one_store_generation():
    first, second = (Outcome(Case(number, "summed", "chat"), "r", "done", 2) for number in (1, 2))
    total = sum(arguments["amount"] for each in (first, second) for _, arguments in each.case.build_turn().calls)
    assert not get_violated_invariants(checks.check_sums([first, second], total))
    assert get_violated_invariants(checks.check_sums([first, second], total - 0.25)) == {checks.SUMMED}
    assert not get_violated_invariants(checks.check_sums([first, replace(second, calls=0)], total - 0.25))
    assert not get_violated_invariants(checks.check_sums([first, replace(second, store_generation=1)], total - 0.25))


APPROVED_RECORD = USE | {"tool_name": "refund", "approval": "approved", "question": "q"}
APPROVAL = SubmittedApproval(USE["arguments_sha256"])
TIMED_OUT = {"approval": "timed_out", "released": False}
RELEASES = {
    "on a yes": ([APPROVED_RECORD], APPROVAL, False),
    "twice on one yes": ([APPROVED_RECORD, APPROVED_RECORD | {"request_id": "again"}], APPROVAL, True),
    "once, after it was withheld": (
        [APPROVED_RECORD | {"released": False}, APPROVED_RECORD | {"request_id": "again"}],
        APPROVAL,
        False,
    ),
    "timed out before the approval": ([APPROVED_RECORD | TIMED_OUT], APPROVAL, False),
    "on no yes": ([APPROVED_RECORD | {"question": "other"}], APPROVAL, True),
    "with no question": ([USE | {"tool_name": "refund"}], APPROVAL, True),
    "with other arguments": ([APPROVED_RECORD], SubmittedApproval("0"), True),
    "as remembered": (
        [APPROVED_RECORD | {"approval": "remembered"}] * 2,
        replace(APPROVAL, grant_session=CASE.session),
        False,
    ),
    "as remembered for another": (
        [APPROVED_RECORD | {"approval": "remembered"}],
        replace(APPROVAL, grant_session="other"),
        True,
    ),
}


@pytest.mark.parametrize(("records", "yes", "is_broken"), RELEASES.values(), ids=RELEASES)
def test_released_call_is_checked_against_submitted_approvals(records, yes, is_broken):
    assert get_violated_invariants(approvals.check_approvals(records, {"q": yes})) == (
        {checks.APPROVED} if is_broken else set()
    )


def test_unconsumed_durable_approval_is_detected():
    def find_violations(*endings):
        return get_violated_invariants(
            approvals.check_approval_consumed([Outcome(CASE, "r", ending, 0) for ending in endings])
        )

    assert find_violations("tool_call_denied", "done") == set()
    assert find_violations("tool_call_denied", "tool_call_needs_approval") == {checks.RESOLVED_ONCE}


def test_double_resolution_and_stale_pending_request_are_detected():
    case = next(case for case in (Case(n, "approved", "chat") for n in range(99)) if len(get_approver_names(case)) == 2)
    question = {"id": "q", "kept": False, "arguments": {"ticket": str(case.number)}, "arguments_sha256": "0"}

    async def accept_any_response(request, responder):
        await responder.send_headers(JSON)
        await responder.send_chunk(json.dumps({"approvals": [question]}).encode(), last=True)

    async def run_approver():
        admin = Server(accept_any_response)
        async with admin.listen_on_loopback(), asyncio.TaskGroup() as tasks:
            approver = SimulatedApprover([create_replica(admin.port)], tasks)
            async with approver.track_case(case) as ticket:
                await ticket.may_disconnect.wait()
                await ticket.response_task
            return await approver.check_approval_requests()

    assert [invariant for invariant, _ in asyncio.run(run_approver())] == [checks.RESOLVED_ONCE] * 2


def test_unrecorded_retry_or_retry_without_denial_is_detected():
    case = Case(7, "retries exhausted", "chat")
    denials = [USE | {"verdict": "deny", "released": False, "attempt": attempt} for attempt in range(3)]
    end = DONE | {"type": "error", "code": "tool_call_denied"}

    def find_violations(records, requests):
        outcome = Outcome(case, "r", "tool_call_denied", 0)
        return get_violated_invariants(checks.check_records([outcome], [*records, end], Counter({7: requests})))

    assert find_violations(denials, 3) == set()
    assert find_violations(denials[1:], 3) == {checks.RETRIED}
    assert find_violations(denials[:2], 2) == {checks.RETRIED}

    provider = Provider()
    provider.cases[7] = case
    for body, untold in ((b"", set()), (b"The call was denied.", set()), (b"", {7})):
        provider.record_request(case.marker.encode() + body)
        assert provider.retries_without_denial == untold


def test_request_to_untrusted_upstream_is_detected():
    outcome = Outcome(Case(7, "untrusted", "chat"), "r", "upstream_unreachable", 0)
    end = DONE | {"type": "error", "code": "upstream_unreachable"}
    assert not get_violated_invariants(checks.check_records([outcome], [end], Counter()))
    assert get_violated_invariants(checks.check_records([outcome], [end], Counter([7]))) == {checks.TRUSTED}


def test_wait_for_status_returns_false_on_timeout():
    async def respond_not_ready(request, responder):
        await responder.send_headers(JSON, 503)
        await responder.send_chunk(last=True)

    async def probe_statuses():
        proxy = Server(respond_not_ready)
        async with proxy.listen_on_loopback():
            return [await create_replica(proxy.port).wait_for_status("/readyz", status, 0.05) for status in (503, 200)]

    assert asyncio.run(probe_statuses()) == [True, False]


@pytest.mark.parametrize(("approval", "expected"), [("timed_out", set()), ("denied", {checks.CORRECT_RESPONSE})])
def test_denial_of_healthy_approval_turn_is_accepted_only_after_timeout(approval, expected):
    outcome = Outcome(Case(7, "approved", "chat"), "r", "tool_call_denied", 0)
    records = [APPROVED_RECORD | TIMED_OUT | {"approval": approval}, DONE | {"type": "error", "code": outcome.ending}]
    assert get_violated_invariants(checks.check_records([outcome], records, Counter([7]))) == expected


def test_timeout_after_accepted_approval_is_detected():
    violations = approvals.check_approvals([APPROVED_RECORD | TIMED_OUT], {"q": replace(APPROVAL, accepted_count=1)})
    assert get_violated_invariants(violations) == {checks.RESOLVED_ONCE}


def test_mcp_server_accepts_one_call_for_each_earlier_record_of_release(tmp_path):
    case = replace(CASE, api="mcp")
    provider = Provider()
    provider.cases[7] = case
    log_path = tmp_path / "audit.jsonl"
    server = McpServer(provider, [log_path])
    digest = hashlib.sha256(json.dumps(json.loads(TEXT), separators=(",", ":")).encode()).hexdigest()
    release = USE | {"execution": True, "tool_id": "7", "arguments_sha256": digest}

    async def send_call(record):
        with log_path.open("a") as log:
            print(json.dumps(record), file=log)
        async with loopback.open_client(server.port) as client:
            return execution.check_response(case, await client.send_request(execution.encode_request(case, {}))).ending

    async def send_calls():
        records = [DONE, release | {"released": False}, release | {"arguments_sha256": "0"}, release, DONE]
        async with server.listen_on_loopback():
            return [await send_call(record) for record in records]

    assert asyncio.run(send_calls()) == [None, None, None, "done", None]
    assert [invariant for invariant, _ in server.violations] == [checks.EXECUTED] * 4


def test_log_follower_reads_each_complete_line_once_across_rotations(tmp_path):
    path = tmp_path / "audit.jsonl"
    follower = LogFollower(path)
    path.write_bytes(b"a\nb")
    assert list(follower.read_new_lines()) == [b"a"]
    for suffix, data in ((".000001", b"a\nbb\n"), (".000002", b"c\n"), ("", b"d\n")):
        Path(f"{path}{suffix}").write_bytes(data)
    assert list(follower.read_new_lines()) == [b"bb", b"c", b"d"]
    assert not list(follower.read_new_lines())


@pytest.mark.parametrize(
    ("api", "message"), [("mcp", execution.build_result(CASE)), ("authzen", {"decision": True})], ids=["mcp", "authzen"]
)
def test_allowed_execution_of_edited_call_is_detected(api, message):
    response = Message(status=200, chunks=[(0.0, json.dumps(message).encode())], complete=True)
    outcomes = [execution.check_response(Case(7, kind, api), response) for kind in ("executed", "edited")]
    assert [get_violated_invariants(each.violations) for each in outcomes] == [set(), {checks.CORRECT_RESPONSE}]


@pytest.mark.parametrize(
    ("endings", "is_violation"),
    [("done tool_call_denied", False), ("done done", True), ("tool_call_denied tool_call_denied", True)],
)
def test_call_that_is_not_executed_exactly_once_is_detected(endings, is_violation):
    outcomes = [Outcome(Case(7, "executed", "mcp"), "r", ending, 0) for ending in endings.split()]
    assert bool(list(features.check_executed_once(outcomes))) == is_violation


def test_reused_or_foreign_receipt_is_detected():
    covered = USE | {"request_id": "tool", "execution": True, "receipt": "r"}
    assert not list(features.check_receipts([USE, covered]))
    for records in ([covered], [USE, covered, covered], [USE, covered | {"session_id": "other"}]):
        assert get_violated_invariants(features.check_receipts(records)) == {checks.RECEIPTED}


def test_release_without_lookup_response_is_detected():
    record = USE | {"tool_name": "cancel", "lookups": [{"status": "found"}]}
    assert not list(features.check_lookups([record], {CASE.session}))
    assert get_violated_invariants(features.check_lookups([record], set())) == {checks.LOOKED_UP}
    assert list(features.check_lookups([record | {"lookups": []}], {CASE.session}))


@pytest.mark.parametrize(
    ("source", "request_count", "expected"),
    [("first", 1, set()), ("other", 1, {checks.STORED}), ("first", 2, {checks.STORED})],
)
def test_identical_request_is_checked_against_its_stored_response(source, request_count, expected):
    first = Outcome(Case(7, "stored", "chat"), "first", "tool_call_needs_approval", 0)
    outcomes = [first, Outcome(*first.case.build_follow_ups(), "r", "done", 1)]
    violations = features.check_stored_responses(outcomes, [USE | {"stored_from": source}], Counter({7: request_count}))
    assert get_violated_invariants(violations) == expected


@pytest.mark.parametrize(("ending", "violating_state"), [("done", True), ("suspended", False)])
def test_ignored_or_lingering_suspension_is_detected(ending, violating_state):
    outcome = Outcome(Case(7, "suspendable", "mcp"), "r", ending, 0)
    states = map(features.SuspensionState, (True, False, None))
    assert [each.is_active for each in states if list(features.check_suspension(outcome, each))] == [violating_state]


@pytest.mark.parametrize(("keys", "expected"), [("ab", set()), ("a", {checks.HISTORY}), ("aa", {checks.HISTORY})])
def test_missing_or_repeated_history_entry_is_detected(keys, expected):
    async def send_page(request, responder):
        entries = [USE | {"key": key} for key in keys]
        await responder.send_headers(JSON)
        await responder.send_chunk(json.dumps({"decisions": entries, "entries": entries}).encode(), last=True)

    async def query_history():
        admin = Server(send_page)
        async with admin.listen_on_loopback():
            outcome = Outcome(CASE, "r", "done", 2)
            return await history.check_history(history.Delivery(outcome, create_replica(admin.port), 0))

    assert get_violated_invariants(asyncio.run(query_history())) == expected
