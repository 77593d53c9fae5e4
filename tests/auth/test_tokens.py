"""JWTs, against a JWKS served on loopback."""

import asyncio
import json
import ssl
import time

import jwt
import pytest
import trustme
from jwt.utils import base64url_encode

from callgate.auth import AuthenticationError, jwks
from callgate.auth.tokens import TokenVerifier
from callgate.calls import Identity
from callgate.config.identity import Jwt
from callgate.yamlfile import FileError
from tests.support.issuer import MockIssuer, build_jwk, sign_token

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::jwt.warnings.InsecureKeyLengthWarning")]

ANN = Identity("ann")


class FakeClock:
    now = 0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def token_verifier(issuer, clock):
    tokens = TokenVerifier(Jwt(**issuer.settings), clock)
    yield tokens
    await tokens.aclose()


async def get_rejection_message(tokens, text):
    with pytest.raises(AuthenticationError) as caught:
        await tokens.verify_token(text)
    return str(caught.value)


def replace_segment(text, index, value):
    parts = text.split(".")
    parts[index] = base64url_encode(value if isinstance(value, bytes) else json.dumps(value).encode()).decode()
    return ".".join(parts)


def build_claims(**changes):
    return jwt.decode(sign_token(), options={"verify_signature": False}) | changes


@pytest.mark.parametrize(("key", "algorithm"), [("rsa", "RS256"), ("rsa", "PS512"), ("ec", "ES256"), ("ed", "EdDSA")])
async def test_each_key_type_verifies_despite_invalid_jwks_entries(token_verifier, issuer, key, algorithm):
    issuer.keys = [5, {}, {"kty": "RSA", "n": "!"}, {"kty": "EC", "crv": []}, build_jwk("ec", x="AA"), build_jwk(key)]
    assert await token_verifier.verify_token(sign_token(key, algorithm=algorithm)) == ANN


async def test_token_without_key_id_is_verified_against_all_keys(token_verifier, issuer):
    issuer.keys = [build_jwk("ec"), build_jwk("ec-2")]
    assert await token_verifier.verify_token(sign_token("ec-2", header={}, aud=["other", "callgate"])) == ANN


INVALID_TOKENS = {
    "just expired": (lambda: sign_token(exp=int(time.time()) - 1), "has expired"),
    "long expired": (lambda: sign_token(exp=1), "has expired"),
    "no expiry": (lambda: sign_token(exp=None), "no `exp`"),
    "endless": (lambda: sign_token(exp=float("inf")), "malformed"),
    "not yet valid": (lambda: sign_token(nbf=time.time() + 600), "not valid yet"),
    "other issuer": (lambda: sign_token(iss="https://id.example/"), "another issuer"),
    "other audience": (lambda: sign_token(aud="callgate2"), "another audience"),
    "no audience": (lambda: sign_token(aud=None), "another audience"),
    "client_id beside another audience": (
        lambda: sign_token(aud="other", client_id="callgate", token_use="access"),
        "another audience",
    ),
    "client_id of another client": (
        lambda: sign_token(aud=None, client_id="other", token_use="access"),
        "another audience",
    ),
    "client_id without token_use": (lambda: sign_token(aud=None, client_id="callgate"), "another audience"),
    "logout token": (lambda: sign_token(header={"typ": "logout+jwt"}), "not an access token"),
    "security event token": (lambda: sign_token(header={"typ": "application/SecEvent+JWT"}), "not an access token"),
    "untyped logout token": (
        lambda: sign_token(events={"http://schemas.openid.net/event/backchannel-logout": {}}),
        "not an access token",
    ),
    "roles as serialized JSON": (lambda: sign_token(roles='["staff","intern"]'), "not a list of names"),
    "roles in brackets": (lambda: sign_token(roles="[staff, intern]"), "not a list of names"),
    "no user": (lambda: sign_token(sub=None), "no non-empty string"),
    "odd roles": (lambda: sign_token(roles=[{"name": "intern"}]), "not a list of names"),
    "roles left out": (lambda: sign_token(_claim_names={"roles": "src1"}), "omits its"),
    "groups left out": (lambda: sign_token(hasgroups=True), "omits its"),
    "groups left out of roles": (lambda: sign_token(_claim_names={"groups": "src1"}), "omits its"),
    "other key": (lambda: sign_token("ec-2", header={"kid": "ec"}), "not signed by"),
    "key of its own": (lambda: sign_token("ec-2", header={"jwk": build_jwk("ec-2")}), "not signed by"),
    "edited": (lambda: replace_segment(sign_token(), 1, build_claims(sub="root")), "not signed by"),
    "algorithm of another kind of key": (lambda: sign_token("rsa", header={"kid": "ec"}), "not signed by"),
    "algorithm that the key excludes": (lambda: sign_token("rsa", algorithm="PS256"), "not signed by"),
    "encryption key": (lambda: sign_token("ec-enc"), "not signed by"),
    "weak key": (lambda: sign_token("weak"), "weak"),
    "unsigned": (lambda: jwt.encode(build_claims(), None, "none", {"kid": "ec"}), "public-key algorithm"),
    "published HMAC key": (
        lambda: jwt.encode(build_claims(), jwt.Key.load("s" * 32, "HS256"), "HS256", {"kid": "oct"}),
        "public-key algorithm",
    ),
    "odd algorithm": (lambda: replace_segment(sign_token(), 0, {"alg": ["ES256"]}), "public-key algorithm"),
    "odd key id": (lambda: replace_segment(sign_token(), 0, {"alg": "ES256", "kid": {}}), "malformed"),
    "unknown critical header": (lambda: sign_token(header={"kid": "ec", "crit": ["x"], "x": 1}), "malformed"),
    "deep": (lambda: replace_segment(sign_token(), 1, b"[" * 10_000), "malformed"),
    "garbage": (lambda: "a.\xff.c", "malformed"),
    "huge": (lambda: sign_token(padding="x" * 20_000), "too long"),
}


