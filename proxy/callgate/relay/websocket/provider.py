"""The provider-facing side of a connection: demultiplexes events into the running turns' responses."""

import asyncio
import contextlib
from collections.abc import Callable

import httpx
from websockets.frames import CloseCode
from websockets.protocol import Side

from callgate.errors import ProxyError, build_limit_error
from callgate.net.transport import RawHeaders
from callgate.net.upstream import UpstreamClient, UpstreamResponse
from callgate.net.websocket import WebSocketEndpoint
from callgate.relay.deadlines import Deadlines
from callgate.strict_json import Json, MalformedInputError, dump_json, parse_object
from callgate.wire.dialects.responses.websocket.events import TERMINAL_EVENTS, get_error_status, get_lane
from callgate.wire.dialects.responses.websocket.framing import MESSAGE_END
from callgate.wire.errors import ProviderError, build_malformed_error, build_truncation_error, strip_calls
from callgate.wire.reader import get_event_type

ErrorCallback = Callable[[str, bytes], None]
"""A callback that receives a lane and an error event that belongs to no turn."""


class LaneResponse:
    """The events of one response. Only one read's events are buffered, which applies backpressure to the provider."""

    status = 200
    content_length = 0

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._error: ProxyError | None = None
        self._changed = asyncio.Event()
        self._buffer_empty = asyncio.Event()
        self._buffer_empty.set()
        self._closed = False
        self.has_started = False

    @property
    def body(self) -> LaneResponse:
        return self

    def add_event(self, message: bytes) -> None:
        self.has_started = True
        if not self._closed:
            self._buffer += message + MESSAGE_END
            self._buffer_empty.clear()
            self._changed.set()

    async def wait_until_consumed(self) -> None:
        await self._buffer_empty.wait()

    def set_error(self, proxy_error: ProxyError) -> None:
        self._error = proxy_error
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._buffer_empty.set()

    async def wait_for_event(self) -> None:
        """Waits until an event is buffered. An error is raised only after earlier events are consumed."""
        while not self._buffer:
            if self._error:
                raise self._error
            self._changed.clear()
            await self._changed.wait()

    async def stream_to(self, consumer: Callable[[bytes], bool]) -> bool:
        should_continue = True
        while should_continue:
            await self.wait_for_event()
            should_continue = consumer(self._pop_events())
        return True

    def _pop_events(self) -> bytes:
        events = bytes(self._buffer)
        self._buffer.clear()
        self._buffer_empty.set()
        return events


class ProviderWebSocket:
    def __init__(self, response: UpstreamResponse, client: UpstreamClient, max_bytes: int) -> None:
        self.endpoint = WebSocketEndpoint(Side.CLIENT, response.body.write_bytes, max_bytes)
        self._body = response.body
        self._client = client
        self._responses: dict[str, LaneResponse] = {}  # Responses without a terminal event yet.
        self._failing_lanes: set[str] = set()  # Lanes on which `response.failed` may still follow an `error`.
        self._has_ended = False
        self.has_abandoned_response = False
        """Whether a turn ended while the provider was still sending its response."""

    @property
    def peer_close_status(self) -> tuple[int, str] | None:
        """The provider's close code and reason, with the provider credential redacted from the reason."""
        if self.endpoint.peer_close_status is None:
            return None
        code, reason = self.endpoint.peer_close_status
        return code, self._client.redact_credential(reason.encode()).decode()

    def start_request(self, lane: str, request: bytes) -> LaneResponse:
        if self._has_ended or self.has_abandoned_response or not self.endpoint.is_open:
            raise ProxyError("upstream_unreachable", "The connection to the provider is closing. Open a new one.")
        response = self._responses[lane] = LaneResponse()
        self.endpoint.send_messages([request])
        return response

    def release_response(self, lane: str, response: LaneResponse) -> None:
        """Closes `response`. If incomplete, blocks further requests: its remaining events would be misattributed."""
        response.close()
        if self._responses.get(lane) is response:
            self.has_abandoned_response = True

    async def read_events(self, on_size: Callable[[int], None], on_error: ErrorCallback) -> ProxyError:
        """Reads until the connection ends, and returns the error with which incomplete responses failed."""
        try:
            with contextlib.suppress(httpx.TransportError):
                async for data in self._body:
                    await self._feed_bytes(data, on_error)
                    on_size(self.endpoint.buffered_bytes)
                    if not self.endpoint.is_open:
                        break
            proxy_error = self._build_close_error()
        except MalformedInputError as error:
            proxy_error = build_malformed_error(error)
        except ProxyError as error:
            proxy_error = error
        self._has_ended = True
        for response in self._responses.values():
            response.set_error(proxy_error)
        self._responses.clear()
        return proxy_error

    async def _feed_bytes(self, data: bytes, on_error: ErrorCallback) -> None:
        for response in list(self._responses.values()):
            await response.wait_until_consumed()
        for message in self.endpoint.feed_bytes(data):
            self._route_event(message, on_error)

    def _build_close_error(self) -> ProxyError:
        if self.endpoint.protocol_error_code == CloseCode.MESSAGE_TOO_BIG:
            return build_limit_error("event_bytes", "An event")
        return (
            build_malformed_error(MalformedInputError("an invalid WebSocket frame"))
            if self.endpoint.protocol_error_code
            else build_truncation_error()
        )

    def _route_event(self, message: bytes, on_error: ErrorCallback) -> None:
        """Routes `message` to the gate of its turn. Between turns, only an error is forwarded to the client."""
        event = parse_object(message, exact=False)
        kind = get_event_type(event)
        lane = get_lane(event)
        if lane in self._failing_lanes:
            self._failing_lanes.remove(lane)
            if kind == "response.failed":
                return  # The preceding `error` already ended the turn.
        if kind == "error":
            message = self._client.redact_credential(message)
        if response := self._responses.get(lane):
            self._deliver_event(response, lane, event, message)
        elif kind == "error":
            on_error(lane, dump_json(strip_calls(parse_object(message))))
        elif kind == "response.created":
            raise MalformedInputError("an unsolicited response")

    def _deliver_event(self, response: LaneResponse, lane: str, event: Json, message: bytes) -> None:
        if event["type"] in TERMINAL_EVENTS:
            del self._responses[lane]
        if event["type"] == "error" and response.has_started:
            self._failing_lanes.add(lane)
        if status := get_error_status(event):
            response.set_error(ProviderError(parse_object(message), status))
        else:
            response.add_event(message)


class LaneForwarder:
    """The `ProviderTransport` for one turn."""

    def __init__(self, websocket: ProviderWebSocket, lane: str, deadlines: Deadlines) -> None:
        self._websocket = websocket
        self._lane = lane
        self._deadlines = deadlines
        self._response: LaneResponse | None = None

    @property
    def response_headers(self) -> RawHeaders:
        return []

    async def send_request(self, body: bytes, *, rewritten: bool) -> LaneResponse:
        """Sends `body` and waits for the first event, so that a rejection is raised here, as over HTTP."""
        await self.close(reuse=True)
        self._deadlines.start_idle_timer()
        self._response = self._websocket.start_request(self._lane, body)
        await self._response.wait_for_event()
        return self._response

    async def close(self, *, reuse: bool) -> None:
        self._deadlines.stop_idle_timer()
        if self._response:
            self._websocket.release_response(self._lane, self._response)
