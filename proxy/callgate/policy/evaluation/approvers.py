"""Evaluates `approvers` selectors. An approval request stores them as JSON, since it can outlive its policy."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from callgate.calls import ToolCall
from callgate.policy.evaluation.clauses import is_selected_identity
from callgate.policy.evaluation.context import Context, Evaluation
from callgate.policy.expressions import Expression, IndeterminateError, Namespace
from callgate.policy.schema.selectors import ApproverSelector


class BoundApproverSelector(ApproverSelector):
    vars: dict[str, Any] | None = None
    """The values of the policy variables that `if` reads."""


def bind_approvers(selector: ApproverSelector, get_variable: Callable[[str], Any]) -> ApproverSelector:
    """Returns `selector` with the variables that it reads. Raises ValueError if its `if` is invalid."""
    if selector.if_ is None or not (values := _compile_condition(selector.if_, get_variable).variables):
        return selector
    bound_values = {name.removeprefix("vars."): value for name, value in values.items()}
    return BoundApproverSelector.model_validate(
        selector.model_dump(by_alias=True, exclude_unset=True) | {"vars": bound_values}
    )


def is_selected_approver(selector_fields: Mapping[str, Any], call: ToolCall | None, context: Context) -> bool:
    """Returns whether `context.approver` matches `selector_fields`. An `if` is false if `call` is None."""
    selector, condition = _load_selector(json.dumps(selector_fields))
    if context.approver is None or not is_selected_identity(context.approver, selector):
        return False
    try:
        return condition is None or (call is not None and condition.evaluate_call(Evaluation(call, context)) is True)
    except IndeterminateError:
        return False


@functools.lru_cache(maxsize=256)
def _load_selector(text: str) -> tuple[ApproverSelector, Expression | None]:
    selector = BoundApproverSelector.model_validate_json(text)
    return selector, _compile_condition(selector.if_, (selector.vars or {}).get) if selector.if_ else None


def _compile_condition(text: str, get_variable: Callable[[str], Any]) -> Expression:
    return Expression(text, Namespace(get_variable), ("bool",), has_approver=True)
