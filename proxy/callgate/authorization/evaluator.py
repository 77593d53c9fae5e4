"""Evaluates a policy without blocking the event loop, and fetches the lookups that it needs."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import structlog

from callgate.authorization.lookups import LookupClient, LookupUnavailableError
from callgate.calls import ToolCall
from callgate.errors import ProxyError
from callgate.policy import Context, Decision, LookupRequest, LookupResponse, Policy, evaluate_policy

LARGE_CALL_CHARACTERS = 8 * 1024
MAX_INLINE_LOOKUP_BYTES = 2048
MAX_ACTIVE_DECISIONS = 2  # Checks hold the GIL, so more threads would only starve the event loop.
SLOW_DECISION_SECONDS = 0.05
MAX_SLOW_DECISIONS = 6


class PolicyEvaluator:
    """Uses dedicated threads, so that a large or slow call delays no other call or audit write."""

    def __init__(self, lookups: LookupClient | None = None) -> None:
        self.lookups = lookups or LookupClient({})
        self._slots = asyncio.Semaphore(MAX_ACTIVE_DECISIONS)
        self._executor = ThreadPoolExecutor(MAX_ACTIVE_DECISIONS + MAX_SLOW_DECISIONS, "decide")
        self._large_call_executor = ThreadPoolExecutor(MAX_ACTIVE_DECISIONS, "decide-large")

    async def evaluate_calls(
        self, policy: Policy, calls: Sequence[ToolCall], context: Context, *, use_cache: bool
    ) -> list[Decision]:
        """Returns `evaluate_call` for each of `calls`. Their lookups run concurrently."""
        if len(calls) < 2 or not policy.lookups:
            return [await self.evaluate_call(policy, call, context, use_cache=use_cache) for call in calls]
        tasks = [asyncio.create_task(self.evaluate_call(policy, call, context, use_cache=use_cache)) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def evaluate_call(
        self,
        policy: Policy,
        call: ToolCall,
        context: Context,
        *,
        use_cache: bool = False,
        known_lookups: Mapping[LookupRequest, LookupResponse | None] | None = None,
    ) -> Decision:
        """Evaluates `call`, and again after fetching each set of lookups that it lacks besides `known_lookups`.

        Raises ProxyError if an enforced rule needs a lookup that failed. `use_cache` applies to lookups with `cache`.
        """
        if not policy.lookups:
            return await self._run_evaluation(policy, call, context)
        responses = dict(known_lookups or {})
        failures: dict[LookupRequest, str] = {}
        context = replace(context, lookups=responses.get)

        async def fetch_response(request: LookupRequest) -> None:
            try:
                responses[request] = await self.lookups.fetch_response(request, use_cache=use_cache)
            except LookupUnavailableError as error:
                failures[request] = str(error)

        while True:
            lookup_bytes = sum(response.byte_count for response in responses.values() if response)
            decision = await self._run_evaluation(policy, call, context, lookup_bytes)
            requests = {*decision.missing_lookups, *decision.watched_missing_lookups} - failures.keys()
            if not requests:
                return _report_failures(policy, decision, failures)
            fetches = [fetch_response(request) for request in requests]
            await (asyncio.gather(*fetches) if len(fetches) > 1 else fetches[0])  # One fetch needs no task.

    async def _run_evaluation(
        self, policy: Policy, call: ToolCall, context: Context, lookup_bytes: int = 0
    ) -> Decision:
        if lookup_bytes <= MAX_INLINE_LOOKUP_BYTES and policy.can_evaluate_inline(call):
            return evaluate_policy(policy, call, context)
        loop = asyncio.get_running_loop()
        if len(call.text) > LARGE_CALL_CHARACTERS:
            return await loop.run_in_executor(self._large_call_executor, evaluate_policy, policy, call, context)
        # A decision releases its slot after `SLOW_DECISION_SECONDS`, and continues in its thread.
        async with self._slots:
            result = loop.run_in_executor(self._executor, evaluate_policy, policy, call, context)
            await asyncio.wait([result], timeout=SLOW_DECISION_SECONDS)
        return await result


def _report_failures(policy: Policy, decision: Decision, failures: dict[LookupRequest, str]) -> Decision:
    """Raises ProxyError if `decision` is enforced and lacks a lookup. In watch mode, the failure becomes its reason."""
    for cause in set(failures.values()):
        structlog.get_logger().warning("lookup failed", cause=cause)
    if decision.missing_lookups:
        cause = failures[decision.missing_lookups[0]]
        if policy.mode != "watch":
            raise ProxyError("lookup_unavailable", cause)
        decision = replace(decision, reason=cause, reason_template=None)
    if decision.watched and decision.watched_missing_lookups:
        cause = failures[decision.watched_missing_lookups[0]]
        decision = replace(decision, watched=replace(decision.watched, reason=cause, reason_template=None))
    return decision