@pytest.mark.parametrize(("make", "cause"), INVALID_TOKENS.values(), ids=INVALID_TOKENS)
async def test_invalid_token_is_rejected_with_cause(token_verifier, issuer, make, cause):
    shared = {"kty": "oct", "kid": "oct", "k": base64url_encode(b"s" * 32).decode()}
    issuer.keys = [
        build_jwk("ec"),
        build_jwk("rsa", alg="RS256"),
        build_jwk("ec-enc", use="enc"),
        build_jwk("weak"),
        shared,
    ]
    assert cause in await get_rejection_message(token_verifier, make())


@pytest.mark.parametrize(
    ("claim", "given", "roles"),
    [
        ("groups", {"groups": ["a", "b"], "roles": ["c"]}, ("a", "b")),
        ("groups", {"groups": "Domain Admins"}, ("Domain Admins",)),
        ("roles", {"roles": "staff,intern"}, ("staff", "intern")),
        ("roles", {"roles": " Domain Admins, intern; a,"}, ("Domain Admins", "intern", "a")),
        ("groups", {"groups": "CN=a,OU=b;CN=c,OU=b"}, ("CN=a,OU=b", "CN=c,OU=b")),
        ("groups", {"groups": ["a,b"]}, ("a,b",)),
        ("scope", {"scope": "a,b c"}, ("a", "b", "c")),
        ("scope", {"scope": "a b"}, ("a", "b")),
        ("realm_access.roles", {"realm_access": {"roles": ["a"]}}, ("a",)),
        ("https://a.example/roles", {"https://a.example/roles": ["a"]}, ("a",)),
        ("kubernetes.io.namespace", {"kubernetes.io": {"namespace": "a"}, "kubernetes": "x"}, ("a",)),
        ("access.app.example.com.roles", {"access": {"app": {}, "app.example.com": {"roles": ["a"]}}}, ("a",)),
        ("a.b.c", {"a.b": {}, "a": {"b": {"c": ["a"]}}}, ("a",)),
        ("access.app.roles", {"access": {"other": {"roles": ["a"]}}}, ()),
        ("roles", {"roles": ["a"], "hasgroups": True}, ("a",)),
        ("scope", {"hasgroups": True}, ()),
        ("groups", {}, ()),
    ],
)
async def test_user_and_roles_are_read_from_configured_claims(issuer, claim, given, roles):
    tokens = TokenVerifier(Jwt(**issuer.settings, user_claim="email", roles_claim=claim))
    assert await tokens.verify_token(sign_token(email="a@a.example", **given)) == Identity("a@a.example", roles)


@pytest.mark.parametrize(
    ("claim", "given"),
    [
        ("groups", {"hasgroups": "true"}),
        ("groups", {"groups:src1": "https://graph.example"}),
        ("realm.roles", {"_claim_names": {"realm": "src1"}}),
        ("realm.roles", {"realm": [{"roles": ["a"]}]}),
        ("realm.roles", {"realm": '{"roles": ["a"]}'}),
    ],
)
async def test_omitted_or_unparsable_roles_claim_rejects_token(issuer, claim, given):
    assert f"`{claim}`" in await get_rejection_message(
        TokenVerifier(Jwt(**issuer.settings, roles_claim=claim)), sign_token(**given)
    )


async def test_concurrent_requests_share_one_jwks_fetch_until_cache_expires(token_verifier, issuer, clock):
    assert await asyncio.gather(*(token_verifier.verify_token(sign_token()) for _ in range(20))) == [ANN] * 20
    issuer.keys, clock.now = [], 299
    assert (await token_verifier.verify_token(sign_token()), issuer.fetch_count) == (ANN, 1)
    clock.now = 300
    assert "not signed by" in await get_rejection_message(token_verifier, sign_token())


