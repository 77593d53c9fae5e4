"""The OpenID AuthZEN 1.0 evaluation endpoint, which a tool asks before it runs a call, and its discovery document."""

from typing import Any

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from callgate.audit import RequestLog
from callgate.authorization.execution import ExecutionResult, authorize_execution
from callgate.authorization.models import AuthorizationResult
from callgate.calls import Identity, ToolCall
from callgate.errors import ProxyError, build_limit_error
from callgate.relay.base import RequestHandler
from callgate.relay.downstream import Downstream, HttpDownstream
from callgate.relay.errors import HEADERS_BY_STATUS
from callgate.relay.exchange import Exchange
from callgate.relay.prompt import build_parse_error, run_in_thread_if_large
from callgate.relay.request import RequestHead
from callgate.relay.services import Services
from callgate.strict_json import Json, MalformedInputError, dump_json, parse_object

EVALUATION_PATH = "/access/v1/evaluation"
DISCOVERY_PATH = "/.well-known/authzen-configuration"
AUTHZEN_PATHS = (EVALUATION_PATH.encode(), DISCOVERY_PATH.encode())
REQUIRED_FIELDS = {"subject": ("type", "id"), "action": ("name",), "resource": ("type", "id")}
NOT_A_TOOL_CALL = "Callgate evaluates only the action `tools/call` on a resource of type `tool`."


async def serve_authzen(services: Services, scope: Scope, receive: Receive, send: Send, *, has_tls: bool) -> None:
    """Serves a request to one of AUTHZEN_PATHS."""
    head = RequestHead.from_scope(scope)
    if head.path == EVALUATION_PATH:
        await EvaluationExchange(services, head, HttpDownstream(scope, receive, send, head.id)).handle_request()
        return
    scheme = "https" if has_tls or head.headers.get("x-forwarded-proto") == "https" else "http"
    base_url = f"{scheme}://{head.headers.get('host', 'localhost')}"
    response = JSONResponse(
        {"policy_decision_point": base_url, "access_evaluation_endpoint": base_url + EVALUATION_PATH}
    )
    response.raw_headers += _build_common_headers(head)
    await response(scope, receive, send)


class EvaluationExchange(Exchange):
    def __init__(self, services: Services, head: RequestHead, downstream: Downstream) -> None:
        super().__init__(services, head, downstream)
        self._handler = EvaluationHandler(services, head, self._log, downstream)

    async def _open_relay(self) -> RequestHandler:
        self._services.admission.acquire_slot(self._slot)
        await self._handler.admit_request()
        return self._handler

    async def _send_rejection(self, proxy_error: ProxyError) -> None:
        await self._handler.send_error(proxy_error)


