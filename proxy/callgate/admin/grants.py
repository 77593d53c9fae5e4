"""The routes that list and revoke grants."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.admin.approvals import Name, resolve_approver
from callgate.admin.responses import RequestBody, build_json_response, get_viewer, read_json
from callgate.approvals import ApprovalService, Approver
from callgate.approvals.approvers import AccessTarget, resolve_approvers
from callgate.approvals.grants.service import Grant, GrantService


class RevocationBody(RequestBody):
    approver: Name | None = None


class GrantRoutes:
    def __init__(self, approvals: ApprovalService | None) -> None:
        self._approvals = approvals
        self.routes = [
            Route("/api/remembered", self.list_grants),
            Route("/api/remembered/{id}/revoke", self.revoke_grant, methods=["POST"]),
        ]

    def is_accessible_to(self, viewer: Approver) -> bool:
        """Checks only `approvals.approvers`, since a rule with its own `approvers` never creates a grant."""
        if self._approvals is None or self._approvals.grants is None:
            return False
        return viewer.can_view(AccessTarget(resolve_approvers((), self._approvals.settings.approvers)))

    async def list_grants(self, request: Request) -> Response:
        service = self._get_service(request)
        # With `approvals.approvers`, only a key or JWT can create a grant. Without it, only the admin token can.
        is_verified = bool(self._approvals and self._approvals.settings.approvers)
        grants = [_describe_grant(grant) | {"verified": is_verified} for grant in await service.list_grants()]
        return build_json_response({"remembered": grants, "problem": service.persistent.file.error_message})

    async def revoke_grant(self, request: Request) -> Response:
        service = self._get_service(request)
        body = await read_json(request, RevocationBody)
        approver = resolve_approver(get_viewer(request), body.approver)
        await service.revoke_grant(request.path_params["id"], approver)
        return build_json_response({"id": request.path_params["id"], "status": "revoked", "approver": approver.name})

    def _get_service(self, request: Request) -> GrantService:
        if self._approvals is None or self._approvals.grants is None:
            raise HTTPException(400, "Grants are disabled. Set `approvals.remember_in` to enable them.")
        if not self.is_accessible_to(get_viewer(request)):
            raise HTTPException(403, "Grants require the admin token or a user in `approvals.approvers`.")
        return self._approvals.grants


def _describe_grant(grant: Grant) -> dict[str, Any]:
    entry = grant.entry
    return {
        "id": grant.id,
        "covers": grant.scope_description,
        "scope": entry.to_record()["allow"],
        "lasts": grant.duration,
        "user": entry.user,
        "agent": entry.agent,
        "session_id": grant.session_id,
        "approver": entry.approver,
        "given": entry.given,
    }
