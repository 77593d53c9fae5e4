"""Extracts the user and roles from the claims of a verified JWT."""

import re
from typing import Any

from callgate.auth.errors import build_token_error
from callgate.calls import Identity
from callgate.config.identity import Jwt

SCOPE_CLAIMS = ("scope", "scp")
"""OAuth encodes these claims as space-delimited strings. In any other claim, `Domain Admins` is one role."""
ENTRA_GROUP_CLAIMS = ("groups", "roles")
"""Entra ID lists a user's groups in `groups`, or in `roles` for an app that sets `emit_as_roles`."""
DISTINGUISHED_NAME = re.compile(r"[A-Za-z]+=")
"""The start of an LDAP name such as `CN=Admins,OU=Groups`, whose commas are not delimiters."""


def build_identity(claims: dict[str, Any], settings: Jwt) -> Identity:
    user = _get_claim(claims, settings.user_claim)
    if not isinstance(user, str) or not user:
        raise build_token_error(f"has no non-empty string in its `{settings.user_claim}` claim")
    return Identity(user, _parse_roles(claims, settings.roles_claim), claims, _get_actor(claims))


def _get_actor(claims: dict[str, Any]) -> str | None:
    """Returns the current actor of a delegation token (RFC 8693, section 4.1). Nested `act` claims are earlier ones."""
    match claims:
        case {"act": {"sub": str(actor)}} if actor:
            return actor
    return None


def _parse_roles(claims: dict[str, Any], name: str) -> tuple[str, ...]:
    """Returns the roles in claim `name`. Raises if unparsable: an empty result would disable deny rules on roles."""
    roles = _get_claim(claims, name)
    if roles is None:
        if _is_claim_omitted(claims, name):
            cause = f"omits its `{name}` claim, which is distributed or exceeds the issuer's size limit"
            raise build_token_error(cause)
        return ()
    if isinstance(roles, str) and not roles.lstrip().startswith(("[", "{")):
        return _split_roles(roles, is_scope=name in SCOPE_CLAIMS)
    if not isinstance(roles, list) or not all(isinstance(role, str) for role in roles):
        raise build_token_error(f"has a `{name}` claim that is not a list of names")
    return tuple(roles)


def _split_roles(text: str, *, is_scope: bool) -> tuple[str, ...]:
    """Splits `text` at commas, semicolons and line breaks and, if `is_scope`, at spaces."""
    roles: list[str] = []
    for part in map(str.strip, re.split(r"[;\s]" if is_scope else r"[;\n]", text)):
        roles += [part] if DISTINGUISHED_NAME.match(part) else map(str.strip, part.split(","))
    return tuple(filter(None, roles))


def _is_claim_omitted(claims: dict[str, Any], name: str) -> bool:
    """Returns whether claim `name` is a distributed claim or a group overage, which must be fetched separately."""
    distributed_claims = _get_claim(claims, "_claim_names") or ()
    if not isinstance(distributed_claims, dict | tuple):
        return True
    if any(name == outer or name.startswith(f"{outer}.") for outer in distributed_claims):
        return True
    has_group_overage = "groups" in distributed_claims or "groups:src1" in claims or bool(claims.get("hasgroups"))
    return has_group_overage and name in ENTRA_GROUP_CLAIMS


def _get_claim(claims: dict[str, Any], path: str) -> Any:
    """Returns the claim value at `path`, or None.

    A dot is either a path separator or part of a key, as in `kubernetes.io.namespace`, where the key is
    `kubernetes.io`. Each matching key is therefore tried, longest first.
    """
    if claims.get(path) is not None:
        return claims[path]
    outer_names = [name for name in claims if path.startswith(f"{name}.")]
    for name in sorted(outer_names, key=len, reverse=True):
        inner = claims[name]
        if isinstance(inner, dict) and (value := _get_claim(inner, path[len(name) + 1 :])) is not None:
            return value
    if any(not isinstance(claims[name], dict | None) for name in outer_names):
        raise build_token_error(f"has a value that is not an object on the claim path `{path}`")
    return None
