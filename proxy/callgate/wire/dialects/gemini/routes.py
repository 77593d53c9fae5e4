"""The routes of the Gemini API and of Vertex."""

from collections.abc import Mapping

from callgate.wire.routing import RouteKind, Routing

ROUTES = {
    RouteKind.GATED: ("POST …/(?!v1internal:)*:(generateContent|streamGenerateContent)",),
    RouteKind.CARRIES_CALLS: (
        r"\w+ …/v1internal:\w+",  # Code Assist wraps the request and the response in envelopes.
        r"\w+ …:(download|batchGenerateContent|bidiGenerateContent)",
        r"\w+ …/(batchPredictionJobs|auth_tokens)([/:]…)?",
        r"\w+ …/batches/*:\w+",
    ),
    RouteKind.STORES_PROMPT: ("POST …/cachedContents",),
    RouteKind.SENDS_PROMPT: ("POST …/*:(countTokens|computeTokens)",),
    RouteKind.PASSED: (
        "POST …/*:(embedContent|batchEmbedContents|asyncBatchEmbedContent)",
        # Google's embedding, image and video models.
        r"POST …/(publishers/google|v1\w{0,6})/models/*:(predict|predictLongRunning|fetchPredictOperation)",
        "GET …/operations/*",
        "GET …/tunedModels(/*)?",
        "GET …/cachedContents",
        "GET|PATCH|DELETE …/cachedContents/*",
        "GET|POST|DELETE …/fileSearchStores(/*(/documents(/*)?)?)?",
        "POST …/fileSearchStores/*:(importFile|uploadToFileSearchStore)",
        "POST …/files:register",
        "GET|POST|PATCH|DELETE …/voices(/*)?",
    ),
    RouteKind.MANAGES_ACCOUNT: (
        r"\w+ …/(tunedModels|tuningJobs|credentials|triggers|webhooks)([/:]…)?",
        "PATCH …/models/*",
    ),
}


def _choose_key_header(path: str, sent: Mapping[str, str]) -> str:
    """Returns `authorization` for Vertex, whose paths contain a project, unless the client sent an API key."""
    return "authorization" if "/projects/" in path and "x-goog-api-key" not in sent else "x-goog-api-key"


ROUTING = Routing(
    routes=ROUTES,
    call_patterns=(rb'"functionCall":\{', rb'"function_call":\{'),
    key_headers=("x-goog-api-key", "authorization"),
    choose_key_header=_choose_key_header,
    key_parameter="key",
    identifying_headers=("x-goog-api-key",),
    identifying_paths=r"/v1(alpha|beta)\d?/(?!openai/)|/models/[^/]+:",
    upload_url_header="x-goog-upload-url",
    upload_root="upload",
)
