"""The lifecycle of an approval request, whether it is durable or request-scoped. It does no I/O."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Any, Self

from callgate.approvals.models import ApproverResponse, Outcome

CLOSER_PREFIX = "closer:"
"""Starts the actor that cancels or expires a request. The rest is `DEADLINE:ID`, with the deadline in Unix seconds."""


class Status(StrEnum):
    """The values are stored."""

    PENDING = "pending"
    SUBMITTED = "submitted"
    """An approver has responded, and the response has no effect yet."""
    CLOSING = "closing"
    """One replica is writing the audit record that precedes a cancellation, an expiry or GRANTED."""
    ACCEPTED = "accepted"
    """The response, an approval or a denial, has taken effect. One call can consume it."""
    LEASED = "leased"
    """One call is about to consume a durable approval. If its lease lapses, the approval is ACCEPTED again."""
    CONSUMED = "consumed"
    GRANTED = "granted"
    """A grant covers the call, so there is no response to consume."""
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Event(Enum):
    SUBMIT = auto()
    ACCEPT = auto()
    """The response is in the audit log (durable), or has reached the waiting call (request-scoped)."""
    RETRACT = auto()
    """The response could not be accepted."""
    CONSUME = auto()
    LEASE = auto()
    """Reserves an approval for COMMIT. It consumes a denial, which has no release to wait for."""
    COMMIT = auto()
    """The last write before the release. It applies after the lease has lapsed too, unless another actor took over."""
    RESTORE = auto()
    """The call that leased or consumed an approval was not released."""
    WITHDRAW = auto()
    """The call no longer needs a response: another call of its batch was denied."""
    EXPIRE = auto()
    DISCONNECT = auto()
    CLAIM = auto()
    COVER = auto()
    CANCEL = auto()
    """An operator cancels a claimed request, or an approval that it has consumed for that purpose."""
    LAPSE = auto()
    """Like CANCEL, for an approval that no call consumed in time."""
    FINALIZE = auto()
    """Clears the actor of a consumed approval, so that it cannot be restored."""


TRANSITIONS = {
    (Status.PENDING, Event.SUBMIT): Status.SUBMITTED,
    (Status.PENDING, Event.WITHDRAW): Status.CANCELLED,
    (Status.PENDING, Event.EXPIRE): Status.EXPIRED,
    (Status.PENDING, Event.DISCONNECT): Status.CANCELLED,
    (Status.PENDING, Event.COVER): Status.GRANTED,
    (Status.PENDING, Event.CLAIM): Status.CLOSING,
    (Status.CLOSING, Event.RETRACT): Status.PENDING,
    (Status.CLOSING, Event.COVER): Status.GRANTED,
    (Status.CLOSING, Event.CANCEL): Status.CANCELLED,
    (Status.CLOSING, Event.EXPIRE): Status.EXPIRED,
    (Status.CLOSING, Event.DISCONNECT): Status.CANCELLED,
    (Status.SUBMITTED, Event.ACCEPT): Status.ACCEPTED,
    (Status.SUBMITTED, Event.RETRACT): Status.PENDING,
    (Status.SUBMITTED, Event.EXPIRE): Status.EXPIRED,
    (Status.SUBMITTED, Event.DISCONNECT): Status.CANCELLED,
    (Status.ACCEPTED, Event.CONSUME): Status.CONSUMED,
    (Status.ACCEPTED, Event.LEASE): Status.LEASED,
    (Status.ACCEPTED, Event.COMMIT): Status.CONSUMED,
    (Status.ACCEPTED, Event.RESTORE): Status.ACCEPTED,  # The write makes a COMMIT that is still in flight fail.
    (Status.LEASED, Event.COMMIT): Status.CONSUMED,
    (Status.LEASED, Event.CONSUME): Status.CONSUMED,
    (Status.LEASED, Event.RESTORE): Status.ACCEPTED,
    (Status.CONSUMED, Event.RESTORE): Status.ACCEPTED,
    (Status.CONSUMED, Event.CANCEL): Status.CANCELLED,
    (Status.CONSUMED, Event.LAPSE): Status.EXPIRED,
    (Status.CONSUMED, Event.FINALIZE): Status.CONSUMED,
}
OWNER_EVENTS = {Event.ACCEPT, Event.RETRACT, Event.COMMIT, Event.RESTORE, Event.CANCEL, Event.LAPSE}
"""These apply only if their actor made the previous transition."""


@dataclass(frozen=True, slots=True)
class ApprovalState:
    status: Status = Status.PENDING
    response: ApproverResponse | None = None
    actor: str | None = None
    """A random token of the last transition's author, who can thus recognize a write whose result was lost."""
    lapsed_actors: tuple[str, ...] = ()
    """The actors whose leases lapsed. Each may have recorded a release that it did not commit."""

    @property
    def is_resolved(self) -> bool:
        return self.status not in (Status.PENDING, Status.SUBMITTED, Status.CLOSING)

    @property
    def claim_deadline(self) -> int | None:
        """If a cancellation or expiry has claimed this approval, the time after which another may complete it."""
        if self.status is Status.CONSUMED and self.actor and self.actor.startswith(CLOSER_PREFIX):
            return int(self.actor.split(":")[1])
        return None

    @property
    def is_unconsumed_approval(self) -> bool:
        is_open = self.status in (Status.ACCEPTED, Status.LEASED) or self.claim_deadline is not None
        return is_open and self.outcome == "approved"

    @property
    def is_terminated(self) -> bool:
        return self.status in (Status.CANCELLED, Status.EXPIRED)

    @property
    def outcome(self) -> Outcome:
        """The external status of a resolved request."""
        if self.response:
            return "approved" if self.response.is_approved else "denied"
        return "timed_out" if self.status is Status.EXPIRED else "withdrawn"

    def is_held_by(self, actor: str) -> bool:
        return self.status in (Status.LEASED, Status.CONSUMED) and self.actor == actor

    def expire_lease(self) -> Self:
        return replace(self, status=Status.ACCEPTED, lapsed_actors=(*self.lapsed_actors, self.actor or ""))

    def apply_event(self, event: Event, actor: str | None, response: ApproverResponse | None) -> ApprovalState | None:
        """Returns the next state, or None if `event` does not apply. SUBMIT, COVER and CANCEL take a `response`."""
        status = TRANSITIONS.get((self.status, event))
        if status is None or (event in OWNER_EVENTS and actor != self.actor):
            return None
        if status is Status.LEASED and self.outcome != "approved":
            status = Status.CONSUMED
        if status in (Status.ACCEPTED, Status.LEASED, Status.CONSUMED):
            response = self.response
        return ApprovalState(status, response, actor, self.lapsed_actors)

    def to_record(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"status": self.status.value, "actor": self.actor}
        if self.lapsed_actors:
            fields["lapsed_actors"] = list(self.lapsed_actors)
        if response := self.response:
            fields["approved"] = response.is_approved
            fields["approver"] = response.approver
            fields["verified"] = response.is_verified
            fields["reason"] = response.reason
            fields["receipt"] = response.idempotency_digest
        return fields

    @classmethod
    def from_record(cls, fields: dict[str, Any], version: int) -> Self:
        if version == 1:  # It stored an unconsumed response as a separate record, so this one is not consumable.
            outcome = fields["status"]
            status = {"timed_out": Status.EXPIRED, "withdrawn": Status.CANCELLED}.get(outcome, Status.CONSUMED)
            approved = outcome == "approved" if status is Status.CONSUMED else None
            fields = fields | {"status": status, "approved": approved, "actor": None}
        response = None
        if fields.get("approved") is not None:
            response = ApproverResponse(
                fields["approved"],
                fields["approver"],
                fields["reason"],
                fields["receipt"],
                fields.get("verified", False),
            )
        return cls(Status(fields["status"]), response, fields["actor"], tuple(fields.get("lapsed_actors", ())))
