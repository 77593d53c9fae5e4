"""Sends a request to its provider, and validates the response head."""

import functools
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Protocol

import httpx

from callgate.errors import ProxyError
from callgate.net.body import BodyTooLargeError, read_body
from callgate.net.transport import RawHeaders
from callgate.net.upstream import UpstreamResponse
from callgate.relay.deadlines import Deadlines
from callgate.relay.headers import (
    NOT_FORWARDED,
    NOT_FORWARDED_GATED,
    NOT_RETURNED,
    REQUEST_BODY_HEADERS,
    RESPONSE_BODY_HEADERS,
    filter_end_to_end_headers,
)
from callgate.relay.request import AdmittedRequest
from callgate.strict_json import MalformedInputError, parse_json
from callgate.text import escape_unprintable
from callgate.wire.errors import ProviderError, build_truncation_error
from callgate.wire.routing import RouteKind

MAX_ERROR_BYTES = 256 * 1024
MAX_ERROR_CHARACTERS = 2000


class StreamedBody(Protocol):
    async def stream_to(self, consumer: Callable[[bytes], bool]) -> bool:
        """Passes chunks to `consumer` while it returns True. Returns False if the body ends first."""


class ProviderResponse(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def content_length(self) -> int:
        """The Content-Length, or zero if absent."""

    @property
    def body(self) -> StreamedBody: ...


class ProviderTransport(Protocol):
    """Sends one request per attempt. Each send closes the previous response."""

    @property
    def response_headers(self) -> RawHeaders:
        """The latest response's headers, without those that describe the provider's body."""

    async def send_request(self, body: bytes, *, rewritten: bool) -> ProviderResponse:
        """Returns a successful response, or raises ProxyError. `rewritten` means that Callgate modified `body`."""

    async def close(self, *, reuse: bool) -> None:
        """Closes the response. `reuse` means that its terminal event was read, so the connection can be pooled."""


class Forwarder:
    """The `ProviderTransport` for HTTP."""

    def __init__(self, request: AdmittedRequest, deadlines: Deadlines) -> None:
        self._request = request
        self._client = request.provider.client
        self._deadlines = deadlines
        self._is_gated = request.route.kind is RouteKind.GATED
        self._response: UpstreamResponse | None = None

    @property
    def response_headers(self) -> RawHeaders:
        return (
            filter_end_to_end_headers(self._response.headers, NOT_RETURNED | RESPONSE_BODY_HEADERS)
            if self._response
            else []
        )

    async def send_request(self, body: bytes, *, rewritten: bool) -> UpstreamResponse:
        head = self._request.head
        route = self._request.route
        target = f"{route.path}?{head.raw_query}" if head.raw_query else route.path
        choose_key_header = functools.partial(route.dialect.routing.choose_key_header, route.path, head.headers)
        await self.close(reuse=True)
        self._deadlines.start_idle_timer()
        try:
            self._response = await self._client.send_request(
                head.method, target, self._build_headers(rewritten), body, choose_key_header
            )
        except httpx.TransportError as error:
            name = self._request.provider.name
            raise ProxyError("upstream_unreachable", f"The upstream `{name}` did not respond: {error}.") from None
        self._deadlines.start_idle_timer()
        await self._check_response(self._response)
        return self._response

    async def close(self, *, reuse: bool) -> None:
        self._deadlines.stop_idle_timer()
        if self._response:
            await self._response.close(reuse=reuse)

    def _build_headers(self, rewritten: bool) -> RawHeaders:
        """Returns the upstream request headers. Accept-Encoding lists only encodings that Callgate can inspect."""
        head = self._request.head
        dropped = NOT_FORWARDED_GATED if self._is_gated else NOT_FORWARDED
        headers = filter_end_to_end_headers(head.raw_headers, dropped | REQUEST_BODY_HEADERS if rewritten else dropped)
        accepted = [word.strip() for word in head.headers.get("accept-encoding", "").lower().split(",")]
        may_compress = "gzip" in accepted and not self._is_gated
        return [*headers, (b"accept-encoding", b"gzip" if may_compress else b"identity")]

    async def _check_response(self, response: UpstreamResponse) -> None:
        status = response.status
        encoding = response.encoding
        readable = encoding == "identity" or (encoding == "gzip" and not self._is_gated)
        if not 200 <= status < 600:
            raise ProxyError("malformed_reply", f"The provider sent the invalid HTTP status {status}.")
        if 300 <= status < 400 and (status != 304 or self._is_gated):
            raise ProxyError(
                "malformed_reply", f"The provider sent a redirect ({status}), which would bypass Callgate."
            )
        if status >= 400:
            raise self._build_provider_error(await _read_error_body(response) if readable else b"(compressed)", status)
        if not readable:
            raise ProxyError("malformed_reply", "The provider used a Content-Encoding that was not requested.")

    def _build_provider_error(self, error_body: bytes, status: int) -> ProviderError:
        error_body = self._client.redact_credential(error_body)
        try:
            if isinstance(body := parse_json(error_body), dict | list):
                return ProviderError(body, status)
        except MalformedInputError:
            pass
        # The text after this key is a tool call that the provider could not parse, and some clients execute it.
        text = error_body.decode(errors="replace").partition("failed_generation")[0]
        message = f"The provider responded: {escape_unprintable(text, MAX_ERROR_CHARACTERS)}"
        error = {"message": message, "type": "provider_error", "code": status}
        # Each API's SDKs read the message from one of these two fields.
        return ProviderError({"error": error, "type": "error", "message": message}, status)


async def _read_error_body(response: UpstreamResponse) -> bytes:
    """Returns the decompressed error body, so that the provider credential can be redacted from it."""
    try:
        error_body = await read_body(_read_available_chunks(response), MAX_ERROR_BYTES)
    except BodyTooLargeError as error:
        error_body = error.prefix
    if response.encoding != "gzip":
        return error_body
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(error_body, MAX_ERROR_BYTES)
    except zlib.error:
        return b"(invalid gzip)"


async def _read_available_chunks(response: UpstreamResponse) -> AsyncIterator[bytes]:
    """Yields the body's chunks. A transport error is raised only if no chunk was received."""
    has_data = False
    try:
        async for chunk in response.body:
            has_data = True
            yield chunk
    except httpx.TransportError:
        if not has_data:
            raise build_truncation_error() from None
