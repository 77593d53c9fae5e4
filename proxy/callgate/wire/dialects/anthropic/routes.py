"""The routes of Anthropic's API."""

from collections.abc import Mapping

from callgate.wire.routing import RouteKind, Routing

ROUTES = {
    RouteKind.GATED: (
        "POST …/v1/messages",
        "POST …/publishers/anthropic/models/(?!count-tokens:)*:(rawPredict|streamRawPredict)",
    ),
    RouteKind.SENDS_PROMPT: (
        "POST …/messages/count_tokens",
        "POST …/publishers/anthropic/models/count-tokens:rawPredict",
    ),
    RouteKind.PASSED: ("POST …/v1/oauth/token",),
    RouteKind.MANAGES_ACCOUNT: (
        r"\w+ …/v1/(organizations|compliance|user_profiles|tunnels)(/…)?",
        r"\w+ …/v1/(deployments|deployment_runs|dreams|memory_stores)(/…)?",
    ),
}


def _choose_key_header(path: str, sent: Mapping[str, str]) -> str:
    """Returns `authorization` for Vertex, whose paths contain a project and which requires an access token."""
    return "authorization" if "/projects/" in path else "x-api-key"


ROUTING = Routing(
    routes=ROUTES,
    call_patterns=(rb'"type":"(tool_use|input_json_delta)"',),
    key_headers=("x-api-key", "authorization"),
    choose_key_header=_choose_key_header,
    identifying_headers=("anthropic-version", "x-api-key"),
    identifying_paths="/v1/messages",
)
