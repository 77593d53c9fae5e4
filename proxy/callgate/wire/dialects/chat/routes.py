"""The routes of Chat Completions, and those of OpenAI's platform that belong to no other dialect."""

from collections.abc import Mapping

from callgate.wire.routing import RouteKind, Routing

ROUTES = {
    RouteKind.GATED: (
        "POST …/chat/completions",
        "POST …/agents/completions",  # Mistral's route.
    ),
    RouteKind.CARRIES_CALLS: (
        "GET|POST …/chat/completions(/…)?",
        "GET …/files/*/content",
        r"\w+ …/(threads|assistants|batches|realtime|live|sessions|chatkit|evals|decisions|environments)(/…)?",
    ),
    RouteKind.PASSED: (
        "GET|HEAD …/models(/*){0,2}",
        # A model name can contain colons (`llama3:8b`, `ft:gpt-4o:org::id`). Google's method names also follow a colon.
        r"GET …/models(/*)?/*:(?!\w+(Content|Predict)/?$)[\w.-]+(:[\w.-]{0,60}){0,4}",
        "POST …/(embeddings|moderations|completions|content_provenance_checks)",
        "POST …/images/(generations|edits|variations)",
        "POST …/audio/(speech|transcriptions|translations)",
        "GET|POST|DELETE …/audio/(voices|voice_consents)(/*)?",
        "GET|POST|DELETE …/videos(/*(/content|/remix)?)?",
        "GET …/videos/characters/*",
        "GET|POST|DELETE …/files(/*)?",
        "POST …/uploads(/*/(parts|complete|cancel))?",
        "GET|POST|DELETE …/vector_stores(/*(/search|/files(/*)?|/file_batches(/*(/files|/cancel)?)?)?)?",
        "GET|POST|DELETE …/containers(/*)?",
        "GET|POST|DELETE …/skills(/*(/versions(/*)?)?(/content)?)?",
    ),
    RouteKind.MANAGES_ACCOUNT: (
        r"\w+ …/(organization|fine_tuning|agents|vaults|safety|webhook_endpoints|webhook_event_types)(/…)?",
        r"\w+ …/projects/*(/(groups|users)/*)?/roles(/*)?",
        "DELETE …/(models|chat/completions)/*",
    ),
}


def _choose_key_header(path: str, sent: Mapping[str, str]) -> str:
    """Returns Azure's `api-key` header if the client sent it, otherwise `authorization`."""
    return "api-key" if "api-key" in sent else "authorization"


ROUTING = Routing(
    routes=ROUTES,
    call_patterns=(rb'"tool_calls":\[?\{', rb'"function_call":\{'),
    key_headers=("authorization", "api-key"),
    choose_key_header=_choose_key_header,
)
