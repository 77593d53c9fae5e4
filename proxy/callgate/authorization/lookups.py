"""Fetches a policy's lookups from the config's `services`, over pooled connections."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Mapping

import httpx

from callgate import strict_json
from callgate.audit.tool_use import LookupShape
from callgate.config.services import LookupService
from callgate.errors import UserError
from callgate.net.body import BodyTooLargeError, read_body
from callgate.net.transport import create_pool, select_proxy
from callgate.policy import LookupRequest, LookupResponse, Policy
from callgate.redaction.redactor import MIN_VALUE_LENGTH
from callgate.text import escape_unprintable
from callgate.timeouts import enforce_peer_timeout
from callgate.yamlfile import format_suggestion

MAX_RESPONSE_BYTES = 2**20
MAX_CONNECTIONS = 128
"""For each service. Further lookups wait, within the service's `timeout`."""
MAX_CACHE_BYTES = 8 * 2**20
CACHE_ENTRY_OVERHEAD_BYTES = 512


class LookupUnavailableError(Exception):
    """The message names the lookup and the cause, and contains no argument, response or credential."""

    def __init__(self, request: LookupRequest, cause: str) -> None:
        super().__init__(f"The lookup `{request.name}` failed: service `{request.service}` {cause}.")


def validate_services(policy: Policy, services: Mapping[str, LookupService]) -> None:
    """Raises UserError, with the file and line, for a lookup of `policy` whose service is not in `services`."""
    for lookup in policy.lookups:
        if (name := lookup.entry.service) not in services:
            raise UserError(
                f"{lookup.location}: lookup `{lookup.name}`: the config has no service `{escape_unprintable(name)}` "
                f"under `services`{format_suggestion(name, services)}"
            )


def build_lookup_fields(request: LookupRequest, response: LookupResponse | None) -> LookupShape:
    """Returns the audit log's entry for `request`. `response` is None if it failed or the verdict did not need it."""
    fields = LookupShape(
        name=request.name,
        service=request.service,
        request_sha256=request.compute_digest(),
        status="not_found" if response else "not_fetched",
        arguments=request.arguments,
    )
    if response and response.value is not None:
        fields |= {"status": "found", "result": response.value}
    return fields


class LookupClient:
    def __init__(self, services: Mapping[str, LookupService]) -> None:
        """Raises UserError for an invalid `ca_file`."""
        self._clients = {name: _ServiceClient(settings) for name, settings in services.items()}
        self._cache = _ResponseCache()

    async def fetch_response(self, request: LookupRequest, *, use_cache: bool) -> LookupResponse:
        """Returns the response to `request`, or raises LookupUnavailableError."""
        if use_cache and (cached := self._cache.get_body(request)):
            return _parse_response(request, cached)
        started_at = time.monotonic()
        body = await self._clients[request.service].fetch_body(request)
        response = _parse_response(request, body)
        if request.cache_seconds:
            self._cache.put_body(request, body, started_at + request.cache_seconds)
        return response

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.pool.aclose()


def _parse_response(request: LookupRequest, body: bytes) -> LookupResponse:
    try:
        return LookupResponse(strict_json.parse_json(body.removeprefix(b"\xef\xbb\xbf"), exact=False), len(body))
    except strict_json.MalformedInputError:
        raise LookupUnavailableError(request, "returned invalid JSON") from None


class _ServiceClient:
    def __init__(self, settings: LookupService) -> None:
        url = httpx.URL(settings.url)
        self.pool = create_pool(url.copy_with(raw_path=b"/"), settings.ca_file, select_proxy(url))
        self._base_path = url.raw_path.rstrip(b"/")
        self._timeout = settings.timeout
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._credentials = [each.encode() for each in settings.credentials if len(each) >= MIN_VALUE_LENGTH]
        headers = {b"host": url.netloc, b"accept": b"application/json", b"accept-encoding": b"identity"}
        headers[b"user-agent"] = b"callgate"
        headers |= {name.lower().encode(): each.get_secret_value().encode() for name, each in settings.headers.items()}
        self._headers = list(headers.items())

    async def fetch_body(self, request: LookupRequest) -> bytes:
        """Returns the response's body without credentials, or `null` for a 404. Raises LookupUnavailableError."""
        try:
            async with enforce_peer_timeout(self._timeout), self._slots:
                status, body = await self._send_request(request)
        except TimeoutError:
            raise LookupUnavailableError(request, f"did not respond within {self._timeout:g}s") from None
        except BodyTooLargeError:
            raise LookupUnavailableError(request, f"returned more than {MAX_RESPONSE_BYTES:,} bytes") from None
        except (httpx.TransportError, OSError, UserError) as error:
            raise LookupUnavailableError(request, f"is unreachable ({type(error).__name__})") from None
        if status == 404:
            return b"null"
        if not 200 <= status < 300:
            raise LookupUnavailableError(request, f"returned status {status}")
        for credential in self._credentials:  # A service may echo the request's headers.
            body = body.replace(credential, b"[key]").replace(credential.replace(b"/", rb"\/"), b"[key]")
        return body

    async def _send_request(self, request: LookupRequest) -> tuple[int, bytes]:
        method, headers, content = "GET", self._headers, b""
        if request.body is not None:
            method, content = "POST", request.body.encode()
            headers = [*headers, (b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
        response = await self.pool.send_request(method, self._base_path + request.target.encode(), headers, content)
        async with contextlib.aclosing(response.body):
            return response.status, await read_body(response.body, MAX_RESPONSE_BYTES)


class _ResponseCache:
    """Holds the bodies of lookups that set `cache`. Past MAX_CACHE_BYTES, it evicts the oldest."""

    def __init__(self) -> None:
        self._entries: OrderedDict[LookupRequest, tuple[bytes, float, int]] = OrderedDict()
        self._size = 0

    def get_body(self, request: LookupRequest) -> bytes | None:
        body, expires_at, _ = self._entries.get(request, (None, 0, 0))
        return body if time.monotonic() < expires_at else None

    def put_body(self, request: LookupRequest, body: bytes, expires_at: float) -> None:
        size = CACHE_ENTRY_OVERHEAD_BYTES + len(request.target) + len(request.body or "") + len(body)
        self._size += size - self._entries.pop(request, (b"", 0, 0))[2]
        self._entries[request] = body, expires_at, size
        while self._size > MAX_CACHE_BYTES:
            self._size -= self._entries.popitem(last=False)[1][2]
