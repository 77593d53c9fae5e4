import re

import pytest

from callgate.errors import ProxyError
from callgate.relay.routes import RouteTable, split_upstream
from callgate.wire.dialects import DIALECTS
from tests.support.paths import REPOSITORY_ROOT
from tests.support.routes import classify_route

VERTEX = "/v1/projects/p/locations/l/publishers"


ROUTES = {
    "chat": [
        "POST /v1/agents/completions",
        "POST /openai/deployments/d/chat/completions",
        "POST /v1/Chat/Completions",
        "POST /v1/chat/completions/",
    ],
    "responses": [
        "POST /v1/responses",
        "POST /responses/compact",
        "GET /v1/responses/r1",
        "POST /v1/responses/r1/cancel",
    ],
    "anthropic": ["POST /anthropic/v1/messages", f"POST {VERTEX}/anthropic/models/claude@2025:streamRawPredict"],
    "gemini": [
        f"POST {VERTEX}/google/models/m:generateContent",
        "POST /v1beta/tunedModels/a%20b:streamGenerateContent",
    ],
    "interactions": [
        "POST /v1beta/interactions",
        "GET /v1beta/interactions/v1_a?stream=true",
        "POST /v1beta1/projects/p/locations/l/interactions/v1_a/cancel",
    ],
    "ollama": ["POST /api/chat", "POST /ollama/api/chat/"],
    "web_search": ["POST /alpha/search", "POST /api/web_search", "POST /api/experimental/web_fetch"],
    "passed": [
        *("HEAD /", "GET /api/tags", "POST /api/generate", "POST /api/embeddings", "DELETE /v1beta/interactions/v1_a"),
        *("GET /v1/models", "GET /v1/models/org/name", "GET /v1/models/org%2Fname", "GET /v1/models/llama3.1:8b"),
        *("POST /v1/completions", "POST /v1/messages/count_tokens", "POST /v1beta/models/m:countTokens"),
        *("POST /v1/responses/input_tokens", "POST /upload/v1beta/files", "GET /v1/files/f"),
        *("POST /v1/oauth/token", "POST /v1/conversations", "POST /v1beta/cachedContents"),
        *("POST /v1beta/fileSearchStores", f"POST {VERTEX}/google/models/gemini-embedding-001:predict"),
        *("POST /openai/deployments/d/embeddings", "GET /v1/organizations/o/models"),
    ],
    "refused": [
        *("GET /v1/chat/completions", "POST /v1/chat/completions/c1", "GET /v1/chat/completions/c1/messages"),
        *("GET /v1/files/f/content", "GET /v1beta/files/f?alt=media", "GET /v1beta/files/f:download"),
        *("POST /v1/messages/batches", "POST /v1beta/models/m:batchGenerateContent", "GET /v1/responses/r/input_items"),
        *(
            "GET /v1/conversations/c/items",
            "GET /v1/threads/t/files",
            "GET /v1beta/interactions",
            "POST /v1beta/interactions:x",
        ),
        *("POST /api/pull", "POST /api/create", "DELETE /api/delete", "POST /api/blobs/sha256:0", "POST /api/signout"),
        *("POST /v1/%63hat/completions", "POST /v1/chat%2Fcompletions", "POST /v1/chat%252Fcompletions"),
        *("POST /v1/chat//completions", "POST /v1/chat/./completions", "POST /v1/chat;x/completions"),
        *("POST /v1/chat./completions", "POST /v1/chat%20/completions", "POST /v1/chat%5Cx/../completions"),
        *("POST /v1/responses%3F/embeddings", "POST /v1/files?$httpMethod=GET", "GET /v1/models/" + "a" * 3000),
        *("POST /v1/conversations/c/items", "POST /v1/organization/admin_api_keys", "POST /v1beta/auth_tokens"),
    ],
    "unknown": ["POST /v1/rerank", f"POST {VERTEX}/mistralai/models/m:rawPredict", "PUT /v1/models"],
}


@pytest.mark.parametrize(
    ("line", "expected"), [(line[:4000], name) for name, lines in ROUTES.items() for line in lines]
)
def test_route_has_expected_classification(line, expected):
    assert classify_route(line) == expected


def test_upstream_path_prefix_is_included_in_route_match():
    assert classify_route("POST /messages", "/v1") == "anthropic"
    assert classify_route("POST /completions", "/v1/chat") == "chat"


def test_missing_v1_error_suggests_base_url_fix():
    with pytest.raises(ProxyError, match="base URL in /v1"):
        RouteTable("", ()).resolve_route("POST", "/messages", {}, {})


def test_duplicate_v1_prefix_is_collapsed():
    table = RouteTable("/api/v1", ())
    assert {table.resolve_route("GET", rest, {}, {}).path for rest in ("/v1/models", "/models")} == {"/api/v1/models"}


def test_pass_through_opens_unknown_route_but_not_gated_route():
    entries = ("POST /rerank", "POST /*/*")
    assert [classify_route(line, "/v1", entries) for line in ("POST /v1/rerank", "GET /rerank")] == [
        "passed",
        "unknown",
    ]
    assert classify_route("POST /chat/completions", "/v1", entries) == "chat"


@pytest.mark.parametrize(
    ("headers", "query", "expected_base_path"),
    [({"x-api-key": "k"}, {}, "/anthropic"), ({"x-goog-api-key": "k"}, {}, "/gemini"), ({}, {"key": "k"}, "/gemini")],
)
def test_bare_v1_rejects_other_provider_key(headers, query, expected_base_path):
    with pytest.raises(ProxyError, match=expected_base_path) as raised:
        split_upstream("/v1/models", headers, query)
    assert raised.value.status == 404


def test_documented_routes_match_route_table():
    page = (REPOSITORY_ROOT / "docs/routes.md").read_text()
    classes = {
        "Gated": {"web_search", *(dialect.name for dialect in DIALECTS)},
        "Passed": {"passed"},
        "Refused": {"refused"},
    }
    for title, kinds in classes.items():
        lines = re.findall(r"`((?:GET|POST|DELETE) …\S+)`", page.split(f"## {title}")[1].split("\n## ")[0])
        assert lines
        assert [line for line in lines if classify_route(line.replace("…", "/prefix")) not in kinds] == []


def test_options_request_passes_through_only_as_cors_preflight():
    preflight_headers = {"access-control-request-method": "POST"}
    header_variants = [
        preflight_headers,
        {},
        preflight_headers | {"content-length": "2"},
        preflight_headers | {"transfer-encoding": "chunked"},
    ]
    assert [classify_route("OPTIONS /v1/responses", headers=each) == "passed" for each in header_variants] == [
        True,
        False,
        False,
        False,
    ]
