"""The life of one MCP call, whatever the transport: authorization, the wait for approval, and its result."""

from callgate.audit import RequestLog
from callgate.authorization.execution import authorize_execution, issue_retry_receipt
from callgate.authorization.models import AuthorizationResult, Receipt
from callgate.calls import ToolCall, ToolResult
from callgate.errors import ProxyError
from callgate.mcp.requests import HEADER_MISMATCH, INVALID_PARAMS, URL_ELICITATION_REQUIRED, ClientMessage, MessageError
from callgate.mcp.responses import ServerOutput, build_progress_notification, extract_result_text, get_object
from callgate.mcp.server import McpServer
from callgate.relay.base import RequestHandler
from callgate.relay.capacity import Slot
from callgate.relay.deadlines import Deadlines
from callgate.relay.downstream import Downstream
from callgate.text import escape_unprintable

API_NAME = "mcp"
UNKNOWN_OUTCOME = "The tool may or may not have run."


class CallCancelledError(ProxyError):
    def __init__(self) -> None:
        super().__init__("client_closed", "The client cancelled the call.")


class McpRelay(RequestHandler):
    """A transport calls `_authorize_call` before it forwards a call, and `_record_output` before each response."""

    def __init__(
        self, server: McpServer, log: RequestLog, downstream: Downstream, deadlines: Deadlines, slot: Slot
    ) -> None:
        log.set_api(API_NAME)
        self._server = server
        self._services = server.services
        self._log = log
        self._downstream = downstream
        self._deadlines = deadlines
        self._slot = slot
        self._message = ClientMessage(None, None, {})  # A transport replaces it with the parsed message.
        self._policy = server.services.authorizer.policies.resolve_policy(log.caller)
        self._is_authorizing = False
        self._is_continuation = False
        self._interruption: ProxyError | None = None
        self._pending_approval_ids: list[str] = []
        self._progress_count = 0

    @property
    def is_waiting_for_approval(self) -> bool:
        return self._is_authorizing and bool(self._log.approval_wait_starts)

    def interrupt_authorization(self, error: ProxyError) -> None:
        """Ends the request with `error`, unless its call was already authorized."""
        if self._is_authorizing:
            self._interruption = error
            self._slot.interrupt(error)

    async def abandon_calls(self, error: ProxyError) -> list[str]:
        return self._pending_approval_ids

    async def _authorize_call(self, call: ToolCall) -> None:
        """Returns once `call` is allowed and recorded. Otherwise raises ProxyError."""
        authorizer, log = self._services.authorizer, self._log
        self._is_authorizing = True
        self._deadlines.start_keepalives()
        try:
            receipt = await self._consume_continuation()
            result = await authorize_execution(
                authorizer,
                call,
                log.caller,
                log,
                server=self._server.name,
                receipt=receipt,
                on_abort=self._save_pending_ids,
            )
        finally:
            self._is_authorizing = False
        if error := result.error or self._interruption:  # Authorization can end before an interrupt cancels it.
            raise error

    def _save_pending_ids(self, result: AuthorizationResult) -> None:
        self._pending_approval_ids = [each.pending_approval_id for each in result.calls if each.pending_approval_id]

    async def _consume_continuation(self) -> Receipt | None:
        """Returns the receipt of the call that this one continues, if it was released under the current policy."""
        params, caller = self._message.params, self._log.caller
        has_state = params.get("requestState") is not None
        if not has_state and params.get("inputResponses") is None:
            return None
        continuation = await self._server.continuations.consume_input_request(caller, self._message)
        self._is_continuation = continuation is not None
        # The server may act on the arguments in its state, which are not those that the policy would see.
        if has_state and not continuation and self._policy.mode != "watch":
            raise MessageError(
                "`requestState` does not continue a call of this caller with this name and these arguments, "
                "or it was already used. Make the call again without it.",
                INVALID_PARAMS,
            )
        return continuation.get_receipt(self._policy) if continuation else None

    async def _allow_retry(self, call: ToolCall) -> None:
        """Lets the client send this message once more, without a second count or approval."""
        if self._is_continuation:
            request_state = self._message.params.get("requestState")
            await self._server.continuations.save_input_request(self._log, self._policy, self._message, request_state)
        else:
            await issue_retry_receipt(self._services.authorizer, call, self._policy, self._log, self._server.name)

    def _build_progress(self, *, can_stream: bool = True) -> bytes:
        """Returns a notification that keeps the client waiting for approval, or b"" if none is due or possible.

        A client that accepts none gets the pending result instead, provided that the approval request is durable.
        """
        call, approvals = self._message.call, self._services.authorizer.approvals
        if not (call and approvals and self.is_waiting_for_approval):
            return b""
        if can_stream and (token := self._message.progress_token) is not None:
            self._progress_count += 1
            return build_progress_notification(token, self._progress_count)
        if approvals.settings.keep:
            text = f"The call to {escape_unprintable(call.name, 80)} is waiting for approval."
            self.interrupt_authorization(ProxyError("tool_call_needs_approval", text, tool=call.name))
        return b""

    async def _record_output(self, output: ServerOutput, *, is_declined: bool = False) -> bool:
        """Records `output`, and returns whether it has the response to this request's call.

        `is_declined` means that the server did not run the call, and that the client will repeat it.
        """
        if output.redacted:
            self._log.record_redaction(output.redacted)
        message = self._message
        if not message.call:
            return False
        response = output.find_response(message.id)
        error_code = get_object(response or {}, "error").get("code")
        if is_declined or error_code in (HEADER_MISMATCH, URL_ELICITATION_REQUIRED):
            await self._allow_retry(message.call)
            return response is not None
        if response is None:
            return False
        result = get_object(response, "result")
        if result.get("resultType") == "input_required":
            await self._server.continuations.save_input_request(
                self._log, self._policy, message, result.get("requestState")
            )
        elif result.get("resultType") != "task" and "task" not in result:
            has_failed = "error" in response or result.get("isError") is True
            self._log.record_turn([ToolResult(message.call, extract_result_text(response), has_failed)])
        return True
