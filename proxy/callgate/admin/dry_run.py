"""The route that evaluates a hypothetical call against the current policy (a dry run)."""

import time
from dataclasses import replace
from typing import Annotated, Any

from pydantic import StringConstraints, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate import yamlfile
from callgate.admin.proxy import RunningProxy
from callgate.admin.responses import (
    RequestBody,
    build_json_error,
    build_json_response,
    get_viewer,
    parse_object,
    read_json,
)
from callgate.approvals import Approver
from callgate.approvals.grants.service import find_covering_grants
from callgate.audit.outcomes import classify_outcome
from callgate.authorization.suspensions.models import SuspendedError
from callgate.calls import Identity, ToolCall
from callgate.policy import (
    Context,
    Decision,
    DryRun,
    MockLookupError,
    Policy,
    build_dry_run_inputs,
    evaluate_dry_run,
    grant_scopes,
    is_selected_identity,
)
from callgate.strict_json import MalformedInputError, parse_json

JsonText = Annotated[str, StringConstraints(strip_whitespace=False)]  # Stripping would shift an error's position.


class DryRunBody(RequestBody):
    tool: Annotated[str, StringConstraints(min_length=1)]
    arguments: dict[str, Any] | JsonText = ""
    """An object or its JSON text, which lets a browser avoid rounding large numbers."""
    agent: str = ""
    """The agent whose policy decides. If it is empty, `user`, `roles` and `claims` select the policy."""
    user: str = ""
    session: str = ""
    """The session whose grants and suspensions apply."""
    roles: tuple[str, ...] = ()
    claims: dict[str, Any] | JsonText = ""
    history: tuple[Any, ...] = ()
    """The earlier steps, as in a policy's tests."""
    now: str = ""
    annotations: dict[str, Any] | JsonText | None = None
    lookups: list[Any] | JsonText = ""
    """Mock responses as in a policy's tests, or their JSON text."""

    def to_dry_run(self) -> DryRun:
        data = {"call": self.tool, "with": _parse_object_field(self.arguments, "arguments")}
        if self.annotations is not None and self.annotations != "":
            data["annotations"] = _parse_object_field(self.annotations, "annotations")
        claims = _parse_object_field(self.claims, "claims")
        if not self.user and (self.roles or claims):
            raise HTTPException(400, f"{'roles' if self.roles else 'claims'}: name a user who has them")
        caller = self.user and _drop_empty_values(user=self.user, roles=list(self.roles), claims=claims)
        try:
            return DryRun.model_validate(
                data
                | _drop_empty_values(
                    history=list(self.history), now=self.now, lookups=_parse_lookups(self.lookups), **{"as": caller}
                )
            )
        except ValidationError as error:
            raise HTTPException(400, yamlfile.list_problems(error, DryRun)[0][1]) from None


class DryRunRoutes:
    def __init__(self, proxy: RunningProxy) -> None:
        self._proxy = proxy
        self.routes = [Route("/api/check", self.check_call, methods=["POST"])]

    def is_accessible_to(self, viewer: Approver) -> bool:
        """Returns whether `viewer` is an approver. A client's key must not be able to probe the policy unaudited."""
        return any(self._can_try_policy(viewer, agent) for agent in (None, *self._proxy.config.agents))

    def _can_try_policy(self, viewer: Approver, agent: str | None) -> bool:
        settings = self._proxy.config.approvals
        approvers = (*self._proxy.policies.get_policy(agent).approvers, settings and settings.approvers)
        return viewer.identity is None or any(who and is_selected_identity(viewer.identity, who) for who in approvers)

    def _select_agent(self, body: DryRunBody) -> str | None:
        if body.agent:
            self._proxy.validate_agent(body.agent)
            return body.agent
        caller = Identity(body.user, body.roles, _parse_object_field(body.claims, "claims")) if body.user else None
        caller = self._proxy.policies.assign_agent(caller)
        return caller.agent if caller else None

    async def check_call(self, request: Request) -> Response:
        if not self.is_accessible_to(get_viewer(request)):
            raise HTTPException(403, "Only approvers and the admin token may try a call.")
        body = await read_json(request, DryRunBody)
        dry_run = body.to_dry_run()
        agent = self._select_agent(body)
        if not self._can_try_policy(get_viewer(request), agent):
            raise HTTPException(403, "You are not an approver in this caller's policy.")
        policy = self._proxy.policies.get_policy(agent)
        now = time.time()
        try:
            decision = await run_in_threadpool(evaluate_dry_run, policy, dry_run, now=now)
        except MalformedInputError as error:
            raise HTTPException(400, f"arguments: {error}") from None
        except MockLookupError as error:
            raise HTTPException(400, f"lookups: {error}") from None
        call, context = build_dry_run_inputs(dry_run, now=now)
        caller = replace(context.identity or Identity(""), agent=agent)
        grant_ids = await self._find_grants(policy, call, context, decision, caller, body.session)
        suspension_id = self._find_suspension(call, caller, body.session)
        is_permitted = decision.verdict == "allow" or policy.mode == "watch" or bool(grant_ids)
        record: dict[str, Any] = {"verdict": decision.verdict, "released": is_permitted and not suspension_id}
        if decision.watched:
            record["watched"] = True
        if decision.verdict == "ask" and policy.mode != "watch" and not suspension_id:
            record["approval"] = "remembered" if grant_ids else "pending" if self._proxy.approvals else "not_asked"
        return build_json_response(
            decision.to_json()
            | {
                "policy": policy.hash,
                "mode": policy.mode,
                "agent": agent,
                "released": record["released"],
                "outcome": classify_outcome(record),
                "remembered": grant_ids,
                "suspension": suspension_id,
            }
        )

    async def _find_grants(
        self, policy: Policy, call: ToolCall, context: Context, decision: Decision, caller: Identity, session_id: str
    ) -> tuple[str, ...]:
        """Returns the ids of the grants that would release `call` for `caller` in `session_id`."""
        service = self._proxy.approvals.grants if self._proxy.approvals else None
        if not (service and decision.is_grantable) or policy.mode == "watch":
            return ()
        grants = [
            grant
            for grant in await service.list_grants()
            if (grant.entry.user or "", grant.entry.agent) == (caller.user, caller.agent)
            and grant.session_id in (None, session_id)
        ]
        reasons = await run_in_threadpool(grant_scopes.get_approval_reasons, policy, call, context, decision)
        result = find_covering_grants(grants, reasons)
        return result.grant_ids if result else ()

    def _find_suspension(self, call: ToolCall, caller: Identity, session_id: str) -> str | None:
        try:
            self._proxy.suspensions.check_calls(caller, session_id or None, [call])
        except SuspendedError as error:
            return error.suspension_id
        return None


def _parse_object_field(value: dict[str, Any] | str, name: str) -> dict[str, Any]:
    return parse_object(_encode_text(value, "{}"), name) if isinstance(value, str) else value


def _parse_lookups(value: list[Any] | str) -> Any:
    if not isinstance(value, str):
        return value
    text = _encode_text(value, "[]")
    try:
        return parse_json(text, exact=False)
    except MalformedInputError:
        raise build_json_error(text, "lookups") from None


def _encode_text(text: str, default: str) -> bytes:
    return (text if text.strip() else default).encode(errors="replace")


def _drop_empty_values(**values: Any) -> dict[str, Any]:
    """Returns the non-empty `values`. The console's form sends empty fields, which fail validation."""
    return {name: value for name, value in values.items() if value}