class EvaluationHandler(RequestHandler):
    """A denial is recorded as an error, as on other routes, but AuthZEN sends every decision with status 200."""

    def __init__(self, services: Services, head: RequestHead, log: RequestLog, downstream: Downstream) -> None:
        self._services = services
        self._head = head
        self._log = log
        self._downstream = downstream
        self._caller: Identity | None = None
        self._result: ExecutionResult | None = None
        self._pending_approval_ids: list[str] = []

    async def admit_request(self) -> None:
        self._log.set_api("authzen")
        self._caller = await self._authenticate_caller({})
        if self._head.method != "POST":
            raise ProxyError("route_refused", f"{EVALUATION_PATH} takes only POST.", status=405)
        if self._head.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise ProxyError("bad_request", "Content-Type must be application/json.")

    async def relay_request(self, body: bytes) -> bytes:
        max_argument_bytes = self._services.limits.argument_bytes
        user, call = await run_in_thread_if_large(len(body), lambda: _parse_request(body, max_argument_bytes))
        if call is None:
            return self._prepare_decision("deny", NOT_A_TOOL_CALL)
        caller = await self._resolve_subject(user)
        self._result = result = await authorize_execution(
            self._services.authorizer, call, caller, self._log, on_abort=self._save_pending_approval_ids
        )
        if result.error:
            raise result.error
        return self._prepare_decision(result.verdict, result.reason, is_allowed=True)

    async def abandon_calls(self, error: ProxyError) -> list[str]:
        return self._pending_approval_ids

    async def send_error(self, error: ProxyError) -> None:
        if self._result:
            body = self._prepare_decision(self._result.verdict, error.message, approval_id=self._result.approval_id)
        elif error.code == "suspended":
            body = self._prepare_decision("deny", error.message)
        else:
            body = self._prepare_response(error.status, {"error": error.to_error_fields(self._head.id)})
        await self._downstream.finish_response(body)

    async def _authenticate_caller(self, extra_headers: dict[str, str]) -> Identity | None:
        admission = self._services.admission
        # No request is forwarded, so a Callgate credential may be in `Authorization`, as when it holds a provider key.
        return await admission.authenticate_caller(
            {**extra_headers, **self._head.headers},
            self._head.raw_query,
            self._log,
            holds_key=admission.authenticator.is_required,
        )

    async def _resolve_subject(self, user: str) -> Identity | None:
        """Returns the caller for the subject `user`, who is trusted wherever an X-Callgate-User header would be."""
        caller = self._caller
        if caller is None or caller.user != user:
            caller = await self._authenticate_caller({"x-callgate-user": user.encode().decode("latin-1")})
        if caller and caller.user != user:
            raise ProxyError(
                "route_refused", "`subject.id` must be the caller's user, unless its key has `impersonate`."
            )
        return caller

    def _save_pending_approval_ids(self, result: AuthorizationResult) -> None:
        self._pending_approval_ids = result.pending_approval_ids

    def _prepare_decision(
        self, verdict: str, reason: str, *, is_allowed: bool = False, approval_id: str | None = None
    ) -> bytes:
        context = {"verdict": verdict, "reason": reason, "request_id": self._head.id}
        if approval_id:
            context["approval_id"] = approval_id
        return self._prepare_response(200, {"decision": is_allowed, "context": context})

    def _prepare_response(self, status: int, body: Json) -> bytes:
        """Sets the response's head, and returns its `body` unsent."""
        status_headers = {b"allow": b"POST"} if status == 405 else HEADERS_BY_STATUS.get(status, {})
        headers = [(b"content-type", b"application/json"), *_build_common_headers(self._head), *status_headers.items()]
        self._downstream.set_head(status, headers)
        return dump_json(body)


def _build_common_headers(head: RequestHead) -> list[tuple[bytes, bytes]]:
    return [(b"cache-control", b"no-store"), *(each for each in head.raw_headers if each[0] == b"x-request-id")]


def _parse_request(body: bytes, max_argument_bytes: int) -> tuple[str, ToolCall | None]:
    """Returns the subject's id, and the call or None for any other action or resource. Raises ProxyError."""
    try:
        request = parse_object(body, exact=False)
    except MalformedInputError as error:
        raise build_parse_error(error) from None
    _get_optional_object(request, "context")
    for entity, names in REQUIRED_FIELDS.items():
        fields = _get_optional_object(request, entity) or {}
        _get_optional_object(fields, f"{entity}.properties")
        for name in names:
            if not (isinstance(fields.get(name), str) and fields[name].strip()):
                raise ProxyError("bad_request", f"`{entity}.{name}` must be a non-empty string.")
    user, resource = request["subject"]["id"], request["resource"]
    if (request["action"]["name"], resource["type"]) != ("tools/call", "tool"):
        return user, None
    properties = resource.get("properties") or {}
    arguments = _get_optional_object(properties, "resource.properties.arguments") or {}
    annotations = _get_optional_object(properties, "resource.properties.annotations")
    text = dump_json(arguments)
    if len(text) > max_argument_bytes:
        raise build_limit_error("argument_bytes", "The size of the arguments", 413)
    return user, ToolCall(resource["id"], arguments, text=text.decode(), annotations=annotations)


def _get_optional_object(parent: Json, path: str) -> dict[str, Any] | None:
    """Returns the field of `parent` that ends `path`, or None if it is absent or null."""
    value = parent.get(path.rpartition(".")[2])
    if value is None or isinstance(value, dict):
        return value
    raise ProxyError("bad_request", f"`{path}` must be an object.")
