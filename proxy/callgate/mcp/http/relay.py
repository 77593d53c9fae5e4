"""Relays one HTTP request to an MCP upstream, and its JSON body or event stream to the client."""

import asyncio
from functools import partial

import httpx

from callgate.audit import RequestLog
from callgate.errors import ProxyError, build_limit_error
from callgate.mcp.http import headers as header_checks
from callgate.mcp.http.events import COMMENT, ResumableEventFramer, encode_event, has_event_id
from callgate.mcp.http.oauth import rewrite_challenges
from callgate.mcp.http.tasks import apply_task_ownership, check_task_ownership
from callgate.mcp.http.upstream import McpUpstream
from callgate.mcp.relay import UNKNOWN_OUTCOME, CallCancelledError, McpRelay
from callgate.mcp.requests import ClientMessage, MessageError, MessageId, recover_request_id
from callgate.mcp.responses import ServerOutput, build_error_response, build_error_result
from callgate.net.transport import RawHeaders
from callgate.net.upstream import UpstreamResponse
from callgate.relay.capacity import Slot
from callgate.relay.deadlines import Deadlines
from callgate.relay.decoding import decompress_body
from callgate.relay.downstream import Downstream
from callgate.relay.forwarder import Forwarder
from callgate.relay.request import AdmittedRequest
from callgate.strict_json import MalformedInputError
from callgate.wire.errors import build_malformed_error
from callgate.wire.framing import BodyFramer, Frame

