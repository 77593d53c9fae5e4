"""Bedrock's routes. The path contains the model's id or ARN.

A route must match both before and after percent-decoding, so the patterns accept `%3A` and `%2F`.
"""

import dataclasses

from callgate.wire.request import RequestTarget, ResponseFormat
from callgate.wire.routing import RouteKind, Routing

_ANY_MODEL = "[^/]+(/[^/]+){0,2}"
_NAME = r"[\w.:%-]+"
_ARN = rf"arn{_NAME}(:|%3A)"
# A model id may be the suffix of an ARN, and may start with a region prefix such as `us.` or `global.`.
_BEFORE_VENDOR = rf"({_ARN}(foundation-model|inference-profile)(/|%2F))?([a-z-]+\.)?"
_ANTHROPIC_MODEL = rf"{_BEFORE_VENDOR}anthropic\.{_NAME}"
# These ARNs do not identify the vendor, so the request and the response must be in Anthropic's format.
_VENDORLESS_ARN = (
    rf"{_ARN}((application-inference-profile|provisioned-model|custom-model-deployment)(/|%2F)\w+"
    rf"|(default-)?prompt-router(/|%2F){_NAME})"
)
_TOOLLESS_MODELS = (
    rf"{_BEFORE_VENDOR}(amazon\.(rerank|titan-(embed|image)|nova-(canvas|(\d+-)?multimodal-embed))"
    rf"|cohere\.(embed|rerank)|twelvelabs\.marengo-embed|stability\.){_NAME}"
)

CONVERSE_ROUTES = {
    RouteKind.GATED: (f"POST …/model/{_ANY_MODEL}/converse(-stream)?",),
    RouteKind.SENDS_PROMPT: (f"POST …/model/{_ANY_MODEL}/count-tokens",),
    RouteKind.PASSED: (
        "POST …/guardrail/[^/]+(/[^/]+)?/version/*/apply",
        "POST …/guardrail-checks/invoke",
        f"GET …/(foundation-models|inference-profiles)(/{_ANY_MODEL})?",
    ),
}
INVOKE_ROUTES = {
    RouteKind.GATED: (f"POST …/model/({_ANTHROPIC_MODEL}|{_VENDORLESS_ARN})/invoke(-with-response-stream)?",),
    RouteKind.CARRIES_CALLS: (f"POST …/model/(?!{_TOOLLESS_MODELS}/invoke/?$){_ANY_MODEL}/invoke[a-z-]{{0,30}}",),
    RouteKind.PASSED: (f"POST …/model/{_TOOLLESS_MODELS}/invoke",),
}


CONVERSE_ROUTING = Routing(
    routes=CONVERSE_ROUTES,
    call_patterns=(rb'"toolUse":\{',),
    identifying_headers=("amz-sdk-invocation-id",),
    identifying_paths="/model/.+/(converse|invoke|count-tokens)",
)
# Anthropic's call patterns already cover InvokeModel responses.
INVOKE_ROUTING = dataclasses.replace(CONVERSE_ROUTING, routes=INVOKE_ROUTES, call_patterns=())


def get_model_id(target: RequestTarget) -> str:
    return target.path.rstrip("/").rpartition("/")[0].rpartition("/model/")[2]


def get_response_format(target: RequestTarget) -> ResponseFormat:
    return "events" if target.path.rstrip("/").lower().endswith("-stream") else "whole"
