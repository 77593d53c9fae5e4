"""A dialect's HTTP metadata: its routes, client identification and API key headers."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass


class RouteKind(enum.Enum):
    """How Callgate handles a route. If a request matches several kinds, the first in this order applies."""

    GATED = enum.auto()
    """The response passes through the gate."""
    WEB_SEARCH = enum.auto()
    """The route is a provider-run tool, which is authorized before the request is sent."""
    CARRIES_CALLS = enum.auto()
    """Refused, since the response can contain calls that no dialect parses."""
    STORES_PROMPT = enum.auto()
    """The provider stores the request for later turns, so its tools are authorized and its results redacted now."""
    SENDS_PROMPT = enum.auto()
    """Passed through after its tool results are redacted."""
    PASSED = enum.auto()
    MANAGES_ACCOUNT = enum.auto()
    """Refused, since an agent that uses Callgate's key must not manage the provider account."""


@dataclass(frozen=True, slots=True)
class Routing:
    routes: Mapping[RouteKind, Sequence[str]]
    """Each entry is `METHODS PATH` as a regular expression, where `…` is any prefix and `*` is one segment."""
    call_patterns: Sequence[bytes]
    """Regular expressions that match only tool calls, in JSON without whitespace."""
    key_headers: Sequence[str] = ("authorization",)
    """Every header in which this API's clients send an API key."""
    choose_key_header: Callable[[str, Mapping[str, str]], str] = lambda path, headers: "authorization"
    """Returns the header for a key that Callgate injects, given the path and the client's headers."""
    key_parameter: str | None = None
    """The query parameter that can carry the API key instead."""
    identifying_headers: Sequence[str] = ()
    """Headers that only this API's clients send."""
    identifying_paths: str | None = None
    """A regular expression that matches only this API's paths."""
    upload_url_header: str | None = None
    """The response header that contains the upload URL."""
    upload_root: str | None = None
    """The first path segment of upload URLs. SDKs request it at the host root, ignoring the base URL's path."""

    def matches_client(self, headers: Mapping[str, str], query: Mapping[str, str]) -> bool:
        return self.key_parameter in query or any(name in headers for name in self.identifying_headers)
