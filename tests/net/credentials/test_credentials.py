"""Each cloud's real library, against an issuer on loopback."""

import asyncio
import json
import ssl
import subprocess
import sys
import threading

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import ValidationError

from callgate.config.load import load_config
from callgate.config.upstreams import Upstream
from callgate.errors import ProxyError, UserError
from callgate.net.credentials import cache
from callgate.net.credentials.aws import AwsCredential
from callgate.net.upstream import UpstreamClient
from callgate.redaction import Redactor, redactor
from tests.support.clouds import REGION, build_token_endpoint, write_aws_profile
from tests.support.peers import RawServer, read_head
from tests.support.provider import Provider, build_raw_json

SHORT_LIVED_CREDENTIAL_PROGRAM = """
import datetime, json, pathlib
count = pathlib.Path(__file__).with_name("count")
count.write_text(count.read_text() + "I" if count.exists() else "I")
end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
keys = {"AccessKeyId": "AKID", "SecretAccessKey": "secret-key", "SessionToken": "token-" + count.read_text()}
print(json.dumps({"Version": 1, "Expiration": end.isoformat(), **keys}))
"""


@pytest.fixture
def send_twice(provider, monkeypatch):
    """Returns a function that sends two requests, each with a new snapshot, and returns their headers and secrets."""
    monkeypatch.setattr(cache, "REUSE_SECONDS", 0)

    async def send_requests(between=lambda: None, status=200, path="", **settings):
        secrets = []
        client = UpstreamClient("cloud", Upstream(url=provider.url + path, **settings), secrets.extend)
        provider.set_script(build_raw_json({}, status))
        client_headers = [(b"api-key", b"the-apps"), (b"x-goog-api-key", b"the-apps"), (b"x-amz-target", b"the-apps")]
        try:
            for _ in range(2):
                response = await client.send_request("POST", "/x?key=the-apps", client_headers, b"{}", str)
                await response.close(reuse=False)
                between()
        finally:
            await client.aclose()
        assert "the-apps" not in str(provider.requests)
        assert client.redact_credential(secrets[-1].encode()) == b"[key]"
        return [seen.headers for seen in provider.requests], secrets

    return lambda **settings: asyncio.run(send_requests(**settings))


def test_aws_credentials_near_expiry_are_refreshed(send_twice, tmp_path, monkeypatch):
    for name, value in write_aws_profile(tmp_path, "agents", SHORT_LIVED_CREDENTIAL_PROGRAM).items():
        monkeypatch.setenv(name, value)
    sent, secrets = send_twice(credentials="aws", aws_region=REGION, aws_profile="agents")
    tokens = {headers["x-amz-security-token"] for headers in sent}
    assert len(tokens) == 2
    assert set(secrets) == {"secret-key", *tokens}


@pytest.mark.parametrize("variable", ["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"])
def test_rotated_keys_in_aws_file_are_reloaded(send_twice, tmp_path, monkeypatch, variable):
    file = tmp_path / "credentials"
    file.write_text("[default]\naws_access_key_id = OLD\naws_secret_access_key = secret-key\n")
    monkeypatch.setenv(variable, str(file))
    sent, _ = send_twice(
        credentials="aws", aws_region=REGION, between=lambda: file.write_text(file.read_text().replace("OLD", "NEW"))
    )
    assert "Credential=OLD/" in sent[0]["authorization"]
    assert "Credential=NEW/" in sent[1]["authorization"]


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("bedrock-runtime.us-east-1.amazonaws.com", "bedrock"),
        ("bedrock-mantle.us-east-1.api.aws", "bedrock-mantle"),
        ("aws-external-anthropic.us-east-1.api.aws", "aws-external-anthropic"),
    ],
)
def test_signing_service_is_derived_from_host(monkeypatch, host, service):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret-key")
    request = httpx.Request("POST", f"https://{host}", extensions={"target": b"/v1/messages"})  # It is never sent.
    AwsCredential(Upstream(url=f"https://{host}", credentials="aws")).fetch_snapshot().apply(request)
    assert f"/us-east-1/{service}/aws4_request" in request.headers["authorization"]


TOKEN_RENEWALS = pytest.mark.parametrize(
    ("seconds", "status", "second_token"), [(3600, 200, 1), (3600, 403, 1), (3600, 401, 2), (0, 200, 2)]
)


@TOKEN_RENEWALS
def test_google_token_is_cached_until_expiry_or_401(send_twice, tmp_path, monkeypatch, seconds, status, second_token):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with Provider() as issuer:
        issuer.set_script(build_token_endpoint(seconds or 1))
        account = {"type": "service_account", "client_email": "gate@example.com", "private_key": key.decode()}
        account |= {"token_uri": f"{issuer.url}/token", "project_id": "p"}
        monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "billed")
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        sent, secrets = send_twice(credentials="google", status=status)
    assert [each["authorization"] for each in sent] == ["Bearer access-token-1", f"Bearer access-token-{second_token}"]
    assert sent[0]["x-goog-user-project"] == "billed"
    assert "access-token-1" in secrets


@TOKEN_RENEWALS
@pytest.mark.parametrize(
    ("path", "scope"), [("/openai", b"cognitiveservices.azure.com"), ("/api/projects/p/openai/v1", b"ai.azure.com")]
)
def test_entra_token_is_cached_until_expiry_or_401(
    send_twice, tmp_path, monkeypatch, seconds, status, second_token, path, scope
):
    authority = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "assertion").write_text("an-assertion")
    with Provider(tls) as issuer:
        issuer.set_script(build_token_endpoint(seconds))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", issuer.url)
        monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
        monkeypatch.setenv("AZURE_CLIENT_ID", "client")
        monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "assertion"))
        sent, secrets = send_twice(credentials="azure", status=status, path=path)
    assert [each["authorization"] for each in sent] == ["Bearer access-token-1", f"Bearer access-token-{second_token}"]
    assert scope in issuer.requests[0].body
    assert "access-token-1" in secrets


