"""`GET /callgate/approvals/ID`, with which a caller follows its own durable approval request."""

from starlette.responses import JSONResponse
from starlette.types import Scope

from callgate.errors import ProxyError
from callgate.relay.errors import HEADERS_BY_STATUS
from callgate.relay.request import RequestHead
from callgate.relay.services import Services
from callgate.store import StoreUnavailableError
from callgate.strict_json import Json

STATUS_PATH_PREFIX = b"/callgate/approvals/"


async def build_status_response(services: Services, scope: Scope) -> JSONResponse:
    head = RequestHead.from_scope(scope)
    headers = {"cache-control": "no-store", "x-callgate-request-id": head.id}
    try:
        return JSONResponse(await _get_status(services, head), headers=headers)
    except ProxyError as error:
        response = JSONResponse({"error": error.to_error_fields(head.id)}, error.status, headers)
        response.raw_headers += HEADERS_BY_STATUS.get(error.status, {}).items()
        return response


async def _get_status(services: Services, head: RequestHead) -> Json:
    log = services.audit.begin_request(head.id, head.headers, services.session)
    holds_key = any(provider.client.holds_credential for provider in services.providers.values())
    caller = await services.admission.authenticate_caller(head.headers, head.raw_query, log, holds_key=holds_key)
    approval_id = head.path[len(STATUS_PATH_PREFIX) :]
    approvals = services.authorizer.approvals
    status = None
    if approvals and head.method == "GET":
        try:
            user, agent = (caller.user, caller.agent) if caller else (None, None)
            status = await approvals.get_caller_status(approval_id, user, log.session_id, agent)
        except StoreUnavailableError:
            raise ProxyError("store_unavailable", "The store for limits and approvals is down.") from None
    if status is None:
        raise ProxyError("route_refused", "This caller has no approval request with that id.", status=404)
    return status
