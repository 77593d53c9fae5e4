"""Keeps one Slack message for each pending approval request, and replaces its buttons with the outcome.

Every replica compares the pending requests with the stored messages, so any of them completes the work that a Slack
outage, a store outage or a restart interrupted.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import structlog
from slack_sdk.errors import SlackApiError

from callgate.approvals.approvers import Approver
from callgate.approvals.errors import NotPendingError
from callgate.approvals.models import ApprovalRequest
from callgate.approvals.notifiers.slack.blocks import build_content, build_outcome_blocks
from callgate.approvals.notifiers.slack.connection import TIMEOUT_SECONDS, create_web_client, get_error_code
from callgate.approvals.tasks import BackgroundTasks
from callgate.audit import AuditLog
from callgate.config.slack import Slack
from callgate.store.encrypted import EncryptedStore, Fields, RecordType

if TYPE_CHECKING:
    from callgate.approvals.service import ApprovalService

MESSAGE = RecordType("slackmessage", 1)
"""By approval id: `channel`, `ts`, `blocks`, `actions` and later `outcome`. It is empty while a replica posts."""
POSTED_GROUP = "slackmessages"
"""The approval ids whose messages do not show an outcome yet."""

SYNC_INTERVAL_SECONDS = 5
CALL_INTERVAL_SECONDS = 1  # A channel accepts about one message a second.
CLAIM_TTL_SECONDS = 3 * TIMEOUT_SECONDS
CLAIM_POLL_INTERVAL_SECONDS = 0.1
RETENTION_SECONDS = 7 * 86400  # A message can be updated for this long after its request expires.
PERMANENT_UPDATE_ERRORS = {"message_not_found", "cant_update_message", "edit_window_closed", "channel_not_found"}
VIEWER = Approver("slack")  # Like the admin token, it can view every request.

log = structlog.get_logger()


class MessageSynchronizer:
    def __init__(
        self, settings: Slack, service: ApprovalService, store: EncryptedStore, audit: AuditLog, tasks: BackgroundTasks
    ) -> None:
        self.post_needed = asyncio.Event()
        self.update_needed = asyncio.Event()
        self._channel = settings.channel
        self._client = create_web_client(settings)
        self._service = service
        self._store = store
        self._audit = audit
        self._tasks = tasks

    async def run_post_loop(self) -> None:
        await _run_loop(self._post_missing_messages, self.post_needed)

    async def run_update_loop(self) -> None:
        await _run_loop(self._update_resolved_messages, self.update_needed)

    async def get_message(self, approval_id: str) -> Fields | None:
        """Returns the MESSAGE record. It waits briefly for a post in flight, which Slack may already show."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while (message := (await self._store.get(MESSAGE, approval_id)).fields) == {}:
                    await asyncio.sleep(CLAIM_POLL_INTERVAL_SECONDS)
                return message
        return None

    async def _post_missing_messages(self) -> None:
        posted_ids = set(await self._store.backend.list_members(POSTED_GROUP))
        for request in await self._service.list_pending_requests(VIEWER):
            if request.id not in posted_ids:
                await _call_slack(self._tasks.run_shielded(self._post_message(request)), request.id)

    async def _post_message(self, request: ApprovalRequest) -> None:
        """Posts the message unless another replica has claimed it. If Slack's response is lost, it is posted again."""
        ttl_seconds = (request.remaining_seconds or 0) + RETENTION_SECONDS
        entry = await self._store.get(MESSAGE, request.id)
        if entry.fields is None:
            if not await self._store.compare_and_set(MESSAGE, request.id, entry, {}, CLAIM_TTL_SECONDS):
                return
            try:
                message = await self._send_message(request)
            except Exception:
                await self._store.delete(MESSAGE, request.id)
                raise
            await self._store.put(MESSAGE, request.id, message, ttl_seconds)
        elif not entry.fields:
            return
        await self._store.backend.lease_members(POSTED_GROUP, [request.id], ttl_seconds)
        self.update_needed.set()  # The request may have been resolved during the post.

    async def _send_message(self, request: ApprovalRequest) -> Fields:
        """Returns the MESSAGE record. Raises NotPendingError if `request` was resolved after it was listed."""
        await self._service.get_pending_request(request.id, VIEWER)
        content = await asyncio.to_thread(lambda: build_content(request, self._audit.mask_arguments(request.arguments)))
        response = await self._client.chat_postMessage(
            channel=self._channel,
            text="A tool call needs approval.",
            blocks=content.call_blocks + content.prompt_blocks,
            unfurl_links=False,
            unfurl_media=False,
        )
        return {
            "channel": response["channel"],
            "ts": response["ts"],
            "blocks": content.call_blocks,
            "actions": content.actions,
        }

    async def _update_resolved_messages(self) -> None:
        # The group is read first, because a request is pending before it has a message.
        if not (posted_ids := await self._store.backend.list_members(POSTED_GROUP)):
            return
        pending_ids = {request.id for request in await self._service.list_pending_requests(VIEWER)}
        if not (resolved_ids := [each for each in posted_ids if each not in pending_ids]):
            return
        states = await self._service.get_resolved_states(resolved_ids)
        entries = await self._store.get_many(MESSAGE, resolved_ids)
        for approval_id, entry in entries.items():
            if entry.fields and "outcome" not in entry.fields:  # A Slack outage can outlast the state's TTL.
                message = entry.fields | {"outcome": build_outcome_blocks(approval_id, states.get(approval_id))}
                await self._store.compare_and_set(MESSAGE, approval_id, entry, message, RETENTION_SECONDS)
        for approval_id in resolved_ids:
            await _call_slack(self._update_message(approval_id), approval_id)

    async def _update_message(self, approval_id: str) -> None:
        """Shows the stored outcome. It is idempotent, so replicas need no claim."""
        if message := await self.get_message(approval_id):
            if "outcome" not in message:
                return
            try:
                await self._client.chat_update(
                    channel=message["channel"],
                    ts=message["ts"],
                    text="The approval request is resolved.",
                    blocks=message["blocks"] + message["outcome"],
                )
            except SlackApiError as error:
                if get_error_code(error) not in PERMANENT_UPDATE_ERRORS:
                    raise
        await self._store.backend.remove_member(POSTED_GROUP, approval_id)
        await self._store.delete(MESSAGE, approval_id)


async def _run_loop(synchronize: Callable[[], Awaitable[None]], needed: asyncio.Event) -> None:
    """Calls `synchronize` whenever `needed` is set, and at least every SYNC_INTERVAL_SECONDS."""
    while True:
        needed.clear()
        try:
            await synchronize()
        except Exception as error:  # noqa: BLE001 - no error may end the loop
            log.warning("Slack synchronization failed", cause=get_error_code(error))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(needed.wait(), SYNC_INTERVAL_SECONDS)


async def _call_slack(operation: Awaitable[None], approval_id: str) -> None:
    """Awaits `operation`, logs its failure, and waits until Slack's rate limit allows the next one."""
    delay_seconds = CALL_INTERVAL_SECONDS
    try:
        await operation
    except NotPendingError:
        return
    except Exception as error:  # noqa: BLE001 - one message's error must not block the others
        log.warning("Slack message failed", question=approval_id, cause=get_error_code(error))
        if isinstance(error, SlackApiError):
            delay_seconds = int(error.response.headers.get("Retry-After", delay_seconds))
    await asyncio.sleep(delay_seconds)
