"""One call's hold on an approval, from its consumption to the release or the rollback."""

from collections.abc import Sequence

from callgate.approvals.models import generate_id
from callgate.approvals.repository import ApprovalRepository
from callgate.approvals.state_machine import ApprovalState, Event, Status
from callgate.errors import ProxyError


class ApprovalLease:
    """Every coroutine can raise StoreUnavailableError."""

    def __init__(self, repository: ApprovalRepository, client_request_id: str) -> None:
        self._repository = repository
        self._client_request_id = client_request_id
        self._actor = f"{client_request_id}:{generate_id()}"
        self._approval_id = ""  # Set before the write, which can be applied although it fails.
        self._fingerprint = ""
        self._state: ApprovalState | None = None

    @property
    def needs_commit(self) -> bool:
        return self._state is not None and self._state.status is Status.LEASED

    async def acquire_approval(self, approval_id: str, fingerprint: str, *, is_durable: bool) -> ApprovalState | None:
        """Leases a durable approval and consumes any other response. Returns None if it is not available."""
        self._approval_id, self._fingerprint = approval_id, fingerprint
        state = await self._repository.apply_event(
            approval_id, Event.LEASE if is_durable else Event.CONSUME, self._actor
        )
        if not state.is_held_by(self._actor):
            return None
        self._state = state
        return state

    async def commit_approval(self) -> None:
        """Consumes the leased approval. Raises ProxyError if it was taken over, cancelled or expired."""
        state = await self._repository.apply_event(self._approval_id, Event.COMMIT, self._actor)
        if not state.is_held_by(self._actor):
            reason = f"Approval {self._approval_id} was cancelled, expired or used by another request. Try again."
            raise ProxyError("overloaded", reason)

    async def restore_approval(self) -> None:
        """Makes the approval available to the next identical call. Is idempotent."""
        if not self._approval_id:
            return
        state = self._state or await self._repository.get_state(self._approval_id)
        if state.is_held_by(self._actor) and state.outcome == "approved":
            await self._repository.apply_event(self._approval_id, Event.RESTORE, self._actor, default=state)
            if not await self._repository.find_unconsumed_id(self._fingerprint):
                await self._repository.index_unconsumed(self._fingerprint, self._approval_id)

    async def is_held_by_other_request(self, fingerprints: Sequence[str]) -> bool:
        actors = await self._repository.list_lease_actors(fingerprints)
        return any(parse_request_id(actor) != self._client_request_id for actor in actors)


def parse_request_id(actor: str) -> str:
    """Returns the id of the client request to which the lease of `actor` belongs."""
    return actor.rpartition(":")[0]
