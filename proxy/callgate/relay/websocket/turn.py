"""Serves one client event as a separate request, with its own admission, authorization and audit records."""

import dataclasses
from dataclasses import dataclass
from typing import Any, cast

from callgate.errors import ProxyError
from callgate.relay.base import Relay
from callgate.relay.exchange import Exchange
from callgate.relay.gated import GatedRelay
from callgate.relay.prompt import Prompt, run_in_thread_if_large
from callgate.relay.provider import Provider
from callgate.relay.request import AdmittedRequest, generate_request_id
from callgate.relay.routes import Route
from callgate.relay.services import Services
from callgate.relay.websocket.client import ClientWebSocket, TurnDownstream
from callgate.relay.websocket.provider import LaneForwarder, ProviderWebSocket
from callgate.relay.websocket.response_cache import CachedResponse, ResponseCache, extend_history
from callgate.wire.attempts import AttemptSequence
from callgate.wire.dialects.responses.websocket.events import ClientEvent
from callgate.wire.dialects.responses.websocket.framing import TurnWriter
from callgate.wire.dialects.responses.websocket.request import TurnRequest
from callgate.wire.dialects.responses.websocket.retry import WebSocketMerger
from callgate.wire.request import Request


@dataclass(frozen=True, slots=True)
class ConnectionState:
    """The state that the turns of one connection share."""

    handshake: AdmittedRequest
    client: ClientWebSocket
    provider: ProviderWebSocket
    response_cache: ResponseCache


class TurnExchange(Exchange):
    """Authenticates the handshake's headers again for each turn, so a revoked key is rejected."""

    def __init__(
        self,
        services: Services,
        shared: ConnectionState,
        event: ClientEvent,
        rejection: ProxyError | None,
        *,
        shares_slot: bool,
    ) -> None:
        """With `shares_slot`, the turn is counted under its connection's slot in `limits.streams`."""
        head = dataclasses.replace(shared.handshake.head, id=generate_request_id())
        super().__init__(services, head, TurnDownstream(shared.client, event.data), takes_stream=not shares_slot)
        self._shared = shared
        self._event = event
        self._rejection = rejection
        self.shares_slot = shares_slot
        self.is_unauthenticated = False

    def interrupt_turn(self, error: ProxyError) -> None:
        self._watchdog.interrupt_request(error)

    def _resolve_route(self, provider: Provider, rest: str) -> Route:
        if self._rejection:
            raise self._rejection
        return self._shared.handshake.route

    def _create_relay(self, request: AdmittedRequest) -> Relay[Any]:
        forwarder = LaneForwarder(self._shared.provider, self._event.lane, self._deadlines)
        arguments = (self._services, request, self._log, self._downstream, forwarder, self._deadlines, self._slot)
        return TurnRelay(*arguments, response_cache=self._shared.response_cache)

    async def _send_error(self, error: ProxyError) -> None:
        if isinstance(self._relay, TurnRelay) and self._relay.has_writer:
            await self._relay.send_error(error)
        else:
            await self._send_rejection(error)

    async def _send_rejection(self, error: ProxyError) -> None:
        self.is_unauthenticated = error.code == "unauthenticated"
        await self._downstream.finish_response(self._event.encode_error(error, self._head.id))


class TurnRelay(GatedRelay):
    """Adds the connection's earlier turns to the request's history."""

    _original: TurnRequest
    _redacted: TurnRequest

    def __init__(self, *args: Any, response_cache: ResponseCache) -> None:
        super().__init__(*args)
        self._response_cache = response_cache
        self._continued: CachedResponse | None = None

    @property
    def has_writer(self) -> bool:
        return self._attempts is not None

    async def relay_request(self, body: bytes) -> bytes:
        last_bytes = await super().relay_request(body)
        if self._attempts:
            await self._cache_response(self._attempts)
        return last_bytes

    async def _read_prompt(self, body: bytes) -> Prompt:
        prompt = await super()._read_prompt(body)
        self._continued = self._response_cache.find_response(cast(TurnRequest, prompt.original).previous_response_id)
        prompt = await run_in_thread_if_large(len(body), lambda: _prepend_history(prompt, self._continued))
        self._original = cast(TurnRequest, prompt.original)
        self._redacted = cast(TurnRequest, prompt.outgoing)
        return prompt

    async def _apply_aliases(self, request: Request) -> Request:
        cached = self._continued
        if cached and (cached.pending_results or cached.provider_id != cached.client_id):
            request = self._redacted.prepend_results(cached.provider_id, cached.pending_results)
        return await super()._apply_aliases(request)

    async def _cache_response(self, attempts: AttemptSequence) -> None:
        writer = cast(TurnWriter, attempts.writer)
        merger = cast(WebSocketMerger | None, attempts.merger) or WebSocketMerger()
        history = None
        if output := writer.output:
            max_bytes = self._services.limits.request_bytes
            history = await run_in_thread_if_large(
                len(self._original.data) + len(output),
                lambda: extend_history(self._original, self._redacted, output, max_bytes),
            )
        provider_id = merger.pending_response_id or attempts.reader.id
        self._response_cache.save_response(
            self._original.lane, CachedResponse(writer.response_id, provider_id, merger.pending_results, history)
        )


def _prepend_history(prompt: Prompt, continued: CachedResponse | None) -> Prompt:
    """Returns `prompt` with the history of `continued` prepended."""
    history = continued.history if continued else None
    if not history:
        return prompt
    original = cast(TurnRequest, prompt.original).attach_history(history.original)
    outgoing = original
    if prompt.is_rewritten or history.redacted is not history.original:
        outgoing = cast(TurnRequest, prompt.outgoing).attach_history(history.redacted)
    new_steps = outgoing.parse_new_steps(outgoing.parse_body())
    return dataclasses.replace(prompt, original=original, outgoing=outgoing, new_steps=new_steps)
