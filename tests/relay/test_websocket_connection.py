"""Connection-level WebSocket behavior: identity, credentials, TLS, capacity, approvals and draining."""

import signal
import ssl
import threading
import time

import openai
import pytest
import trustme
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Opcode
from websockets.sync import client as plain

from callgate.demo.mock_responses import Turn
from tests.support.certificates import create_client_context, write_certificates
from tests.support.issuer import MockIssuer, sign_token
from tests.support.key_reload import ADMIN_TOKEN, build_identity_config, reload_config
from tests.support.peers import RawServer, build_http_proxy_handler
from tests.support.polling import wait_until
from tests.support.websocket import (
    CREATE,
    SocketProvider,
    build_error_event,
    build_events,
    encode_text_frame,
    open_connection,
    receive_close_code,
    receive_event,
    run_turn,
)

KEY = "sk-the-held-key"
POLICY = {"version": 1, "rules": [{"allow": "read"}, {"ask": "pay"}]}
READ = Turn("", [("read", {})])
ADMIN = {"authorization": f"Bearer {ADMIN_TOKEN}"}


@pytest.fixture(scope="module")
def provider():
    with SocketProvider() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, provider):
    return module_proxy_factory(
        POLICY,
        upstreams={"mock": {"url": provider.url, "api_key": KEY}},
        admin={"listen": "127.0.0.1:0", "token": ADMIN_TOKEN},
        approvals={},
        limits={"streams": 2, "total_held_bytes": "1MB", "idle": "2s", "client": "1s"},
    )


@pytest.fixture
def url(proxy):
    wait_until(lambda: "callgate_open_streams 0" in proxy.http.get(f"{proxy.admin_url}/metrics", headers=ADMIN).text)
    return f"{proxy.url}/mock"


def get_rejection_status(*args, **options):
    with pytest.raises(InvalidStatus) as raised, open_connection(*args, **options):
        pass
    return raised.value.response.status_code


def get_turn_result(connection, **fields):
    last = run_turn(connection, **fields)[-1]
    return last.get("code", last["type"])


def test_provider_key_replaces_client_key_and_is_redacted_from_errors(url, provider):
    provider.set_script([build_error_event("bad_key", f"Wrong key {KEY}")])
    with open_connection(
        url, subprotocols=["openai-insecure-api-key.theirs"], headers={"openai-beta": "b"}
    ) as connection:
        assert run_turn(connection)[-1]["error"]["message"] == "Wrong key [key]"
    (handshake,) = provider.handshakes
    assert (handshake.headers["authorization"], handshake.headers["openai-beta"]) == (f"Bearer {KEY}", "b")
    assert "theirs" not in str(handshake.headers)
    assert "sec-websocket-extensions" not in handshake.headers


def test_provider_key_is_redacted_from_close_reason(url, provider):
    provider.set_script(
        [*build_events(READ), encode_text_frame(b"\x03\xf0Wrong key " + KEY.encode(), opcode=Opcode.CLOSE)]
    )
    with open_connection(url) as connection:
        run_turn(connection)
        with pytest.raises(ConnectionClosed) as closed:
            receive_event(connection)
    assert closed.value.rcvd.reason == "Wrong key [key]"


def test_cross_origin_handshake_cannot_use_provider_key(url, provider):
    provider.set_script(READ)
    assert (get_rejection_status(url, headers={"origin": "https://a.example"}), provider.handshakes) == (403, [])


def test_connection_and_each_additional_turn_count_toward_stream_limit(url, provider):
    provider.set_script(READ, build_events(READ)[:1])
    with open_connection(url) as first, open_connection(url):
        assert get_rejection_status(url) == 503
        assert get_turn_result(first) == "response.completed"
        first.send(CREATE)
        assert receive_event(first)["type"] == "response.created"
        assert get_turn_result(first, stream_id="second") == "overloaded"
        assert (receive_event(first)["code"], receive_close_code(first)) == ("upstream_timeout", 1011)


def test_incomplete_message_times_out_and_closes_connection(url, provider):
    def generate_incomplete_message():
        yield "{"
        provider.disconnected.wait(10)

    provider.set_script(READ)
    address = f"ws{url.removeprefix('http')}/v1/responses"
    with plain.connect(address, proxy=None) as connection, pytest.raises(ConnectionClosed, match=r"limits\.client"):
        connection.send(generate_incomplete_message())
        connection.recv(10)


def test_cached_history_counts_toward_memory_limit(url, provider):
    provider.set_script(Turn("Hi."))
    with open_connection(url) as connection:
        assert get_turn_result(connection, input="x" * 400_000) == "response.completed"
        assert get_turn_result(connection, input="x" * 500_000, previous_response_id="resp_one") == "overloaded"


@pytest.mark.parametrize(("answer", "expected"), [("approve", "response.completed"), ("deny", "error")])
def test_pending_approval_does_not_block_other_lanes(proxy, url, provider, answer, expected):
    provider.set_script(Turn("", [("pay", {})]), READ)
    with open_connection(url) as connection:
        connection.send(CREATE | {"stream_id": "a"})
        assert receive_event(connection)["type"] == "response.created"
        approvals_url = f"{proxy.admin_url}/api/approvals"
        (approval_request,) = wait_until(lambda: proxy.http.get(approvals_url, headers=ADMIN).json()["approvals"])
        assert {event["stream_id"] for event in run_turn(connection, stream_id="b")} == {"b"}
        proxy.http.post(
            f"{approvals_url}/{approval_request['id']}/{answer}", headers=ADMIN, json={"approver": "ann"}
        ).raise_for_status()
        received = [receive_event(connection) for _ in range(5 if answer == "approve" else 1)]
    assert received[-1]["type"] == expected


