"""Relays a response that may contain tool calls: text streams immediately, and calls only once authorized."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import httpx

from callgate.audit import Stats
from callgate.authorization.denial import Denial
from callgate.authorization.models import AuthorizationResult
from callgate.calls import HistoryStep
from callgate.errors import ProxyError, build_limit_error
from callgate.policy import Context
from callgate.relay.base import Relay
from callgate.relay.errors import send_error_event
from callgate.relay.fast_path import FastPath
from callgate.relay.forwarder import ProviderResponse, ProviderTransport
from callgate.relay.stored_response import ReplayedResponse, describe_request
from callgate.relay.timing import DeltaTimes
from callgate.wire.attempts import AttemptSequence
from callgate.wire.errors import ProviderError, build_truncation_error
from callgate.wire.gate import READING
from callgate.wire.request import Request, build_hosted_steps

if TYPE_CHECKING:
    from callgate.approvals.stored_response import ResponseRecorder

MAX_RETRIES = 2


class GatedRelay(Relay[ProviderTransport]):
    _attempts: AttemptSequence | None = None  # Set after the request is parsed.
    _deltas: DeltaTimes  # Set together with `_attempts`.
    _fast_path: FastPath | None = None  # Set only while a response is being read.
    _recorder: ResponseRecorder | None = None  # Set only with `approvals.keep`.

    async def relay_request(self, body: bytes) -> bytes:
        original, redacted = await self._prepare_request(body)
        outgoing = await self._apply_aliases(redacted)
        policy = self._request.policy
        self._deltas = DeltaTimes()
        attempts = self._attempts = AttemptSequence(
            self._request.route.dialect,
            outgoing,
            self._services.limits,
            request_id=self._request.head.id,
            lenient=self._request.provider.is_lenient(self._request.route.path),
            accumulate=policy.can_retry or self._log.records_messages,
            watch=policy.mode == "watch",
        )
        rewritten = outgoing is not original
        response = await self._load_stored_response(attempts, original) or await self._forwarder.send_request(
            outgoing.data if rewritten else body, rewritten=rewritten
        )
        last_bytes = await self._relay_attempts(attempts, original, redacted, response)
        if attempts.attempt:
            await self._services.aliases.save_aliases(self._request.provider.name, attempts.aliases)
        return last_bytes

    async def _prepare_request(self, body: bytes) -> tuple[Request, Request]:
        """Parses and logs the request, and authorizes its hosted tools. Returns it as received and redacted."""
        prompt = await self._read_prompt(body)
        original = prompt.original
        outgoing = prompt.outgoing
        self._log.set_model(original.model)
        self._log.record_turn(prompt.new_steps)
        await self._authorize_hosted_tools(original.hosted, original.parse_history, outgoing.parse_history)
        return original, outgoing

    async def _apply_aliases(self, request: Request) -> Request:
        """Returns `request` with aliased ids resolved, regardless of policy: an earlier policy may have retried."""
        if aliases := await self._services.aliases.resolve_aliases(self._request.provider.name, request.references):
            return request.replace_body(request.apply_aliases(aliases))
        return request

    async def _load_stored_response(self, attempts: AttemptSequence, original: Request) -> ProviderResponse | None:
        """Prepares for approvals, and returns the response that an identical request stored for one, if any."""
        approvals = self._services.authorizer.approvals
        if not approvals:
            return None
        self._scope = approvals.create_scope(original.parse_conversation)
        if not approvals.settings.keep or self._policy.mode == "watch":
            return None
        caller = self._request.caller
        description = await describe_request(self._request, original.data)
        recorder = approvals.create_recorder(self._log, caller.user if caller else None, description)
        self._recorder = self._scope.recorder = recorder
        if not (stored := await recorder.load_response()):
            return None
        self._log.stored_from, chunks = stored
        attempts.is_billed = False
        return ReplayedResponse(chunks)

    async def _relay_attempts(
        self, attempts: AttemptSequence, original: Request, redacted: Request, response: ProviderResponse
    ) -> bytes:
        executed_tools: set[str] = set()
        while True:
            try:
                await self._stream_response(attempts, response)
            finally:  # The provider has run these calls even if its response then fails.
                if attempts.reader.hosted and attempts.is_billed:
                    self._log.record_hosted_calls(attempts.reader.hosted_calls.list_calls())
            executed_tools |= attempts.reader.hosted
            denial = await self._authorize_attempt(attempts, original, redacted, sorted(executed_tools))
            if not denial:
                return attempts.release_calls()
            if denial.on_deny == "notice" and (notice := attempts.build_notice(denial.to_notice())) is not None:
                return notice
            response = await self._retry_request(attempts, denial)

    async def _authorize_attempt(
        self, attempts: AttemptSequence, original: Request, redacted: Request, executed_tools: list[str]
    ) -> Denial | None:
        """Returns the denial, if any. The policy reads the `original` history; the audit log gets `redacted`."""
        denial = None
        if attempts.buffered_call_count:
            calls = attempts.calls
            self._deadlines.stop_progress_timer()  # A wait for approval has its own record.
            await self._log.record_context(
                calls, functools.partial(_build_history, redacted, executed_tools), original.get_declared_tools
            )
            context = Context(
                history=functools.partial(_build_history, original, executed_tools),
                declared=original.get_declared_tools,
            )
            dropped = attempts.take_unevaluated_calls()
            if self._scope:
                self._scope.replaceable_indexes = attempts.replaceable_indexes
            result = await self._authorize_calls(calls, context, dropped, attempts.attempt)
            if result.is_allowed:
                attempts.replace_calls([each.call for each in result.calls])
            else:
                denial = Denial(result)
            if self._recorder and not (denial and denial.is_pending):
                await _delete_stored_response(self._recorder, result)
        if self._log.records_messages:
            self._log.record_assistant_message(attempts.text)
        return denial

    async def _retry_request(self, attempts: AttemptSequence, denial: Denial) -> ProviderResponse:
        """Sends a new attempt with `denial` as the tool results. Raises the denial if a retry is not possible."""
        may_retry = denial.on_deny == "retry" and attempts.attempt < MAX_RETRIES
        retry = attempts.build_retry(denial.to_tool_results()) if may_retry else None
        if not retry:
            raise denial.to_error()
        client_bytes, next_request = retry
        self._log.stored_from = None
        if self._recorder:
            self._recorder.clear_buffer()
        self._deadlines.stop_hold_timer()
        if client_bytes:
            self._downstream.send_bytes(client_bytes)
            self._deadlines.record_client_write()
        await self._downstream.flush_queue()
        try:
            return await self._forwarder.send_request(next_request, rewritten=True)
        except ProviderError as error:
            # Callgate generated this request, so a non-retryable error is reported as the original denial.
            raise (error if error.retryable else denial.to_error(retry_status=error.status)) from None

    # The per-event hot path

    async def _stream_response(self, attempts: AttemptSequence, response: ProviderResponse) -> None:
        """Streams `response` through the gate until its calls are ready for authorization."""
        self._start_response(attempts, response)
        while attempts.state is READING:
            self._deadlines.start_idle_timer()
            try:
                if not await self._stream_body(attempts, response):
                    self._forward_output(attempts, attempts.end_body)
            except httpx.TransportError:
                raise build_truncation_error() from None
            self._deadlines.stop_idle_timer()
            await self._downstream.flush_queue()
        if isinstance(attempts.error, ProviderError):
            attempts.error.redact_secrets(self._request.provider.client.redact_credential)
        if attempts.error:
            raise attempts.error

    def _start_response(self, attempts: AttemptSequence, response: ProviderResponse) -> None:
        limits = self._services.limits
        if response.content_length > limits.reply_bytes:
            raise build_limit_error("reply_bytes", "The response")
        if response.content_length > limits.held_bytes and not attempts.streamed:
            raise build_limit_error("held_bytes", "The response")
        content_type = attempts.writer.content_type if attempts.streamed else "application/json"
        headers = [*self._forwarder.response_headers, (b"content-type", content_type.encode())]
        self._downstream.set_head(response.status, headers)
        if attempts.streamed:
            self._deadlines.start_keepalives()

    async def _stream_body(self, attempts: AttemptSequence, response: ProviderResponse) -> bool:
        """Returns True when the gate stops reading or the client has backpressure, and False at end of body."""
        feed_gate = functools.partial(self._feed_gate, attempts)
        self._fast_path = FastPath(attempts.coalescer, feed_gate, self._downstream, self._deadlines, self._deltas)
        feed_bytes = self._fast_path.feed_bytes
        recorder = self._recorder

        def record_and_feed(data: bytes) -> bool:
            if recorder:
                recorder.record_chunk(data)
            return feed_bytes(data)

        try:
            return await response.body.stream_to(record_and_feed if recorder else feed_bytes)
        finally:
            self._fast_path.end_run()
            self._fast_path = None

    def _feed_gate(self, attempts: AttemptSequence, data: bytes) -> bool:
        self._forward_output(attempts, functools.partial(attempts.feed_bytes, data))
        return attempts.state is READING and not self._downstream.has_backpressure

    def _forward_output(self, attempts: AttemptSequence, read: Callable[[], bytes]) -> None:
        """Calls `read`, which feeds the gate, then forwards its output and updates timers and memory accounting."""
        deltas_before = attempts.reader.delta_count
        client_bytes = read()
        if client_bytes:
            self._downstream.send_bytes(client_bytes)
        now = self._services.clock()
        self._deadlines.record_provider_activity(now, was_forwarded=bool(client_bytes))
        if attempts.streamed and (deltas := attempts.reader.delta_count - deltas_before):
            self._deltas.record_deltas(deltas, now)
        size = attempts.size + self._recorder.size if self._recorder else attempts.size
        if size != self._slot.response_bytes:
            if attempts.buffered_call_count:
                self._deadlines.start_hold_timer()
            self._services.capacity.set_response_bytes(self._slot, size)

    # Callbacks for the watchdog and the exchange

    def sync_deadlines(self) -> None:
        if self._fast_path:
            self._fast_path.end_run()

    def build_keepalive(self) -> bytes:
        return self._attempts.build_keepalive() if self._attempts else b""

    def report_progress(self) -> None:
        if self._attempts:
            self._log.record_partial_call(self._attempts.buffered_call_count - 1, self._attempts.buffered_bytes)

    def get_outcome(self, started_at: float) -> tuple[str | None, Stats] | None:
        if not self._attempts:
            return None
        self._log.set_model(self._attempts.model)
        usage = self._attempts.usage
        stats = Stats(
            duration_ms=(self._services.clock() - started_at) * 1000,
            ttft_ms=self._deltas.get_ttft_ms(started_at),
            mean_itl_ms=self._deltas.get_mean_itl_ms(),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            total_cost_usd=usage.total_cost_usd,
        )
        return self._attempts.reader.stop_reason, stats

    async def abandon_calls(self, error: ProxyError) -> list[str]:
        if self._attempts:
            incomplete_calls = self._attempts.take_unevaluated_calls(failed=True)
            request = self._build_authorization_request((), Context(), incomplete_calls, self._attempts.attempt)
            await self._services.authorizer.record_incomplete_calls(request, error.message)
        return await super().abandon_calls(error)

    async def send_error(self, error: ProxyError) -> None:
        # An in-stream provider error has status 200, and is forwarded as a stream event.
        if self._attempts and self._attempts.streamed and (self._downstream.has_started or error.status < 300):
            await send_error_event(self._downstream, error, self._attempts.writer)
        else:
            await super().send_error(error)

    def discard_buffers(self) -> None:
        if self._attempts:
            self._attempts.discard_buffers()
        self._recorder = self._scope = None


async def _delete_stored_response(recorder: ResponseRecorder, result: AuthorizationResult) -> None:
    """Waits for the deletion, unless a consumed approval already prevents a second release."""
    if result.is_allowed and any(each.approval and each.approval.status == "approved" for each in result.calls):
        recorder.start_deletion()
    else:
        await recorder.delete_response(is_released=result.is_allowed)


def _build_history(request: Request, executed_tools: list[str]) -> list[HistoryStep]:
    """Returns the client's history plus `executed_tools`. It excludes the tool results generated for a retry."""
    return [
        *request.parse_history(),
        *(step for name in executed_tools for step in build_hosted_steps(name.removeprefix("hosted:"))),
    ]
