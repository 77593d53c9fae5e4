"""The rule clauses that depend on the caller or the history: `who` and `after`."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from callgate.calls import Identity
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.decision import ClauseResult
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth, combine_all, combine_any
from callgate.policy.matching.tool_names import NameIndex
from callgate.policy.schema.selectors import Who

WHO_MESSAGES = {
    YES: "the rule is for this caller",
    NO: "the rule is not for this caller",
    INDETERMINATE: "the caller's name or role matches only loosely",
}
AFTER_MESSAGES = {
    YES: "it follows {}",
    NO: "it does not follow {}",
    INDETERMINATE: "it may follow {}",
}


def build_who_clause(selector: Who) -> Callable[[Evaluation], ClauseResult]:
    def evaluate_clause(evaluation: Evaluation) -> ClauseResult:
        identity = evaluation.read_identity()
        if identity is None:
            return ClauseResult("who", INDETERMINATE, "the caller has no identity")
        result = _match_identity(identity, selector)
        return ClauseResult("who", result, WHO_MESSAGES[result])

    return evaluate_clause


def is_selected_identity(identity: Identity, selector: Who) -> bool:
    """Returns whether `identity` matches `selector` with a determinate result."""
    return _match_identity(identity, selector) is YES


def _match_identity(identity: Identity, selector: Who) -> Truth:
    """Matches `identity` against `selector`. A name or role that differs only in letter case is indeterminate."""
    return combine_all(
        (
            YES if selector.user is None else _match_names([identity.user], selector.user),
            YES if selector.role is None else _match_names(identity.roles, selector.role),
            YES if selector.not_ is None else ~_match_identity(identity, selector.not_),
        )
    )


def _match_names(names: Sequence[str], globs: Sequence[str]) -> Truth:
    if any(fnmatchcase(name, glob) or name == glob for name in names for glob in globs):
        return YES
    matches_loosely = any(fnmatchcase(name.casefold(), glob.casefold()) for name in names for glob in globs)
    return INDETERMINATE if matches_loosely else NO


def build_after_clause(listed: Sequence[str]) -> Callable[[Evaluation], ClauseResult]:
    tools = [name for name in listed if name != "untrusted"]
    untrusted = len(tools) < len(listed)
    index = NameIndex([tools])
    description = " or ".join(["an untrusted result"] * untrusted + [f"`{name}`" for name in tools]) or "a listed tool"

    def evaluate_clause(evaluation: Evaluation) -> ClauseResult:
        try:
            history = evaluation.read_history()
            result = combine_any(
                (history.has_untrusted_result() if untrusted else NO, history.has_call_to(index) if tools else NO)
            )
        except Exception:  # noqa: BLE001  (fail closed: an unreadable history is indeterminate)
            result = INDETERMINATE
        return ClauseResult("after", result, AFTER_MESSAGES[result].format(description))

    return evaluate_clause
