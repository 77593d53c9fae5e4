"""The routes that list and resolve approval requests."""

import dataclasses
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StringConstraints
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.admin.responses import RequestBody, build_json_response, get_viewer, read_json
from callgate.approvals import ApprovalError, ApprovalRequest, ApprovalService, Approver
from callgate.approvals.approvers import AccessTarget
from callgate.approvals.display.fields import build_preview, format_arguments
from callgate.approvals.models import GrantDuration
from callgate.approvals.state_machine import ApprovalState, Status
from callgate.approvals.unconsumed import ApprovedRequest
from callgate.text import escape_unprintable

MAX_CARD_CHARACTERS = 4 * 2**20  # Past this total of arguments, a response has only summaries.
MAX_KNOWN_IDS = 500
MAX_DENIED_IDS = 500

Name = Annotated[str, StringConstraints(min_length=1, max_length=100), AfterValidator(escape_unprintable)]
Reason = Annotated[str, StringConstraints(max_length=1000), AfterValidator(lambda text: " ".join(text.split()))]


class ActionBody(RequestBody):
    approver: Name | None = None
    reason: Reason = ""


class BulkDenialBody(ActionBody):
    ids: Annotated[
        list[Annotated[str, StringConstraints(max_length=100)]], Field(min_length=1, max_length=MAX_DENIED_IDS)
    ]


class ApproverResponseBody(ActionBody):
    remember: GrantDuration | None = None
    arguments_sha256: str | None = None
    idempotency_key: Annotated[str, StringConstraints(min_length=1, max_length=100)] | None = None


class ApprovalRoutes:
    def __init__(self, approvals: ApprovalService | None) -> None:
        self._approvals = approvals
        self.routes = [
            Route("/api/approvals", self.list_requests),
            Route("/api/approvals/deny", self.deny_requests, methods=["POST"]),
            Route("/api/approvals/{id}", self.get_request),
            Route("/api/approvals/{id}/approve", partial(self.submit_response, is_approved=True), methods=["POST"]),
            Route("/api/approvals/{id}/deny", partial(self.submit_response, is_approved=False), methods=["POST"]),
            Route("/api/unconsumed", self.list_unconsumed_approvals),
            Route("/api/unconsumed/{id}/cancel", self.cancel_approval, methods=["POST"]),
        ]

    async def list_requests(self, request: Request) -> Response:
        viewer = get_viewer(request)
        pending = await self._service.list_pending_requests(viewer)
        if "full" not in request.query_params:
            return build_json_response({"approvals": [_build_summary(approval, viewer) for approval in pending]})
        known_ids = set(filter(None, request.query_params.get("known", "").split(",")))
        if len(known_ids) > MAX_KNOWN_IDS:
            raise HTTPException(400, f"known: expected at most {MAX_KNOWN_IDS} ids")
        ended_ids = list(known_ids - {approval.id for approval in pending})
        states = await self._service.get_resolved_states(ended_ids)
        ended = {approval_id: describe_outcome(states.get(approval_id)) for approval_id in ended_ids}
        return await run_in_threadpool(
            lambda: build_json_response({"approvals": _build_cards(pending, known_ids, viewer), "ended": ended})
        )

    async def get_request(self, request: Request) -> Response:
        viewer = get_viewer(request)
        approval = await self._service.get_pending_request(request.path_params["id"], viewer)
        return await run_in_threadpool(lambda: build_json_response(_build_card(approval, viewer)))

    async def submit_response(self, request: Request, *, is_approved: bool) -> Response:
        body = await read_json(request, ApproverResponseBody)
        approval_id = request.path_params["id"]
        confirmation = await self._service.submit_response(
            approval_id,
            resolve_approver(get_viewer(request), body.approver),
            is_approved=is_approved,
            reason=body.reason,
            grant_duration=body.remember,
            arguments_sha256=body.arguments_sha256,
            idempotency_key=body.idempotency_key,
        )
        content = {"id": approval_id, **describe_outcome(confirmation.state)}
        if body.remember:
            content["remembered"] = None if confirmation.warning else body.remember
            content["warning"] = confirmation.warning
        return build_json_response(content)

    async def deny_requests(self, request: Request) -> Response:
        body = await read_json(request, BulkDenialBody)
        approver = resolve_approver(get_viewer(request), body.approver)
        results = await self._service.deny_requests(body.ids, approver, body.reason)
        errors = {approval_id: each for approval_id, each in results.items() if isinstance(each, ApprovalError)}
        return build_json_response(
            {
                "denied": [approval_id for approval_id in results if approval_id not in errors],
                "failed": [{"id": key, "code": error.code, "message": str(error)} for key, error in errors.items()],
            }
        )

    async def list_unconsumed_approvals(self, request: Request) -> Response:
        approvals = await self._service.list_unconsumed_approvals(get_viewer(request))
        return await run_in_threadpool(
            lambda: build_json_response({"unconsumed": [_describe_unconsumed(*each) for each in approvals]})
        )

    async def cancel_approval(self, request: Request) -> Response:
        body = await read_json(request, ActionBody)
        approver = resolve_approver(get_viewer(request), body.approver)
        await self._service.cancel_approval(request.path_params["id"], approver, body.reason)
        return build_json_response({"id": request.path_params["id"], "status": "cancelled", "approver": approver.name})

    @property
    def _service(self) -> ApprovalService:
        if self._approvals is None:
            raise HTTPException(404, "Approvals are off. Add `approvals: {}` to the config.")
        return self._approvals


