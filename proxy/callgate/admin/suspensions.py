"""The routes of the kill switch."""

import asyncio
import time
from typing import Annotated, Any

from pydantic import Field, StrictBool, StringConstraints
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.admin.approvals import Name, Reason, resolve_approver
from callgate.admin.proxy import RunningProxy
from callgate.admin.responses import RequestBody, build_json_response, get_viewer, read_json
from callgate.approvals import Approver
from callgate.approvals.models import generate_id
from callgate.audit.records import MAX_NAME_LENGTH
from callgate.authorization.suspensions.models import Suspension

MAX_SUSPENSIONS = 1000  # Each request is compared with all of them.

Selector = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH + 1)]


class ResumptionBody(RequestBody):
    actor: Name | None = None
    reason: Reason = ""


class SuspensionBody(ResumptionBody):
    agent: Selector | None = None
    user: Selector | None = None
    session: Selector | None = None
    tool: Selector | None = None
    is_all: StrictBool = Field(False, alias="all")


class SuspensionRoutes:
    def __init__(self, proxy: RunningProxy) -> None:
        self._proxy = proxy
        self._service = proxy.suspensions
        self.routes = [
            Route("/api/suspensions", self.list_suspensions),
            Route("/api/suspensions", self.create_suspension, methods=["POST"]),
            Route("/api/suspensions/{id}/resume", self.resume_suspension, methods=["POST"]),
        ]

    def is_accessible_to(self, viewer: Approver) -> bool:
        return self._proxy.is_default_approver(viewer)

    async def list_suspensions(self, request: Request) -> Response:
        self._authorize_viewer(request)
        suspensions = [_describe_suspension(each) for each in self._service.list_suspensions()]
        return build_json_response({"suspensions": suspensions})

    async def create_suspension(self, request: Request) -> Response:
        viewer = self._authorize_viewer(request)
        body = await read_json(request, SuspensionBody)
        if body.is_all == bool(body.agent or body.user or body.session or body.tool):
            raise HTTPException(400, "Expected either `all: true`, or any of `agent`, `user`, `session` and `tool`.")
        if body.agent:
            self._proxy.validate_agent(body.agent)
        identity = self._proxy.config.identity
        if body.user and not (identity.keys or identity.jwt or identity.trust_headers):
            raise HTTPException(400, "user: the config has no `identity`, so no request has a user.")
        if not body.is_all and len(self._service.list_suspensions()) >= MAX_SUSPENSIONS:
            raise HTTPException(400, f"{MAX_SUSPENSIONS} suspensions are active. Resume one, or suspend `all`.")
        suspension = Suspension(
            id=generate_id(),
            agent=body.agent,
            user=body.user,
            session_id=body.session,
            tool=body.tool,
            reason=body.reason,
            actor=resolve_approver(viewer, body.actor, "actor").name,
            is_verified=viewer.identity is not None,
            created_at_ms=round(time.time() * 1000),
        )
        warning = await asyncio.shield(self._service.add_suspension(suspension))
        return build_json_response(_describe_suspension(suspension) | {"warning": warning})

    async def resume_suspension(self, request: Request) -> Response:
        viewer = self._authorize_viewer(request)
        body = await read_json(request, ResumptionBody)
        actor = resolve_approver(viewer, body.actor, "actor").name
        suspension = await self._service.fetch_suspension(request.path_params["id"])
        if suspension is None:
            raise HTTPException(404, "No active suspension has this id.")
        identity = self._proxy.policies.assign_agent(viewer.identity)
        if (suspension.agent or suspension.user) and suspension.matches_caller(identity, suspension.session_id):
            raise HTTPException(403, "Nobody may resume a suspension of their own agent or user.")
        await asyncio.shield(self._service.resume_suspension(suspension, actor, identity is not None, body.reason))
        return build_json_response({"id": suspension.id, "status": "resumed", "actor": actor})

    def _authorize_viewer(self, request: Request) -> Approver:
        viewer = get_viewer(request)
        if not self.is_accessible_to(viewer):
            raise HTTPException(403, "Suspensions require the admin token or a user in `approvals.approvers`.")
        return viewer


def _describe_suspension(suspension: Suspension) -> dict[str, Any]:
    return suspension.to_record() | {"all": suspension.covers_all}