class SlowSource:
    def __init__(self):
        self.fetch_count = 0
        self.may_return = threading.Event()

    def clear_cache(self):
        pass

    def fetch_snapshot(self):
        self.fetch_count += 1
        assert self.may_return.wait(20)
        if self.fetch_count == 1:
            raise PermissionError("a secret")
        return cache.CredentialSnapshot(lambda request: None, ())


def test_concurrent_requests_share_one_nonblocking_refresh_and_retry_after_failure():
    source = SlowSource()
    credential = cache.CredentialCache("cloud", source, list)

    async def run_scenario():
        cancelled_task, *remaining_tasks = (asyncio.create_task(credential.get_snapshot()) for _ in range(3))
        await asyncio.sleep(0.01)
        cancelled_task.cancel()
        source.may_return.set()
        for request in remaining_tasks:
            with pytest.raises(ProxyError, match=r"upstream `cloud` \(PermissionError\)\.$"):
                await request
        assert await credential.get_snapshot() is await credential.get_snapshot()

    asyncio.run(run_scenario())
    assert source.fetch_count == 2


class CountingSource:
    fetch_count = 0

    def clear_cache(self):
        pass

    def fetch_snapshot(self):
        self.fetch_count += 1
        return cache.CredentialSnapshot(lambda request: None, ())


@pytest.mark.parametrize(
    ("status", "error_type", "expected_count"),
    [(401, "", 2), (403, "ExpiredTokenException:http://internal", 2), (403, "AccessDeniedException", 1)],
)
def test_repeated_rejections_force_one_renewal(monkeypatch, status, error_type, expected_count):
    source = CountingSource()
    monkeypatch.setattr("callgate.net.credentials.aws.AwsCredential", lambda settings: source)
    response = f"HTTP/1.1 {status} No\r\nx-amzn-ErrorType: {error_type}\r\nconnection: close\r\n\r\n".encode()

    async def send_requests(url):
        client = UpstreamClient("cloud", Upstream(url=url, credentials="aws", aws_region=REGION), list)
        for _ in range(5):
            await (await client.send_request("GET", "/x", [], b"", str)).close(reuse=False)

    with RawServer(lambda connection: (read_head(connection), connection.sendall(response))) as peer:
        asyncio.run(send_requests(peer.url))
    assert source.fetch_count == expected_count


def test_missing_credentials_return_503_without_upstream_request(proxy_factory, provider):
    provider.set_script(build_raw_json({}))
    upstream = {"url": provider.url, "credentials": "aws", "aws_region": REGION}
    proxy = proxy_factory({"default": "allow"}, upstreams={"mock": upstream})
    response = proxy.send_request("converse")
    assert (response.status_code, proxy.wait_for_records(response)[-1]["code"]) == (503, "credentials_unavailable")
    assert "NoCredentialsError" in response.json()["message"]
    assert provider.requests == []
    # As with `api_key`, a cross-origin request must not use the credential.
    assert proxy.send_request("converse", headers={"origin": "https://example.com"}).status_code == 403


def test_redactor_retains_only_newest_expiring_secrets():
    tokens = [f"token-{number:04}" for number in range(redactor.MAX_EXPIRING_VALUES + 1)]
    instance = Redactor()
    for token in tokens:
        instance.add_expiring_values(["lasting-secret", token])
    body = {"result": f"{tokens[0]} {tokens[-1]} lasting-secret"}
    redacted = instance.redact_request(json.dumps(body).encode(), body, (), lambda body: [(body, "result")])
    assert redacted.body == {"result": tokens[0] + " [callgate-redacted:known-value]" * 2}


@pytest.mark.parametrize(
    ("cloud", "library"), [("aws", "botocore.auth"), ("google", "google.auth"), ("azure", "azure.identity")]
)
def test_missing_cloud_library_error_includes_install_command(monkeypatch, cloud, library):
    monkeypatch.delitem(sys.modules, f"callgate.net.credentials.{cloud}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    settings = Upstream(url="https://bedrock-runtime.us-east-1.amazonaws.com", credentials=cloud)
    with pytest.raises(UserError, match=rf"uv tool install '\.\[{cloud}\]'"):
        UpstreamClient("cloud", settings, list)


def test_cloud_libraries_are_not_imported_unless_configured():
    program = "import sys, callgate.service.assembly; print({'botocore', 'azure', 'google.auth'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("bedrock-runtime.us-east-1.amazonaws.com", "us-east-1"),
        ("bedrock-runtime-fips.us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("vpce-0a1-b2.bedrock-runtime.EU-WEST-3.vpce.amazonaws.com", "eu-west-3"),
        ("bedrock-mantle.ap-southeast-2.api.aws", "ap-southeast-2"),
    ],
)
def test_signing_region_is_derived_from_url(host, region):
    assert Upstream(url=f"https://{host}", credentials="AWS").signing_region == region


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"credentials": "aws"}, "set `aws_region`"),
        ({"credentials": "google", "api_key": "key"}, "not both"),
        ({"aws_profile": "agents"}, "no effect"),
        ({"token_scope": "scope"}, "no effect"),
    ],
)
def test_invalid_credential_settings_are_rejected(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Upstream(url="https://example.com", **settings)


def test_cloud_credentials_require_loopback_or_identities(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("listen: 0.0.0.0:8484\nupstreams:\n  vertex: {url: 'https://example.com', credentials: google}\n")
    with pytest.raises(UserError, match="could use the `credentials` of upstream `vertex`"):
        load_config(file, environ={})
