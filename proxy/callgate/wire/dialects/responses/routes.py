"""The routes of the Responses API, and of the conversations that it stores."""

from callgate.wire.dialects.chat.routes import ROUTING as CHAT_ROUTING
from callgate.wire.routing import RouteKind, Routing

ROUTES = {
    RouteKind.GATED: ("POST …/responses(/compact|/*/cancel)?", "GET …/responses/*"),
    RouteKind.WEB_SEARCH: ("POST …/alpha/search",),  # Codex's web search.
    RouteKind.CARRIES_CALLS: ("GET …/responses/*/input_items", r"\w+ …/conversations/*/…"),
    RouteKind.STORES_PROMPT: ("POST …/conversations",),
    RouteKind.SENDS_PROMPT: ("POST …/responses/input_tokens",),
    RouteKind.PASSED: ("DELETE …/responses/*", "GET|POST|DELETE …/conversations/*"),
}

ROUTING = Routing(
    routes=ROUTES,
    call_patterns=(
        # The types are enumerated, because pass-through responses echo client metadata such as `"type": "sales_call"`.
        rb'"type":"(function|custom_tool|computer|(local_)?shell|apply_patch|tool_search|video_(read|metadata))_call"',
        rb'"type":"(mcp_approval_request"|response\.\w{1,40}_call)',
        rb'"type":"function\.call',  # Mistral's native API at `/conversations`.
    ),
    key_headers=CHAT_ROUTING.key_headers,
    choose_key_header=CHAT_ROUTING.choose_key_header,
)
