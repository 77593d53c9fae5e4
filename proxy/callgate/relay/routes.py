"""Resolves a request's upstream, and classifies its route as gated, pass-through or refused."""

import functools
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from callgate.errors import ProxyError
from callgate.text import escape_unprintable
from callgate.wire.dialect import Dialect
from callgate.wire.dialects import DEFAULT_DIALECT, DIALECTS
from callgate.wire.request import RequestTarget
from callgate.wire.routing import RouteKind

AMBIGUOUS_PATH = re.compile(r"//|[. ](/|$)|/ |[\\%;?#]|[^ -~]")
MAX_PATH_LENGTH = 2048
METHOD_OVERRIDE_HEADERS = ("x-http-method-override", "x-http-method", "x-method-override")
METHOD_OVERRIDE_PARAMETERS = ("$httpMethod", "_method")
REFUSAL_REASONS = {
    RouteKind.CARRIES_CALLS: "It can carry tool calls that Callgate cannot authorize.",
    RouteKind.MANAGES_ACCOUNT: (
        "It manages the provider's account or models, or agents that run there. "
        "To open it anyway, add it to the upstream's `pass_through`."
    ),
    None: "The route is unknown. If it cannot carry a tool call, add it to the upstream's `pass_through`.",
}


def _compile_routes(entries: Iterable[str]) -> re.Pattern[str]:
    """Returns one pattern for `entries`. It is case-insensitive, as some servers are."""
    patterns = []
    for entry in entries:
        methods, path = entry.split()
        patterns.append(f"(?:{methods}) " + path.replace("*", "[^/:]+").replace("…", ".*"))
    return re.compile(f"(?:{'|'.join(patterns)})/?", re.IGNORECASE)


_KNOWN_ROUTES = [
    (kind, dialect, _compile_routes(dialect.routing.routes[kind]))
    for kind in RouteKind
    for dialect in DIALECTS
    if kind in dialect.routing.routes
]


@dataclass(frozen=True, slots=True)
class Route:
    kind: RouteKind
    """CARRIES_CALLS means that `pass_through` explicitly opened the route."""
    dialect: Dialect
    target: RequestTarget
    path: str
    """The percent-encoded upstream path."""


def parse_query(query: str) -> dict[str, str]:
    return dict(parse_qsl(query)) if query else {}


def guess_dialect(path: str, headers: Mapping[str, str], query: Mapping[str, str]) -> Dialect:
    """Returns the dialect whose error format and key header apply when the route does not determine one."""
    for dialect in DIALECTS:
        routing = dialect.routing
        if routing.matches_client(headers, query) or (
            routing.identifying_paths and re.search(routing.identifying_paths, path)
        ):
            return dialect
    return DEFAULT_DIALECT


def split_upstream(
    path: str, headers: Mapping[str, str], query: Mapping[str, str], upstreams: Container[str] = ()
) -> tuple[str, str]:
    """Returns the upstream's name and the remaining path. A dialect's default upstream has the dialect's name."""
    name, slash, rest = path.removeprefix("/").partition("/")
    if name in upstreams:
        return name, slash + rest
    for dialect in DIALECTS:
        if name == dialect.routing.upload_root:
            return dialect.name, path
        if name == "v1" and dialect.routing.matches_client(headers, query):
            message = f"A bare /v1 goes to the upstream `openai`. End this client's base URL in /{dialect.name}."
            raise ProxyError("route_refused", message, status=404)
    return ("openai", path) if name == "v1" else (name, slash + rest)


def is_upload_root(path: str) -> bool:
    return any(path.removeprefix("/").partition("/")[0] == dialect.routing.upload_root for dialect in DIALECTS)


