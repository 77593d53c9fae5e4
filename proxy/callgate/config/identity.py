"""The `identity` section."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from callgate.config.units import Duration, OneOrMany, Section, Text, is_loopback, parse_http_url


def compute_key_digest(key: str) -> str:
    """Returns the SHA-256 that the config stores for `key`. Keys are random, so no salt or KDF is needed."""
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


class Key(Section):
    sha256: Text
    """The key's SHA-256 in hex, as `callgate key` prints it."""
    user: Text
    """The user that the key authenticates."""
    roles: Annotated[tuple[Text, ...], OneOrMany] = ()
    """The user's roles, for `who` rules."""
    claims: dict[str, Any] = Field(default_factory=dict)
    """Additional user attributes, which policy expressions read as `caller.claims`."""
    impersonate: bool = False
    """Lets the key name the end user in X-Callgate-User. The key's own user is then recorded as the `actor`."""

    @field_validator("sha256")
    @classmethod
    def _check_digest(cls, digest: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{64}", digest.lower()):
            raise ValueError("expected the key's SHA-256 as 64 hex digits, not the key; `callgate key USER` makes both")
        return digest.lower()


class Jwt(Section):
    jwks_url: Text
    """The URL of the issuer's signing keys (JWKS). It must be https, except on loopback."""
    issuer: Text
    """The required value of a token's `iss` claim."""
    audience: Annotated[tuple[Text, ...], Field(min_length=1), OneOrMany]
    """The accepted values of a token's `aud` claim."""
    user_claim: Text = "sub"
    """The claim that names the user."""
    roles_claim: Text = "roles"
    """The claim that lists the roles. Dots select nested keys, as in `realm_access.roles`."""
    cache: Duration = 300
    """How long fetched signing keys are cached."""
    ca_file: Path | None = None
    """PEM CA certificates to trust for `jwks_url`, instead of the default ones."""

    @field_validator("jwks_url")
    @classmethod
    def _check_url(cls, text: str) -> str:
        url = parse_http_url(text)
        if url.scheme != "https" and not is_loopback(url.hostname or ""):
            raise ValueError(
                "must be https, except on loopback: an attacker who replaces these keys can impersonate any user"
            )
        return text


class Identities(Section):
    keys: tuple[Key, ...] = ()
    """Callgate keys, stored hashed. `callgate key USER` makes one."""
    jwt: Jwt | None = None
    """Accept the JWTs of this issuer."""
    trust_headers: bool = False
    """Trust X-Callgate-User and X-Callgate-Roles. Ignored if `keys` or `jwt` is set."""

    @field_validator("keys")
    @classmethod
    def _check_distinct(cls, keys: tuple[Key, ...]) -> tuple[Key, ...]:
        first: dict[str, int] = {}
        for number, key in enumerate(keys, 1):
            if first.setdefault(key.sha256, number) != number:
                raise ValueError(f"entries {first[key.sha256]} and {number} are the same key")
        return keys

    @property
    def required(self) -> bool:
        """Whether clients must authenticate. True for an empty `keys`, so that revoking the last key fails closed."""
        return self.jwt is not None or "keys" in self.model_fields_set

    def has_key(self, text: str) -> bool:
        digest = compute_key_digest(text)
        return any(key.sha256 == digest for key in self.keys)
