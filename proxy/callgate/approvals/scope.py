"""The state that the approval batches of one client request share."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from callgate.approvals.models import ApprovalResult
from callgate.approvals.stored_response import ResponseRecorder


@dataclass(slots=True)
class ResponseScope:
    read_conversation: Callable[[], Sequence[object]]
    """Returns values that identify the conversation. Those of a later request begin with them."""
    replaceable_indexes: Container[int] = ()
    """The calls that can be released with other arguments, which the `AuthorizationResult` then holds."""
    recorder: ResponseRecorder | None = None
    denials: dict[str, ApprovalResult] = field(default_factory=dict)
    """The denials of earlier attempts, by fingerprint."""
