"""Human-in-the-loop approval of tool calls.

The authorizer waits through an `ApprovalBatch`. Approvers respond through the `ApprovalService` of any replica. Both
use the repository, where an approval request changes only by an atomic transition of the state machine.
"""

from callgate.approvals.approvers import Approver
from callgate.approvals.batch import ApprovalBatch
from callgate.approvals.errors import ApprovalError, NotPendingError
from callgate.approvals.models import ApprovalRequest, ApprovalResult
from callgate.approvals.service import ApprovalService

__all__ = [
    "ApprovalBatch",
    "ApprovalError",
    "ApprovalRequest",
    "ApprovalResult",
    "ApprovalService",
    "Approver",
    "NotPendingError",
]
