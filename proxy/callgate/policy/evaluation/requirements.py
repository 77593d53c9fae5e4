"""The entries of `require`: a condition, and a message that may interpolate expressions."""

import json
import re
from typing import Any

from callgate.policy.evaluation.conditions import Condition, build_expression
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.expressions import Expression, IndeterminateError, Namespace
from callgate.policy.schema.errors import RuleError
from callgate.text import escape_unprintable
from callgate.yamlfile import Location

MAX_VALUE_LENGTH = 200
UNKNOWN_VALUE = "(unknown)"

_INTERPOLATION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


class Requirement:
    def __init__(self, condition: Condition, message: str, namespace: Namespace, location: Location) -> None:
        """Compiles `message`, which is at `location` in its rule. Raises RuleError if it is invalid."""
        self.condition = condition
        self.message = " ".join(message.split())
        """The message as written, without any value."""
        parts = _INTERPOLATION.split(message)
        self._literals = parts[::2]
        if any("{{" in literal or "}}" in literal for literal in self._literals):
            raise RuleError(location, "invalid message: `{{` and `}}` must be paired around an expression")
        self.expressions = [build_expression(text, namespace, location) for text in parts[1::2]]

    def render_message(self, evaluation: Evaluation) -> str:
        values = [_render_expression(expression, evaluation) for expression in self.expressions]
        text = "".join(literal + value for literal, value in zip(self._literals, [*values, ""], strict=True))
        return " ".join(text.split())


def _render_expression(expression: Expression, evaluation: Evaluation) -> str:
    try:
        return escape_unprintable(_format_value(expression.evaluate_call(evaluation)), MAX_VALUE_LENGTH)
    except IndeterminateError:
        return UNKNOWN_VALUE


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # Omits `.0` and binary rounding error.
    if value is None or isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return str(value)
