"""The stdio transport: relays lines between a client and a server process, and runs each call as its own exchange."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

from callgate.audit import RequestLog, Stats
from callgate.calls import Identity
from callgate.errors import ProxyError, build_limit_error
from callgate.mcp.pipes import ClientPipes, read_lines
from callgate.mcp.relay import API_NAME, UNKNOWN_OUTCOME, CallCancelledError, McpRelay
from callgate.mcp.requests import ClientMessage, MessageError, MessageId, recover_request_id
from callgate.mcp.responses import ServerOutput, build_error_response, build_error_result, get_response_id
from callgate.mcp.server import McpServer
from callgate.net.transport import RawHeaders
from callgate.relay.capacity import Slot
from callgate.relay.deadlines import Deadlines
from callgate.relay.decoding import build_request_size_error
from callgate.relay.downstream import Downstream
from callgate.relay.exchange import Exchange
from callgate.relay.request import RequestHead, generate_request_id

UPSTREAM_NAME = "stdio"
POLL_INTERVAL_SECONDS = 0.02


class LineDownstream(Downstream):
    """One call's share of the client's pipes."""

    has_started = has_backpressure = False

    def __init__(self, line: bytes, client: ClientPipes) -> None:
        self.disconnected = asyncio.get_running_loop().create_future()
        self._line = line
        self._client = client

    async def read_request_chunks(self) -> AsyncIterator[bytes]:
        yield self._line

    def set_head(self, status: int, headers: RawHeaders) -> None: ...

    def send_bytes(self, data: bytes) -> bool:
        if data:
            self._client.write_line(data)
        return True

    async def flush_queue(self) -> None: ...

    async def finish_response(self, data: bytes) -> None:
        self.send_bytes(data)


class StdioRelay(McpRelay):
    def __init__(
        self,
        server: McpServer,
        message: ClientMessage,
        forward_line: Callable[[bytes], Awaitable[None]],
        log: RequestLog,
        downstream: Downstream,
        deadlines: Deadlines,
        slot: Slot,
    ) -> None:
        super().__init__(server, log, downstream, deadlines, slot)
        self._message = message
        self._forward_line = forward_line
        self.is_forwarded = False
        self.response: asyncio.Future[ServerOutput] = asyncio.get_running_loop().create_future()

    async def relay_request(self, body: bytes) -> bytes:
        assert self._message.call, "only a call has a relay"
        await self._authorize_call(self._message.call)
        self.is_forwarded = True
        await self._forward_line(body)
        output = await self.response
        await self._record_output(output)
        return output.data

    def build_keepalive(self) -> bytes:
        return self._build_progress()

    async def send_error(self, error: ProxyError) -> None:
        if isinstance(error, MessageError):
            await self._downstream.finish_response(build_error_response(self._message.id, error, self._log.request_id))
        else:
            await self._downstream.finish_response(build_error_result(self._message, error, self._log.request_id))


class StdioExchange(Exchange):
    def __init__(self, connection: StdioConnection, message: ClientMessage, line: bytes) -> None:
        head = RequestHead(generate_request_id(), "POST", "", "", {}, [], {})
        super().__init__(connection.server.services, head, LineDownstream(line, connection.client))
        self._log.set_upstream(UPSTREAM_NAME)
        self._log.set_caller(connection.caller)
        self._relay = self.relay = StdioRelay(
            connection.server,
            message,
            connection.forward_line,
            self._log,
            self._downstream,
            self._deadlines,
            self._slot,
        )

    async def _open_relay(self) -> StdioRelay:
        self._services.admission.acquire_slot(self._slot)
        return self.relay

    def interrupt_call(self, error: ProxyError) -> None:
        self.relay.interrupt_authorization(error)
        self._slot.interrupt(error)


class StdioConnection:
    """Only a call waits for anything, so other messages and other calls pass one that waits for approval."""

    def __init__(
        self, server: McpServer, caller: Identity | None, client: ClientPipes, process: asyncio.subprocess.Process
    ) -> None:
        assert process.stdin and process.stdout, "the process has pipes"
        self.server = server
        self.caller = caller
        self.client = client
        self._server_input = process.stdin
        self._server_output = process.stdout
        self._limits = server.services.limits
        self._open_ids: set[str] = set()  # The ids of the forwarded requests other than calls.
        self._calls: dict[str, StdioExchange] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def relay_input(self) -> None:
        """Relays the client's messages until EOF, then closes the server's input behind the last allowed call."""
        async for line in read_lines(self.client.read_chunk, self._limits.request_bytes):
            try:
                await self._relay_client_line(line)
            except ProxyError as error:
                can_parse = line and isinstance(error, MessageError)
                self._refuse_line(
                    await asyncio.to_thread(recover_request_id, line or b"") if can_parse else None, error
                )
            await self.client.flush_output()
        while calls := [call for call in self._calls.values() if not call.relay.is_forwarded]:
            for call in calls:
                if call.relay.is_waiting_for_approval:
                    call.interrupt_call(ProxyError("client_closed", "The client closed its pipe."))
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        self._server_input.close()

    async def relay_output(self) -> None:
        """Relays the server's messages until EOF."""
        async for line in read_lines(self._server_output.read, self._limits.event_bytes):
            try:
                await self._relay_server_line(line)
            except ProxyError as error:  # The line may have been the response to any forwarded call.
                for call in self._calls.values():
                    if call.relay.is_forwarded:
                        call.interrupt_call(error)
            await self.client.flush_output()

    async def fail_calls(self, reason: str) -> None:
        """Ends each unfinished call with an error result that gives `reason`."""
        for call in self._calls.values():
            if not call.relay.response.done():
                outcome = UNKNOWN_OUTCOME if call.relay.is_forwarded else "The tool did not run."
                call.interrupt_call(ProxyError("stream_cut", f"{reason} {outcome}"))
        await asyncio.gather(*self._tasks)

    async def forward_line(self, line: bytes) -> None:
        # In JSON, a carriage return is whitespace. A server that splits lines at one could find a call inside.
        with contextlib.suppress(ConnectionError, RuntimeError):  # `relay_output` ends when the server exits.
            self._server_input.write(line.replace(b"\r", b" ") + b"\n")
            await self._server_input.drain()

    async def _relay_client_line(self, line: bytes | None) -> None:
        if line is None:
            raise build_request_size_error()
        messages = await self.server.read_input(line)
        request_ids = {str(message.id) for message in messages if message.id is not None}
        is_call = bool(messages and messages[0].call)
        # A call must not receive another request's response, which could let the client continue it a second time.
        if not request_ids.isdisjoint(self._calls) or (is_call and request_ids <= self._open_ids):
            raise MessageError("`id` is that of a request that is still open.")
        if is_call:
            self._start_call(messages[0], line)
            return
        self._open_ids |= request_ids
        for message in messages:
            if message.cancelled_id is not None and (call := self._calls.get(str(message.cancelled_id))):
                call.interrupt_call(CallCancelledError())
        await self.forward_line(line)

    def _start_call(self, message: ClientMessage, line: bytes) -> None:
        call_id = str(message.id)
        exchange = self._calls[call_id] = StdioExchange(self, message, line)

        async def run_exchange() -> None:
            try:
                await exchange.handle_request()
            finally:
                del self._calls[call_id]
                exchange.relay.response.cancel()
                if exchange.relay.is_forwarded and exchange.relay.response.cancelled():  # The server may still respond.
                    self._open_ids.add(call_id)

        # The eager start makes the call interruptible before the next line is read.
        task = asyncio.Task(run_exchange(), loop=asyncio.get_running_loop(), eager_start=True)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _refuse_line(self, message_id: MessageId | None, error: ProxyError) -> None:
        log = self._begin_request()
        log.record_error(error.code, error.message, error.retryable, error.details, None, Stats(0))
        self.client.write_line(build_error_response(message_id, error, log.request_id))

    async def _relay_server_line(self, line: bytes | None) -> None:
        if line is None:
            raise build_limit_error("event_bytes", "A message from the MCP server")
        output = await self.server.read_output(line, self.caller)
        if not output.messages:
            print(output.data.decode(errors="replace"), file=sys.stderr, flush=True)
            return
        for response_id in filter(None, map(get_response_id, output.messages)):
            self._open_ids.discard(response_id)
            call = self._calls.get(response_id)
            if call and call.relay.is_forwarded and not call.relay.response.done():
                call.relay.response.set_result(output)
                await asyncio.sleep(0)  # The call writes its response before the server's next message.
                return
        if output.redacted:
            log = self._begin_request()
            log.record_redaction(output.redacted)
            log.record_done(None, Stats(0))
        self.client.write_line(output.data)

    def _begin_request(self) -> RequestLog:
        services = self.server.services
        log = services.audit.begin_request(generate_request_id(), {}, services.session)
        log.set_upstream(UPSTREAM_NAME)
        log.set_api(API_NAME)
        log.set_caller(self.caller)
        return log
