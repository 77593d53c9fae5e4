"""Caller authentication: Callgate keys, JWTs and trusted headers."""

from callgate.auth.authenticator import Authenticator
from callgate.auth.errors import AuthenticationError, IssuerUnavailableError

__all__ = ["AuthenticationError", "Authenticator", "IssuerUnavailableError"]
