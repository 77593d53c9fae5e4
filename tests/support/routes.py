"""Classifies a request line with the relay's route table."""

from callgate.errors import ProxyError
from callgate.relay.routes import RouteTable, parse_query
from callgate.wire.routing import RouteKind


def classify_route(line, prefix="", pass_through=(), headers=None):
    method, target = line.split(" ", 1)
    path, _, query = target.partition("?")
    try:
        route = RouteTable(prefix, pass_through).resolve_route(method, path, headers or {}, parse_query(query))
    except ProxyError as error:
        return "unknown" if "route is unknown" in error.message else "refused"
    return {RouteKind.GATED: route.dialect.name, RouteKind.WEB_SEARCH: "web_search"}.get(route.kind, "passed")
