"""The HTTP client for one provider. It does not follow redirects, store cookies or decompress bodies."""

import asyncio
import contextlib
from collections.abc import Callable

import httpx

from callgate.config.upstreams import Upstream
from callgate.errors import ProxyError
from callgate.net.credentials import SecretsListener, create_cloud_credential, strip_client_credentials
from callgate.net.transport import RawHeaders, Response, create_pool, select_proxy

LINGER_SECONDS = 0.5
METHODS_WITH_CONTENT = ("POST", "PUT", "PATCH")
AWS_CREDENTIAL_ERRORS = (b"ExpiredToken", b"UnrecognizedClient", b"InvalidSignature")
"""Prefixes of `x-amzn-errortype`. AWS reports an invalid credential with status 403, not 401."""


class UpstreamResponse:
    def __init__(self, response: Response) -> None:
        self.status = response.status
        self.headers = response.headers
        encodings = [value for name, value in self.headers if name == b"content-encoding"]
        self.encoding = b", ".join(encodings).decode("latin-1").lower() or "identity"
        self.content_length = int(dict(self.headers).get(b"content-length") or 0)
        """The Content-Length, or zero if absent."""
        self.body = response.body
        self._closed = False

    async def close(self, *, reuse: bool) -> None:
        """Releases the connection. With `reuse`, waits up to LINGER_SECONDS for the body's end, so it can be pooled."""
        if self._closed:
            return
        self._closed = True
        try:
            if reuse and not self.body.is_read:
                with contextlib.suppress(TimeoutError, httpx.TransportError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        await anext(aiter(self.body), None)
        finally:
            await self.body.aclose()


class UpstreamClient:
    def __init__(self, name: str, settings: Upstream, on_secrets: SecretsListener) -> None:
        """`on_secrets` is called with the secrets of each new cloud credential."""
        url = httpx.URL(settings.url)
        self.holds_credential = settings.holds_credential
        self._credential_cache = create_cloud_credential(name, settings, on_secrets)
        self._key = settings.api_key.get_secret_value() if settings.api_key else None
        self._key_header = settings.key_header
        self._origin = url.copy_with(raw_path=b"/")
        self._host = (b"Host", url.netloc)
        self._pool = create_pool(self._origin, settings.ca_file, select_proxy(url))

    async def register_secrets(self) -> None:
        """Waits until `on_secrets` has received the secrets of the credential for the next request."""
        if self._credential_cache:
            await self._credential_cache.get_snapshot()

    async def prefetch_credential(self) -> None:
        """Fetches the credential at startup, so that a failure is logged before the first request."""
        with contextlib.suppress(ProxyError):
            await self.register_secrets()

    def redact_credential(self, page: bytes) -> bytes:
        """Returns `page` with the provider credential redacted. AWS quotes the request in signature errors."""
        secrets = self._credential_cache.secrets if self._credential_cache else filter(None, [self._key])
        for secret in sorted(secrets, key=len, reverse=True):
            page = page.replace(secret.encode(), b"[key]").replace(secret.replace("/", r"\/").encode(), b"[key]")
        return page

    async def send_request(
        self, method: str, target: str, headers: RawHeaders, body: bytes, choose_key_header: Callable[[], str]
    ) -> UpstreamResponse:
        """Sends a request. `target` is the path and query, sent without URL normalization.

        `choose_key_header` returns the header for the upstream's `api_key`, unless `key_header` is configured.
        """
        raw_target = target.encode("latin-1")
        headers = [self._host, *headers]
        if body or method in METHODS_WITH_CONTENT:
            headers.append((b"Content-Length", b"%d" % len(body)))
        if self.holds_credential:
            extensions = {"target": raw_target}
            request = httpx.Request(method, self._origin, headers=headers, content=body, extensions=extensions)
            strip_client_credentials(request)
            if self._credential_cache:
                (await self._credential_cache.get_snapshot()).apply(request)
            elif self._key:
                header = self._key_header or choose_key_header()
                request.headers[header] = f"Bearer {self._key}" if header == "authorization" else self._key
            raw_target, headers = request.extensions["target"], request.headers.raw
        response = await self._pool.send_request(method, raw_target, headers, body)
        if self._credential_cache and _is_credential_rejected(response):
            self._credential_cache.invalidate_snapshot()
        return UpstreamResponse(response)

    async def aclose(self) -> None:
        await self._pool.aclose()


def _is_credential_rejected(response: Response) -> bool:
    if response.status == 403:
        return dict(response.headers).get(b"x-amzn-errortype", b"").startswith(AWS_CREDENTIAL_ERRORS)
    return response.status == 401
