"""Helpers that request approvals as the authorizer does."""

import asyncio
import functools
import json
import tempfile
from pathlib import Path

from callgate.approvals import Approver
from callgate.calls import Identity, ToolCall
from callgate.policy import Context, evaluate_policy, load_policy

TOKEN = "admin-token-under-test-0123456789"
OPERATOR = Approver("operator")
BOB = Approver("bob")
POLICY = """
version: 1
default: ask
rules:
  - {id: pushes, ask: bash, reason: Pushes need a look.}
  - {id: restarts, ask: [restart, reboot]}
  - {id: payouts, ask: payout, approvers: {role: finance}}
  - {id: wipes, ask: wipe, remember: false}
"""
INTERPOLATING_POLICY = """
version: 1
rules:
  - id: logins
    allow: login
    otherwise: ask
    require: [{condition: size(args.password) > 30, message: "Too short: {{ args.password }}"}]
"""


@functools.cache
def load_policy_text(text):
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "policy.yaml").write_text(text)
        return load_policy(f"{directory}/policy.yaml", cwd=Path(directory))


class ModelResponse:
    """One model response whose calls all need approval."""

    def __init__(self, service, user="ann", session="session"):
        self._context = Context(user and Identity(user))
        log = service.audit.begin_request("request", {}, session)
        log.set_caller(self._context.identity)
        self.batch = service.create_batch(log)

    def request_approvals(self, *calls, policy=POLICY):
        """Starts the wait for `calls`, each a tool name or a (name, arguments) pair."""
        policy = load_policy_text(policy)
        pairs = [(call, {}) if isinstance(call, str) else call for call in calls]
        calls = [ToolCall(name, arguments, "call_1", json.dumps(arguments)) for name, arguments in pairs]
        decided = [(call, evaluate_policy(policy, call, self._context)) for call in calls]

        async def wait_for_results():
            await self.batch.wait_for_approvals(policy, self._context, dict(enumerate(decided)))
            return list(self.batch.results.values())

        return asyncio.create_task(wait_for_results())


def request_approval(service, name="bash", arguments=None, **caller):
    """Returns a task with the approval result of a single call."""

    async def authorize_call():
        turn = ModelResponse(service, **caller)
        default_arguments = {"command": "git push"} if name == "bash" else {}
        is_released = False
        try:
            [result] = await turn.request_approvals((name, default_arguments if arguments is None else arguments))
            if result.is_approved:
                await turn.batch.commit_approvals()
                is_released = True
        finally:
            if not is_released:
                await turn.batch.restore_approvals()
        return result

    return asyncio.create_task(authorize_call())


async def wait_for_requests(service, count=1):
    """Waits until `count` requests are pending, and returns them."""
    async with asyncio.timeout(10):
        while len(requests := await service.list_pending_requests(OPERATOR)) != count:
            await asyncio.sleep(0.005)
    return requests


async def resolve_call(service, name="restart", *, approved=True, remember=None, **call):
    """Requests approval of a call, submits a response, and returns the request."""
    waiting_call = request_approval(service, name, **call)
    [request] = await wait_for_requests(service)
    await service.submit_response(request.id, BOB, is_approved=approved, grant_duration=remember)
    assert (await waiting_call).is_approved == approved
    return request
