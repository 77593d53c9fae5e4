"""The immutable values of approvals."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from callgate.calls import Identity, ToolCall

ID_ALPHABET = "abcdefghjkmnpqrstuvwxyz"
DEFAULT_REASONS = {
    "approved": "A person approved the call.",
    "denied": "A person denied the call.",
    "timed_out": "Nobody approved the call in time.",
    "withdrawn": "The approval request was cancelled before an approver responded.",
}
SUMMARY_FIELDS = (
    *("id", "tool_name", "tool_id", "arguments_sha256", "rules", "reason", "policy", "user", "session_id"),
    *("request_id", "asked_at", "expires_at", "kept", "approvers", "remember", "agent", "actor"),
)

type GrantDuration = Literal["session", "always"]
type Outcome = Literal["approved", "denied", "timed_out", "withdrawn"]


def generate_id() -> str:
    return "".join(secrets.choice(ID_ALPHABET) for _ in range(16))


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A call that needs approval. Its lifecycle is the `ApprovalState` with the same `id`."""

    id: str
    tool_name: str
    tool_id: str | None
    arguments: dict[str, Any]
    arguments_text: str
    arguments_sha256: str
    rules: list[str]
    reason: str
    policy_hash: str
    user: str | None
    session_id: str | None
    client_request_id: str
    created_at_ms: int
    expires_at_ms: int | None
    is_durable: bool
    """Whether it outlives the client's connection. Otherwise it is request-scoped."""
    approvers: list[dict[str, Any]]
    """The `who` values that an approver must all match. If it is empty, the admin token may respond."""
    fingerprint: str
    """Equal for identical calls from the same caller."""
    proposed_scopes: list[dict[str, Any]] = field(default_factory=list)
    """The scopes of the grants that an approval can create."""
    scope_description: str | None = None
    grant_durations: list[GrantDuration] = field(default_factory=list)
    caller_roles: list[str] = field(default_factory=list)
    caller_claims: dict[str, Any] = field(default_factory=dict)
    """With `caller_roles`, the input of an `if` in `approvers`."""
    user_message: str | None = None
    """The conversation's last user message, masked and truncated."""
    reason_template: str | None = None
    """`reason` without its interpolated values, if it has any."""
    agent: str | None = None
    actor: str | None = None

    @property
    def notification_reason(self) -> str:
        """The reason for Slack and the webhook. Interpolated values are omitted, since they cannot be masked."""
        return self.reason_template or self.reason

    @property
    def caller(self) -> Identity | None:
        if self.user is None:
            return None
        return Identity(self.user, tuple(self.caller_roles), self.caller_claims, self.actor, self.agent)

    @property
    def remaining_seconds(self) -> float | None:
        return None if self.expires_at_ms is None else max(0, self.expires_at_ms / 1000 - time.time())

    @property
    def is_overdue(self) -> bool:
        """Whether it is durable and past its deadline. Its state may not be EXPIRED yet."""
        return self.is_durable and self.remaining_seconds == 0

    def to_record(self) -> dict[str, Any]:
        return {name: getattr(self, attribute) for name, attribute in _ATTRIBUTES_BY_FIELD.items()}

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> Self:
        return cls(**{attribute: fields[name] for name, attribute in _ATTRIBUTES_BY_FIELD.items() if name in fields})

    def to_summary(self) -> dict[str, Any]:
        """Returns the fields that the admin API and the webhook share. Only `reason` can contain an argument."""
        record = self.to_record()
        return {name: record[name] for name in SUMMARY_FIELDS}


# The keys are external names, in stored records and in the admin API.
_ATTRIBUTES_BY_FIELD = {
    "id": "id",
    "tool_name": "tool_name",
    "tool_id": "tool_id",
    "arguments": "arguments",
    "arguments_text": "arguments_text",
    "arguments_sha256": "arguments_sha256",
    "rules": "rules",
    "reason": "reason",
    "policy": "policy_hash",
    "user": "user",
    "session_id": "session_id",
    "request_id": "client_request_id",
    "asked_at": "created_at_ms",
    "expires_at": "expires_at_ms",
    "kept": "is_durable",
    "approvers": "approvers",
    "fingerprint": "fingerprint",
    "scopes": "proposed_scopes",
    "offer": "scope_description",
    "remember": "grant_durations",
    "roles": "caller_roles",
    "claims": "caller_claims",
    "user_message": "user_message",
    "reason_template": "reason_template",
    "agent": "agent",
    "actor": "actor",
}


@dataclass(frozen=True, slots=True)
class RequestOrigin:
    """The caller and tool of an approval request. It has no arguments, and is stored beyond the request's end."""

    tool_name: str
    user: str | None
    session_id: str | None
    expires_at_ms: int | None
    is_durable: bool
    agent: str | None

    @property
    def has_expired(self) -> bool:
        return self.expires_at_ms is not None and self.expires_at_ms <= time.time() * 1000

    def to_record(self) -> dict[str, Any]:
        return self.to_summary() | {"kept": self.is_durable}

    def to_summary(self) -> dict[str, Any]:
        """Returns the fields that the status route and the webhook share."""
        return {
            "tool_name": self.tool_name,
            "agent": self.agent,
            "user": self.user,
            "session_id": self.session_id,
            "expires_at": self.expires_at_ms,
        }

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> Self:
        """Accepts the record of an `ApprovalRequest` too."""
        return cls(
            fields["tool_name"],
            fields["user"],
            fields["session_id"],
            fields["expires_at"],
            fields["kept"],
            fields.get("agent"),
        )


@dataclass(frozen=True, slots=True)
class ApproverResponse:
    is_approved: bool
    approver: str | None
    reason: str = ""
    idempotency_digest: str | None = None
    """Equal for the retries of one response."""
    is_verified: bool = False
    """Whether `approver` came from a key or JWT."""


@dataclass(frozen=True, slots=True)
class ApprovalResult:
    """The result for one call that needed approval. `status` is the audit record's `approval` field."""

    status: Outcome | Literal["remembered", "pending", "not_asked"]
    reason: str
    approver: str | None = None
    approval_id: str | None = None
    grant_ids: tuple[str, ...] = ()
    is_verified: bool = False
    approved_call: ToolCall | None = field(default=None, compare=False)
    """The call to release instead, if the approver saw other arguments."""

    @property
    def is_approved(self) -> bool:
        return self.status in ("approved", "remembered")

    @property
    def is_blocking(self) -> bool:
        """Whether it causes a denial. A cancelled request is only the consequence of another call's denial."""
        return not self.is_approved and self.status != "withdrawn"

    @classmethod
    def from_outcome(cls, outcome: Outcome, approval_id: str, response: ApproverResponse | None = None) -> Self:
        reason = (response and response.reason) or DEFAULT_REASONS[outcome]
        return cls(
            outcome,
            reason,
            response.approver if response else None,
            approval_id,
            is_verified=bool(response and response.is_verified),
        )

    @classmethod
    def from_pending(cls, approval_id: str) -> Self:
        reason = f"Approval request {approval_id} is pending. Make the same call again once it is resolved."
        return cls("pending", reason, approval_id=approval_id)
