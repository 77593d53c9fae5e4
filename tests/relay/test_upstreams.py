"""Provider keys held by Callgate, upstream TLS and HTTPS_PROXY."""

import gzip
import ssl

import pytest
import trustme

from callgate.demo.mock_responses import Turn
from tests.support.peers import RawServer, build_http_proxy_handler
from tests.support.provider import Provider, RawResponse, build_raw_json

KEY = "sk-the-held-key"
VERTEX = "/v1/projects/p/locations/l/publishers"


@pytest.fixture(scope="module")
def proxy_with_key(module_proxy_factory, provider):
    plain = {"url": provider.url, "api_key": KEY}
    return module_proxy_factory(None, upstreams={"mock": plain, "azure": plain | {"key_header": "api-key"}})


@pytest.mark.parametrize(
    ("path", "sent", "header"),
    [
        ("/mock/v1/chat/completions", "authorization", "authorization"),
        ("/mock/openai/v1/responses", "api-key", "api-key"),
        ("/azure/openai/v1/responses", "authorization", "api-key"),
        ("/mock/v1/messages", "authorization", "x-api-key"),
        ("/mock/v1/messages/count_tokens", "x-api-key", "x-api-key"),
        ("/mock/v1beta/models/m:generateContent?key=theirs&alt=json", "accept", "x-goog-api-key"),
        ("/mock/v1beta/models/m:countTokens", "x-goog-api-key", "x-goog-api-key"),
        (f"/mock{VERTEX}/google/models/m:generateContent", "authorization", "authorization"),
        (f"/mock{VERTEX}/anthropic/models/m:rawPredict", "authorization", "authorization"),
    ],
)
def test_provider_key_replaces_client_key_in_api_specific_header(proxy_with_key, provider, path, sent, header):
    provider.set_script(build_raw_json({}))
    proxy_with_key.http.post(
        proxy_with_key.url + path, json={}, headers={sent: "*/*" if sent == "accept" else "theirs"}
    )
    (received,) = provider.requests
    assert [name for name, value in received.headers.items() if KEY in value] == [header]
    assert received.headers[header] == (f"Bearer {KEY}" if header == "authorization" else KEY)
    assert "theirs" not in received.path + str(received.headers)


def test_provider_key_is_redacted_from_error_body(proxy_with_key, provider):
    provider.set_script(build_raw_json({"error": {"message": f"Wrong key {KEY}"}}, 401))
    assert proxy_with_key.send_request().json() == {"error": {"message": "Wrong key [key]"}}


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (gzip.compress(b'{"error": {"message": "Wrong key %b"}}' % KEY.encode()), "Wrong key [key]"),
        (gzip.compress(b"%b " % KEY.encode() * 10**6), "The provider responded: [key] [key]"),
        (KEY.encode(), "The provider responded: (invalid gzip)"),
    ],
    ids=["json", "huge", "broken"],
)
def test_provider_key_is_redacted_from_compressed_error_body(proxy_with_key, provider, page, message):
    provider.set_script(RawResponse(page, 401, {"content-encoding": "gzip"}))
    response = proxy_with_key.http.get(f"{proxy_with_key.url}/mock/v1/models")
    assert (response.status_code, KEY in response.text) == (401, False)
    assert response.json()["error"]["message"].startswith(message)


def test_provider_key_is_redacted_from_stream_error(proxy_with_key, provider):
    provider.set_script(RawResponse(f'data: {{"error": {{"message": "Revoked: {KEY}"}}}}\n\n'.encode()))
    assert proxy_with_key.send_request().text == 'data: {"error":{"message":"Revoked: [key]"}}\n\n'


def test_missing_policy_denies_calls_with_setup_hint(proxy_with_key, provider):
    provider.set_script(Turn("", [("read", {})]))
    assert "policy" in proxy_with_key.send_request(streamed=False).json()["error"]["message"]


def test_https_upstream_uses_ca_file_and_https_proxy(proxy_factory, tmp_path):
    ca, tls, ca_file = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), str(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1", "localhost").configure_cert(tls)
    ca.cert_pem.write_to_path(ca_file)
    connect_requests = []
    with Provider(tls) as secure, RawServer(build_http_proxy_handler(secure.server_port, connect_requests)) as tunnel:
        upstreams = {
            "named": {"url": secure.url, "ca_file": ca_file},
            "plain": {"url": secure.url},
            "far": {"url": f"https://localhost:{secure.server_port}"},
        }
        direct = proxy_factory(None, upstreams=upstreams)
        assert direct.send_request(upstream="named").status_code == 200
        assert "certificate" in direct.send_request(upstream="plain").json()["error"]["message"]

        address = f"http://user:word@127.0.0.1:{tunnel.port}"
        proxied = proxy_factory(
            None, upstreams=upstreams, env={"SSL_CERT_FILE": ca_file, "HTTPS_PROXY": address, "NO_PROXY": "127.0.0.1"}
        )
        assert [proxied.send_request(upstream=name).status_code for name in ("plain", "far")] == [200, 200]
    (connect_request,) = map(bytes.decode, connect_requests)
    assert connect_request.startswith(f"CONNECT localhost:{secure.server_port} ")
    assert "dXNlcjp3b3Jk" in connect_request
    assert "proxy-authorization" not in secure.requests[-1].headers
