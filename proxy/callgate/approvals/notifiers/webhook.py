"""Posts each approval request, and the resolution of a durable one, to a Slack webhook or another HTTP receiver."""

import asyncio
import hmac
import html
import json
import re
import time
from collections.abc import Callable, Coroutine
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import structlog

from callgate.approvals.models import ApprovalRequest
from callgate.approvals.notifiers import Resolution
from callgate.config.admin import Webhook
from callgate.errors import UserError
from callgate.net.transport import create_client
from callgate.text import escape_unprintable

ATTEMPT_DELAYS_SECONDS = (0, 1, 2, 4, 8, 16, 32)
TIMEOUT_SECONDS = 10
CLOSE_TIMEOUT_SECONDS = 2
# Slack splits a message at 4,000 characters, which would end a code span. These limits apply after escaping.
MAX_NAME_LENGTH = 200
MAX_ARGUMENTS_LENGTH = 2500
MAX_RETRY_AFTER_SECONDS = 3600

log = structlog.get_logger()


class WebhookNotifier:
    def __init__(self, webhook: Webhook, console_url: str) -> None:
        self._webhook = webhook
        self._console_url = console_url
        self._deliveries: set[asyncio.Task[None]] = set()
        self._request_deliveries: dict[str, asyncio.Task[None]] = {}

    def notify_requested(self, request: ApprovalRequest) -> None:
        task = self._request_deliveries[request.id] = self._start_delivery(self._deliver_request(request))
        task.add_done_callback(lambda _: self._request_deliveries.pop(request.id))

    def notify_resolved(self, resolution: Resolution) -> None:
        request_delivery = self._request_deliveries.get(resolution.approval_id)
        if resolution.origin is None or resolution.origin.is_durable:
            self._start_delivery(self._deliver_resolution(resolution, request_delivery))
        elif request_delivery:
            request_delivery.cancel()

    async def aclose(self) -> None:
        """Waits CLOSE_TIMEOUT_SECONDS for the deliveries, since a durable request is announced only once."""
        if self._deliveries:
            await asyncio.wait(self._deliveries, timeout=CLOSE_TIMEOUT_SECONDS)
        for task in self._deliveries:
            task.cancel()

    def _start_delivery(self, delivery: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(delivery)
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)
        return task

    async def _deliver_request(self, request: ApprovalRequest) -> None:
        message = _build_message(self._webhook, request, self._webhook.console_url or self._console_url)
        await _deliver_message(self._webhook, message, lambda: request.remaining_seconds == 0)

    async def _deliver_resolution(self, resolution: Resolution, request_delivery: asyncio.Task[None] | None) -> None:
        """Gives `request_delivery` time to finish and then cancels it, so that the two events arrive in order."""
        if request_delivery:
            await asyncio.wait([request_delivery], timeout=CLOSE_TIMEOUT_SECONDS)
            request_delivery.cancel()
        await _deliver_message(self._webhook, _build_resolution_message(resolution), lambda: False)


async def _deliver_message(webhook: Webhook, message: dict[str, Any], has_expired: Callable[[], bool]) -> None:
    body = json.dumps(message).encode()
    approval_id = message["approval"]["id"]
    url = webhook.url.get_secret_value()
    retry_after_seconds = 0.0
    for delay_seconds in ATTEMPT_DELAYS_SECONDS:
        await asyncio.sleep(max(delay_seconds, retry_after_seconds))
        if retry_after_seconds and has_expired():
            return
        try:
            response = await _post_message(url, body, _build_headers(webhook, body))
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UserError) as error:  # Its text can quote the secret URL.
            log.warning("webhook failed", question=approval_id, cause=type(error).__name__)
            continue
        status = response.status_code
        retry_after_seconds = _parse_retry_after(response.headers.get("retry-after", ""))
        if status >= 300:
            log.warning("webhook failed", question=approval_id, status=status)
        if status < 500 and status not in (408, 429):
            return


async def _post_message(url: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
    client = create_client(url)
    async with (
        asyncio.timeout(TIMEOUT_SECONDS),
        client,
        client.stream("POST", url, content=body, headers=headers) as response,
    ):
        return response


def _parse_retry_after(value: str) -> float:
    """Returns the delay for a number of seconds or an HTTP date, and 0 for any other `value`."""
    try:
        seconds = int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError, OverflowError:
        return 0
    return max(0, min(seconds, MAX_RETRY_AFTER_SECONDS))


def _build_headers(webhook: Webhook, body: bytes) -> dict[str, str]:
    now = str(int(time.time()))
    signature = hmac.new(webhook.secret.get_secret_value().encode(), now.encode() + b"." + body, "sha256")
    return {
        "content-type": "application/json",
        "x-callgate-timestamp": now,
        "x-callgate-signature": f"sha256={signature.hexdigest()}",
    }


def _build_message(webhook: Webhook, request: ApprovalRequest, console_url: str) -> dict[str, Any]:
    approval = request.to_summary() | {"reason": request.notification_reason, "argument_names": list(request.arguments)}
    arguments = ", ".join(request.arguments) or "none"
    if webhook.arguments:
        approval["arguments"] = request.arguments
        arguments = json.dumps(request.arguments, ensure_ascii=False)
    caller = f" for {_format_code_span(request.user)}" if request.user else ""
    lines = [
        f"{_format_code_span(request.tool_name)} is waiting for approval{caller}.",
        f"Rule: {_format_code_span(', '.join(request.rules))}",
        f"Arguments: {_format_code_span(arguments, MAX_ARGUMENTS_LENGTH)}",
        f"<{html.escape(console_url, quote=False)}|Open the console> or run `callgate approvals approve {request.id}`",
    ]
    return {
        "text": "\n".join(lines),
        "unfurl_links": False,
        "unfurl_media": False,
        "event": "approval_requested",
        "approval": approval,
    }


def _build_resolution_message(resolution: Resolution) -> dict[str, Any]:
    origin = resolution.origin
    approver = resolution.state.response.approver if resolution.state.response else None
    approval = {"id": resolution.approval_id, "status": resolution.status, "approver": approver}
    subject = f" for {_format_code_span(origin.tool_name)}" if origin else ""
    author = f" by {_format_code_span(approver)}" if approver else ""
    return {
        "text": f"Approval request `{resolution.approval_id}`{subject}: {resolution.status}{author}.",
        "event": "approval_resolved",
        "approval": approval | (origin.to_summary() if origin else {}),
    }


def _format_code_span(text: str, limit: int = MAX_NAME_LENGTH) -> str:
    """Returns `text` as Slack markup that cannot mention, link or end its code span."""
    markup = html.escape(escape_unprintable(text, limit), quote=False).replace("`", r"\x60")
    if len(markup) > limit:
        markup = re.sub(r"&[a-z]*$", "", markup[:limit]) + "…"  # Drops a truncated entity.
    return f"`{markup}`"
