"""The periodic task that closes the durable requests and approvals for which no call is waiting."""

import contextlib
from functools import partial

from callgate.approvals.closer import RequestCloser
from callgate.approvals.grants.service import Grant, GrantService, find_covering_grants, get_proposed_reasons
from callgate.approvals.models import ApprovalRequest, ApproverResponse
from callgate.approvals.queue import PendingQueue
from callgate.approvals.tasks import map_concurrently
from callgate.approvals.unconsumed import ApprovedIndex
from callgate.audit import AuditUnavailableError

SWEEP_INTERVAL_SECONDS = 1


class Sweeper:
    def __init__(
        self, queue: PendingQueue, approved: ApprovedIndex, closer: RequestCloser, grants: GrantService | None
    ) -> None:
        self._queue = queue
        self._approved = approved
        self._closer = closer
        self._grants = grants
        self._known_grant_ids: set[str] = set()

    async def sweep_requests(self) -> None:
        await self._queue.synchronize_cache()
        requests = self._queue.list_durable_requests()
        with contextlib.suppress(AuditUnavailableError):  # The next sweep retries.
            await map_concurrently(self._closer.expire_request, [each for each in requests if each.is_overdue])
            await map_concurrently(self._expire_approval, await self._approved.list_overdue_requests())
            if self._grants and any(request.proposed_scopes for request in requests):
                # An edit of the grant file sends no notification.
                grants = await self._grants.list_grants()
                grant_ids = {grant.id for grant in grants}
                if grant_ids - self._known_grant_ids:
                    await self.close_covered_requests(grants)
                self._known_grant_ids = grant_ids

    async def close_covered_requests(self, grants: list[Grant]) -> None:
        """Closes the durable requests that `grants` cover. A request-scoped one is closed by its waiting call."""
        await self._queue.synchronize_cache()
        await map_concurrently(partial(self._close_if_covered, grants), self._queue.list_durable_requests())

    async def _close_if_covered(self, grants: list[Grant], request: ApprovalRequest) -> None:
        caller_grants = [grant for grant in grants if grant.applies_to_caller(request)]
        if not caller_grants or not request.proposed_scopes or request.is_overdue:
            return
        if result := find_covering_grants(caller_grants, get_proposed_reasons(request)):
            response = ApproverResponse(is_approved=True, approver=result.approver, is_verified=bool(request.approvers))
            await self._closer.cover_request(request, response)

    async def _expire_approval(self, request: ApprovalRequest) -> None:
        if await self._closer.expire_approval(request):
            await self._approved.remove_entry(request.id)
