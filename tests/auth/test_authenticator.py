"""Accepted credential locations, and requests without a credential."""

import hashlib

import pytest

from callgate.auth import AuthenticationError, Authenticator, IssuerUnavailableError
from callgate.calls import Identity
from callgate.config.model import Config
from callgate.errors import ProxyError
from tests.support.issuer import sign_token

pytestmark = pytest.mark.anyio

KEY = "cgk_one"
DIGEST = hashlib.sha256(KEY.encode()).hexdigest()
KEYS = {"keys": [{"sha256": DIGEST, "user": "ci", "roles": ["deploy"]}]}
CI = Identity("ci", ("deploy",))
IDENTITY_HEADERS = {"x-callgate-user": "root", "x-callgate-roles": "a, b,"}
KEY_LOCATIONS = [
    ({"authorization": f"Bearer {KEY}"}, ""),
    ({"authorization": f"bearer  {KEY} "}, ""),
    ({"authorization": f"Bearer {KEY}, Bearer other"}, ""),
    ({"x-api-key": KEY}, ""),
    ({"api-key": KEY, "authorization": "Bearer <missing API key>"}, ""),
    ({"x-goog-api-key": KEY}, ""),
    ({}, f"alt=sse&key={KEY}"),
    ({}, "%6bey=cgk%5Fone"),
]


async def authenticate_request(identity, headers, query="", *, held, **config):
    authenticator = Authenticator(Config.model_validate({"identity": identity, **config}))
    try:
        return await authenticator.authenticate_request(headers, query, held)
    finally:
        await authenticator.aclose()


@pytest.mark.parametrize(("headers", "query"), [*KEY_LOCATIONS, ({"x-callgate-key": KEY, "x-api-key": "unused"}, "")])
async def test_callgate_key_is_read_from_sdk_key_location_when_provider_key_is_held(headers, query):
    assert await authenticate_request(KEYS, headers, query, held=True) == CI


async def test_credential_resolves_to_identity_with_claims(issuer):
    entry = {"sha256": DIGEST, "user": "ci", "claims": {"tier": 2, "teams": ["a"]}}
    authenticator = Authenticator(Config.model_validate({"identity": {"keys": [entry], "jwt": issuer.settings}}))
    assert (await authenticator.identify_credential(KEY)).claims == entry["claims"]
    assert (await authenticator.identify_credential(sign_token(customer="c-1"))).claims["customer"] == "c-1"
    with pytest.raises(AuthenticationError, match="is unknown"):
        await authenticator.identify_credential("cgk_other")
    issuer.status = 500
    with pytest.raises(IssuerUnavailableError):
        await authenticator.identify_credential(sign_token("ec-2"))
    assert authenticator.jwks_failures == 1


async def test_callgate_key_header_authenticates_beside_client_provider_key():
    assert await authenticate_request(KEYS, {"x-callgate-key": KEY, "authorization": "Bearer sk-1"}, held=False) == CI


@pytest.mark.parametrize("callgate_headers", [{}, {"x-callgate-key": KEY}])
@pytest.mark.parametrize(("headers", "query"), KEY_LOCATIONS)
async def test_callgate_key_in_forwarded_location_is_rejected(headers, query, callgate_headers):
    with pytest.raises(AuthenticationError, match="X-Callgate-Key only"):
        await authenticate_request(KEYS, headers | callgate_headers, query, held=False)


async def test_forwarded_jwt_is_rejected_only_with_callgate_audience(issuer):
    identity, callgate_headers = {"jwt": issuer.settings}, {"x-callgate-key": sign_token()}
    with pytest.raises(AuthenticationError, match="X-Callgate-Key only"):
        await authenticate_request(
            identity, callgate_headers | {"authorization": f"Bearer {sign_token(exp=1)}"}, held=False
        )
    assert await authenticate_request(
        identity, callgate_headers | {"authorization": f"Bearer {sign_token(aud='azure')}"}, held=False
    ) == Identity("ann")


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize(
    "headers",
    [
        {},
        IDENTITY_HEADERS,
        {"authorization": "Bearer"},
        {"x-callgate-key": ""},
        {"x-callgate-key": DIGEST},
        {"x-callgate-key": "cgk_\xff"},
        {"x-callgate-key": "cgk_wrong", "x-api-key": KEY},
        {"x-callgate-key": f"cgk_wrong, {KEY}"},
        {"x-api-key": ",".join([*(f"cgk_{number}" for number in range(20)), KEY])},
    ],
)
async def test_missing_or_invalid_credential_is_rejected_without_being_quoted(headers, held):
    with pytest.raises(AuthenticationError) as caught:
        await authenticate_request(KEYS | {"trust_headers": True}, headers, held=held)
    assert "cgk_" not in str(caught.value)


async def test_empty_key_list_rejects_all_requests():
    with pytest.raises(AuthenticationError):
        await authenticate_request({"keys": []}, {"x-callgate-key": KEY}, held=False)


@pytest.mark.parametrize(
    ("identity", "headers", "expected"),
    [
        ({}, IDENTITY_HEADERS, None),
        ({"trust_headers": True}, IDENTITY_HEADERS, Identity("root", ("a", "b"))),
        ({"trust_headers": True}, {"x-callgate-roles": "a"}, None),
        ({"trust_headers": True}, {"x-callgate-user": "josé".encode().decode("latin-1")}, Identity("josé")),
        (KEYS | {"trust_headers": True}, IDENTITY_HEADERS | {"x-callgate-key": KEY}, CI),
    ],
)
async def test_identity_headers_apply_only_when_trusted_and_no_credential_is_required(identity, headers, expected):
    assert await authenticate_request(identity, headers, held=False) == expected


async def test_non_utf8_identity_header_is_rejected():
    with pytest.raises(AuthenticationError, match="UTF-8"):
        await authenticate_request({"trust_headers": True}, {"x-callgate-user": "jos\xe9"}, held=False)


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "127.0.0.1:8484"},
        {"host": "[::1]:8484"},
        {"host": "LocalHost.", "origin": "http://localhost:3000", "sec-fetch-site": "same-site"},
    ],
)
async def test_loopback_client_may_use_provider_key_without_credential(headers):
    assert await authenticate_request({}, headers, held=True) is None


@pytest.mark.parametrize(
    "headers",
    [
        *({"host": host} for host in ["a.example:8484", "127.0.0.1.a.example", "localhost@a.example", "0.0.0.0", ""]),
        *(
            {"origin": origin}
            for origin in ["https://a.example", "null", "http://localhost.a.example", "x://localhost"]
        ),
        {"sec-fetch-site": "cross-site"},
    ],
)
async def test_cross_origin_request_is_rejected_only_when_provider_key_is_unprotected(headers):
    headers = {"host": "localhost:8484"} | headers
    with pytest.raises(ProxyError, match="header is not local"):
        await authenticate_request({"trust_headers": True}, headers | IDENTITY_HEADERS, held=True)
    assert await authenticate_request({}, headers, held=False) is None
    assert await authenticate_request(KEYS, headers | {"x-api-key": KEY}, held=True) == CI


async def test_provider_key_on_non_loopback_listener_requires_identities():
    with pytest.raises(AuthenticationError, match="not on loopback"):
        await authenticate_request({}, {"host": "localhost"}, held=True, listen="0.0.0.0:1")