def resolve_approver(viewer: Approver, claimed_name: str | None, field_name: str = "approver") -> Approver:
    """Returns the approver for the audit log. The user of a key or JWT overrides `claimed_name`."""
    if viewer.identity:
        return viewer
    if claimed_name is None:
        raise HTTPException(400, f"{field_name}: give your name, since the admin token has none")
    return dataclasses.replace(viewer, name=claimed_name)


def describe_outcome(state: ApprovalState | None) -> dict[str, Any]:
    response = state.response if state else None
    status: str | None = state.outcome if state else None
    if state and response:
        status = {Status.GRANTED: "remembered", Status.CANCELLED: "cancelled"}.get(state.status, status)
    return {
        "status": status,
        "approver": response.approver if response else None,
        "verified": response.is_verified if response else None,
    }


def _describe_unconsumed(entry: ApprovedRequest, state: ApprovalState) -> dict[str, Any]:
    preview = build_preview(format_arguments(entry.request.arguments))
    return (
        entry.request.to_summary() | describe_outcome(state) | {"expires_at": entry.expires_at_ms, "preview": preview}
    )


def _build_summary(approval: ApprovalRequest, viewer: Approver) -> dict[str, Any]:
    """Returns the list entry of `approval`. Only the admin token can view a request that it may not approve."""
    seconds = approval.remaining_seconds
    refusal = None if viewer.identity else viewer.get_refusal_reason(AccessTarget.from_request(approval))
    return approval.to_summary() | {"seconds_left": seconds and round(seconds, 1), "refusal": refusal}


def _build_card(approval: ApprovalRequest, viewer: Approver) -> dict[str, Any]:
    argument_fields = format_arguments(approval.arguments)
    return _build_summary(approval, viewer) | {
        "arguments": approval.arguments,
        "arguments_text": approval.arguments_text,
        "fields": argument_fields,
        "preview": build_preview(argument_fields),
        "user_message": approval.user_message,
        "offer": approval.scope_description,
        "scopes": approval.proposed_scopes,
    }


def _build_cards(approvals: list[ApprovalRequest], known_ids: set[str], viewer: Approver) -> list[dict[str, Any]]:
    """Returns full cards up to MAX_CARD_CHARACTERS, and summaries for the rest and for `known_ids`."""
    cards = []
    character_count = 0
    for approval in approvals:
        if approval.id in known_ids or character_count > MAX_CARD_CHARACTERS:
            cards.append(_build_summary(approval, viewer))
        else:
            cards.append(_build_card(approval, viewer))
            character_count += len(approval.arguments_text)
    return cards
