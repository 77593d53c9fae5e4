"""The authorizer without sockets, with a fake clock, audit log and approval service."""

import asyncio
import contextlib
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from callgate.approvals import ApprovalResult
from callgate.audit import AuditUnavailableError
from callgate.authorization.authorizer import Authorizer
from callgate.authorization.denial import Denial
from callgate.authorization.models import AuthorizationRequest
from callgate.authorization.policies import PolicyResolver
from callgate.calls import Identity, ToolCall
from callgate.errors import ProxyError
from callgate.policy import Context, load_policy
from callgate.store import StoreUnavailableError
from callgate.store.memory import MemoryStore
from callgate.store.sliding_window import UNITS_PER_ONE, Charge

PAY = ToolCall("pay", {}, "a", "{}")
READ = ToolCall("read", {}, "b", "{}")
CALLER = Identity("u", ("staff",))
APPROVED = ApprovalResult("approved", "A person approved the call.", "boss", "id")


class FakeLog:
    def __init__(self):
        self.uses = []
        self.is_writable = True

    async def record_tool_uses(self, uses):
        if not self.is_writable:
            raise AuditUnavailableError
        self.uses += uses

    def withhold_on_error(self):
        return contextlib.nullcontext()

    def list_outcomes(self):
        return [(use.call.name, use.fields["verdict"], use.fields["released"]) for use in self.uses]


class FakeApprovals:
    """Calls `on_wait`, and then gives every call `result`."""

    def __init__(self):
        self.on_wait = lambda: None
        self.result = APPROVED
        self.results = {}
        self.restore_count = 0

    def create_batch(self, log, scope):
        self.results = {}
        return self

    async def wait_for_approvals(self, policy, context, calls):
        self.on_wait()
        self.results = dict.fromkeys(calls, self.result)

    async def commit_approvals(self):
        pass

    async def restore_approvals(self):
        self.restore_count += 1


class UnavailableStore(MemoryStore):
    async def reserve_charge(self, *args):
        raise StoreUnavailableError


@pytest.fixture
def harness(tmp_path):
    def set_policy(text):
        (tmp_path / "policy.yaml").write_text(f"version: 1\n{text}")
        state.policy = load_policy("policy.yaml", cwd=tmp_path)

    def authorize_calls(*calls):
        authorizer = Authorizer(
            PolicyResolver(lambda: state.policy), state.store, state.approvals, wall_clock=lambda: state.now
        )
        options = {"policy": state.policy, "log": state.log, "get_held_ms": lambda: 12.0}
        return asyncio.run(
            authorizer.authorize_calls(AuthorizationRequest(calls=calls, context=Context(CALLER), **options))
        )

    noon = datetime(2030, 1, 1, 12, tzinfo=UTC).timestamp()
    state = SimpleNamespace(set_policy=set_policy, authorize_calls=authorize_calls, now=noon)
    state.log = FakeLog()
    state.approvals = FakeApprovals()
    state.store = MemoryStore()
    return state


def test_policy_receives_caller_from_request_context(harness):
    harness.set_policy("rules: [{allow: pay, who: {role: staff}}]")
    assert harness.authorize_calls(PAY).is_allowed
    assert (harness.log.list_outcomes(), harness.log.uses[0].fields["held_ms"]) == ([("pay", "allow", True)], 12.0)


def test_denial_requests_no_approval_and_uses_no_rate_limit(harness):
    harness.set_policy("rules: [{allow: read, limit: 1/day}, {ask: wipe}]")
    result = harness.authorize_calls(READ, PAY, ToolCall("wipe", {}))
    assert ([each.call for each in result.blocking_calls], harness.approvals.results) == ([PAY], {})
    assert [harness.authorize_calls(READ).is_allowed, harness.authorize_calls(READ).is_allowed] == [True, False]


def test_approved_call_is_withheld_when_reload_denies_batch(harness):
    harness.set_policy("rules: [{ask: pay}, {allow: read}]")
    harness.approvals.on_wait = lambda: harness.set_policy("rules: [{ask: pay}, {deny: read}]")
    assert Denial(harness.authorize_calls(PAY, READ)).to_error().code == "tool_call_denied"
    assert harness.log.list_outcomes() == [("pay", "ask", False), ("read", "deny", False)]
    assert {use.fields["policy"] for use in harness.log.uses} == {harness.policy.hash}
    assert harness.approvals.restore_count == 1


def test_result_has_policy_resolved_after_approval(harness):
    harness.set_policy("rules: [{ask: pay}, {allow: read}]")
    harness.approvals.on_wait = lambda: harness.set_policy("rules: []")
    assert harness.authorize_calls(PAY).policy is harness.policy


@pytest.mark.parametrize(("hours", "released"), [(1, True), (6, False)])
def test_time_condition_is_reevaluated_after_approval(harness, hours, released):
    harness.set_policy("rules: [{ask: pay}, {deny: pay, if: now.getHours() >= 17}]")
    harness.approvals.on_wait = lambda: setattr(harness, "now", harness.now + hours * 3600)
    assert (harness.authorize_calls(PAY).is_allowed, harness.approvals.restore_count) == (released, int(not released))


