"""The Web API client and the Socket Mode connection."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import httpx
import structlog
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from callgate.config.slack import Slack
from callgate.net.transport.environment import get_tls_context, select_proxy

TIMEOUT_SECONDS = 10
CHECK_INTERVAL_SECONDS = 1
RECONNECT_DELAY_SECONDS = 5

type ClickCallback = Callable[[dict[str, Any]], object]

log = structlog.get_logger()


def create_web_client(settings: Slack) -> AsyncWebClient:
    """Returns a client with Callgate's trust store and HTTP proxy. It never retries: a post is not idempotent."""
    token = settings.bot_token.get_secret_value()
    client = AsyncWebClient(token, settings.api_url, TIMEOUT_SECONDS, get_tls_context(None), retry_handlers=[])
    client.proxy = None  # The constructor reads HTTPS_PROXY and ignores NO_PROXY.
    if proxy := select_proxy(httpx.URL(settings.api_url)):
        username, password = proxy.auth or (None, None)
        client.proxy = str(proxy.url.copy_with(username=username, password=password))
    return client


def get_error_code(error: Exception) -> str:
    """Returns Slack's error code or the class name of `error`, whose message can quote a token or an argument."""
    if isinstance(error, SlackApiError) and isinstance(response := error.response, AsyncSlackResponse):
        code = response.data.get("error") if isinstance(response.data, dict) else None
        return str(code or f"HTTP {response.status_code}")
    return type(error).__name__


async def maintain_connection(settings: Slack, on_click: ClickCallback) -> None:
    """Calls `on_click` with each acknowledged `block_actions` payload, and reconnects until it is cancelled.

    It replaces the SDK's reconnection, which retries one single-use URL forever if the handshake fails.
    """
    while True:
        try:
            await _receive_clicks(settings, on_click)
        except Exception as error:  # noqa: BLE001 - no error may end the loop
            log.warning("Slack connection failed", cause=get_error_code(error))
            await asyncio.sleep(RECONNECT_DELAY_SECONDS)


async def _receive_clicks(settings: Slack, on_click: ClickCallback) -> None:
    """Opens one connection, and returns when it is lost."""

    async def acknowledge_request(client: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
        if request.type == "interactive" and request.payload.get("type") == "block_actions":
            on_click(request.payload)
        await client.send_socket_mode_response({"envelope_id": request.envelope_id})

    web_client = create_web_client(settings)
    client = SocketModeClient(settings.app_token.get_secret_value(), None, web_client, auto_reconnect_enabled=False)
    client.proxy = web_client.proxy
    client.socket_mode_request_listeners.append(acknowledge_request)
    try:
        client.wss_uri = await client.issue_new_wss_url()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await client.connect()  # type: ignore[no-untyped-call]
        log.info("connected to Slack")
        while True:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            if not await client.is_connected():
                return
    finally:
        with contextlib.suppress(OSError):
            await client.close()  # type: ignore[no-untyped-call]
