"""Authorizes one call at the tool that executes it, for the MCP relay and the AuthZEN endpoint."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from callgate.audit import RequestLog
from callgate.authorization.authorizer import Authorizer
from callgate.authorization.denial import Denial
from callgate.authorization.models import AuthorizationRequest, AuthorizationResult, CallResult, Receipt
from callgate.authorization.receipts import ReceiptBatch
from callgate.calls import UNKNOWN_HISTORY, DeclaredTools, Identity, ToolCall
from callgate.errors import ProxyError
from callgate.policy import Context, Decision, Policy, Verdict
from callgate.store import StoreUnavailableError


@dataclass(frozen=True, slots=True)
class ExecutionResult:
    verdict: Verdict
    """The policy's verdict. Only `error` says whether the call may run, given approvals and watch mode."""
    reason: str
    approval_id: str | None
    """The id of a durable approval request that is still pending."""
    error: ProxyError | None
    """None if the call may run. Otherwise its message describes the denial to the client and the model."""

    @property
    def is_allowed(self) -> bool:
        return self.error is None


async def authorize_execution(
    authorizer: Authorizer,
    call: ToolCall,
    caller: Identity | None,
    log: RequestLog,
    *,
    server: str | None = None,
    receipt: Receipt | None = None,
    on_abort: Callable[[AuthorizationResult], None] = lambda _: None,
) -> ExecutionResult:
    """Returns the recorded result for `call`, after any wait for approval. Raises as `authorize_calls` does."""
    if authorizer.suspensions:
        authorizer.suspensions.check_request(caller, log.session_id)
    await log.record_context([call], lambda: UNKNOWN_HISTORY, DeclaredTools)
    request = AuthorizationRequest(
        calls=[call],
        context=Context(caller, history=lambda: UNKNOWN_HISTORY),
        policy=authorizer.policies.resolve_policy(caller),
        log=log,
        is_execution=True,
        server=server,
        receipt=receipt,
        on_abort=on_abort,
    )
    result = await authorizer.authorize_calls(request)
    (call_result,) = result.calls
    error = None if result.is_allowed else Denial(result).to_error()
    return ExecutionResult(call_result.decision.verdict, call_result.reason, call_result.pending_approval_id, error)


async def issue_retry_receipt(
    authorizer: Authorizer, call: ToolCall, policy: Policy, log: RequestLog, server: str
) -> None:
    """Lets the caller repeat `call`, which `policy` released and its tool declined to run. An outage does not raise."""
    if not (authorizer.receipts and authorizer.listings):
        return
    with contextlib.suppress(StoreUnavailableError):
        if policy.needs_annotations(call.name):
            call = replace(call, annotations=await authorizer.listings.find_annotations(log.caller, call.name, server))
        request = AuthorizationRequest(calls=[call], context=Context(log.caller), policy=policy, log=log)
        result = AuthorizationResult(policy, [CallResult(call, Decision("allow", (), "", policy.on_deny))])
        await ReceiptBatch(authorizer.receipts, request).issue_receipts(result)


async def save_tool_listing(
    authorizer: Authorizer, caller: Identity | None, server: str, tools: Mapping[str, Mapping[str, Any]]
) -> None:
    """Saves the annotations in `tools`, by tool name, for the calls of `caller`. A store outage does not raise."""
    if authorizer.listings:
        with contextlib.suppress(StoreUnavailableError):
            await authorizer.listings.save_listing(caller, server, tools)
