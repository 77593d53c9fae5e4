"""Authentication and Host and Origin checks for the admin listener. Only allowlisted paths need no credential."""

import hmac
import ipaddress
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callgate.admin.responses import build_error_response
from callgate.admin.token import is_generated_token
from callgate.approvals import Approver
from callgate.auth import AuthenticationError, Authenticator, IssuerUnavailableError
from callgate.config.admin import Admin
from callgate.config.units import is_loopback
from callgate.net.hosts import parse_host_name
from callgate.net.probes import PROBE_PATHS

TOKEN_HOLDER = "admin token"
"""The name of an admin token's user until a request body supplies one."""
OLD_TOKEN_MESSAGE = (
    "This admin token is from an earlier start of Callgate, which generates a new one at each start. "
    "Use the link that it printed last. To keep one token across restarts, set admin.token."
)
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class AccessControlMiddleware:
    """ASGI middleware that stores the authenticated user in `request.state.viewer`."""

    def __init__(
        self, app: ASGIApp, settings: Admin, token: str, authenticator: Authenticator, open_paths: Collection[str]
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._jwt_header = settings.jwt_header
        self._token = token.encode()
        self._open_paths = {*PROBE_PATHS, "/metrics", *open_paths}
        self._local = settings.listen.is_loopback
        self._public_names = settings.hosts
        self._names = {"localhost", settings.listen.host.lower(), *settings.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        app = await self._check_access(scope) or self._app
        return await app(scope, receive, send_with_security_headers)

    async def _check_access(self, scope: Scope) -> Response | None:
        path = scope["path"]
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # Probes and scrapers use the host name that their platform assigned to this replica.
        any_host = path in PROBE_PATHS or (path == "/metrics" and not self._local)
        if not any_host and not self._is_own_host(parse_host_name(host)):
            return build_error_response(403, "foreign_host", "This host name is not listed under admin.hosts.")
        if "origin" in headers and not self._is_own_origin(headers["origin"].lower(), host):
            return build_error_response(403, "foreign_origin", "Pages of other origins may not use the admin listener.")
        if path in self._open_paths:
            return None
        try:
            viewer = await self._authenticate_viewer(headers)
        except IssuerUnavailableError as outage:
            return build_error_response(503, "identity_unavailable", str(outage))
        except AuthenticationError as error:
            return build_error_response(401, "unauthenticated", str(error))
        scope["state"] = {**scope.get("state", {}), "viewer": viewer}
        return None

    async def _authenticate_viewer(self, headers: Headers) -> Approver:
        """Authenticates the Authorization header, or else the sign-in proxy's `jwt_header`."""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if hmac.compare_digest(bearer.encode(), self._token):
            return Approver(TOKEN_HOLDER)
        forwarded = headers.get(self._jwt_header, "").split()[-1:] if self._jwt_header else []
        cause = OLD_TOKEN_MESSAGE if is_generated_token(bearer) else "The key, JWT or admin token is missing or wrong."
        for credential in filter(None, [bearer, *forwarded]):
            try:
                identity = await self._authenticator.identify_credential(credential)
            except IssuerUnavailableError:
                raise
            except AuthenticationError as error:
                if credential.count(".") == 2:  # For a JWT, report the specific cause, such as expiry.
                    cause = str(error)
            else:
                return Approver(identity.user, identity)
        raise AuthenticationError(cause)

    def _is_own_host(self, name: str) -> bool:
        """Returns whether `name` is allowed as a Host. DNS rebinding needs a name, so it cannot use an IP address."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._names
        return is_loopback(name) or not self._local or name in self._names

    def _is_own_origin(self, origin: str, host: str) -> bool:
        """Returns whether `origin` is this listener's. Another port is rejected, since an agent can serve it."""
        scheme, _, authority = origin.partition("://")
        return scheme in ("http", "https") and (authority == host or authority in self._public_names)
