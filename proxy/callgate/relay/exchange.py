"""The lifecycle of one request, from admission to its final audit record."""

import asyncio
from collections.abc import AsyncIterator

from callgate.audit import Stats
from callgate.errors import ProxyError
from callgate.net.body import BodyTooLargeError, read_body
from callgate.relay.base import RequestHandler
from callgate.relay.capacity import Slot
from callgate.relay.deadlines import Deadlines
from callgate.relay.decoding import build_request_size_error
from callgate.relay.downstream import Downstream, build_disconnect_error
from callgate.relay.errors import report_internal_error, send_error_status
from callgate.relay.forwarder import Forwarder
from callgate.relay.gated import GatedRelay
from callgate.relay.pass_through import PassThroughRelay
from callgate.relay.provider import Provider
from callgate.relay.request import AdmittedRequest, RequestHead
from callgate.relay.routes import Route, guess_dialect, is_upload_root, split_upstream
from callgate.relay.services import Services
from callgate.relay.watchdog import Watchdog
from callgate.text import escape_unprintable
from callgate.wire.routing import RouteKind


class Exchange:
    """Serves an HTTP request. Other transports override `_resolve_route`, `_create_relay` and `_send_rejection`."""

    def __init__(
        self, services: Services, head: RequestHead, downstream: Downstream, *, takes_stream: bool = True
    ) -> None:
        self._services = services
        self._started_at = services.clock()
        self._head = head
        self._log = services.audit.begin_request(self._head.id, self._head.headers, services.session)
        self._downstream = downstream
        self._deadlines = Deadlines(services.limits, services.clock)
        self._watchdog = Watchdog(self._downstream, self._deadlines)
        self._slot = Slot(self._watchdog.interrupt_request, takes_stream)
        self._relay: RequestHandler | None = None

    async def handle_request(self) -> None:
        try:
            try:
                async with self._watchdog:
                    last_bytes = await self._serve_request()
            except ProxyError as proxy_error:
                await self._fail_request(proxy_error)
            except Exception as error:  # noqa: BLE001 - fail closed: withhold the calls and record the error
                await self._fail_request(report_internal_error(error, self._head.id))
            else:
                self._log.record_done(*self._get_outcome())
                await self._downstream.finish_response(last_bytes)
                await self._release_resources(reuse=True)
        except asyncio.CancelledError:
            self._record_error(build_disconnect_error())
            raise
        finally:
            await self._release_resources(reuse=False)

    async def _serve_request(self) -> bytes:
        self._relay = await self._open_relay()
        body = await self._read_body()
        self._watchdog.start_timer(self._relay)
        return await self._relay.relay_request(body)

    async def _open_relay(self) -> RequestHandler:
        """Admits the request and returns its handler. An entry point with no upstream overrides this."""
        request = await self._admit_request()
        is_gated = request.route.kind is RouteKind.GATED
        self._log.set_api(request.route.dialect.name if is_gated else None)
        return self._create_relay(request)

    async def _admit_request(self) -> AdmittedRequest:
        services = self._services
        head = self._head
        services.admission.acquire_slot(self._slot)
        name, rest = split_upstream(head.path, head.headers, head.query, services.providers)
        if rest == head.path and is_upload_root(rest):
            name = await services.uploads.find_upstream(head.raw_query) or name
        provider = services.providers.get(name)
        if provider is None:
            bases = ", ".join(f"/{known}" for known in services.providers)
            message = f"There is no upstream `{escape_unprintable(name, 40)}`. End the base URL in one of: {bases}."
            raise ProxyError("route_refused", message, status=404)
        self._log.set_upstream(name)
        holds_key = provider.client.holds_credential
        caller = await services.admission.authenticate_caller(
            head.headers, head.raw_query, self._log, holds_key=holds_key
        )
        if suspensions := services.authorizer.suspensions:
            suspensions.check_request(caller, self._log.session_id)
        route = self._resolve_route(provider, rest)
        return AdmittedRequest(head, caller, provider, route, services.authorizer.policies.resolve_policy(caller))

    def _resolve_route(self, provider: Provider, rest: str) -> Route:
        return provider.routes.resolve_route(self._head.method, rest, self._head.headers, self._head.query)

    def _create_relay(self, request: AdmittedRequest) -> RequestHandler:
        relay_type = GatedRelay if request.route.kind is RouteKind.GATED else PassThroughRelay
        forwarder = Forwarder(request, self._deadlines)
        return relay_type(self._services, request, self._log, self._downstream, forwarder, self._deadlines, self._slot)

    async def _read_body(self) -> bytes:
        limits = self._services.limits
        if int(self._head.headers.get("content-length") or 0) > limits.request_bytes:
            raise build_request_size_error()
        try:
            async with asyncio.timeout(limits.client):
                return await read_body(self._read_counted_chunks(), limits.request_bytes)
        except BodyTooLargeError:
            raise build_request_size_error() from None
        except TimeoutError:
            raise ProxyError(
                "bad_request", "The request took longer than `limits.client` to arrive.", status=408
            ) from None

    async def _read_counted_chunks(self) -> AsyncIterator[bytes]:
        async for chunk in self._downstream.read_request_chunks():
            yield chunk
            self._services.capacity.set_request_bytes(self._slot, self._slot.request_bytes + len(chunk))

    async def _fail_request(self, proxy_error: ProxyError) -> None:
        # Only `tool_call_*` errors occur after the provider's response is fully read.
        is_response_complete = proxy_error.code.startswith("tool_call_")
        if self._relay:
            if not is_response_complete:
                await self._relay.close_upstream(reuse=False)  # Closed first, so that the model stops generating.
            if pending_request_ids := await self._relay.abandon_calls(proxy_error):
                proxy_error = _add_approval_request_id(proxy_error, pending_request_ids[0])
        self._record_error(proxy_error)
        if proxy_error.code != "client_closed":
            await self._send_error(proxy_error)
        await self._release_resources(reuse=is_response_complete)

    async def _send_error(self, proxy_error: ProxyError) -> None:
        if self._relay:
            await self._relay.send_error(proxy_error)
        else:
            await self._send_rejection(proxy_error)

    async def _send_rejection(self, proxy_error: ProxyError) -> None:
        """Sends the error response for a request that was not admitted."""
        head = self._head
        dialect = guess_dialect(head.path, head.headers, head.query)
        await send_error_status(self._downstream, proxy_error, dialect, head.id, [])

    def _record_error(self, proxy_error: ProxyError) -> None:
        self._log.record_error(
            proxy_error.code, proxy_error.message, proxy_error.retryable, proxy_error.details, *self._get_outcome()
        )

    def _get_outcome(self) -> tuple[str | None, Stats]:
        if self._relay and (outcome := self._relay.get_outcome(self._started_at)):
            return outcome
        return None, Stats(duration_ms=(self._services.clock() - self._started_at) * 1000)

    async def _release_resources(self, *, reuse: bool) -> None:
        self._services.capacity.release_slot(self._slot)
        if self._relay:
            self._relay.discard_buffers()
            await self._relay.close_upstream(reuse=reuse)


def _add_approval_request_id(proxy_error: ProxyError, approval_request_id: str) -> ProxyError:
    message = (
        f"{proxy_error.message} Approval request {approval_request_id} stays pending; "
        "repeat the same call to get its result."
    )
    return ProxyError(
        proxy_error.code, message, status=proxy_error.status, question=approval_request_id, **proxy_error.details
    )
