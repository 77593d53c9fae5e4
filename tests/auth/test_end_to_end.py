"""End-to-end authentication: a proxy process with a mock provider and a mock issuer."""

import anthropic
import openai
import pytest
from google import genai

from callgate.config.identity import compute_key_digest
from callgate.demo.mock_responses import Turn
from tests.support.issuer import MockIssuer, build_jwk, sign_token
from tests.support.proxy import APIS

SUPPORT, INTERN, PROVIDER_KEY = "cgk_support", "cgk_intern", "sk-held"
POLICY = "version: 1\nrules:\n  - {allow: refund, who: {role: support}}\n"
REFUND = Turn(calls=[("refund", {"amount": 5})])
MESSAGES = [{"role": "user", "content": "Hello"}]


def build_upstreams(provider):
    return {"held": {"url": provider.url, "api_key": PROVIDER_KEY}, "mock": {"url": provider.url}}


def build_bearer_header(credential):
    return {"authorization": f"Bearer {credential}"}


@pytest.fixture(scope="module")
def issuer():
    with MockIssuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def authenticating_proxy(module_proxy_factory, provider, issuer):
    keys = [
        {"sha256": compute_key_digest(SUPPORT), "user": "sue", "roles": ["support"]},
        {"sha256": compute_key_digest(INTERN), "user": "ian"},
    ]
    identity = {"keys": keys, "jwt": issuer.settings, "trust_headers": True}
    return module_proxy_factory(POLICY, upstreams=build_upstreams(provider), identity=identity)


@pytest.fixture(scope="module")
def loopback_proxy(module_proxy_factory, provider):
    return module_proxy_factory(POLICY, upstreams=build_upstreams(provider), identity={"trust_headers": True})


@pytest.fixture(autouse=True)
def refund_response(provider):
    provider.set_script(REFUND)


def call_openai(url, key):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key) as client:
        return client.chat.completions.create(model="m", messages=MESSAGES).choices[0].message.tool_calls[0].function


def call_anthropic(url, key):
    with anthropic.Anthropic(base_url=url, api_key=key) as client:
        return client.messages.create(model="m", max_tokens=9, messages=MESSAGES).content[-1]


def call_gemini(url, key):
    with genai.Client(api_key=key, vertexai=False, http_options={"base_url": url}) as client:
        return client.models.generate_content(model="m", contents="Hello").function_calls[0]


@pytest.mark.parametrize(
    ("ask", "header", "error"),
    [
        (call_openai, "authorization", openai.AuthenticationError),
        (call_anthropic, "x-api-key", anthropic.AuthenticationError),
        (call_gemini, "x-goog-api-key", genai.errors.ClientError),
    ],
)
def test_sdk_api_key_is_accepted_as_callgate_key(authenticating_proxy, provider, ask, header, error):
    assert ask(f"{authenticating_proxy.url}/held", SUPPORT).name == "refund"
    with pytest.raises(error, match="is unknown"):
        ask(f"{authenticating_proxy.url}/held", "cgk_wrong")
    (seen,) = provider.requests
    assert seen.headers[header].removeprefix("Bearer ") == PROVIDER_KEY
    assert SUPPORT not in repr(seen)


def test_query_key_is_neither_forwarded_nor_logged(authenticating_proxy, provider):
    url = f"{authenticating_proxy.url}/held/v1beta/models/m:generateContent?key={SUPPORT}"
    response = authenticating_proxy.http.post(url, json={"contents": []})
    assert (response.status_code, authenticating_proxy.wait_for_records(response)[-1]["user"]) == (200, "sue")
    assert (
        SUPPORT not in f"{provider.requests}{authenticating_proxy.read_records()}{authenticating_proxy.read_stderr()}"
    )