async def test_rotated_key_is_accepted_immediately_and_old_key_is_rejected(token_verifier, issuer):
    await token_verifier.verify_token(sign_token())
    issuer.keys = [build_jwk("ec-2")]
    assert await token_verifier.verify_token(sign_token("ec-2")) == ANN
    assert "not signed by" in await get_rejection_message(token_verifier, sign_token())


@pytest.mark.parametrize("header", [{}, {"kid": "reused"}], ids=["no kid", "same kid"])
async def test_key_rotated_without_new_key_id_is_fetched_with_rate_limit(token_verifier, issuer, header):
    issuer.keys = [build_jwk("ec", kid=header.get("kid"))]
    await token_verifier.verify_token(sign_token(header=header))
    issuer.keys = [build_jwk("ec-2", kid=header.get("kid"))]
    assert await token_verifier.verify_token(sign_token("ec-2", header=header)) == ANN
    for _ in range(10):
        assert "not signed by" in await get_rejection_message(token_verifier, sign_token(header=header))
    assert issuer.fetch_count == 1 + jwks.BURST


@pytest.mark.parametrize("media_type", ["JWT", "at+jwt", "application/at+JWT", "JOSE", None])
async def test_generic_and_access_token_types_are_accepted(token_verifier, media_type):
    assert await token_verifier.verify_token(sign_token(header={"typ": media_type})) == ANN


async def test_cognito_access_token_is_matched_by_client_id(token_verifier):
    access_token = sign_token(aud=None, client_id="callgate", token_use="access")
    assert await token_verifier.verify_token(access_token) == ANN
    assert token_verifier.is_callgate_token(access_token)


async def test_jwks_fetches_for_unknown_key_ids_are_rate_limited(token_verifier, issuer, clock):
    await token_verifier.verify_token(sign_token())
    for number in range(30):
        await get_rejection_message(token_verifier, sign_token(header={"kid": str(number)}))
    assert issuer.fetch_count == 1 + jwks.BURST
    issuer.keys, clock.now = [build_jwk("ec-2")], jwks.REFILL_SECONDS
    assert await token_verifier.verify_token(sign_token("ec-2")) == ANN


@pytest.mark.parametrize(
    ("status", "body"),
    [(500, None), (302, None), (200, b"<html>"), (200, b"[]"), (200, b'{"keys": []}' + b" " * jwks.MAX_BYTES)],
    ids=["error", "redirect", "not JSON", "not a key set", "too large"],
)
async def test_tokens_are_rejected_until_failing_issuer_recovers(token_verifier, issuer, clock, status, body):
    issuer.status, issuer.body = status, body
    for _ in range(10):
        assert "cannot be fetched" in await get_rejection_message(token_verifier, sign_token())
    assert issuer.fetch_count == 1 + jwks.BURST
    issuer.status, issuer.body, clock.now = 200, None, jwks.REFILL_SECONDS
    assert await token_verifier.verify_token(sign_token()) == ANN


async def test_cached_keys_verify_during_outage_until_grace_period_ends(token_verifier, issuer, clock):
    await token_verifier.verify_token(sign_token())
    issuer.status, clock.now = 503, 301
    assert await token_verifier.verify_token(sign_token()) == ANN
    issuer.may_respond.clear()
    async with asyncio.timeout(jwks.FETCH_SECONDS / 2):
        assert await token_verifier.verify_token(sign_token()) == ANN
    issuer.may_respond.set()
    clock.now += jwks.GRACE_SECONDS
    assert "cannot be fetched" in await get_rejection_message(token_verifier, sign_token())


async def test_jwks_fetch_times_out_on_unresponsive_issuer(token_verifier, issuer, monkeypatch):
    monkeypatch.setattr(jwks, "FETCH_SECONDS", 0.05)
    issuer.may_respond.clear()
    assert "cannot be fetched" in await get_rejection_message(token_verifier, sign_token())


async def test_cancelled_request_does_not_cancel_shared_jwks_fetch(token_verifier, issuer):
    issuer.may_respond.clear()
    cancelled_task, remaining_task = (asyncio.create_task(token_verifier.verify_token(sign_token())) for _ in range(2))
    await asyncio.sleep(0)
    cancelled_task.cancel()
    issuer.may_respond.set()
    assert (await remaining_task, issuer.fetch_count) == (ANN, 1)


async def test_issuer_tls_certificate_is_verified(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with MockIssuer(tls) as issuer:
        assert "cannot be fetched" in await get_rejection_message(TokenVerifier(Jwt(**issuer.settings)), sign_token())
        assert (
            await TokenVerifier(Jwt(**issuer.settings, ca_file=tmp_path / "ca.pem")).verify_token(sign_token()) == ANN
        )
        with pytest.raises(FileError, match=r"absent\.pem: cannot be read"):
            TokenVerifier(Jwt(**issuer.settings, ca_file=tmp_path / "absent.pem"))