def test_reevaluated_call_is_counted_once(harness):
    harness.set_policy("rules: [{ask: pay}, {allow: read, limit: 2/day}]")
    assert [harness.authorize_calls(PAY, READ).is_allowed for _ in range(3)] == [True, True, False]


def test_audit_failure_refunds_rate_limit_and_restores_approval(harness):
    harness.set_policy("rules: [{ask: pay}, {allow: read, limit: 1/day}]")
    harness.log.is_writable = False
    with pytest.raises(ProxyError, match="audit log"):
        harness.authorize_calls(PAY, READ)
    harness.log.is_writable = True
    assert (harness.approvals.restore_count, harness.authorize_calls(READ).is_allowed) == (1, True)


def test_store_outage_is_retryable_error_and_call_is_recorded(harness):
    harness.set_policy("rules: [{allow: read, limit: 1/day}]")
    harness.store = UnavailableStore()
    with pytest.raises(ProxyError) as raised:
        harness.authorize_calls(READ)
    assert (raised.value.code, raised.value.status, raised.value.retryable) == ("store_unavailable", 503, True)
    assert harness.log.list_outcomes() == [("read", "allow", False)]


def test_watch_mode_fails_open_in_store_outage(harness):
    harness.set_policy("mode: watch\nrules: [{allow: read, limit: 1/day}]")
    harness.store = UnavailableStore()
    assert harness.authorize_calls(READ, PAY).is_allowed


@pytest.mark.parametrize(
    ("text", "withholds"),
    [
        ("rules: [{allow: read}, {allow: read, limit: 1/day, mode: watch}]", False),
        ("include: [{file: few.yaml, mode: watch}]\nrules: [{allow: read}]", False),
        ("include: [{file: few.yaml, mode: watch}, few.yaml]", True),
    ],
)
def test_only_enforced_rate_limit_fails_closed_in_store_outage(harness, tmp_path, text, withholds):
    (tmp_path / "few.yaml").write_text("version: 1\nrules: [{allow: read, limit: 1/day}]")
    harness.set_policy(text)
    harness.store = UnavailableStore()
    if withholds:
        with pytest.raises(ProxyError, match="store"):
            harness.authorize_calls(READ)
    else:
        assert harness.authorize_calls(READ).is_allowed


@pytest.mark.parametrize(
    ("first", "mode", "released"), [("1/day", "watch", 4), ("4/day", "watch", 4), ("9/day", "enforce", 4)]
)
def test_rule_copies_with_different_limits_have_separate_counters(harness, tmp_path, first, mode, released):
    (tmp_path / "base.yaml").write_text(
        "version: 1\nvars: {max_count: 1/day}\nrules: [{id: r, allow: read, limit: $max_count}]"
    )
    for name, max_count in (("first", first), ("second", "4/day")):
        (tmp_path / f"{name}.yaml").write_text(f"version: 1\ninclude: [base.yaml]\nvars: {{max_count: {max_count}}}")
    harness.set_policy(f"include: [{{file: first.yaml, mode: {mode}}}, second.yaml]")
    assert sum(harness.authorize_calls(READ).is_allowed for _ in range(9)) == released


def test_call_is_reevaluated_after_grant_ends_wait(harness):
    harness.set_policy("rules: [{ask: pay}]")
    harness.approvals.result = ApprovalResult(
        "remembered", "A remembered answer covers the call.", "boss", "question", ("id",)
    )
    harness.approvals.on_wait = lambda: harness.set_policy("rules: [{deny: pay}]")
    assert Denial(harness.authorize_calls(PAY)).to_error().code == "tool_call_denied"


def test_call_is_reevaluated_after_each_new_approval(harness):
    def advance_three_hours():
        harness.now += 3 * 3600
        harness.approvals.result = ApprovalResult("approved", "Yes.", "boss", f"question at {harness.now}")

    harness.set_policy("rules: [{ask: pay}, {deny: pay, if: now.getHours() >= 17}]")
    harness.approvals.on_wait = advance_three_hours
    assert Denial(harness.authorize_calls(PAY)).to_error().code == "tool_call_denied"


def test_reservation_is_retained_during_recount(harness):
    class BusyStore(MemoryStore):
        """Simulates a concurrent reservation after each refund."""

        concurrent_reservation_count = 0

        async def refund_charge(self, charge):
            await super().refund_charge(charge)
            self.concurrent_reservation_count += await self.reserve_charge(
                Charge(charge.key, charge.window_seconds), UNITS_PER_ONE
            )

    harness.set_policy("rules: [{ask: pay}, {allow: pay, limit: 1/day, otherwise: ask}]")
    harness.store = BusyStore()
    assert (harness.authorize_calls(PAY).is_allowed, harness.store.concurrent_reservation_count) == (True, 0)


@pytest.mark.parametrize("max_count", [1, 3])
def test_call_is_counted_once_when_limit_changes_during_wait(harness, max_count):
    harness.set_policy(f"rules: [{{ask: pay}}, {{id: r, allow: pay, limit: {max_count}/day}}]")
    changed = harness.policy
    harness.set_policy("rules: [{ask: pay}, {id: r, allow: pay, limit: 2/day}]")
    harness.approvals.on_wait = lambda: setattr(harness, "policy", changed)
    assert sum(harness.authorize_calls(PAY).is_allowed for _ in range(5)) == max_count