def test_only_client_provider_key_is_forwarded_without_upstream_key(authenticating_proxy, provider):
    assert (
        authenticating_proxy.send_request(
            headers={"x-callgate-key": SUPPORT} | build_bearer_header("sk-own"), streamed=False
        ).status_code
        == 200
    )
    assert provider.requests[0].headers["authorization"] == "Bearer sk-own"
    assert "callgate" not in repr(provider.requests) and SUPPORT not in repr(provider.requests)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("upstream", "headers"),
    [
        ("held", {}),
        ("held", build_bearer_header(PROVIDER_KEY)),
        ("held", build_bearer_header(sign_token(exp=1))),
        ("held", {"x-callgate-user": "sue", "x-callgate-roles": "support"}),
        ("mock", build_bearer_header("sk-own")),
        ("mock", build_bearer_header(SUPPORT) | {"x-callgate-key": SUPPORT}),
        ("mock", [("x-callgate-key", SUPPORT), ("x-api-key", SUPPORT), ("x-api-key", "sk-own")]),
    ],
)
def test_unauthenticated_request_is_audited_and_not_forwarded(authenticating_proxy, provider, api, upstream, headers):
    response = authenticating_proxy.send_request(api, upstream=upstream, headers=headers)
    (record,) = authenticating_proxy.wait_for_records(response)
    assert (response.status_code, record["code"], provider.requests) == (401, "unauthenticated", [])
    assert not any(secret in f"{response.text}{record}" for secret in ("cgk_", "sk-", "eyJ"))


def test_pass_through_routes_require_credential_and_probes_do_not(authenticating_proxy, provider):
    assert authenticating_proxy.http.get(f"{authenticating_proxy.url}/held/v1/models").status_code == 401
    assert authenticating_proxy.http.get(f"{authenticating_proxy.url}/readyz").status_code == 200
    assert provider.requests == []


@pytest.mark.parametrize(
    ("credential", "user", "verdict"),
    [
        (lambda: SUPPORT, "sue", "allow"),
        (lambda: INTERN, "ian", "deny"),
        (lambda: sign_token(roles=["support"]), "ann", "allow"),
        (lambda: sign_token(roles=["sales"]), "ann", "deny"),
    ],
)
def test_who_rules_use_credential_roles_and_ignore_identity_headers(authenticating_proxy, credential, user, verdict):
    headers = build_bearer_header(credential()) | {"x-callgate-user": "root", "x-callgate-roles": "support"}
    response = authenticating_proxy.send_request(upstream="held", headers=headers, streamed=False)
    use = authenticating_proxy.wait_for_records(response)[0]
    assert (use["user"], use["verdict"], "amount" in response.text) == (user, verdict, verdict == "allow")


def test_issuer_key_rotation_and_outage_require_no_restart(authenticating_proxy, issuer):
    def get_status(credential):
        return authenticating_proxy.send_request(
            upstream="held", headers=build_bearer_header(credential), streamed=False
        ).status_code

    assert get_status(sign_token(roles="support")) == 200
    issuer.keys.append(build_jwk("ec-2"))
    assert get_status(sign_token("ec-2", roles="support")) == 200
    issuer.status = 500
    assert [get_status(sign_token("ec-3")), get_status(sign_token("ec-2", roles="support")), get_status(SUPPORT)] == [
        503,
        200,
        200,
    ]
    assert "cannot fetch the keys" in authenticating_proxy.read_stderr()


def test_trusted_headers_set_user_and_are_not_forwarded(loopback_proxy, provider):
    response = loopback_proxy.send_request(
        headers={"x-callgate-user": "josé".encode(), "x-callgate-roles": "a, support"}
    )
    assert [(use["user"], use["verdict"]) for use in loopback_proxy.wait_for_records(response)[:1]] == [
        ("josé", "allow")
    ]
    assert not [name for name in provider.requests[0].headers if name.startswith("x-callgate")]


@pytest.mark.parametrize("headers", [{"host": "a.example"}, {"origin": "https://a.example"}])
def test_cross_origin_request_cannot_use_provider_key_on_loopback(loopback_proxy, provider, headers):
    assert (loopback_proxy.send_request(upstream="held", headers=headers).status_code, provider.requests) == (403, [])
    assert loopback_proxy.send_request(upstream="held").status_code == 200
