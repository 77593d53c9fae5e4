"""The official client and server, with Callgate between them, over both transports and both protocol eras."""

import asyncio
import sys
from urllib.parse import parse_qs

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.types import ElicitResult

from callgate.config.identity import compute_key_digest
from tests.support.approvals.proxy import SETTINGS, call_admin_api, list_pending_ids
from tests.support.mcp_messages import PLACEHOLDER, build_call, post_message
from tests.support.mcp_server import build_shop, serve_app
from tests.support.paths import REPOSITORY_ROOT
from tests.support.provider import build_raw_json
from tests.support.proxy import build_clean_environment

POLICY = """
version: 1
include: [preset:secrets]
rules:
  - {id: no-wiping, deny: shop_wipe, reason: Keep the data.}
  - {id: read-only, allow: "*", if: annotations.readOnlyHint}
  - {id: destructive, ask: "*", if: annotations.destructiveHint}
"""
VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
KEY = "key-of-ann-0123456789"


@pytest.fixture(scope="module")
def executed_tools():
    return []


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, executed_tools):
    with serve_app(lambda _: build_shop(executed_tools).streamable_http_app()) as origin:
        upstream = {"protocol": "mcp", "url": f"{origin}/mcp", "tool_prefix": "shop_"}
        yield module_proxy_factory(POLICY, upstreams={"shop": upstream}, **SETTINGS)


async def provide_note(context, params):
    return ElicitResult(action="accept", content={"note": "sorry"})


@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("http", "legacy"), ("stdio", "auto")])
def test_official_client_completes_allowed_denied_and_approved_calls(proxy, executed_tools, transport, mode):
    executed_tools.clear()
    progress_messages, approved_ids = [], []
    # With the proxy's config, the stdio process shares its store, so the proxy's console lists the approval request.
    arguments = ["-m", "callgate", "mcp", "--config", str(proxy.config_file), "--tool-prefix", "shop_", "--"]
    stdio_server = StdioServerParameters(
        command=sys.executable,
        args=[*arguments, sys.executable, "-m", "tests.support.mcp_server"],
        env=build_clean_environment(),
        cwd=REPOSITORY_ROOT,
    )

    async def approve_on_progress(progress, total, message):
        progress_messages.append(message)
        for approval_id in list_pending_ids(proxy):
            approved_ids.append(approval_id)
            call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "olga"}).raise_for_status()

    async def run_client():
        server = f"{proxy.url}/shop" if transport == "http" else stdio_server
        async with Client(server, mode=mode, elicitation_callback=provide_note) as client:
            assert client.protocol_version == VERSIONS[mode]
            assert [tool.name for tool in (await client.list_tools()).tools] == ["read", "wipe", "refund"]
            assert (await client.read_resource("shop://terms")).contents[0].text == "No returns."
            calls = [("read", {"path": "notes.txt"}), ("wipe", {}), ("refund", {"amount": 50})]
            return [await client.call_tool(*call, progress_callback=approve_on_progress) for call in calls]

    read, wipe, refund = asyncio.run(run_client())
    assert read.content[0].text == read.structured_content["result"] == f"token={PLACEHOLDER}"
    assert wipe.is_error and "Keep the data." in wipe.content[0].text
    assert refund.content[0].text == "refunded 50: sorry"
    assert progress_messages[:2] == ["reading", "Callgate: Waiting for approval."]
    assert len(approved_ids) == 1
    assert executed_tools == (["read", "refund"] if transport == "http" else [])


class TokenVerifier:
    async def verify_token(self, token):
        return AccessToken(token=token, client_id="app", scopes=[]) if token == "server-token" else None


class TokenStorage:
    async def get_tokens(self): ...
    async def set_tokens(self, tokens): ...
    async def get_client_info(self): ...
    async def set_client_info(self, client_info): ...


def test_server_oauth_flow_passes_through_beside_the_callgate_key(proxy_factory, provider):
    def serve_authorization(request):
        if request.path == "/token":
            return build_raw_json({"access_token": "server-token", "token_type": "Bearer"})
        endpoints = {"token_endpoint": f"{provider.url}/token", "authorization_endpoint": f"{provider.url}/authorize"}
        return build_raw_json({"issuer": provider.url, "response_types_supported": ["code"], **endpoints})

    def build_app(origin):
        auth = AuthSettings(issuer_url=provider.url, resource_server_url=f"{origin}/mcp", validate_token_resource=False)
        return build_shop([], auth=auth, token_verifier=TokenVerifier()).streamable_http_app()

    async def run_client(url):
        auth = ClientCredentialsOAuthProvider(url, TokenStorage(), "app", "secret", issuer=provider.url)
        http_client = httpx2.AsyncClient(auth=auth, headers={"x-callgate-key": KEY}, trust_env=False)
        async with http_client, Client(streamable_http_client(url, http_client=http_client)) as client:
            return await client.call_tool("read", {"path": "a"})

    provider.set_script(serve_authorization)
    with serve_app(build_app) as origin:
        proxy = proxy_factory(
            "{version: 1, rules: [{allow: read}]}",
            upstreams={"shop": {"protocol": "mcp", "url": f"{origin}/mcp"}},
            identity={"keys": [{"user": "ann", "sha256": compute_key_digest(KEY)}]},
        )
        assert asyncio.run(run_client(f"{proxy.url}/shop")).content[0].text == "a"
        assert parse_qs(provider.requests[-1].body.decode())["resource"] == [f"{proxy.url}/shop"]
        misplaced = post_message(proxy, build_call("read"), authorization=f"Bearer {KEY}")
        assert misplaced.status_code == 401 and "X-Callgate-Key" in misplaced.json()["error"]["message"]
