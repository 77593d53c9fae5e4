"""Selects callers before any call exists, as the config's `agents` does."""

from typing import NoReturn

from callgate.calls import Identity, ToolCall
from callgate.policy.evaluation.clauses import is_selected_identity
from callgate.policy.evaluation.context import Context, Evaluation
from callgate.policy.expressions import Expression, IndeterminateError, Namespace
from callgate.policy.schema.selectors import Who

ONLY_CALLER_MESSAGE = "an agent's `if` can read only `caller`"


class CallerSelector:
    def __init__(self, who: Who | None, condition: str | None) -> None:
        """Raises ValueError unless `condition` is None, or a boolean expression that reads only `caller`."""
        self._who = who
        self._condition = Expression(condition, Namespace(_reject_variable), ("bool",)) if condition else None
        if self._condition and not self._condition.reads_only_caller:
            raise ValueError(ONLY_CALLER_MESSAGE)

    def matches_caller(self, caller: Identity) -> bool:
        """Returns whether `caller` matches both `who` and `condition` with a determinate result."""
        if self._who and not is_selected_identity(caller, self._who):
            return False
        try:
            return not self._condition or self._condition.get_value(Evaluation(ToolCall("", {}), Context(caller)))
        except IndeterminateError:
            return False


def _reject_variable(name: str) -> NoReturn:
    raise ValueError(f"{ONLY_CALLER_MESSAGE}, not `vars.{name}`")
