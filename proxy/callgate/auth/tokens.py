"""Verifies a JWT's signature, type, issuer, audience and validity period."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jwt

from callgate.auth.claims import build_identity
from callgate.auth.errors import build_token_error
from callgate.auth.jwks import ALGORITHMS, KeySet
from callgate.calls import Identity
from callgate.config.identity import Jwt

MAX_LENGTH = 16 * 1024
CLOCK_SKEW_SECONDS = 30
"""The tolerated clock skew in seconds for `nbf` and `iat`. It does not apply to `exp`."""

CAUSE_BY_ERROR_TYPE: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidKeyError: "is signed with a weak or unsuitable key",
}


class TokenVerifier:
    def __init__(self, settings: Jwt, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self.key_set = KeySet(settings, clock)

    async def verify_token(self, token: str) -> Identity:
        if len(token) > MAX_LENGTH:
            raise build_token_error(f"is too long (over {MAX_LENGTH} characters)")
        header, claims = _decode_unverified(token)
        if not header:
            raise build_token_error("is malformed")
        algorithm = header.get("alg")
        if algorithm not in ALGORITHMS:
            raise build_token_error("is not signed with a public-key algorithm")
        if not self._matches_issuer_and_audience(claims):  # First, so that another issuer's key ids trigger no fetch.
            raise build_token_error("is from another issuer or for another audience")
        if _is_other_token_type(header, claims):
            raise build_token_error("is not an access token or an ID token, according to its `typ` or `events`")
        if await self.key_set.verify_signature(header.get("kid"), partial(self._decode_verified, token, algorithm)):
            return build_identity(claims, self._settings)
        raise build_token_error("is not signed by any of the issuer's keys")

    def is_callgate_token(self, text: str) -> bool:
        """Returns whether `text` is a JWT with Callgate's issuer and audience, without verifying it."""
        return text.count(".") == 2 and self._matches_issuer_and_audience(_decode_unverified(text)[1])

    async def aclose(self) -> None:
        await self.key_set.aclose()

    def _matches_issuer_and_audience(self, claims: dict[str, Any]) -> bool:
        # Amazon Cognito's access tokens have `client_id` in place of `aud`.
        audience_claim = claims.get("aud", claims.get("client_id") if claims.get("token_use") == "access" else None)
        audiences = audience_claim if isinstance(audience_claim, list) else [audience_claim]
        return claims.get("iss") == self._settings.issuer and any(aud in audiences for aud in self._settings.audience)

    def _decode_verified(self, token: str, algorithm: str, key: jwt.PyJWK) -> dict[str, Any] | None:
        """Returns the claims, or None if `key` did not sign `token`. The caller has checked `iss` and `aud`."""
        if key.algorithm_name != algorithm:
            return None
        try:
            claims = jwt.decode(
                token,
                key,
                algorithms=[key.algorithm_name],
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp"], "verify_aud": False, "enforce_minimum_key_length": True},
            )
        except jwt.InvalidSignatureError:
            return None
        except jwt.MissingRequiredClaimError as error:
            raise build_token_error(f"has no `{error.claim}` claim") from None
        except jwt.PyJWTError as error:
            raise build_token_error(CAUSE_BY_ERROR_TYPE.get(type(error), "is malformed")) from None
        if int(claims["exp"]) <= time.time():
            raise build_token_error("has expired")
        return claims


def _is_other_token_type(header: dict[str, Any], claims: dict[str, Any]) -> bool:
    """Returns whether the issuer signed the JWT for another purpose, such as a logout (RFC 8725, section 3.11).

    `typ` is optional, so a security event token (RFC 8417) is also recognized by the URIs in its `events` claim.
    """
    media_type = str(header.get("typ")).lower().removeprefix("application/")
    events = claims.get("events")
    is_security_event = isinstance(events, dict) and any(":" in name for name in events)
    return is_security_event or (media_type.endswith("+jwt") and media_type != "at+jwt")


def _decode_unverified(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the unverified header and claims, both empty if `token` is not a JWT."""
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except jwt.PyJWTError, ValueError, RecursionError:
        return {}, {}
    return parts["header"], parts["payload"]
