"""The reasons why an approver's response or revocation is rejected. The messages are shown to the approver."""

from callgate.approvals.state_machine import ApprovalState, Status


class ApprovalError(Exception):
    status = 400
    """The HTTP status in the admin API."""
    code = "bad_request"


class NotPendingError(ApprovalError):
    """The approval request is resolved or, if `state` is None, unknown."""

    def __init__(self, state: ApprovalState | None) -> None:
        super().__init__(_describe_state(state))
        self.state = state
        self.status = 409 if state else 404
        self.code = "ended" if state else "not_found"


class NotUnconsumedError(ApprovalError):
    status = 404
    code = "not_found"

    def __init__(self) -> None:
        super().__init__("No unconsumed approval has this id. It may have been consumed, cancelled or expired.")


class ForbiddenError(ApprovalError):
    status = 403
    code = "forbidden"


class ArgumentsMismatchError(ApprovalError):
    status = 409
    code = "other_arguments"


class GrantNotAllowedError(ApprovalError):
    code = "not_offered"


class GrantNotFoundError(ApprovalError):
    status = 404
    code = "not_found"


class GrantFileError(ApprovalError):
    status = 500
    code = "file_not_written"


class ConfirmationTimeoutError(ApprovalError):
    status = 504
    code = "unconfirmed"


def _describe_state(state: ApprovalState | None) -> str:
    if state is None:
        return "No pending approval request has this id."
    if state.status is Status.GRANTED:
        return "A grant already covers the call."
    if state.response:
        if state.status is Status.CANCELLED:
            return f"The approval request was cancelled by {state.response.approver}."
        return f"The call was already {state.outcome} by {state.response.approver}."
    if state.outcome == "timed_out":
        return "Too late: the call timed out and was denied."
    return "Too late: the request ended and the call was withdrawn."
