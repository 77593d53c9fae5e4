"""Approve and Deny buttons in Slack. Importing this package requires the `slack` extra."""

import asyncio
from typing import TYPE_CHECKING

from callgate.approvals.models import ApprovalRequest
from callgate.approvals.notifiers import Resolution
from callgate.approvals.notifiers.slack.clicks import ClickHandler
from callgate.approvals.notifiers.slack.connection import maintain_connection
from callgate.approvals.notifiers.slack.messages import MessageSynchronizer
from callgate.approvals.tasks import BackgroundTasks
from callgate.audit import AuditLog
from callgate.config.slack import Slack
from callgate.store.encrypted import EncryptedStore

if TYPE_CHECKING:
    from callgate.approvals.service import ApprovalService


class SlackNotifier:
    """Keeps its state in the store, so a notification only shortens the wait for the next synchronization."""

    def __init__(self, settings: Slack, service: ApprovalService, store: EncryptedStore, audit: AuditLog) -> None:
        self._settings = settings
        self._shielded_tasks = BackgroundTasks()
        self._messages = MessageSynchronizer(settings, service, store, audit, self._shielded_tasks)
        self._clicks = ClickHandler(settings, service, self._messages)
        self._loops: list[asyncio.Task[None]] = []

    def start_tasks(self) -> None:
        connection = maintain_connection(
            self._settings, lambda payload: self._shielded_tasks.start_task(self._clicks.handle_click(payload))
        )
        loops = (connection, self._messages.run_post_loop(), self._messages.run_update_loop())
        self._loops = [asyncio.create_task(loop) for loop in loops]

    def notify_requested(self, request: ApprovalRequest) -> None:
        self._messages.post_needed.set()

    def notify_resolved(self, resolution: Resolution) -> None:
        self._messages.update_needed.set()

    async def aclose(self) -> None:
        """Disconnects, then waits for the acknowledged clicks and for a post that is in flight."""
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        await self._shielded_tasks.aclose()
