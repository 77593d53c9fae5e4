"""The routes of the Interactions API, which shares Gemini's clients and API keys."""

from callgate.wire.dialects.gemini.routes import ROUTING as GEMINI_ROUTING
from callgate.wire.routing import RouteKind, Routing

ROUTES = {
    RouteKind.GATED: ("POST …/interactions(/*/cancel)?", "GET …/interactions/*"),
    RouteKind.CARRIES_CALLS: ("GET …/interactions", r"\w+ …/interactions(/*)?:…", r"\w+ …/interactions/*/*(/…)?"),
    RouteKind.PASSED: ("DELETE …/interactions/*",),
}

ROUTING = Routing(
    routes=ROUTES,
    call_patterns=(rb'"type":"(function_call|arguments_delta)"',),
    key_headers=GEMINI_ROUTING.key_headers,
    choose_key_header=GEMINI_ROUTING.choose_key_header,
    key_parameter=GEMINI_ROUTING.key_parameter,
)