class RouteTable:
    """The routes of one upstream. `prefix` is the path of its URL."""

    def __init__(self, prefix: str, pass_through: tuple[str, ...]) -> None:
        self._prefix = prefix
        opened = "|".join(re.escape(entry).replace(r"\*", "[^/]+") for entry in pass_through)
        self._pass_through_pattern = re.compile(opened or "(?!)")

    def resolve_route(self, method: str, rest: str, headers: Mapping[str, str], query: dict[str, str]) -> Route:
        """Returns the route for `rest`, the path after the upstream's name. Raises ProxyError if it is refused."""
        if headers.get("upgrade", "").lower() == "websocket":
            raise build_websocket_error()
        decoded = unquote(rest)
        if len(rest) > MAX_PATH_LENGTH or AMBIGUOUS_PATH.search(decoded):
            raise _build_route_error(method, rest, "The path is ambiguous or too long.")
        if _has_method_override(headers, query):
            raise _build_route_error(method, rest, "It overrides its method.")

        path = self._prefix + self._strip_duplicate_version(rest)
        kind, dialect = self._classify_route(method, decoded, query)
        if decoded != rest and (kind, dialect) != self._classify_route(method, rest, query):
            raise _build_route_error(method, rest, "Its encoded characters change its route.")
        if _is_preflight(method, headers):
            kind = RouteKind.PASSED
        elif kind in REFUSAL_REASONS and not self._matches_pass_through(method, decoded):
            lacks_version = (method, decoded) == ("POST", "/messages")
            advice = "For Anthropic Messages, end this client's base URL in /v1."
            raise _build_route_error(method, rest, advice if lacks_version else REFUSAL_REASONS[kind])
        if kind is None or kind is RouteKind.MANAGES_ACCOUNT:
            kind = RouteKind.PASSED
        if dialect is None or kind in (RouteKind.PASSED, RouteKind.CARRIES_CALLS):
            dialect = guess_dialect(path, headers, query)  # Several APIs share routes such as `/files`.
        return Route(kind, dialect, RequestTarget(method, unquote(path), query), path)

    def _strip_duplicate_version(self, rest: str) -> str:
        if self._prefix.endswith("/v1") and rest.startswith("/v1/"):
            return rest.removeprefix("/v1")
        return rest

    def _classify_route(
        self, method: str, rest: str, query: Mapping[str, str]
    ) -> tuple[RouteKind | None, Dialect | None]:
        whole_path = self._prefix + self._strip_duplicate_version(rest)
        return _match_known_route(method, whole_path, rest, _is_download(query))

    def _matches_pass_through(self, method: str, rest: str) -> bool:
        """Returns whether `pass_through` matches `rest`, with or without the upstream's path prefix."""
        tail = self._strip_duplicate_version(rest)
        return any(
            self._pass_through_pattern.fullmatch(f"{method} {path}") for path in (self._prefix + tail, rest, tail)
        )


@functools.lru_cache(maxsize=256)
def _match_known_route(
    method: str, whole_path: str, rest: str, is_download: bool
) -> tuple[RouteKind | None, Dialect | None]:
    for kind, dialect, pattern in _KNOWN_ROUTES:
        if kind is not RouteKind.CARRIES_CALLS:
            matches = bool(pattern.fullmatch(f"{method} {whole_path}"))
        else:
            # The prefix is excluded, so that a gateway mounted at `/sessions` keeps its other routes.
            matches = bool(pattern.fullmatch(f"{method} {rest}")) or is_download
        if matches:
            return kind, dialect
    return None, None


def build_websocket_error() -> ProxyError:
    """Returns a 426 error, after which Codex falls back to HTTP immediately. It retries any other status first."""
    return ProxyError(
        "route_refused", "The only WebSocket that Callgate gates is that of the Responses API.", status=426
    )


def _build_route_error(method: str, rest: str, reason: str) -> ProxyError:
    request_line = escape_unprintable(f"{method} {rest or '/'}", 200)
    return ProxyError("route_refused", f"{request_line} is refused. {reason}")


def _has_method_override(headers: Mapping[str, str], query: Mapping[str, str]) -> bool:
    in_header = any(name in headers for name in METHOD_OVERRIDE_HEADERS)
    return in_header or any(name in query for name in METHOD_OVERRIDE_PARAMETERS)


def _is_preflight(method: str, headers: Mapping[str, str]) -> bool:
    """Returns whether this is a CORS preflight. It must have no body: some servers process one for any method."""
    has_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    return method == "OPTIONS" and "access-control-request-method" in headers and not has_body


def _is_download(query: Mapping[str, str]) -> bool:
    """Returns whether `query` has `alt=media`, which returns a file's content, possibly a batch's output."""
    return "media" in (query.get("alt"), query.get("$alt"))
