"""Relays a pass-through route. The response streams unparsed, and is scanned for tool calls."""

import httpx

from callgate.calls import HistoryStep, ServerSideHistory
from callgate.errors import build_limit_error
from callgate.net.upstream import UpstreamResponse
from callgate.relay.base import Relay
from callgate.relay.forwarder import Forwarder
from callgate.relay.headers import NOT_RETURNED, filter_end_to_end_headers, to_header_dict
from callgate.wire.detector import ToolCallDetector
from callgate.wire.errors import build_truncation_error
from callgate.wire.request import build_hosted_call
from callgate.wire.routing import RouteKind


class PassThroughRelay(Relay[Forwarder]):
    async def relay_request(self, body: bytes) -> bytes:
        rewritten = await self._rewrite_body(body) if self._needs_parsing(body) else None
        response = await self._forwarder.send_request(rewritten or body, rewritten=rewritten is not None)
        max_bytes = self._services.limits.reply_bytes
        if response.content_length > max_bytes:
            raise build_limit_error("reply_bytes", "The response")
        await self._save_upload_url(response)
        self._downstream.set_head(response.status, filter_end_to_end_headers(response.headers, NOT_RETURNED))

        # A route that is known to carry calls was explicitly opened with `pass_through`.
        allows_calls = self._request.route.kind is RouteKind.CARRIES_CALLS
        detector = ToolCallDetector(max_bytes, gzipped=response.encoding == "gzip", allows_calls=allows_calls)
        try:
            async for data in response.body:
                self._deadlines.stop_idle_timer()
                detector.check_chunk(data)
                self._downstream.send_bytes(data)
                await self._downstream.flush_queue()
                self._deadlines.start_idle_timer()
        except httpx.TransportError:
            raise build_truncation_error() from None
        return b""

    def _needs_parsing(self, body: bytes) -> bool:
        kind = self._request.route.kind
        # A route that carries calls, such as a batch opened with `pass_through`, also accepts tool results.
        is_json = "application/json" in self._request.head.headers.get("content-type", "").lower()
        if kind is RouteKind.SENDS_PROMPT or (kind is RouteKind.CARRIES_CALLS and is_json and body):
            return self._services.redactor.is_active(self._request.policy.redact)
        return kind is RouteKind.WEB_SEARCH or (kind is RouteKind.STORES_PROMPT and bool(body))

    async def _rewrite_body(self, body: bytes) -> bytes | None:
        """Authorizes the request's provider-run tools, and returns the redacted body, or None if it is unchanged."""
        prompt = await self._read_prompt(body)
        kind = self._request.route.kind
        if kind is RouteKind.WEB_SEARCH:
            search = build_hosted_call(prompt.original.route_tool, prompt.original.parse_body())
            await self._authorize_hosted_tools([search], _get_server_side_history, _get_server_side_history)
        elif kind is RouteKind.STORES_PROMPT:
            await self._authorize_hosted_tools(
                prompt.original.hosted, prompt.original.parse_history, prompt.outgoing.parse_history
            )
        return prompt.outgoing.data if prompt.is_rewritten else None

    async def _save_upload_url(self, response: UpstreamResponse) -> None:
        header_name = self._request.route.dialect.routing.upload_url_header
        if header_name and (url := to_header_dict(response.headers).get(header_name)):
            await self._services.uploads.save_upload(url, self._request.provider.name)


def _get_server_side_history() -> list[HistoryStep]:
    """Returns the history of a search request, which does not include its conversation."""
    return [ServerSideHistory("conversation")]
