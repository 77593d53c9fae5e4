"""A cache of the issuer's JWKS, fetched on first use and refreshed on expiry or key rotation."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import httpx
import jiter
import jwt
import structlog

from callgate.auth.errors import IssuerUnavailableError
from callgate.config.identity import Jwt
from callgate.errors import UserError
from callgate.net.body import BodyTooLargeError, read_body
from callgate.net.transport import create_client

ALGORITHMS_BY_KEY = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
    "Ed448": ("EdDSA",),
}
"""Excludes HMAC and `none`, with which a published key would be enough to forge a token."""
ALGORITHMS = tuple(name for names in ALGORITHMS_BY_KEY.values() for name in names)
PUBLIC_MEMBERS = ("kty", "kid", "crv", "n", "e", "x", "y")

FETCH_SECONDS = 5
MAX_BYTES = 2**20
GRACE_SECONDS = 3600
"""How long keys stay usable after `cache` expires while the issuer is unreachable."""
BURST = 3
"""The token bucket's size for fetches caused by unverified tokens or outages, which any client can trigger."""
REFILL_SECONDS = 10
"""The interval at which the token bucket gains one fetch."""


class InvalidKeySetError(Exception):
    pass


class KeySet:
    def __init__(self, settings: Jwt, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._client = create_client(settings.jwks_url, settings.ca_file)
        self._keys: list[jwt.PyJWK] = []
        self._expires_at = -math.inf
        self._bucket_full_at = -math.inf
        self._fetch_task: asyncio.Task[None] | None = None
        self._is_failing = False
        self.fetch_failures = 0

    async def verify_signature[T](self, key_id: str | None, verify: Callable[[jwt.PyJWK], T | None]) -> T | None:
        """Returns the first result of `verify` over the keys that match `key_id`.

        If no cached key verifies, the JWKS is fetched again: an issuer may rotate a key without changing its id.
        """
        expired = self._clock() >= self._expires_at
        fetch = self._start_fetch(rate_limited=self._is_failing) if expired else None
        may_use_cache = not expired or self._is_failing  # During an outage, cached keys do not wait for each retry.
        if may_use_cache and (result := next(filter(None, map(verify, self._find_keys(key_id))), None)):
            return result
        if fetch := fetch or self._start_fetch(rate_limited=True):
            await asyncio.wait([fetch])  # Unlike a plain await, cancellation leaves the shared fetch running.
        keys = self._find_keys(key_id)
        result = next(filter(None, map(verify, keys)), None)
        if not result and self._is_failing and not (keys and key_id):
            raise IssuerUnavailableError("The token cannot be checked, since the issuer's keys cannot be fetched.")
        return result

    async def aclose(self) -> None:
        if self._fetch_task:
            self._fetch_task.cancel()
            await asyncio.wait([self._fetch_task])
        await self._client.aclose()

    def _find_keys(self, key_id: str | None) -> list[jwt.PyJWK]:
        if self._clock() >= self._expires_at + GRACE_SECONDS:
            return []
        return [key for key in self._keys if key_id is None or key.key_id in (None, key_id)]

    def _start_fetch(self, rate_limited: bool) -> asyncio.Task[None] | None:
        """Returns the in-flight fetch that all requests share, or None if `rate_limited` and the bucket is empty."""
        if self._fetch_task and not self._fetch_task.done():
            return self._fetch_task
        if rate_limited:
            now = self._clock()
            full_at = max(self._bucket_full_at, now) + REFILL_SECONDS
            if full_at > now + BURST * REFILL_SECONDS:
                return None
            self._bucket_full_at = full_at
        self._fetch_task = asyncio.create_task(self._refresh_keys())
        return self._fetch_task

    async def _refresh_keys(self) -> None:
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                self._keys = _parse_signing_keys(await self._download_jwks())
        except (InvalidKeySetError, httpx.HTTPError, TimeoutError, UserError) as error:
            self._is_failing = True
            self.fetch_failures += 1
            cause = str(error) or type(error).__name__
            structlog.get_logger().warning("cannot fetch the keys at identity.jwt.jwks_url", cause=cause)
        else:
            self._is_failing = False
            self._expires_at = self._clock() + self._settings.cache

    async def _download_jwks(self) -> bytes:
        headers = {"accept-encoding": "identity"}
        async with self._client.stream("GET", self._settings.jwks_url, headers=headers) as response:
            if response.status_code != 200:
                raise InvalidKeySetError(f"status {response.status_code}")
            try:
                return await read_body(response.aiter_raw(), MAX_BYTES)
            except BodyTooLargeError:
                raise InvalidKeySetError(f"larger than {MAX_BYTES // 2**20} MiB") from None


def _parse_signing_keys(body: bytes) -> list[jwt.PyJWK]:
    try:
        document = jiter.from_json(body, cache_mode="none")
    except ValueError:
        raise InvalidKeySetError("not JSON") from None
    if not isinstance(document, dict) or not isinstance(document.get("keys"), list):
        raise InvalidKeySetError("no `keys` list; the URL should be the issuer's `jwks_uri`")
    return [key for entry in document["keys"] if isinstance(entry, dict) for key in _build_verification_keys(entry)]


def _build_verification_keys(entry: dict[str, Any]) -> Iterator[jwt.PyJWK]:
    """Yields one key per algorithm that `entry` may verify, so the token's `alg` cannot select another."""
    operations = entry.get("key_ops")
    if entry.get("use", "sig") != "sig" or (isinstance(operations, list) and "verify" not in operations):
        return
    public = {name: entry[name] for name in PUBLIC_MEMBERS if isinstance(entry.get(name), str)}
    family = "RSA" if public.get("kty") == "RSA" else public.get("crv", "")
    for algorithm in ALGORITHMS_BY_KEY.get(family, ()):
        if entry.get("alg", algorithm) == algorithm:
            with suppress(jwt.PyJWTError):  # An invalid key is skipped, and the other keys stay usable.
                yield jwt.PyJWK(public, algorithm)
