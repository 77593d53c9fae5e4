"""The only path from tool calls to a recorded result: policy, suspensions, rate limits, approvals and the audit log."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from callgate.audit import AuditUnavailableError, DecisionFields, ToolUse
from callgate.authorization.evaluator import PolicyEvaluator
from callgate.authorization.lookups import build_lookup_fields
from callgate.authorization.models import AuthorizationRequest, AuthorizationResult, CallResult, Receipt
from callgate.authorization.policies import PolicyResolver
from callgate.authorization.rate_limits import Reservations
from callgate.authorization.receipts import ReceiptBatch, ReceiptStore
from callgate.authorization.suspensions.models import SuspendedError
from callgate.authorization.suspensions.service import SuspensionService
from callgate.authorization.tool_listings import ToolListings
from callgate.calls import ToolCall, resolve_hints
from callgate.errors import ProxyError
from callgate.policy import Context, Decision, Policy, Verdict
from callgate.store import Store, StoreUnavailableError

if TYPE_CHECKING:
    from callgate.approvals import ApprovalBatch, ApprovalService

INCOMPLETE_REASON = "The call is malformed or unfinished, or the provider withdrew it."
ABORTED_REASON = "The request ended before the call was evaluated."

type PolicyPreparer = Callable[[AuthorizationRequest, Policy], Awaitable[Policy]]


@dataclass(frozen=True, slots=True)
class Authorizer:
    """Is shared by all requests, and keeps no state for any of them."""

    policies: PolicyResolver
    store: Store
    approvals: ApprovalService | None = None
    evaluator: PolicyEvaluator = field(default_factory=PolicyEvaluator)
    wall_clock: Callable[[], float] = time.time
    real_paths: Callable[[str, bool], Sequence[str]] | None = None
    """Resolves symbolic links, if the tools run on this machine."""
    prepare_policy: PolicyPreparer | None = None
    """Runs before each evaluation and returns the policy for it. `callgate run` takes a snapshot in it."""
    suspensions: SuspensionService | None = None
    receipts: ReceiptStore | None = None
    """Set, like `listings`, only if calls are also authorized at their tools."""
    listings: ToolListings | None = None

    async def authorize_calls(self, request: AuthorizationRequest) -> AuthorizationResult:
        """Returns a result that is already recorded. Raises ProxyError if the store, a service or the log is down.

        Raises SuspendedError for a suspended call, in watch mode too.
        Calls that are withheld before any receipt is written use up no rate limit, approval or receipt.
        """
        reservations = Reservations(self.store, request.context.identity)
        batch = self.approvals.create_batch(request.log, request.scope) if self.approvals else None
        receipts = ReceiptBatch(self.receipts, request) if self.receipts else None
        is_released = may_have_run = False
        try:
            result = await self._decide_calls(request, reservations, batch, receipts)
            await _record_result(request, result, INCOMPLETE_REASON, is_released=result.is_allowed, can_ask=bool(batch))
            if batch and result.is_allowed and batch.results:
                with request.log.withhold_on_error():
                    await batch.commit_approvals()
            # A receipt permits execution at once, so it is issued only after every other step has succeeded.
            if receipts and result.is_allowed and not request.is_execution:
                may_have_run = True
                with request.log.withhold_on_error(), _fail_open_in_watch_mode(result.policy):
                    await receipts.issue_receipts(result)
            is_released = result.is_allowed
        except StoreUnavailableError:
            raise ProxyError("store_unavailable", "The store for limits and approvals is down.") from None
        except AuditUnavailableError:
            raise build_audit_unavailable_error() from None
        finally:
            if not is_released:
                await asyncio.shield(_roll_back(reservations, batch, receipts, may_have_run=may_have_run))
        return result

    async def record_incomplete_calls(self, request: AuthorizationRequest, reason: str) -> None:
        """Records the `incomplete_calls` of a request that failed before it could be authorized."""
        with contextlib.suppress(AuditUnavailableError):
            await _record_result(request, AuthorizationResult(request.policy, ()), reason, is_released=False)

    async def _decide_calls(
        self,
        request: AuthorizationRequest,
        reservations: Reservations,
        batch: ApprovalBatch | None,
        receipts: ReceiptBatch | None,
    ) -> AuthorizationResult:
        """Evaluates the calls again after each wait for approval, since the policy and the time may have changed."""
        policy = request.policy
        result = AuthorizationResult(policy, ())
        try:
            while True:
                earlier_approvals = result.awaited_approvals
                prepared_policy = await self.prepare_policy(request, policy) if self.prepare_policy else policy
                if self.listings:
                    request = await _add_annotations(request, prepared_policy, self.listings)
                if receipts and request.is_execution and not earlier_approvals:
                    with _fail_open_in_watch_mode(prepared_policy):
                        if covered := await receipts.consume_receipt(prepared_policy, request.calls[0]):
                            result = AuthorizationResult(prepared_policy, [covered])
                            self._check_suspensions(request, covered.receipt)
                            break
                context = replace(request.context, now=self.wall_clock(), real_paths=self.real_paths)
                result = await self._evaluate_policy(request, prepared_policy, context, use_cache=not earlier_approvals)
                self._check_suspensions(request)
                result = await self._apply_rate_limits(request, result, context, reservations)
                if batch:
                    result = await _apply_approvals(result, context, batch)
                await reservations.finish_recount()
                if not (earlier_approvals or result.awaited_approvals) or not result.is_allowed:
                    break
                earlier_policy, policy = policy, self.policies.resolve_policy(context.identity)
                if policy is earlier_policy and result.awaited_approvals <= earlier_approvals:
                    break
                request = replace(request, calls=[each.approved_call for each in result.calls])
                reservations.start_recount()
            if any(each.approval and each.approval.status == "approved" for each in result.calls) and result.is_allowed:
                await reservations.force_reserve()
            self._check_suspensions(request)  # A suspension may have begun during a wait.
        except BaseException as error:
            suspension_id = error.suspension_id if isinstance(error, SuspendedError) else None
            result = result.merge_approvals(batch.results if batch else {})
            request.on_abort(result)
            with contextlib.suppress(AuditUnavailableError):
                await _record_result(request, result, INCOMPLETE_REASON, is_released=False, suspension_id=suspension_id)
            raise
        return result

    def _check_suspensions(self, request: AuthorizationRequest, receipt: Receipt | None = None) -> None:
        """Checks the session of `receipt` if there is one, since the request to a tool seldom names the session."""
        if self.suspensions:
            # Watch mode also releases malformed calls, whose names are not reliable.
            has_unknown_calls = request.incomplete_calls and request.policy.mode == "watch"
            calls = None if has_unknown_calls else request.calls
            session_id = receipt.session_id if receipt else request.log.session_id
            self.suspensions.check_calls(request.context.identity, session_id, calls)

    async def _evaluate_policy(
        self, request: AuthorizationRequest, policy: Policy, context: Context, *, use_cache: bool
    ) -> AuthorizationResult:
        decisions = await self.evaluator.evaluate_calls(policy, request.calls, context, use_cache=use_cache)
        return AuthorizationResult(
            policy, [_build_call_result(request, *each) for each in zip(request.calls, decisions, strict=True)]
        )

    async def _apply_rate_limits(
        self, request: AuthorizationRequest, result: AuthorizationResult, context: Context, reservations: Reservations
    ) -> AuthorizationResult:
        """Counts each call against its rate limits, and evaluates it again if one is exhausted."""
        if result.select_calls("deny") and result.policy.mode != "watch":
            return result
        calls = list(result.calls)
        with _fail_open_in_watch_mode(result.policy):
            for index, each in enumerate(calls):
                if each.decision.verdict != "deny" and (
                    exhausted := await reservations.reserve_quotas(each.decision.limits)
                ):
                    call_context = replace(context, exhausted=exhausted)
                    decision = await self.evaluator.evaluate_call(
                        result.policy, each.call, call_context, known_lookups=each.decision.lookups
                    )
                    calls[index] = _build_call_result(request, each.call, decision)
        return AuthorizationResult(result.policy, calls)


def _fail_open_in_watch_mode(policy: Policy) -> contextlib.AbstractContextManager[None]:
    return contextlib.suppress(StoreUnavailableError) if policy.mode == "watch" else contextlib.nullcontext()


async def _add_annotations(
    request: AuthorizationRequest, policy: Policy, listings: ToolListings
) -> AuthorizationRequest:
    """Returns `request` with the listed annotations of each call that has none, if a rule of `policy` reads them."""
    calls = list(request.calls)
    with _fail_open_in_watch_mode(policy):
        for index, call in enumerate(calls):
            if call.annotations is None and policy.needs_annotations(call.name):
                annotations = await listings.find_annotations(request.context.identity, call.name, request.server)
                calls[index] = replace(call, annotations=annotations)
    return replace(request, calls=calls)


def _build_call_result(request: AuthorizationRequest, call: ToolCall, decision: Decision) -> CallResult:
    if decision.reason_template:
        request.log.register_template(decision.reason, decision.reason_template)
    return CallResult(call, decision)


async def _apply_approvals(result: AuthorizationResult, context: Context, batch: ApprovalBatch) -> AuthorizationResult:
    calls = {index: (each.call, each.decision) for index, each in result.select_calls("ask").items()}
    if calls and result.policy.mode != "watch" and not result.select_calls("deny"):
        await batch.wait_for_approvals(result.policy, context, calls)
    return result.merge_approvals(batch.results)


async def _roll_back(
    reservations: Reservations, batch: ApprovalBatch | None, receipts: ReceiptBatch | None, *, may_have_run: bool
) -> None:
    """If a receipt was written, its call `may_have_run`, so that call keeps its count and its approval stays used."""
    if receipts:
        await receipts.roll_back()
    if may_have_run:
        return
    await reservations.refund_all()
    if batch:
        await batch.restore_approvals()


async def _record_result(
    request: AuthorizationRequest,
    result: AuthorizationResult,
    incomplete_reason: str,
    *,
    is_released: bool,
    suspension_id: str | None = None,
    can_ask: bool = True,
) -> None:
    policy = result.policy
    held_ms = request.get_held_ms()

    def build_fields(verdict: Verdict | Literal["incomplete"], rules: Sequence[str], reason: str) -> DecisionFields:
        fields = DecisionFields(
            verdict=verdict,
            released=is_released and (verdict != "incomplete" or policy.mode == "watch"),
            rules=list(rules),
            reason=reason,
            policy=policy.hash,
            mode=policy.mode,
        )
        if held_ms is not None:
            fields["held_ms"] = round(held_ms, 3)
        if suspension_id:
            fields["suspension"] = suspension_id
        if request.is_execution:
            fields["execution"] = True
        if request.attempt:
            fields["attempt"] = request.attempt
        return fields

    incomplete_calls = [(call, incomplete_reason) for call in request.incomplete_calls]
    incomplete_calls += [(call, ABORTED_REASON) for call in request.calls[len(result.calls) :]]
    tool_uses = [ToolUse(call, build_fields("incomplete", (), reason)) for call, reason in incomplete_calls]
    for each in result.calls:
        fields = build_fields(each.decision.verdict, each.decision.rules, each.reason)
        if watched := each.decision.watched:
            reason = watched.reason_template or watched.reason
            fields["watched"] = {"verdict": watched.verdict, "rules": list(watched.rules), "reason": reason}
        if each.receipt:
            fields["receipt"] = each.receipt.request_id
        if each.call.annotations is not None:
            fields["annotations"] = resolve_hints(each.call.annotations)
        lookup_bytes = 0
        if lookups := each.decision.lookups:
            fields["lookups"] = [build_lookup_fields(*lookup) for lookup in lookups.items()]
            lookup_bytes = sum(response.byte_count for response in lookups.values() if response)
        if approval := each.approval:
            if approval.approver:
                fields["approver"] = approval.approver
            if approval.approver and not approval.grant_ids:  # A grant's own record has this field.
                fields["verified"] = approval.is_verified
            if approval.approval_id:
                fields["question"] = approval.approval_id
            fields |= {"approval": approval.status, "remembered": list(approval.grant_ids)}
        elif each.decision.verdict == "ask" and not (can_ask or is_released):
            fields["approval"] = "not_asked"
        tool_uses.append(ToolUse(each.call, fields, lookup_bytes))
    await request.log.record_tool_uses(tool_uses)


def build_audit_unavailable_error() -> ProxyError:
    return ProxyError("audit_unavailable", "The audit log cannot be written, so nothing is released.")