JSON_TYPE = (b"content-type", b"application/json")
STREAM_TYPE = (b"content-type", b"text/event-stream")
STREAM_HEADERS = [STREAM_TYPE, (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class ServerStatusError(ProxyError):
    """The server's own HTTP error, which the client receives with its `body`."""

    def __init__(self, status: int, body: bytes) -> None:
        super().__init__("provider_error", f"The MCP server responded with status {status}.", status=status)
        self.details["provider_status"] = status
        self.body = body


class McpForwarder(Forwarder):
    async def _check_response(self, response: UpstreamResponse) -> None:
        """Accepts an error response, since clients act on its exact status, headers and body."""
        if not (400 <= response.status < 600 and response.encoding == "identity"):
            await super()._check_response(response)


class HttpRelay(McpRelay):
    _server: McpUpstream

    def __init__(
        self,
        upstream: McpUpstream,
        request: AdmittedRequest,
        origin: str,
        log: RequestLog,
        downstream: Downstream,
        deadlines: Deadlines,
        slot: Slot,
    ) -> None:
        """`origin` is Callgate's, as the client wrote it."""
        super().__init__(upstream, log, downstream, deadlines, slot)
        self._head = request.head
        self._origin = origin
        self._forwarder = McpForwarder(request, deadlines)
        self._is_streaming = False  # Whether the client's response is an event stream.
        self._is_resumable = False  # Whether an event had an id, from which the client can resume.
        self.is_subscribed = False  # Whether the response is a stream that has no natural end.

    async def relay_request(self, body: bytes) -> bytes:
        data = await self._check_request(body) if body or self._head.method == "POST" else body
        if call := self._message.call:
            key = self._build_interrupt_key(self._message.id)
            self._server.interrupts[key] = self.interrupt_authorization
            try:
                await self._authorize_call(call)
            finally:
                self._server.interrupts.pop(key, None)
        response = await self._forwarder.send_request(data, rewritten=data is not body)
        headers = self._forwarder.response_headers
        content_types = [header for header in response.headers if header[0] == b"content-type"]
        is_stream = any(value.lower().startswith(STREAM_TYPE[1]) for _, value in content_types)
        try:
            if is_stream and response.status == 200:
                self._downstream.set_head(200, [*headers, STREAM_TYPE])
                return await self._relay_stream(response)
            return await self._relay_body(response, [*headers, *content_types])
        except httpx.TransportError:
            raise self._build_crash_error() from None
        except MalformedInputError as error:
            raise build_malformed_error(error) from None

    # The request

    async def _check_request(self, body: bytes) -> bytes:
        """Parses `body` and returns it decompressed. Raises ProxyError if it must not be forwarded."""
        headers = self._head.headers
        if self._head.method != "POST":
            raise MessageError("Only a POST request can have a body.")
        header_checks.check_content_type(headers)
        if (encoding := headers.get("content-encoding", "identity").lower()) != "identity":
            body = await asyncio.to_thread(decompress_body, body, encoding, self._services.limits.request_bytes)
            self._services.capacity.set_request_bytes(self._slot, self._slot.request_bytes + len(body))
        try:
            messages = await self._server.read_input(body)
        except MessageError:
            self._message = ClientMessage(await asyncio.to_thread(recover_request_id, body), None, {})
            raise
        if len(messages) == 1:
            self._message = messages[0]
        header_checks.check_routing_headers(headers, messages)
        if call := self._message.call:
            key_paths = self._server.parameter_headers.get((self._log.caller, self._message.params["name"]), {})
            header_checks.check_parameter_headers(headers, key_paths, call.arguments)
        for message in messages:
            if caller := self._log.caller:
                await check_task_ownership(self._server.continuations, caller, message)
            cancelled_id = message.cancelled_id
            if cancelled_id is not None and (
                interrupt := self._server.interrupts.get(self._build_interrupt_key(cancelled_id))
            ):
                interrupt(CallCancelledError())
        return body

    def _build_interrupt_key(self, message_id: MessageId | None) -> tuple[object, ...]:
        return self._log.caller, self._head.headers.get("mcp-session-id"), message_id

    # The response

    async def _relay_body(self, response: UpstreamResponse, headers: RawHeaders) -> bytes:
        framer = BodyFramer(self._services.limits.held_bytes)
        async for chunk in response.body:
            self._deadlines.start_idle_timer()
            framer.feed_bytes(chunk)
            self._services.capacity.set_response_bytes(self._slot, len(framer.buffer))
        self._deadlines.stop_idle_timer()
        output = await self._read_output(framer.end_body()[1])
        status = response.status
        has_challenge = status in (401, 403) and any(name == b"www-authenticate" for name, _ in headers)
        is_session_expired = status == 404 and "mcp-session-id" in self._head.headers
        has_response = await self._record_output(output, is_declined=has_challenge or is_session_expired)
        if self._message.call and not has_response and (status >= 500 or self._is_streaming):
            text = f"The MCP server responded with status {status} and no result."
            raise ProxyError("provider_error", f"{text} {UNKNOWN_OUTCOME}" if status >= 500 else text)
        if self._is_streaming:
            return encode_event(output.data)
        if status >= 400 and status != 405:  # With 405, a server declines the optional GET and DELETE.
            self._downstream.set_head(status, rewrite_challenges(headers, self._server, self._origin))
            raise ServerStatusError(status, self._server.client.redact_credential(output.data))
        self._downstream.set_head(status, headers)
        return output.data

    async def _relay_stream(self, response: UpstreamResponse) -> bytes:
        limits = self._services.limits
        self._is_streaming = True
        self._deadlines.start_keepalives()
        self.is_subscribed = self._head.method == "GET" or self._message.method == "subscriptions/listen"
        if not self.is_subscribed:
            if response.content_length > limits.reply_bytes:
                raise build_limit_error("reply_bytes", "The response")
            return await self._relay_events(response, limits.reply_bytes)
        self._deadlines.disable_timeouts()
        self._downstream.send_bytes(COMMENT)  # The client waits for the response's head.
        await self._downstream.flush_queue()
        drain_task = asyncio.create_task(self._interrupt_on_drain())
        try:
            return await self._relay_events(response, float("inf"))
        finally:
            drain_task.cancel()

    async def _interrupt_on_drain(self) -> None:
        """Ends a subscription when the drain starts, which it would otherwise delay to its timeout."""
        await self._services.capacity.wait_for_drain()
        self._slot.interrupt(ProxyError("overloaded", "Callgate is shutting down."))

    async def _relay_events(self, response: UpstreamResponse, remaining_bytes: float) -> bytes:
        """Forwards each event. Returns the last one unsent if it is the response to a call."""
        framer = ResumableEventFramer(self._services.limits.event_bytes)
        async for chunk in response.body:
            self._deadlines.stop_idle_timer()
            if (remaining_bytes := remaining_bytes - len(chunk)) < 0:
                raise build_limit_error("reply_bytes", "The response")
            self._services.capacity.set_response_bytes(self._slot, len(framer.buffer) + len(chunk))
            for frame in framer.feed_bytes(chunk):
                if last_event := await self._relay_event(frame):
                    return last_event
            await self._downstream.flush_queue()
            self._services.capacity.set_response_bytes(self._slot, len(framer.buffer))
            self._deadlines.start_idle_timer()
        if (last_frame := framer.end_body()) and (last_event := await self._relay_event(last_frame)):
            return last_event
        if self._message.call and not self._is_resumable:
            raise self._build_crash_error()
        return b""

    async def _relay_event(self, frame: Frame) -> bytes | None:
        fields, data = frame
        self._is_resumable |= has_event_id(fields)
        if data:
            output = await self._read_output(data)
            data = output.data
            if await self._record_output(output):
                return encode_event(data, fields)
        self._downstream.send_bytes(encode_event(data, fields))
        self._deadlines.record_client_write()
        return None

    async def _read_output(self, data: bytes) -> ServerOutput:
        caller = self._log.caller
        output = await self._server.read_output(data, caller)
        return await apply_task_ownership(self._server.continuations, caller, output) if caller else output

    def _build_crash_error(self) -> ProxyError:
        text = "The MCP server's response ended before it was complete."
        return ProxyError("stream_cut", f"{text} {UNKNOWN_OUTCOME}" if self._message.call else text)

    # Callbacks for the watchdog and the exchange

    def build_keepalive(self) -> bytes:
        can_stream = "text/event-stream" in self._head.headers.get("accept", "")
        progress = self._build_progress(can_stream=can_stream)
        if can_stream and self.is_waiting_for_approval and not self._interruption:
            self._downstream.set_head(200, STREAM_HEADERS)
            self._is_streaming = True
        return encode_event(progress) if progress else COMMENT if self._is_streaming else b""

    async def send_error(self, error: ProxyError) -> None:
        message, downstream = self._message, self._downstream
        if isinstance(error, ServerStatusError):
            await downstream.finish_response(error.body)
            return
        is_result = message.call and not isinstance(error, MessageError)
        build = partial(build_error_result, message) if is_result else partial(build_error_response, message.id)
        body = build(error, self._head.id)
        if not downstream.has_started:
            downstream.set_head(200 if is_result else error.status, [JSON_TYPE])
            await downstream.finish_response(body)
        elif message.id is None or (self._is_resumable and error.code in ("stream_cut", "overloaded")):
            await downstream.finish_response(b"")  # The client reconnects, and can still get the real result.
        else:
            await downstream.finish_response(encode_event(body))

    async def close_upstream(self, *, reuse: bool) -> None:
        await self._forwarder.close(reuse=reuse)