def test_each_turn_uses_current_keys_and_policy(proxy_factory, provider):
    limited = {"version": 1, "rules": [{"allow": "read", "limit": {"at_most": 1, "per": "1h"}}]}
    proxy = proxy_factory(POLICY, identity=build_identity_config("a"))
    provider.set_script(READ)
    assert get_rejection_status(f"{proxy.url}/mock") == 401
    with open_connection(f"{proxy.url}/mock", headers={"x-callgate-key": "a"}) as connection:
        assert get_turn_result(connection) == "response.completed"
        proxy.policy_file.write_text(str(limited))
        proxy.process.send_signal(signal.SIGHUP)
        wait_until(lambda: [record.get("event") for record in proxy.read_records()].count("policy_loaded") == 2)
        assert [get_turn_result(connection), get_turn_result(connection)] == ["response.completed", "tool_call_denied"]
        reload_config(proxy, identity=build_identity_config("b"))
        (refused,) = run_turn(connection)
        assert (refused["status"], receive_close_code(connection), len(provider.requests)) == (401, 1008, 3)
    assert {record["user"] for record in proxy.read_records() if record["type"] == "tool_use"} == {"ann"}


def test_token_expiry_or_ca_replacement_closes_connection(proxy_factory, provider, tmp_path):
    provider.set_script(READ)
    with MockIssuer() as issuer:
        proxy = proxy_factory(POLICY, identity={"jwt": issuer.settings}, tls=write_certificates(tmp_path))
        url = f"https://127.0.0.1:{proxy.port}/mock"
        long_lived_headers = {"x-callgate-key": sign_token()}
        assert get_rejection_status(url, headers=long_lived_headers, ssl=create_client_context(client_ca=None)) == 403
        with open_connection(url, headers=long_lived_headers, ssl=create_client_context()) as idle:
            ends_at = int(time.time()) + 3
            with open_connection(
                url, headers={"x-callgate-key": sign_token(exp=ends_at)}, ssl=create_client_context()
            ) as short_lived_connection:
                assert get_turn_result(short_lived_connection) == "response.completed"
                wait_until(lambda: time.time() > ends_at)
                assert (get_turn_result(short_lived_connection), receive_close_code(short_lived_connection)) == (
                    "unauthenticated",
                    1008,
                )
            write_certificates(tmp_path, client_ca=trustme.CA())
            proxy.process.send_signal(signal.SIGHUP)
            assert receive_close_code(idle) == 1012


def test_drain_closes_idle_connections_and_completes_running_turns(proxy_factory, provider):
    proxy = proxy_factory(POLICY, limits={"drain": "1s"})
    resume = threading.Event()

    def generate_delayed_events():
        *start, last = build_events(READ)
        yield from start
        resume.wait(10)
        yield last

    provider.set_script(generate_delayed_events(), build_events(READ)[:-1])
    url = f"{proxy.url}/mock"
    with open_connection(url) as idle, open_connection(url) as quick, open_connection(url) as slow:
        for connection in (quick, slow):
            connection.send(CREATE)
            receive_event(connection)
        proxy.process.terminate()
        assert receive_close_code(idle) == 1012
        resume.set()
        assert [receive_event(quick)["type"] for _ in range(5)][-1] == "response.completed"
        assert (receive_event(slow)["code"], receive_close_code(slow), receive_close_code(quick)) == (
            "overloaded",
            1012,
            1012,
        )
    assert proxy.process.wait(20) == 0
    assert [record["released"] for record in proxy.read_records() if record["type"] == "tool_use"] == [True, False]


def test_websocket_uses_tls_on_both_sides_with_ca_file_and_https_proxy(proxy_factory, tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1", "localhost")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(server_tls)
    client_tls = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    connect_requests = []
    with (
        SocketProvider(server_tls) as secure,
        RawServer(build_http_proxy_handler(secure.server_port, connect_requests)) as tunnel,
    ):
        upstream_url = f"https://localhost:{secure.server_port}"
        proxy = proxy_factory(
            POLICY,
            upstreams={
                "named": {"url": upstream_url, "ca_file": str(tmp_path / "ca.pem")},
                "plain": {"url": upstream_url},
            },
            tls={"cert_file": str(tmp_path / "both.pem"), "key_file": str(tmp_path / "both.pem")},
            env={"HTTPS_PROXY": f"http://127.0.0.1:{tunnel.port}"},
        )
        secure.set_script(READ)
        with open_connection(f"https://127.0.0.1:{proxy.port}/named", ssl=client_tls) as connection:
            assert get_turn_result(connection) == "response.completed"
        assert get_rejection_status(f"https://127.0.0.1:{proxy.port}/plain", ssl=client_tls) == 502
    assert [request.split()[0] for request in connect_requests] == [b"CONNECT"] * 2


def test_realtime_connection_raises_426_in_sdk(proxy, provider):
    provider.set_script(READ)
    with (
        openai.OpenAI(base_url=f"{proxy.url}/mock/v1", api_key="theirs") as client,
        pytest.raises(InvalidStatus, match="426"),
        client.realtime.connect(model="m", websocket_connection_options={"proxy": None}),
    ):
        pass
    assert provider.handshakes == []
