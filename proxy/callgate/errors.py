"""Exceptions shared by all packages."""

from typing import Any

from callgate.strict_json import Json

STATUS_BY_CODE = {
    "bad_request": 400,
    "unauthenticated": 401,
    "route_refused": 403,
    "suspended": 403,
    "tool_call_denied": 403,
    "tool_call_needs_approval": 403,
    "tool_call_incomplete": 422,
    "client_closed": 499,
    "internal_error": 500,
    "limit_exceeded": 502,
    "malformed_reply": 502,
    "provider_error": 502,
    "stream_cut": 502,
    "upstream_unreachable": 502,
    "audit_unavailable": 503,
    "credentials_unavailable": 503,
    "identity_unavailable": 503,
    "lookup_unavailable": 503,
    "store_unavailable": 503,
    "overloaded": 503,
    "upstream_timeout": 504,
}


class UserError(Exception):
    """A fatal command or startup error, such as a port in use. The CLI prints its message without a traceback."""


class ProxyError(Exception):
    """A request failure. `message` goes to the client and the audit log, so it must not contain argument values."""

    def __init__(self, code: str, message: str, *, status: int | None = None, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status or STATUS_BY_CODE[code]
        self.details = details
        self.retryable = self.status >= 502 and code != "limit_exceeded"

    def to_error_fields(self, request_id: str) -> Json:
        """Returns the fields of the error object that are common to all dialects."""
        return {
            "message": f"Callgate: {self.message} ({self.code}, request {request_id})",
            "callgate_code": self.code,
            "retryable": self.retryable,
            "request_id": request_id,
            **({"approval_id": self.details["question"]} if "question" in self.details else {}),
        }


def build_limit_error(key: str, subject: str, status: int | None = None) -> ProxyError:
    return ProxyError("limit_exceeded", f"{subject} is over `limits.{key}`.", status=status, limit=key)
