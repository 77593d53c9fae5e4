"""Computes a call's quota under a rule's `limit` or `over_limit`. The counters are outside this package."""

import json
from decimal import Decimal
from typing import Any

from callgate.policy.evaluation.conditions import build_expression
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.decision import ClauseResult, Quota
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES
from callgate.policy.expressions import Expression, IndeterminateError, Namespace
from callgate.policy.schema.policy_file import LimitEntry

AMOUNT_TYPES = ("int", "uint", "double")
KEY_TYPES = ("string", "bool", "list", *AMOUNT_TYPES)


class RateLimit:
    def __init__(self, rule: str, key: str, entry: LimitEntry, namespace: Namespace, *, is_watched: bool) -> None:
        self._rule = rule
        self._key = key
        self._exceeded_result = YES if key == "over_limit" else NO
        self._is_watched = is_watched
        self.at_most = Decimal(str(entry.at_most))
        self.seconds = entry.per
        self._sum = build_expression(entry.sum, namespace, (key, "sum"), AMOUNT_TYPES) if entry.sum else None
        self._by = build_expression(entry.by, namespace, (key, "by"), KEY_TYPES) if entry.by else None
        self.expressions = [expression for expression in (self._sum, self._by) if expression]

    def compute_quota(self, evaluation: Evaluation) -> tuple[Quota, ClauseResult | None]:
        """Returns the call's quota and, if it exceeds the rate limit, a clause result with the cause."""
        amount: Decimal | None = None
        key: str | None = None
        failure: ClauseResult | None = None
        try:
            key = self._compute_key(evaluation)
            amount = self._compute_amount(evaluation)
        except IndeterminateError as error:
            failure = ClauseResult(self._key, INDETERMINATE, f"the rule's `{self._key}` cannot be counted: {error}")
        else:
            if amount > self.at_most:
                failure = ClauseResult(
                    self._key, self._exceeded_result, f"the amount alone is more than the rule's `{self._key}`"
                )
            elif self._rule in evaluation.context.exhausted:
                failure = ClauseResult(self._key, self._exceeded_result, self._format_exhausted_reason())
        summed = self._sum.text if self._sum else None
        return Quota(self._rule, self.at_most, self.seconds, amount, key, summed, self._is_watched), failure

    def _format_exhausted_reason(self) -> str:
        if self._sum:
            return f"the total of `{self._sum.text}` would pass the rule's `{self._key}`"
        if self._by:
            return f"the rule's `{self._key}` is used up for this `{self._by.text}`"
        return f"the caller has used up the rule's `{self._key}`"

    def _compute_amount(self, evaluation: Evaluation) -> Decimal:
        if self._sum is None:
            return Decimal(1)
        value = _evaluate_expression(self._sum, evaluation)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise IndeterminateError(f"`{self._sum.text}` is not a number")
        if value < 0:
            raise IndeterminateError(f"`{self._sum.text}` is negative")
        return Decimal(str(value))  # Conversion through `str` keeps 0.1 exact.

    def _compute_key(self, evaluation: Evaluation) -> str | None:
        if self._by is None:
            return None
        value = _evaluate_expression(self._by, evaluation)
        parts = value if isinstance(value, list) else [value]
        if not all(isinstance(part, str | int | float) for part in parts):
            raise IndeterminateError(f"`{self._by.text}` is not text, a number or a list of those")
        texts = [str(part).removesuffix(".0") if isinstance(part, float) else str(part) for part in parts]
        if self._by.reads_arguments:  # Normalized, so that `ACME ` and `acme` share one counter.
            texts = [text.strip().casefold() for text in texts]
        return texts[0] if len(texts) == 1 else json.dumps(texts)


def _evaluate_expression(expression: Expression, evaluation: Evaluation) -> Any:
    try:
        return expression.evaluate_call(evaluation)
    except IndeterminateError as error:
        raise IndeterminateError(f"`{expression.text}` is unsure, because {error}") from None
