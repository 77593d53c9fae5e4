"""Extracts a request's credential and resolves it to an `Identity`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from callgate.auth.cross_origin import reject_cross_origin
from callgate.auth.errors import AuthenticationError
from callgate.calls import Identity
from callgate.config.identity import Identities, compute_key_digest
from callgate.config.model import Config
from callgate.wire.dialects import KEY_HEADERS, KEY_PARAMETERS

if TYPE_CHECKING:
    from callgate.auth.tokens import TokenVerifier

MAX_CREDENTIAL_COUNT = 8
"""The maximum number of credentials per request. Each may cost one signature verification."""


class Authenticator:
    def __init__(self, config: Config) -> None:
        settings = config.identity
        self._is_required = settings.required
        self._trusts_headers = settings.trust_headers
        self._is_loopback = config.listen.is_loopback
        self._key_entries = settings.keys
        self._keys_by_digest = _index_by_digest(settings)
        self._token_verifier: TokenVerifier | None = None
        if settings.jwt:
            from callgate.auth import tokens  # Imported lazily: `cryptography` is large and slow to load.

            self._token_verifier = tokens.TokenVerifier(settings.jwt)

    async def authenticate_request(self, headers: Mapping[str, str], query: str, holds_key: bool) -> Identity | None:
        """Returns the caller's identity, or None if anonymous. `headers` has lower-case names and Latin-1 values."""
        if self._is_required:
            return await self._require_credential(headers, query, holds_key)
        if holds_key:
            if not self._is_loopback:
                message = "Callgate holds the provider key and is not on loopback, so it needs identities."
                raise AuthenticationError(message)
            reject_cross_origin(headers)
        return _parse_identity_headers(headers) if self._trusts_headers else None

    async def identify_credential(self, credential: str) -> Identity:
        """Returns the identity for a Callgate key or JWT. Raises AuthenticationError or IssuerUnavailableError."""
        if identity := await self._resolve_credential(credential, {}):
            return identity
        raise AuthenticationError("The Callgate key is unknown.")

    def replace_keys(self, settings: Identities) -> bool:
        """Replaces the keys with those in `settings`, and returns whether they changed.

        Once required, authentication stays required, even if `keys` is removed from the config.
        """
        now_required = "keys" in settings.model_fields_set and not self._is_required
        if settings.keys == self._key_entries and not now_required:
            return False
        self._is_required = True
        self._key_entries = settings.keys
        self._keys_by_digest = _index_by_digest(settings)
        return True

    @property
    def is_required(self) -> bool:
        """Whether every request needs a key or a JWT."""
        return self._is_required

    @property
    def jwks_failures(self) -> int:
        """The number of failed JWKS fetches since startup."""
        return self._token_verifier.key_set.fetch_failures if self._token_verifier else 0

    async def aclose(self) -> None:
        if self._token_verifier:
            await self._token_verifier.aclose()

    async def _require_credential(self, headers: Mapping[str, str], query: str, holds_key: bool) -> Identity:
        callgate_credentials = _split_credentials(headers.get("x-callgate-key", ""))
        provider_keys = _extract_provider_keys(headers, query)
        if len(callgate_credentials) > 1 or len(provider_keys) > MAX_CREDENTIAL_COUNT:
            raise AuthenticationError("The request carries too many credentials.")
        if not holds_key and any(self._is_callgate_credential(key) for key in provider_keys):
            raise AuthenticationError(
                "A Callgate credential is in the provider's key header, which this upstream would be sent; "
                "put it in X-Callgate-Key only."
            )
        location = "the API's key header" if holds_key and not callgate_credentials else "X-Callgate-Key"
        credentials = callgate_credentials or (provider_keys if holds_key else ())
        if not credentials:
            raise AuthenticationError(f"Callgate needs a key or token in {location}.")
        for credential in credentials:  # Some clients set two key headers, one of them to a placeholder.
            if identity := await self._resolve_credential(credential, headers):
                return identity
        raise AuthenticationError(f"The key in {location} is unknown.")

    async def _resolve_credential(self, credential: str, headers: Mapping[str, str]) -> Identity | None:
        """Returns None for an unknown key. Raises AuthenticationError with the cause for an invalid JWT."""
        if entry := self._keys_by_digest.get(compute_key_digest(credential)):
            identity, can_impersonate = entry
            end_user = _parse_identity_headers(headers) if can_impersonate else None
            return replace(identity, user=end_user.user, actor=identity.user) if end_user else identity
        if self._token_verifier and credential.count(".") == 2:
            return await self._token_verifier.verify_token(credential)
        return None

    def _is_callgate_credential(self, key: str) -> bool:
        return compute_key_digest(key) in self._keys_by_digest or (
            self._token_verifier is not None and self._token_verifier.is_callgate_token(key)
        )


def _index_by_digest(settings: Identities) -> dict[str, tuple[Identity, bool]]:
    """Returns each key's identity and its `impersonate` setting."""
    return {key.sha256: (Identity(key.user, key.roles, key.claims), key.impersonate) for key in settings.keys}


def _extract_provider_keys(headers: Mapping[str, str], query: str) -> list[str]:
    """Returns the keys in KEY_HEADERS and KEY_PARAMETERS: the only locations that `strip_client_credentials` clears."""
    values = [headers[name] for name in KEY_HEADERS if name in headers]
    if query:
        values += [value for name, value in parse_qsl(query) if name in KEY_PARAMETERS]
    return list(dict.fromkeys(key for value in values for key in _split_credentials(value)))


def _split_credentials(value: str) -> list[str]:
    """Returns the credentials in a header `value`, without schemes. A repeated header is joined by commas."""
    return [words[-1] for part in value.split(",") if (words := part.split())]


def _parse_identity_headers(headers: Mapping[str, str]) -> Identity | None:
    try:
        user = headers.get("x-callgate-user", "").encode("latin-1").decode()
        roles = headers.get("x-callgate-roles", "").encode("latin-1").decode()
    except UnicodeError:
        raise AuthenticationError("X-Callgate-User and X-Callgate-Roles must be UTF-8.") from None
    if not user.strip():
        return None
    return Identity(user.strip(), tuple(role.strip() for role in roles.split(",") if role.strip()))
