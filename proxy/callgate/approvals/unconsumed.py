"""The index of approved requests, by which unconsumed approvals are listed, cancelled and expired."""

import time
from dataclasses import dataclass

from callgate.approvals.models import ApprovalRequest
from callgate.approvals.repository import RETENTION_SECONDS
from callgate.store.encrypted import EncryptedStore, RecordType

APPROVED_REQUEST = RecordType("approvedrequest", 1)
"""By id: the request and its approval's deadline. It stays after consumption, since an approval can be restored."""
APPROVED_GROUP = "approved"


@dataclass(frozen=True, slots=True)
class ApprovedRequest:
    request: ApprovalRequest
    expires_at_ms: int
    """The time after which no call can consume the approval."""


class ApprovedIndex:
    """Only the request's `ApprovalState` says whether an entry is approved and unconsumed."""

    def __init__(self, store: EncryptedStore, ttl_seconds: float) -> None:
        self._store = store
        self._ttl_seconds = ttl_seconds
        self._deadlines_ms: dict[str, int] = {}

    async def add_entry(self, request: ApprovalRequest) -> None:
        """Must be called before the approval of `request` is submitted, so that a crash cannot leave it unlisted."""
        fields = {"request": request.to_record(), "expires_at": round((time.time() + self._ttl_seconds) * 1000)}
        retention_seconds = self._ttl_seconds + RETENTION_SECONDS
        await self._store.put(APPROVED_REQUEST, request.id, fields, retention_seconds)
        await self._store.backend.lease_members(APPROVED_GROUP, [request.id], retention_seconds)

    async def get_entry(self, approval_id: str) -> ApprovedRequest | None:
        fields = (await self._store.get(APPROVED_REQUEST, approval_id)).fields
        return ApprovedRequest(ApprovalRequest.from_record(fields["request"]), fields["expires_at"]) if fields else None

    async def remove_entry(self, approval_id: str) -> None:
        await self._store.delete(APPROVED_REQUEST, approval_id)
        await self._store.backend.remove_member(APPROVED_GROUP, approval_id)

    async def list_ids(self) -> list[str]:
        return await self._store.backend.list_members(APPROVED_GROUP)

    async def list_overdue_requests(self) -> list[ApprovalRequest]:
        """Returns the requests whose approval is past its deadline. Deadlines are cached, since entries are large."""
        self._deadlines_ms = {each: self._deadlines_ms.get(each, 0) for each in await self.list_ids()}
        now_ms = time.time() * 1000
        requests = []
        for approval_id in [each for each, deadline_ms in self._deadlines_ms.items() if deadline_ms <= now_ms]:
            if entry := await self.get_entry(approval_id):
                self._deadlines_ms[approval_id] = entry.expires_at_ms
                if entry.expires_at_ms <= now_ms:
                    requests.append(entry.request)
        return requests
