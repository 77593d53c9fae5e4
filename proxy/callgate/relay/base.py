"""The base class of the gated, pass-through and WebSocket relays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from callgate.audit import RequestLog, Stats
from callgate.authorization.denial import Denial
from callgate.authorization.models import AuthorizationRequest, AuthorizationResult
from callgate.calls import DeclaredTools, HistoryStep, ToolCall
from callgate.errors import ProxyError, build_limit_error
from callgate.policy import Context
from callgate.relay.capacity import Slot
from callgate.relay.deadlines import Deadlines
from callgate.relay.downstream import Downstream
from callgate.relay.errors import send_error_status
from callgate.relay.forwarder import ProviderTransport
from callgate.relay.prompt import Prompt, read_prompt
from callgate.relay.request import AdmittedRequest
from callgate.relay.services import Services

if TYPE_CHECKING:
    from callgate.approvals.scope import ResponseScope

HistoryReader = Callable[[], Sequence[HistoryStep]]


class RequestHandler(ABC):
    """The callbacks through which an `Exchange` and its watchdog run one admitted request."""

    @abstractmethod
    async def relay_request(self, body: bytes) -> bytes:
        """Returns the response's last bytes unsent, so that the final audit record precedes them."""

    def sync_deadlines(self) -> None:
        """Applies pending updates to the deadlines before the watchdog checks them."""

    def build_keepalive(self) -> bytes:
        """Returns a keep-alive event, or b"" if the response format has none."""
        return b""

    def report_progress(self) -> None:
        """Writes an audit record for a tool call that is still buffered."""

    def get_outcome(self, started_at: float) -> tuple[str | None, Stats] | None:
        """Returns the stop reason and statistics for the final audit record, or None if no response was read."""
        return None

    @abstractmethod
    async def abandon_calls(self, error: ProxyError) -> list[str]:
        """Records the calls that `error` leaves withheld, and returns the ids of pending approval requests."""

    @abstractmethod
    async def send_error(self, error: ProxyError) -> None: ...

    async def close_upstream(self, *, reuse: bool) -> None:
        """Closes the upstream's response. With `reuse`, its connection can be pooled."""

    def discard_buffers(self) -> None:
        """Frees the buffers after the request ends."""


class Relay[ForwarderT: ProviderTransport](RequestHandler):
    """Forwards one admitted request to its provider, and the response to the client."""

    def __init__(
        self,
        services: Services,
        request: AdmittedRequest,
        log: RequestLog,
        downstream: Downstream,
        forwarder: ForwarderT,
        deadlines: Deadlines,
        slot: Slot,
    ) -> None:
        self._services = services
        self._request = request
        self._log = log
        self._downstream = downstream
        self._deadlines = deadlines
        self._slot = slot
        self._forwarder = forwarder
        self._policy = request.policy  # A wait for approval replaces it with the current one.
        self._pending_approval_ids: list[str] = []
        self._scope: ResponseScope | None = None  # Set only for the calls of a response.

    async def abandon_calls(self, error: ProxyError) -> list[str]:
        return self._pending_approval_ids

    async def send_error(self, error: ProxyError) -> None:
        """Sends `error` as a status. A started response is left incomplete, so the client sees a dropped connection."""
        if not self._downstream.has_started:
            request = self._request
            headers = self._forwarder.response_headers
            await send_error_status(self._downstream, error, request.route.dialect, request.head.id, headers)

    async def close_upstream(self, *, reuse: bool) -> None:
        await self._forwarder.close(reuse=reuse)

    async def _read_prompt(self, body: bytes) -> Prompt:
        await self._request.provider.client.register_secrets()
        prompt = await read_prompt(self._request, body, self._services.limits, self._services.redactor)
        self._services.capacity.set_request_bytes(self._slot, prompt.size)
        caller = self._request.caller
        self._services.audit.record_offered_tools(
            prompt.original.get_declared_tools().digests,
            caller.user if caller else None,
            caller.agent if caller else None,
        )
        if prompt.redacted:
            self._log.record_redaction(prompt.redacted)
        return prompt

    async def _authorize_hosted_tools(
        self, tools: Sequence[ToolCall], history: HistoryReader, redacted_history: HistoryReader
    ) -> None:
        """Authorizes provider-run `tools` before the request is sent, because their calls cannot be intercepted."""
        if not tools:
            return
        if len(tools) > self._services.limits.calls:
            raise build_limit_error("calls", "The number of provider-run tools", 413)
        await self._log.record_context(tools, redacted_history, DeclaredTools)
        result = await self._authorize_calls(tools, Context(history=history))
        if not result.is_allowed:
            raise Denial(result).to_error()

    async def _authorize_calls(
        self, calls: Sequence[ToolCall], context: Context, incomplete_calls: Sequence[ToolCall] = (), attempt: int = 0
    ) -> AuthorizationResult:
        request = self._build_authorization_request(calls, context, incomplete_calls, attempt)
        result = await self._services.authorizer.authorize_calls(request)
        self._policy = result.policy
        return result

    def _build_authorization_request(
        self, calls: Sequence[ToolCall], context: Context, incomplete_calls: Sequence[ToolCall], attempt: int
    ) -> AuthorizationRequest:
        return AuthorizationRequest(
            calls=calls,
            context=replace(context, identity=self._request.caller),
            policy=self._policy,
            log=self._log,
            incomplete_calls=incomplete_calls,
            attempt=attempt,
            scope=self._scope,
            get_held_ms=self._deadlines.get_held_ms,
            on_abort=self._save_pending_approval_ids,
        )

    def _save_pending_approval_ids(self, result: AuthorizationResult) -> None:
        self._pending_approval_ids = result.pending_approval_ids
