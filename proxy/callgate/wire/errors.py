"""Errors that a provider reports, or that its response causes."""

from collections.abc import Callable
from typing import Any

from callgate.errors import ProxyError
from callgate.strict_json import Json, MalformedInputError, TooManyValuesError, parse_json
from callgate.wire.fields import coerce_object, omit_keys, to_text

_RETRYABLE_STATUSES = (408, 409, 429)
_RETRYABLE_CODES = ("overloaded_error", "api_error", "server_error", "rate_limit_error", "rate_limit_exceeded")
LENIENT_HINT = " If this server always replies so, set `lenient: true` on its upstream."


def build_malformed_error(error: MalformedInputError) -> ProxyError:
    code = "limit_exceeded" if isinstance(error, TooManyValuesError) else "malformed_reply"
    return ProxyError(code, f"The provider sent {error}.")


def build_duplicate_id_error(*, lenient_helps: bool) -> ProxyError:
    hint = LENIENT_HINT if lenient_helps else ""
    return ProxyError("malformed_reply", f"The provider sent one id on two calls.{hint}")


def build_truncation_error(hint: str = "") -> ProxyError:
    return ProxyError("stream_cut", f"The provider's reply ended before it was complete.{hint}")


class ProviderError(ProxyError):
    """The provider's error, with any tool calls removed. Its text is not logged."""

    def __init__(self, body: Any, status: int = 200) -> None:
        super().__init__("provider_error", "The provider reported an error.", status=status, provider_status=status)
        self.body = strip_calls(body)
        # In a stream the status is 200, so retryability comes from the error's code or type.
        indicators = [status] if status >= 400 else [self.error.get("code"), self.error.get("type")]
        self.retryable = any(
            each in _RETRYABLE_CODES + _RETRYABLE_STATUSES or (type(each) is int and each >= 500) for each in indicators
        )

    def redact_secrets(self, redact: Callable[[bytes], bytes]) -> None:
        self.body = _map_strings(self.body, lambda text: redact(text.encode()).decode())

    @property
    def error(self) -> Json:
        """The error object, extracted from the provider-specific body."""
        body = coerce_object(self.body[0] if isinstance(self.body, list) and self.body else self.body)
        error = body.get("error") or omit_keys(body, "type", "sequence_number")
        return {"message": self.message} | (error if isinstance(error, dict) else {"message": to_text(error)})


def _map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_map_strings(entry, transform) for entry in value]
    if isinstance(value, dict):
        return {key: _map_strings(entry, transform) for key, entry in value.items()}
    return transform(value) if isinstance(value, str) else value


def is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type") == "error" or event.get("object") == "error"


def build_unframed_json_error(data: bytes) -> Exception:
    """Returns the exception for unframed JSON in a stream: `ProviderError` for an error body, else a parse error."""
    body = parse_json(data)
    if is_error(coerce_object(body[0] if isinstance(body, list) and body else body)):
        return ProviderError(body)
    return MalformedInputError("JSON outside the stream's framing")


def strip_calls(value: Any) -> Any:
    """Returns `value` without embedded responses and `failed_generation`, which pydantic-ai executes as a call."""
    if isinstance(value, list):
        return [strip_calls(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    return {
        key: strip_calls(entry)
        for key, entry in value.items()
        if key != "failed_generation" and not (key in _RESPONSE_KEYS and isinstance(entry, list | dict))
    }


_RESPONSE_KEYS = frozenset(
    {"choices", "tool_calls", "function_call", "output", "item", "content", "content_block", "toolUse"}
    | {"candidates", "functionCall", "steps", "step", "outputs"}
)
