"""Authentication errors. Each message goes to the client and the audit log, so none quotes a header value."""

from callgate.errors import ProxyError


class AuthenticationError(ProxyError):
    """The credential is missing, invalid or in the wrong header."""

    code = "unauthenticated"

    def __init__(self, message: str) -> None:
        super().__init__(self.code, message)


class IssuerUnavailableError(AuthenticationError):
    """The token may be valid, but the JWKS cannot be fetched to verify it."""

    code = "identity_unavailable"


def build_token_error(cause: str) -> AuthenticationError:
    return AuthenticationError(f"The token {cause}.")
