"""Creates, finds and revokes grants."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from callgate.approvals.approvers import Approver
from callgate.approvals.errors import ApprovalError, GrantNotFoundError
from callgate.approvals.grants.file import GrantEntry
from callgate.approvals.grants.persistent import PersistentGrants
from callgate.approvals.models import ApprovalRequest, ApprovalResult, GrantDuration
from callgate.approvals.repository import CLAIM_TTL_SECONDS, MIN_STATE_TTL_SECONDS
from callgate.approvals.tasks import BackgroundTasks
from callgate.audit import AuditLog, AuditUnavailableError
from callgate.policy import grant_scopes
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore, Entry, RecordType

SESSION_GRANT = RecordType("sessionanswer", 1)
GRANTS_CREATED = RecordType("wasremembered", 1)
"""By approval request id: a marker for the retries of a response that created grants."""
REVOCATION_LOCK = RecordType("revocationlock", 1)
"""By grant id, while one replica revokes that grant."""
SESSION_GRANT_GROUP = "session-answers"
"""The ids of all session grants. Each session also has a group of its own."""
SESSION_TTL_SECONDS = 24 * 3600  # Clients do not report the end of a session.
SYNC_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Grant:
    id: str
    entry: GrantEntry
    session_id: str | None = None

    @property
    def duration(self) -> GrantDuration:
        return "always" if self.session_id is None else "session"

    @property
    def scope_description(self) -> str:
        return grant_scopes.describe_scopes([self.entry.allow])

    def applies_to_caller(self, request: ApprovalRequest) -> bool:
        return self.entry.is_for_caller(request) and self.session_id in (None, request.session_id)

    def overlaps_request(self, request: ApprovalRequest) -> bool:
        """Returns whether this grant covers any of the reasons why `request` needed approval."""
        return self.applies_to_caller(request) and any(
            grant_scopes.covers_reason(self.entry.allow, reason) for reason in get_proposed_reasons(request)
        )


class GrantService:
    def __init__(
        self,
        persistent: PersistentGrants,
        store: EncryptedStore,
        audit: AuditLog,
        cancel_approvals: Callable[[Grant, Approver], Awaitable[None]],
    ) -> None:
        """`cancel_approvals` must cancel the unconsumed approvals that overlap a revoked grant."""
        self._cancel_approvals = cancel_approvals
        self._file_entries = persistent.file.read_entries()
        self.persistent = persistent
        self._store = store
        self._audit = audit
        self._events: set[asyncio.Event] = set()
        self._known_ids: set[str] = set()

    def start_tasks(self, tasks: BackgroundTasks) -> None:
        tasks.start_periodic_task(self.persistent.synchronize_file, 2 * SYNC_INTERVAL_SECONDS)
        tasks.start_periodic_task(self._detect_deleted_grants, 2 * SYNC_INTERVAL_SECONDS)
        tasks.start_periodic_task(self._detect_new_grants, SYNC_INTERVAL_SECONDS)

    @contextlib.contextmanager
    def signal_new_grants(self, event: asyncio.Event) -> Iterator[None]:
        self._events.add(event)
        try:
            yield
        finally:
            self._events.remove(event)

    async def list_caller_grants(self, request: ApprovalRequest, session_id: str | None) -> list[Grant]:
        """Returns the persistent grants for the user and agent of `request`, and their grants in `session_id`."""
        entries = await self.persistent.list_entries()
        grants = [Grant(entry.id, entry) for entry in entries if entry.is_for_caller(request)]
        if session_id is not None:
            # Group membership is not authenticated, so the owner is checked in the record itself.
            members = await self._list_session_grants(self._get_session_group(request.user, session_id))
            grants += [each for each in members if each.entry.is_for_caller(request) and each.session_id == session_id]
        return grants

    async def list_grants(self) -> list[Grant]:
        grants = [Grant(entry.id, entry) for entry in await self.persistent.list_entries()]
        return grants + await self._list_session_grants(SESSION_GRANT_GROUP)

    async def create_grants(self, request: ApprovalRequest, approver: Approver, duration: GrantDuration) -> None:
        """Grants the scopes that `request` proposed. Each grant is in the audit log before it can be used."""
        session_id = request.session_id if duration == "session" else None
        granted_scopes = [grant.entry.allow for grant in await self.list_caller_grants(request, session_id)]
        created_at = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        entries = [
            GrantEntry(allow=scope, user=request.user, agent=request.agent, approver=approver.name, given=created_at)
            for scope in map(grant_scopes.GrantScope.model_validate, request.proposed_scopes)
            if scope not in granted_scopes
        ]
        for entry in entries:
            grant_id = self._store.compute_digest(entry.id, session_id)[:16] if session_id else entry.id
            await self._record_event("remembered", Grant(grant_id, entry, session_id), approver, request.id)
            if session_id:
                fields = {"session_id": session_id, "entry": entry.to_record()}
                await self._store.put(SESSION_GRANT, grant_id, fields, SESSION_TTL_SECONDS)
                # The group of all sessions is last, because a new member of it wakes the waiting calls.
                for group in (self._get_session_group(request.user, session_id), SESSION_GRANT_GROUP):
                    await self._store.backend.lease_members(group, [grant_id], SESSION_TTL_SECONDS)
        if entries and not session_id:
            await self.persistent.add_entries(entries)
            self._file_entries = [*self._file_entries, *entries]
        with contextlib.suppress(StoreUnavailableError):  # A retry then gets an unnecessary warning.
            await self._store.put(GRANTS_CREATED, request.id, {}, MIN_STATE_TTL_SECONDS)

    async def has_created_grants(self, approval_id: str) -> bool:
        return (await self._store.get(GRANTS_CREATED, approval_id)).fields is not None

    async def revoke_grant(self, grant_id: str, approver: Approver) -> None:
        if not await self._store.compare_and_set(REVOCATION_LOCK, grant_id, Entry(), {}, CLAIM_TTL_SECONDS):
            raise GrantNotFoundError("Another request is already revoking this grant.")
        try:
            grant = next((grant for grant in await self.list_grants() if grant.id == grant_id), None)
            if grant is None:
                raise GrantNotFoundError("No grant has this id.")
            await self._cancel_approvals(grant, approver)  # It is first, so that a failed revocation can be retried.
            await self._record_event("revoked", grant, approver, None)
            self._file_entries = [entry for entry in self._file_entries if entry.id != grant_id]
            if grant.duration == "session":
                await self._store.delete(SESSION_GRANT, grant.id)
            else:
                await self.persistent.revoke_entry(grant.id)
        finally:
            with contextlib.suppress(StoreUnavailableError):  # The lock expires.
                await self._store.delete(REVOCATION_LOCK, grant_id)

    async def _detect_deleted_grants(self) -> None:
        """Treats the deletion of an entry from the grant file as a revocation, unless the file is invalid."""
        previous_entries = self._file_entries
        entries = await self.persistent.read_file_entries()
        if entries is previous_entries or self.persistent.file.error_message:
            return
        remaining_scopes = {(entry.allow, entry.user, entry.agent) for entry in entries}
        with contextlib.suppress(AuditUnavailableError, ApprovalError):  # The next run retries.
            for entry in previous_entries:
                if (entry.allow, entry.user, entry.agent) not in remaining_scopes:
                    await self._cancel_approvals(Grant(entry.id, entry), Approver("approvals.remember_in"))
            if self._file_entries is previous_entries:
                self._file_entries = entries

    async def _detect_new_grants(self) -> None:
        """Wakes the waiting calls if there is a new grant. It polls, since an edit of the file sends no message."""
        grant_ids: set[str] = set()
        if self._events:
            grant_ids.update(entry.id for entry in await self.persistent.list_entries())
            grant_ids.update(await self._store.backend.list_members(SESSION_GRANT_GROUP))
        if grant_ids - self._known_ids:
            for event in self._events:
                event.set()
        self._known_ids = grant_ids

    def _get_session_group(self, user: str | None, session_id: str) -> str:
        return f"{SESSION_GRANT_GROUP}:{self._store.compute_digest(user, session_id)}"

    async def _list_session_grants(self, group: str) -> list[Grant]:
        records = await self._store.get_many(SESSION_GRANT, await self._store.backend.list_members(group))
        return [
            Grant(grant_id, GrantEntry.model_validate(record.fields["entry"]), record.fields["session_id"])
            for grant_id, record in records.items()
            if record.fields
        ]

    async def _record_event(self, event: str, grant: Grant, approver: Approver, approval_id: str | None) -> None:
        await self._audit.record_approval(
            event,
            answer=grant.id,
            lasts=grant.duration,
            covers=grant.scope_description,
            question=approval_id,
            tool_name=grant.entry.allow.tool,
            user=grant.entry.user,
            agent=grant.entry.agent,
            session_id=grant.session_id,
            approver=approver.name,
            verified=approver.identity is not None,
        )


def find_covering_grants(
    grants: Sequence[Grant], reasons: Sequence[grant_scopes.ApprovalReason]
) -> ApprovalResult | None:
    """Returns the result for a call if `grants` cover all of its approval `reasons`."""
    approvers_by_grant: dict[str, str | None] = {}
    for reason in reasons:
        grant = next((grant for grant in grants if grant_scopes.covers_reason(grant.entry.allow, reason)), None)
        if grant is None:
            return None
        approvers_by_grant[grant.id] = grant.entry.approver
    approvers = ", ".join(dict.fromkeys(filter(None, approvers_by_grant.values()))) or None
    return ApprovalResult("remembered", "A grant covers the call.", approvers, grant_ids=tuple(approvers_by_grant))


def get_proposed_reasons(request: ApprovalRequest) -> list[grant_scopes.ApprovalReason]:
    """Returns the approval reasons that no grant covered when `request` was created."""
    scopes = map(grant_scopes.GrantScope.model_validate, request.proposed_scopes)
    return [grant_scopes.ApprovalReason(scope.rule, scope) for scope in scopes]


def propose_scopes(
    request: ApprovalRequest, grants: Sequence[Grant], reasons: Sequence[grant_scopes.ApprovalReason]
) -> ApprovalRequest:
    """Returns `request` with the scopes of those approval `reasons` that `grants` do not cover."""
    uncovered = [
        reason for reason in reasons if not any(grant_scopes.covers_reason(each.entry.allow, reason) for each in grants)
    ]
    scopes = list(dict.fromkeys(reason.scope for reason in uncovered if reason.scope))
    request = replace(request, proposed_scopes=[scope.model_dump(exclude_defaults=True) for scope in scopes])
    if any("if" in selector for selector in request.approvers):  # A grant would cover calls that the `if` excludes.
        return request
    return replace(
        request,
        scope_description=grant_scopes.describe_scopes(scopes),
        grant_durations=["session", "always"] if request.session_id else ["always"],
    )
