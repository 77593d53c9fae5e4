"""Builds the admin listener's ASGI application."""

import time
from collections.abc import Callable
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from callgate.admin.approvals import ApprovalRoutes, describe_outcome
from callgate.admin.decisions import DecisionRoutes
from callgate.admin.dry_run import DryRunRoutes
from callgate.admin.grants import GrantRoutes
from callgate.admin.middleware import AccessControlMiddleware
from callgate.admin.overview.routes import OverviewRoutes
from callgate.admin.proxy import RunningProxy
from callgate.admin.responses import build_error_response, build_json_response, get_viewer
from callgate.admin.suspensions import SuspensionRoutes
from callgate.approvals import ApprovalError, NotPendingError
from callgate.audit import AuditUnavailableError
from callgate.config.admin import Admin
from callgate.net.probes import build_probe_routes
from callgate.store import StoreUnavailableError, is_shared

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def build_admin_app(proxy: RunningProxy, token: str) -> ASGIApp:
    from callgate.admin.metrics import Metrics  # `callgate run` imports this package before it needs Prometheus.

    metrics = Metrics(proxy)
    proxy.audit.subscribe_records(metrics.observe_record)
    console = _build_console_routes()
    routes = [
        *build_probe_routes(proxy.ready),
        Route("/metrics", metrics.serve_metrics),
        *console,
        *build_api_routes(proxy),
    ]
    app = Starlette(routes=routes, exception_handlers=EXCEPTION_HANDLERS)
    app.router.redirect_slashes = False
    return AccessControlMiddleware(
        app, proxy.config.admin or Admin(), token, proxy.authenticator, [route.path for route in console]
    )


def build_api_routes(proxy: RunningProxy) -> list[Route]:
    grants = GrantRoutes(proxy.approvals)
    trial = DryRunRoutes(proxy)
    suspensions = SuspensionRoutes(proxy)
    overview = OverviewRoutes(proxy)
    store = proxy.config.store

    async def get_status(request: Request) -> Response:
        policy = proxy.policies.get_policy(None)
        viewer = get_viewer(request)
        return build_json_response(
            {
                "policy": policy.hash,
                "mode": policy.mode,
                "agents": {
                    name: {"policy": each.hash, "mode": each.mode}
                    for name, each in proxy.policies.get_agent_policies().items()
                },
                "approvals": proxy.approvals is not None,
                "instance": proxy.audit.recorder.instance,
                "started_at": round(proxy.started_at * 1000),
                "now": round(time.time() * 1000),
                "ready": proxy.ready(),
                "rejected_reloads": [
                    each if suspensions.is_accessible_to(viewer) else each | {"cause": None}  # It can quote the file.
                    for each in proxy.list_rejected_reloads()
                ],
                "replicated": bool(store and is_shared(store.get_secret_value())),
                "user": viewer.name if viewer.identity else None,
                "may_try": trial.is_accessible_to(viewer),
                "may_suspend": suspensions.is_accessible_to(viewer),
                "suspensions": len(proxy.suspensions.list_suspensions()),
                "may_revoke": grants.is_accessible_to(viewer),
                "may_view_overview": overview.is_accessible_to(viewer),
            }
        )

    return [
        Route("/api/status", get_status),
        *ApprovalRoutes(proxy.approvals).routes,
        *grants.routes,
        *suspensions.routes,
        *DecisionRoutes(proxy).routes,
        *overview.routes,
        *trial.routes,
    ]


def _build_console_routes() -> list[Route]:
    """Returns the routes of the console's static files, which contain no data and need no credential."""

    def build_route(name: str, content: bytes, media_type: str) -> Route:
        async def serve_file(request: Request) -> Response:
            return Response(content, media_type=media_type)

        return Route("/" if name == "index.html" else f"/console/{name}", serve_file)

    return [
        build_route(file.name, file.read_bytes(), media_type)
        for file in (files(__package__) / "console").iterdir()
        if (media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    ]


def _handle_approval_error(request: Request, error: ApprovalError) -> Response:
    details = describe_outcome(error.state) if isinstance(error, NotPendingError) and error.state else {}
    return build_error_response(error.status, error.code, str(error), **details)


def _handle_http_error(request: Request, error: HTTPException) -> Response:
    return build_error_response(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)


EXCEPTION_HANDLERS: dict[Any, Callable[[Request, Any], Response]] = {
    HTTPException: _handle_http_error,
    ClientDisconnect: lambda *_: Response(status_code=400),
    ApprovalError: _handle_approval_error,
    StoreUnavailableError: lambda *_: build_error_response(503, "store_unavailable", "The approval store is down."),
    AuditUnavailableError: lambda *_: build_error_response(
        503, "audit_unavailable", "The audit log cannot be written."
    ),
}
