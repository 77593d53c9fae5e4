"""Ollama's native routes. Its compatibility routes under `/v1` belong to other dialects."""

from callgate.wire.routing import RouteKind, Routing

ROUTES = {
    RouteKind.GATED: ("POST …/api/chat",),
    RouteKind.WEB_SEARCH: ("POST …/api/(experimental/)?web_(search|fetch)",),
    RouteKind.PASSED: (
        "GET|HEAD /?",  # The health check of Ollama's CLI.
        "GET|HEAD …/api/(tags|ps|version|status)",
        "POST …/api/(show|embed)",
        "POST …/v1/systemone",  # Scores candidate answers to a question.
        # This route accepts no tools. If a model emits a call anyway, `ToolCallDetector` aborts the response.
        "POST …/api/generate",
    ),
    RouteKind.MANAGES_ACCOUNT: (
        r"\w+ …/api/(pull|push|create|copy|delete|blobs/[^/]+)",
        r"\w+ …/api/(me|signout|user/keys/[^/]+)",
    ),
}

ROUTING = Routing(
    routes=ROUTES,
    call_patterns=(rb'"(?i:tool_calls)":\[\{',),  # Go's JSON parser matches keys case-insensitively.
    # Ollama clients send no identifying header, and require `error` to be a string.
    identifying_paths=r"/api/(chat|generate|embed|embeddings|show|tags|ps|pull|push|create|copy|delete|blobs/.+|web_\w+)/?$",
)
