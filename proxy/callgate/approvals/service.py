"""The approvals of one process, and the operations that approvers can perform on any replica."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from callgate.approvals import monitor, status, sweeper
from callgate.approvals.approvers import AccessTarget, Approver
from callgate.approvals.batch import ApprovalBatch
from callgate.approvals.binding import get_agent_prefix
from callgate.approvals.closer import RequestCloser, record_event
from callgate.approvals.display.user_message import extract_user_message
from callgate.approvals.errors import (
    ApprovalError,
    ArgumentsMismatchError,
    ConfirmationTimeoutError,
    ForbiddenError,
    GrantNotAllowedError,
    NotPendingError,
    NotUnconsumedError,
)
from callgate.approvals.grants.persistent import PersistentGrants
from callgate.approvals.grants.service import Grant, GrantService
from callgate.approvals.models import ApprovalRequest, ApproverResponse, GrantDuration, generate_id
from callgate.approvals.notifiers import Notifier
from callgate.approvals.notifiers.webhook import WebhookNotifier
from callgate.approvals.queue import PendingQueue
from callgate.approvals.repository import ApprovalRepository
from callgate.approvals.scope import ResponseScope
from callgate.approvals.state_machine import ApprovalState, Event, Status
from callgate.approvals.stored_response import ResponseRecorder
from callgate.approvals.tasks import BackgroundTasks, map_concurrently
from callgate.approvals.unconsumed import ApprovedIndex, ApprovedRequest
from callgate.approvals.waiter import RESTORE_INTERVAL_SECONDS, ApprovalDependencies
from callgate.audit import AuditLog, AuditUnavailableError, RequestLog
from callgate.config.admin import Approvals
from callgate.errors import UserError
from callgate.store import Store, StoreUnavailableError
from callgate.store.encrypted import EncryptedStore
from callgate.strict_json import Json
from callgate.timeouts import enforce_peer_timeout

if TYPE_CHECKING:
    from callgate.approvals.notifiers.slack import SlackNotifier

CONFIRM_TIMEOUT_SECONDS = 3
UNCONSUMED_TTL_SECONDS = 600  # Without `keep`, the approval of a withheld call is valid for this long.


@dataclass(frozen=True, slots=True)
class Confirmation:
    """The result of a response that has taken effect."""

    state: ApprovalState
    warning: str | None = None
    """Why the requested grant was not created."""


def _import_slack_notifier() -> type[SlackNotifier]:
    try:
        from callgate.approvals.notifiers.slack import SlackNotifier
    except ImportError:
        raise UserError(
            "`approvals.slack` needs the `slack` extra. In Callgate's source directory, run: uv tool install '.[slack]'"
        ) from None
    return SlackNotifier


class ApprovalService:
    def __init__(
        self, settings: Approvals, store: Store, audit: AuditLog, *, token: str, console_url: str, replicated: bool
    ) -> None:
        """Raises FileError for an invalid `remember_in` file. `replicated` is whether replicas share `store`."""
        self.settings = settings
        self._audit = audit
        self._store = EncryptedStore(store, token)
        self._tasks = BackgroundTasks()
        self._notifiers: list[Notifier] = [WebhookNotifier(settings.webhook, console_url)] if settings.webhook else []
        self._repository = ApprovalRepository(self._store, settings.keep or UNCONSUMED_TTL_SECONDS, self._notifiers)
        self._queue = PendingQueue(self._repository, settings.max_waiting)
        self.monitor = monitor.ApprovalMonitor(self._repository)
        self._approved = ApprovedIndex(self._store, settings.keep or UNCONSUMED_TTL_SECONDS)
        self._closer = RequestCloser(self._repository, audit)
        self.grants: GrantService | None = None
        if settings.remember_in:
            persistent = PersistentGrants(settings.remember_in, self._store if replicated else None)
            self.grants = GrantService(persistent, self._store, audit, self._cancel_grant_approvals)
        self._sweeper = sweeper.Sweeper(self._queue, self._approved, self._closer, self.grants)
        self._dependencies = ApprovalDependencies(
            settings,
            self._store,
            audit,
            self._repository,
            self._queue,
            self.monitor,
            self.grants,
            self._tasks,
            partial(extract_user_message, audit),
        )
        self._slack = _import_slack_notifier()(settings.slack, self, self._store, audit) if settings.slack else None
        if self._slack:
            self._notifiers.append(self._slack)

    def start_tasks(self) -> None:
        if self._slack:
            self._slack.start_tasks()
        self._repository.start_subscription()
        self._tasks.start_periodic_task(self._dependencies.retry_restores, RESTORE_INTERVAL_SECONDS)
        self._tasks.start_periodic_task(self.monitor.renew_scoped_requests, monitor.RENEW_INTERVAL_SECONDS)
        self._tasks.start_periodic_task(self.monitor.resynchronize, monitor.RESYNC_INTERVAL_SECONDS)
        self._tasks.start_periodic_task(self._sweeper.sweep_requests, sweeper.SWEEP_INTERVAL_SECONDS)
        if self.grants:
            self.grants.start_tasks(self._tasks)

    async def aclose(self) -> None:
        await self._tasks.aclose()
        for notifier in self._notifiers:
            await notifier.aclose()

    def create_batch(self, log: RequestLog, scope: ResponseScope | None = None) -> ApprovalBatch:
        return ApprovalBatch(self._dependencies, log, scope)

    def create_scope(self, read_conversation: Callable[[], Sequence[object]]) -> ResponseScope:
        return ResponseScope(read_conversation)

    def create_recorder(self, log: RequestLog, user: str | None, request: Sequence[object]) -> ResponseRecorder:
        """Returns the recorder for a client's `request`, given as JSON values. It requires `settings.keep`."""
        agent = log.caller.agent if log.caller else None
        key = self._store.compute_digest(*get_agent_prefix(agent), user, log.session_id, *request)
        return ResponseRecorder(self._dependencies, key, log.request_id)

    async def get_caller_status(
        self, approval_id: str, user: str | None, session_id: str | None, agent: str | None = None
    ) -> Json | None:
        return await status.get_caller_status(self._repository, approval_id, user, session_id, agent)

    async def list_pending_requests(self, viewer: Approver) -> list[ApprovalRequest]:
        """Returns the requests that `viewer` may see, oldest first."""
        return await _filter_visible(await self._list_requests(), viewer)

    def count_pending_requests(self) -> int:
        """Counts the durable requests of all replicas and the request-scoped ones of this replica, without I/O."""
        durable_count = sum(not request.is_overdue for request in self._queue.list_durable_requests())
        return durable_count + len(self._list_scoped_requests())

    async def get_pending_request(self, approval_id: str, viewer: Approver) -> ApprovalRequest:
        request = await self._find_pending_request(approval_id)
        if refusal := viewer.get_refusal_reason(AccessTarget.from_request(request), is_approval=False):
            raise ForbiddenError(refusal)
        return request

    def subscribe_changes(self, callback: Callable[[str | None], None]) -> None:
        """Calls `callback` with the id of each request that changes, or with None if changes may have been missed."""
        self._repository.add_subscriber(callback)

    async def get_resolved_states(self, approval_ids: Sequence[str]) -> dict[str, ApprovalState]:
        states = await self._repository.get_states(approval_ids)
        return {approval_id: state for approval_id, state in states.items() if state.is_resolved}

    async def submit_response(
        self,
        approval_id: str,
        approver: Approver,
        *,
        is_approved: bool,
        reason: str = "",
        grant_duration: GrantDuration | None = None,
        arguments_sha256: str | None = None,
        idempotency_key: str | None = None,
    ) -> Confirmation:
        """Returns once this response has taken effect. It can be retried with the same `idempotency_key`."""
        digest = self._store.compute_digest(
            idempotency_key or generate_id(), approver.name, is_approved, grant_duration
        )
        try:
            request = await self._find_pending_request(approval_id)
        except NotPendingError as error:
            if not (error.state and error.state.response and error.state.response.idempotency_digest == digest):
                raise
            if grant_duration and not (self.grants and await self.grants.has_created_grants(approval_id)):
                return Confirmation(error.state, "The call is approved, but the grant may not have been created.")
            return Confirmation(error.state)
        if refusal := approver.get_refusal_reason(AccessTarget.from_request(request), is_approval=is_approved):
            raise ForbiddenError(refusal)
        if arguments_sha256 not in (None, request.arguments_sha256):
            raise ArgumentsMismatchError("`arguments_sha256` does not match the arguments of the pending call.")
        if grant_duration:
            self._validate_grant(request, is_approved, grant_duration)
        response = approver.build_response(is_approved=is_approved, reason=reason, digest=digest)
        return await self._tasks.run_shielded(self._apply_response(request, response, approver, grant_duration))

    async def deny_requests(
        self, approval_ids: Sequence[str], approver: Approver, reason: str
    ) -> dict[str, ApprovalState | ApprovalError]:
        """Denies each of `approval_ids` independently, and returns its state or the error that rejected it."""

        async def deny_request(approval_id: str) -> tuple[str, ApprovalState | ApprovalError]:
            try:
                confirmation = await self.submit_response(approval_id, approver, is_approved=False, reason=reason)
            except ApprovalError as error:
                return approval_id, error
            return approval_id, confirmation.state

        return dict(await map_concurrently(deny_request, dict.fromkeys(approval_ids)))

    async def list_unconsumed_approvals(self, viewer: Approver) -> list[tuple[ApprovedRequest, ApprovalState]]:
        """Returns the approvals that a call can still consume and that `viewer` may see, oldest first."""
        states = await self._repository.get_states(await self._approved.list_ids())
        approval_ids = [approval_id for approval_id, state in states.items() if state.is_unconsumed_approval]
        entries = [entry for entry in await map_concurrently(self._approved.get_entry, approval_ids) if entry]
        visible_ids = {each.id for each in await _filter_visible([entry.request for entry in entries], viewer)}
        entries.sort(key=lambda entry: entry.expires_at_ms)
        return [(entry, states[entry.request.id]) for entry in entries if entry.request.id in visible_ids]

    async def cancel_approval(self, approval_id: str, approver: Approver, reason: str) -> None:
        """Cancels one unconsumed approval. Whoever may deny its request may cancel it."""
        entry = await self._approved.get_entry(approval_id)
        if entry is None or not (await self._repository.get_state(approval_id)).is_unconsumed_approval:
            raise NotUnconsumedError
        if refusal := approver.get_refusal_reason(AccessTarget.from_request(entry.request), is_approval=False):
            raise ForbiddenError(refusal)
        response = approver.build_response(is_approved=False, reason=reason)
        if not await self._tasks.run_shielded(self._closer.cancel_request(entry.request, response)):
            raise NotUnconsumedError

    async def cancel_approvals(
        self,
        predicate: Callable[[ApprovalRequest], bool],
        actor: Approver,
        reason: str,
        *,
        includes_pending: bool = True,
    ) -> list[str]:
        """Cancels every pending request and unconsumed approval that matches `predicate`, and returns their ids.

        It does not check the permissions of `actor`. A waiting call is denied with `reason`. After an error, the
        caller can retry.
        """
        response = actor.build_response(is_approved=False, reason=reason)

        async def cancel_request(request: ApprovalRequest) -> str | None:
            is_cancelled = predicate(request) and await self._closer.cancel_request(request, response)
            return request.id if is_cancelled else None

        async def cancel_indexed_approval(approval_id: str) -> str | None:
            entry = await self._approved.get_entry(approval_id)
            if entry and (await self._repository.get_state(approval_id)).is_resolved:
                return await cancel_request(entry.request)
            return None

        async def cancel_all() -> list[str]:
            # Pending requests are first, so that one that is approved meanwhile is found in the index.
            approval_ids = await map_concurrently(
                cancel_request, await self._list_requests() if includes_pending else []
            )
            approval_ids += await map_concurrently(cancel_indexed_approval, await self._approved.list_ids())
            return list(filter(None, approval_ids))

        return await self._tasks.run_shielded(cancel_all())

    async def _cancel_grant_approvals(self, grant: Grant, approver: Approver) -> None:
        reason = f"Grant {grant.id} was revoked."
        await self.cancel_approvals(grant.overlaps_request, approver, reason, includes_pending=False)

    def _list_scoped_requests(self) -> list[ApprovalRequest]:
        return [request for request in self.monitor.list_awaited_requests() if not request.is_durable]

    async def _list_requests(self) -> list[ApprovalRequest]:
        return await self._queue.list_requests(self._list_scoped_requests())

    async def _find_pending_request(self, approval_id: str) -> ApprovalRequest:
        request = await self._queue.find_request(approval_id)
        state = await self._repository.get_state(approval_id)
        if request and not state.is_resolved and request.is_overdue:
            raise NotPendingError(ApprovalState(Status.EXPIRED))
        if request is None or state.is_resolved:
            raise NotPendingError(state if state.is_resolved else None)
        return request

    def _validate_grant(self, request: ApprovalRequest, is_approved: bool, duration: GrantDuration) -> None:
        if not is_approved:
            raise GrantNotAllowedError("`remember` is valid only for an approval.")
        if self.grants is None:
            raise GrantNotAllowedError("Grants are disabled. Set `approvals.remember_in` to enable them.")
        if not request.grant_durations:
            raise GrantNotAllowedError("An approval of this call cannot be remembered.")
        if duration not in request.grant_durations:
            raise GrantNotAllowedError("This call has no session, so `remember` must be `always`.")

    async def _apply_response(
        self, request: ApprovalRequest, response: ApproverResponse, approver: Approver, duration: GrantDuration | None
    ) -> Confirmation:
        if response.is_approved:
            await self._approved.add_entry(request)
        state = await self._resolve_request(request, response)
        if not (state.response and state.response.idempotency_digest == response.idempotency_digest):
            raise NotPendingError(state)
        if duration and self.grants:
            try:
                await self.grants.create_grants(request, approver, duration)
            except (ApprovalError, AuditUnavailableError, StoreUnavailableError) as error:
                return Confirmation(state, f"The call is approved, but the grant was not created: {error}")
            with contextlib.suppress(AuditUnavailableError, StoreUnavailableError):  # The next sweep retries.
                grants = await self.grants.list_caller_grants(request, request.session_id)
                await self._sweeper.close_covered_requests(grants)
        return Confirmation(state)

    async def _resolve_request(self, request: ApprovalRequest, response: ApproverResponse) -> ApprovalState:
        """Submits `response`, and returns the resolved state, which can hold a concurrent response instead."""
        actor = generate_id()
        changed = asyncio.Event()
        try:
            with self.monitor.signal_changes(request.id, changed):
                async with enforce_peer_timeout(CONFIRM_TIMEOUT_SECONDS):
                    while True:
                        changed.clear()
                        state = await self._repository.apply_event(request.id, Event.SUBMIT, actor, response)
                        if state.is_resolved or (request.is_durable and state.actor == actor):
                            break
                        await changed.wait()
            if state.status is Status.SUBMITTED:
                await record_event(self._audit, state.outcome, request, response)
                await self._repository.index_unconsumed(request.fingerprint, request.id)
                state = await self._repository.apply_event(request.id, Event.ACCEPT, actor)
        except TimeoutError:
            state = await self._repository.apply_event(request.id, Event.RETRACT, actor)
        except AuditUnavailableError, StoreUnavailableError:
            with contextlib.suppress(StoreUnavailableError):
                await self._repository.apply_event(request.id, Event.RETRACT, actor)
            raise
        if not state.is_resolved:
            raise ConfirmationTimeoutError("The replica that holds the call did not confirm. Check its audit log.")
        return state


async def _filter_visible(requests: list[ApprovalRequest], viewer: Approver) -> list[ApprovalRequest]:
    """Returns the `requests` that `viewer` may see. It uses a thread, since an `approvers` expression can be slow."""
    if viewer.identity is None:
        return requests
    return await asyncio.to_thread(
        lambda: [each for each in requests if viewer.can_view(AccessTarget.from_request(each))]
    )
