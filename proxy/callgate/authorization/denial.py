"""Describes a denial to the client and to the model."""

from callgate.authorization.models import AuthorizationResult, CallResult
from callgate.errors import ProxyError
from callgate.policy import select_strictest_on_deny
from callgate.text import escape_unprintable

NOT_RUN = "This call was not run, because another call of the same turn was withheld. Make it again if it still helps."


class Denial:
    def __init__(self, result: AuthorizationResult) -> None:
        self._calls = result.calls
        self._blocking_calls = result.blocking_calls

    @property
    def is_pending(self) -> bool:
        """Whether the calls can still be released, when the client repeats its request."""
        return any(each.pending_approval_id for each in self._blocking_calls)

    @property
    def on_deny(self) -> str:
        if self.is_pending:  # Never `retry`: the client must repeat the call, so the model must not go on without it.
            return select_strictest_on_deny(each.decision.on_pending for each in self._blocking_calls)
        return select_strictest_on_deny(each.decision.on_deny for each in self._blocking_calls)

    def to_error(self, **details: int | str) -> ProxyError:
        first = self._blocking_calls[0]
        if first.pending_approval_id:
            details["question"] = first.pending_approval_id
        needs_approval = _has_no_approver(first) or first.pending_approval_id
        code = "tool_call_needs_approval" if needs_approval else "tool_call_denied"
        rules = list(first.decision.rules)
        return ProxyError(code, _describe_call(first), status=None, tool=first.call.name, rules=rules, **details)

    def to_notice(self) -> str:
        return "\n".join(dict.fromkeys(f"Callgate: {_describe_call(each)}" for each in self._blocking_calls))

    def to_tool_results(self) -> list[str]:
        """Returns the text that the model receives as each call's result."""
        blocking_calls = set(self._blocking_calls)
        return [f"Callgate: {_describe_call(each) if each in blocking_calls else NOT_RUN}" for each in self._calls]


def _has_no_approver(result: CallResult) -> bool:
    return result.decision.verdict == "ask" and not result.approval


def _describe_call(result: CallResult) -> str:
    if _has_no_approver(result):
        outcome = "needs approval, which nobody can give"
    elif result.pending_approval_id:
        outcome = "is waiting for approval"
    else:
        outcome = "was denied"
    rules = ", ".join(result.decision.rules)
    return f"The call to {escape_unprintable(result.call.name, 80)} {outcome} (rule {rules}): {result.reason}"
