"""The approvals that one set of calls needs. This is all that the authorizer uses of this package."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from callgate.approvals.approvers import resolve_approvers
from callgate.approvals.binding import Binding, hash_history_prefixes
from callgate.approvals.models import ApprovalRequest, ApprovalResult, generate_id
from callgate.approvals.scope import ResponseScope
from callgate.approvals.waiter import ApprovalDependencies, ApprovalWaiter
from callgate.audit import RequestLog
from callgate.calls import ToolCall
from callgate.policy import Context, Decision, Policy, grant_scopes


class ApprovalBatch:
    """Reserves approvals in `wait_for_approvals`. Call `commit_approvals` to release, or else `restore_approvals`."""

    def __init__(self, shared: ApprovalDependencies, log: RequestLog, scope: ResponseScope | None) -> None:
        self._scope = scope
        self._denials = scope.denials if scope else {}
        self._binding: Binding | None = None
        self._shared = shared
        self._log = log
        self._latest_waiters: dict[int, ApprovalWaiter] = {}
        self._waiters: dict[tuple[int, str], ApprovalWaiter] = {}  # By the call's index and fingerprint.

    @property
    def results(self) -> dict[int, ApprovalResult]:
        """The latest result by call index, even if `wait_for_approvals` raised or was cancelled."""
        return {index: waiter.result for index, waiter in self._latest_waiters.items()}

    async def wait_for_approvals(
        self, policy: Policy, context: Context, calls: Mapping[int, tuple[ToolCall, Decision]]
    ) -> None:
        """Returns when all `calls` are approved, or one is not. Raises StoreUnavailable or AuditUnavailable.

        When it is called again with new decisions, an approval still applies unless its approvers have changed.
        """
        binding = self._binding = self._binding or await self._build_binding(context)
        new_waiters = []
        occurrence_counts: Counter[str] = Counter()
        user_message = await asyncio.to_thread(self._shared.extract_user_message, context)
        for index, (call, decision) in calls.items():
            approvers = resolve_approvers(decision.approvers, self._shared.settings.approvers)
            is_replaceable = binding.is_durable and self._scope and index in self._scope.replaceable_indexes
            match_arguments = decision.match_arguments if is_replaceable else ()
            fingerprints = binding.compute_fingerprints(call, approvers, match_arguments)
            occurrence_counts[fingerprints.own] += 1
            fingerprints = fingerprints.select_occurrence(occurrence_counts[fingerprints.own] - 1)
            request = self._build_request(policy, context, call, decision, approvers, fingerprints.own)
            request = replace(request, user_message=user_message)
            previous = waiter = self._waiters.get((index, request.fingerprint))
            if waiter is None or not waiter.has_approval_for(call):
                waiter = self._waiters[index, request.fingerprint] = ApprovalWaiter(
                    self._shared, self._log, call, request, fingerprints, self._save_response
                )
                if previous:  # The audit record still names the request that a grant ended.
                    waiter.result = replace(waiter.result, approval_id=previous.result.approval_id)
                new_waiters.append((waiter, call, decision))
            self._latest_waiters[index] = waiter

        for waiter, call, decision in new_waiters:
            if self._shared.grants and decision.is_grantable:
                reasons = await asyncio.to_thread(grant_scopes.get_approval_reasons, policy, call, context, decision)
                waiter.approval_reasons = reasons if all(reason.scope for reason in reasons) else ()
        waiters = [waiter for waiter, *_ in new_waiters]
        if binding.is_durable and len(waiters) > 1:
            # A crash during the wait for one approval must not lose another, so none is consumed until all are given.
            await self._resolve_waiters(waiters, consumes_approvals=False)
            if not all(waiter.result.is_approved for waiter in waiters):
                return
            waiters = [waiter for waiter in waiters if waiter.result.status == "approved"]
            for waiter in waiters:
                waiter.renew_request()
        await self._resolve_waiters(waiters, consumes_approvals=True)

    async def commit_approvals(self) -> None:
        """Consumes the leased approvals. It must be the last await before the calls are written to the client."""
        if leases := [waiter.lease for waiter in self._waiters.values() if waiter.lease.needs_commit]:
            async with self._shared.commit_lock:
                for lease in leases:
                    await lease.commit_approval()

    async def restore_approvals(self) -> None:
        """Lets identical calls consume the approvals that this batch did not use."""
        waiters, self._waiters = self._waiters, {}
        await asyncio.gather(*(self._shared.tasks.run_shielded(each.restore_approval()) for each in waiters.values()))

    async def _resolve_waiters(self, waiters: Collection[ApprovalWaiter], *, consumes_approvals: bool) -> None:
        for waiter in waiters:
            waiter.consumes_approvals = consumes_approvals
            if denial := self._denials.get(waiter.fingerprints.own):
                waiter.result = denial
            else:
                await waiter.use_existing_approval()
            if waiter.result.is_blocking:
                break
        else:
            await _wait_concurrently([waiter for waiter in waiters if not waiter.result.is_approved])
        if denials := {each.fingerprints.own: each.result for each in waiters if each.result.status == "denied"}:
            self._denials |= denials
            for waiter in waiters:
                await waiter.withdraw_request()

    async def _build_binding(self, context: Context) -> Binding:
        session_id = self._log.session_id
        read_conversation = self._scope.read_conversation if self._scope else context.history
        if session_id:
            history_digests = hash_history_prefixes(())
        else:
            history_digests = await asyncio.to_thread(lambda: hash_history_prefixes(read_conversation()))
        user = context.identity.user if context.identity else None
        agent = context.identity.agent if context.identity else None
        is_durable = self._shared.settings.keep is not None
        return Binding(self._shared.store, user, session_id, history_digests, is_durable, agent)

    async def _save_response(self) -> None:
        if self._scope and self._scope.recorder:
            await self._scope.recorder.save_response([waiter.request_id for waiter in self._latest_waiters.values()])

    def _build_request(
        self,
        policy: Policy,
        context: Context,
        call: ToolCall,
        decision: Decision,
        approvers: list[dict[str, Any]],
        fingerprint: str,
    ) -> ApprovalRequest:
        settings = self._shared.settings
        user = context.identity.user if context.identity else None
        now = time.time()
        lifetime_seconds = settings.keep or settings.timeout
        return ApprovalRequest(
            id=generate_id(),
            tool_name=call.name,
            tool_id=call.id,
            arguments=call.arguments,
            arguments_text=call.text,
            arguments_sha256=hashlib.sha256(call.text.encode(errors="surrogatepass")).hexdigest(),
            rules=list(decision.rules),
            reason=decision.reason,
            reason_template=decision.reason_template,
            policy_hash=policy.hash,
            user=user,
            agent=context.identity.agent if context.identity else None,
            actor=context.identity.actor if context.identity else None,
            session_id=self._log.session_id,
            client_request_id=self._log.request_id,
            created_at_ms=round(now * 1000),
            expires_at_ms=None if lifetime_seconds is None else round((now + lifetime_seconds) * 1000),
            is_durable=settings.keep is not None,
            approvers=approvers,
            caller_roles=list(context.identity.roles) if context.identity else [],
            caller_claims=dict(context.identity.claims) if context.identity else {},
            fingerprint=fingerprint,
        )


async def _wait_concurrently(waiters: Collection[ApprovalWaiter]) -> None:
    """Waits until all `waiters` are approved. The first other result cancels the remaining waits."""
    tasks = {asyncio.create_task(waiter.wait_for_response()): waiter for waiter in waiters}
    try:
        async for task in asyncio.as_completed(tasks):
            task.result()
            if not tasks[task].result.is_approved:  # type: ignore[index]
                return
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
