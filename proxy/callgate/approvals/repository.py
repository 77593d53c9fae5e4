"""The stored approval requests of all replicas.

Only the STATE record decides what a request permits, and only compare-and-set changes it. The other keys are indexes
or immutable data, so a failure between two writes can never release a call twice.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import structlog

from callgate.approvals.models import ApprovalRequest, ApproverResponse, RequestOrigin
from callgate.approvals.notifiers import Notifier, Resolution
from callgate.approvals.state_machine import ApprovalState, Event, Status
from callgate.calls import ToolCall
from callgate.store import StoreUnavailableError
from callgate.store.encrypted import EncryptedStore, Entry, RecordType

REQUEST = RecordType("question", 1)
"""By id: the ApprovalRequest, until it is resolved."""
ORIGIN = RecordType("approvalorigin", 1)
"""By id: the RequestOrigin, for as long as the request can have a STATE."""
ARGUMENTS = RecordType("approvedarguments", 1)
"""By id: the arguments that the approver sees, if `match_arguments` lets a different call consume the approval."""
STATE = RecordType("resolution", 2)
"""By id: the ApprovalState. An absent record means PENDING."""
DURABLE_INDEX = RecordType("keptcall", 1)
"""By fingerprint: the id of the latest durable request."""
UNCONSUMED_INDEX = RecordType("unusedanswer", 2)
"""By fingerprint: the id of a request whose response may be unconsumed. Version 1 held the response itself."""
PENDING_GROUP = "waiting"
CHANNEL = "approvals"

MIN_STATE_TTL_SECONDS = 300  # A late approver is told the outcome for this long.
CLAIM_TTL_SECONDS = 15  # A replica that crashes while it creates or resolves a request blocks others for this long.
LEASE_SECONDS = 5  # The request-scoped requests of a crashed replica stay listed for this long.
RELEASE_LEASE_SECONDS = 15  # A replica that crashes during a release delays the client's retry for this long.
SCOPED_TTL_SECONDS = 3600  # A request-scoped request that is pending for longer is written again.
RETENTION_SECONDS = 3 * 86400  # Records outlive their deadline, so that an expiry during downtime is still audited.


class ApprovalRepository:
    """Every coroutine can raise StoreUnavailableError."""

    def __init__(self, store: EncryptedStore, unconsumed_ttl_seconds: float, notifiers: Sequence[Notifier]) -> None:
        self._store = store
        self._unconsumed_ttl_seconds = unconsumed_ttl_seconds
        self._notifiers = notifiers
        self._subscribers: list[Callable[[str | None], None]] = []
        self._unreadable_ids: set[str] = set()

    def start_subscription(self) -> None:
        self._store.backend.add_subscriber(
            CHANNEL, lambda message: self._dispatch_change(None if message is None else message.decode("latin-1"))
        )

    def add_subscriber(self, callback: Callable[[str | None], None]) -> None:
        """Calls `callback` with the id of each request that changes, or with None if changes may have been missed."""
        self._subscribers.append(callback)

    async def create_request(self, request: ApprovalRequest) -> None:
        ttl_seconds = _get_ttl_seconds(request)
        await self._store.backend.lease_members(
            PENDING_GROUP, [request.id], ttl_seconds if request.is_durable else LEASE_SECONDS
        )
        await self.save_request(request)
        if request.is_durable:
            await self._store.put(
                DURABLE_INDEX, request.fingerprint, {"question": request.id}, max(request.remaining_seconds or 0, 0.001)
            )
        await self._publish_change(request.id)
        for notifier in self._notifiers:
            notifier.notify_requested(request)

    async def save_request(self, request: ApprovalRequest) -> None:
        record = request.to_record()
        ttl_seconds = _get_ttl_seconds(request)
        # The origin must not outlive the state, whose absence would then read as an expiry.
        origin_ttl_seconds = self._state_ttl_seconds if request.is_durable else ttl_seconds
        await self._store.put(ORIGIN, request.id, RequestOrigin.from_record(record).to_record(), origin_ttl_seconds)
        await self._store.put(REQUEST, request.id, record, ttl_seconds)

    async def get_origin(self, approval_id: str) -> RequestOrigin | None:
        """Reads the request itself if it was stored without an ORIGIN record."""
        for record_type in (ORIGIN, REQUEST):
            if fields := (await self._store.get(record_type, approval_id)).fields:
                return RequestOrigin.from_record(fields)
        return None

    async def save_arguments(self, request: ApprovalRequest) -> None:
        fields = {"arguments": request.arguments, "arguments_text": request.arguments_text}
        await self._store.put(ARGUMENTS, request.id, fields, 2 * self._unconsumed_ttl_seconds + CLAIM_TTL_SECONDS)

    async def get_approved_call(self, approval_id: str, call: ToolCall) -> ToolCall | None:
        """Returns `call` with the arguments that `save_arguments` stored, or None if the store has lost them."""
        fields = (await self._store.get(ARGUMENTS, approval_id)).fields
        return replace(call, arguments=fields["arguments"], text=fields["arguments_text"]) if fields else None

    async def list_open_ids(self, approval_ids: Sequence[str]) -> list[str]:
        """Returns those `approval_ids` whose requests are pending, have an unconsumed response or have a grant."""
        origins = await self._store.get_many(ORIGIN, approval_ids)
        states = await self.get_states(approval_ids)
        open_ids = []
        for approval_id, entry in origins.items():
            state = states.get(approval_id, ApprovalState())
            is_pending = entry.fields and not (state.is_resolved or RequestOrigin.from_record(entry.fields).has_expired)
            if is_pending or state.status in (Status.ACCEPTED, Status.LEASED, Status.GRANTED):
                open_ids.append(approval_id)
        return open_ids

    async def find_pending_request(self, fingerprints: Sequence[str], lost_id: str | None) -> ApprovalRequest | None:
        """Returns a pending durable request that has one of `fingerprints`, other than that with `lost_id`."""
        for entry in (await self._store.get_many(DURABLE_INDEX, fingerprints)).values():
            if entry.fields and (approval_id := entry.fields["question"]) != lost_id:
                request = await self.get_request(approval_id)
                if request and request.remaining_seconds and not (await self.get_state(approval_id)).is_resolved:
                    return request
        return None

    async def find_unconsumed(self, fingerprints: Sequence[str]) -> tuple[str, str] | None:
        """Returns the first of `fingerprints` that has an unconsumed response, and its request's id."""
        for fingerprint in await self._store.get_many(UNCONSUMED_INDEX, fingerprints):
            if approval_id := await self.find_unconsumed_id(fingerprint):
                return fingerprint, approval_id
        return None

    async def list_lease_actors(self, fingerprints: Sequence[str]) -> list[str]:
        """Returns the actors that hold a lease on an approval with one of `fingerprints`."""
        entries = await self._store.get_many(UNCONSUMED_INDEX, fingerprints)
        approval_ids = [entry.fields["question"] for entry in entries.values() if entry.fields]
        states = await self.get_states(approval_ids) if approval_ids else {}
        return [state.actor for state in states.values() if state.status is Status.LEASED and state.actor]

    async def get_request(self, approval_id: str) -> ApprovalRequest | None:
        entry = await self._store.get(REQUEST, approval_id)
        if entry.ciphertext is not None and not entry.fields and approval_id not in self._unreadable_ids:
            self._unreadable_ids.add(approval_id)
            structlog.get_logger().warning("ignored an approval request not encrypted with admin.token", id=approval_id)
        return ApprovalRequest.from_record(entry.fields) if entry.fields else None

    async def get_state(self, approval_id: str) -> ApprovalState:
        return _parse_state(await self._store.get(STATE, approval_id))

    async def get_states(self, approval_ids: Sequence[str]) -> dict[str, ApprovalState]:
        """Returns the states of those `approval_ids` that have had a transition."""
        entries = await self._store.get_many(STATE, approval_ids)
        return {approval_id: _parse_state(entry) for approval_id, entry in entries.items() if entry.fields}

    async def list_indexed_ids(self) -> list[str]:
        """Returns the ids of the pending requests, and of any resolved ones whose cleanup failed."""
        return await self._store.backend.list_members(PENDING_GROUP)

    async def renew_leases(self, approval_ids: Collection[str]) -> list[str]:
        """Keeps request-scoped requests listed, and returns the ids that the store had lost."""
        return await self._store.backend.lease_members(PENDING_GROUP, approval_ids, LEASE_SECONDS)

    async def claim_fingerprint(self, request: ApprovalRequest, lost_id: str | None) -> ApprovalRequest | None:
        """Returns the durable request to wait for, which is `request` itself if the caller must now create it.

        Returns None while another caller is creating one. The request with `lost_id` is replaced.
        """
        claim = {"question": request.id}
        entry = Entry()
        while not await self._store.compare_and_set(
            DURABLE_INDEX, request.fingerprint, entry, claim, CLAIM_TTL_SECONDS
        ):
            entry = await self._store.get(DURABLE_INDEX, request.fingerprint)
            if entry.fields and (existing_id := entry.fields["question"]) != lost_id:
                existing = await self.get_request(existing_id)
                if not (await self.get_state(existing_id)).is_resolved:
                    if existing:
                        return existing
                    if entry.expires_at - time.time() <= CLAIM_TTL_SECONDS:
                        return None
        return request

    async def release_fingerprint(self, request: ApprovalRequest) -> None:
        entry = await self._store.get(DURABLE_INDEX, request.fingerprint)
        if entry.fields == {"question": request.id}:
            await self._store.compare_and_set(DURABLE_INDEX, request.fingerprint, entry, None)

    async def index_unconsumed(self, fingerprint: str, approval_id: str) -> None:
        await self._store.put(UNCONSUMED_INDEX, fingerprint, {"question": approval_id}, self._unconsumed_ttl_seconds)

    async def find_unconsumed_id(self, fingerprint: str) -> str | None:
        entry = await self._store.get(UNCONSUMED_INDEX, fingerprint)
        if not entry.fields:
            return None
        approval_id: str = entry.fields["question"]
        if entry.version == 1 and await self._store.compare_and_set(UNCONSUMED_INDEX, fingerprint, entry, None):
            # The record was deleted atomically, so only one caller migrates its response.
            state = replace(ApprovalState.from_record(entry.fields, 1), status=Status.ACCEPTED)
            await self._store.put(STATE, approval_id, state.to_record(), self._state_ttl_seconds)
            await self.index_unconsumed(fingerprint, approval_id)
        return approval_id if (await self.get_state(approval_id)).status is Status.ACCEPTED else None

    async def apply_event(
        self,
        approval_id: str,
        event: Event,
        actor: str | None = None,
        response: ApproverResponse | None = None,
        *,
        default: ApprovalState | None = None,
    ) -> ApprovalState:
        """Makes the transition for `event` atomically, if there is one, and returns the resulting state.

        `default` is the last known state, for a record that may have expired.
        """
        while True:
            entry = await self._store.get(STATE, approval_id)
            state = default if default and not entry.fields else _parse_state(entry)
            next_state = state.apply_event(event, actor, response)
            if next_state is None:
                return state
            # An unresolved state expires, which makes the request PENDING again.
            ttl_seconds = self._state_ttl_seconds if next_state.is_resolved else CLAIM_TTL_SECONDS
            record = next_state.to_record()
            if next_state.status is Status.LEASED:
                record["lease_expires_at"] = time.time() + RELEASE_LEASE_SECONDS
            if await self._store.compare_and_set(STATE, approval_id, entry, record, ttl_seconds):
                break
        if event is Event.COMMIT:  # A crash from here to the socket write loses the approval, so nothing is awaited.
            self._dispatch_change(approval_id)
            return next_state
        await self._publish_change(approval_id)
        # CANCELLED and EXPIRED can also follow an approval that no call consumed.
        if (next_state.is_resolved and not state.is_resolved) or next_state.is_terminated:
            origin = None
            with contextlib.suppress(StoreUnavailableError):
                origin = await self.get_origin(approval_id) if self._notifiers else None
            self.notify_resolved(Resolution(approval_id, next_state, origin))
            with contextlib.suppress(StoreUnavailableError):  # Both keys expire.
                await self._store.delete(REQUEST, approval_id)
                await self._store.backend.remove_member(PENDING_GROUP, approval_id)
        return next_state

    def notify_resolved(self, resolution: Resolution) -> None:
        for notifier in self._notifiers:
            notifier.notify_resolved(resolution)

    @property
    def _state_ttl_seconds(self) -> float:
        return 2 * self._unconsumed_ttl_seconds + RETENTION_SECONDS

    async def _publish_change(self, approval_id: str) -> None:
        self._dispatch_change(approval_id)
        with contextlib.suppress(StoreUnavailableError):  # Other replicas find the change when they resynchronize.
            await self._store.backend.publish_message(CHANNEL, approval_id.encode())

    def _dispatch_change(self, approval_id: str | None) -> None:
        for callback in self._subscribers:
            callback(approval_id)


def _parse_state(entry: Entry) -> ApprovalState:
    if not entry.fields:
        return ApprovalState()
    state = ApprovalState.from_record(entry.fields, entry.version)
    has_lapsed = state.status is Status.LEASED and entry.fields["lease_expires_at"] <= time.time()
    return state.expire_lease() if has_lapsed else state


def _get_ttl_seconds(request: ApprovalRequest) -> float:
    return (request.remaining_seconds or 0) + RETENTION_SECONDS if request.is_durable else SCOPED_TTL_SECONDS
