"""Both listeners over TLS, with client certificates and reloading, in a real proxy process."""

import codecs
import signal
import subprocess
import sys

import httpx
import openai
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from callgate.config.tls import Tls
from callgate.demo.mock_responses import Turn
from callgate.net.certificates import load_server_certificates
from callgate.yamlfile import FileError
from tests.support.certificates import CLIENT_CA, SERVER_CA, create_client_context, write_certificates
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE, build_clean_environment

TOKEN = "0123456789abcdef" * 3
MESSAGES = [{"role": "user", "content": "Hello"}]


def create_http_client(servers=SERVER_CA, clients=CLIENT_CA):
    return httpx.Client(verify=create_client_context(servers, clients), trust_env=False, timeout=30)


def start_tls_proxy(serve, directory):
    tls = write_certificates(directory)
    admin = {"listen": "127.0.0.1:0", "token": TOKEN, "tls": tls}
    proxy = serve("version: 1\ndefault: allow\n", tls=tls, admin=admin, approvals={})
    proxy.url = f"https://127.0.0.1:{proxy.port}"
    return proxy


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, tmp_path_factory):
    return start_tls_proxy(module_proxy_factory, tmp_path_factory.mktemp("tls"))


def test_sdk_streams_large_turn_over_printed_https_url(proxy, provider):
    text = "x" * 2_000_000
    provider.set_script(Turn(text, [("read", {"a": 1})], fragment_length=50_000))
    assert f"export OPENAI_BASE_URL={proxy.url}/openai\n" in proxy.read_stderr()
    http = openai.DefaultHttpxClient(verify=create_client_context(), trust_env=False)
    with (
        openai.OpenAI(base_url=f"{proxy.url}/openai", api_key="k", http_client=http) as sdk,
        sdk.chat.completions.stream(model="m", messages=[{"role": "user", "content": text}]) as stream,
    ):
        message = stream.get_final_completion().choices[0].message
    assert (message.content == text, message.tool_calls[0].function.name) == (True, "read")


def test_only_health_probes_are_exempt_from_client_certificate(proxy, provider):
    provider.set_script(Turn("Hi"))
    with create_http_client(clients=None) as http:
        for url in (proxy.url, proxy.admin_url):
            assert [http.get(f"{url}/{path}").status_code for path in ("healthz", "readyz")] == [200, 200]
        for url in (f"{proxy.url}/v1/chat/completions", f"{proxy.admin_url}/metrics", f"{proxy.url}/healthz/../v1/a"):
            response = http.post(url, content=bytes(3_000_000))
            assert (response.status_code, response.json()["error"]["code"]) == (403, "client_certificate_required")
    assert provider.requests == []


def test_client_certificate_from_other_ca_fails_handshake(proxy):
    with create_http_client(clients=SERVER_CA) as http, pytest.raises(httpx.TransportError):
        http.get(f"{proxy.url}/healthz")


def test_plain_http_on_tls_listener_returns_https_required(proxy):
    response = proxy.http.get(f"http://127.0.0.1:{proxy.port}/healthz")
    assert (response.status_code, response.json()["error"]["code"]) == (400, "https_required")


def test_image_health_probe_uses_tls_config(proxy):
    environ = build_clean_environment(CALLGATE_CONFIG=str(proxy.config_file), CALLGATE_LISTEN=f"0.0.0.0:{proxy.port}")
    assert subprocess.run([sys.executable, REPOSITORY_ROOT / "deploy/probe.py"], env=environ).returncode == 0


def test_approvals_command_uses_configured_ca_and_client_certificate(proxy, tmp_path):
    def run_approvals_list(**files):
        variables = {f"CALLGATE_ADMIN_{name}": str(tmp_path / file) for name, file in files.items()}
        environ = build_clean_environment(CALLGATE_ADMIN__TOKEN=TOKEN, CALLGATE_ADMIN_URL=proxy.admin_url, **variables)
        result = subprocess.run([*CALLGATE, "approvals", "list"], env=environ, capture_output=True, text=True)
        return result.stdout + result.stderr

    SERVER_CA.cert_pem.write_to_path(tmp_path / "ca.pem")
    CLIENT_CA.issue_cert("ann").private_key_and_cert_chain_pem.write_to_path(tmp_path / "ann.pem")
    assert "CALLGATE_ADMIN_CA_FILE" in run_approvals_list()
    assert "needs a TLS client certificate" in run_approvals_list(CA_FILE="ca.pem")
    assert run_approvals_list(CA_FILE="ca.pem", CERT_FILE="ann.pem") == "No call is waiting.\n"


def test_sighup_reloads_certificates_and_keeps_previous_on_invalid_file(proxy_factory, provider, tmp_path):
    def reload_until_event(event):
        proxy.process.send_signal(signal.SIGHUP)
        wait_until(lambda: [record.get("event") for record in proxy.read_records()].count(event) == 2)

    proxy = start_tls_proxy(proxy_factory, tmp_path)
    provider.set_script(Turn("Hi"))
    new_servers, new_clients = trustme.CA(), trustme.CA()
    (tmp_path / "key_file").write_text("half a fi")
    reload_until_event("certificates_rejected")
    with create_http_client() as connected:
        assert connected.get(f"{proxy.admin_url}/metrics").status_code == 200
        write_certificates(tmp_path, new_servers, new_clients)
        reload_until_event("certificates_loaded")
        with pytest.raises(httpx.TransportError):  # The open connection closes when its CA is replaced.
            connected.get(f"{proxy.admin_url}/metrics")
    with create_http_client(new_servers, CLIENT_CA) as http, pytest.raises(httpx.TransportError):
        http.get(f"{proxy.url}/healthz")
    with create_http_client(new_servers, new_clients) as http:
        assert http.get(f"{proxy.admin_url}/metrics").status_code == 200
        assert http.post(f"{proxy.url}/v1/chat/completions", json={"messages": MESSAGES}).status_code == 200


def encrypt_private_key(pem):
    key = serialization.load_pem_private_key(pem, None)
    encryption = serialization.BestAvailableEncryption(b"word")
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("cert_file", lambda _: b"", "PEM certificates"),
        ("client_ca_file", lambda _: b"junk", "PEM certificates"),
        ("key_file", lambda _: b"junk", "PEM private key"),
        ("key_file", lambda _: SERVER_CA.private_key_pem.bytes(), "not the key of"),
        ("key_file", encrypt_private_key, "passphrase"),
        ("key_file", None, "No such file"),
    ],
)
def test_invalid_certificate_file_error_includes_path_and_cause(tmp_path, name, change, cause):
    settings, file = Tls(**write_certificates(tmp_path)), tmp_path / name
    if change:
        file.write_bytes(change(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(FileError, match=f"/{name}: .*{cause}"):
        load_server_certificates(settings)


def test_pem_files_with_bom_and_crlf_load(tmp_path):
    settings = Tls(**write_certificates(tmp_path))
    for file in settings.files:
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert load_server_certificates(settings).context.cert_store_stats()["x509_ca"] == 1
