"""The `if`, `unless`, `only_if` and `require` conditions: argument checks, expressions and their conjunction."""

import functools
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from callgate.policy.checks.base import Value
from callgate.policy.evaluation.check_sets import CheckSet, NamedCheck
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.decision import ClauseResult
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth
from callgate.policy.expressions import Expression, IndeterminateError, Namespace
from callgate.policy.matching.arguments import (
    ALL_ARGUMENTS,
    SelectionFailure,
    get_key_spellings,
    parse_key,
    select_values,
)
from callgate.policy.schema.checks import Checks
from callgate.policy.schema.errors import RuleError
from callgate.text import escape_unprintable
from callgate.yamlfile import Location

MAX_VALUES = 100_000

SIMPLE_CHECK_MESSAGES = {
    YES: "{argument} meets the check `{check}`",
    NO: "{argument} fails the check `{check}`",
    INDETERMINATE: "the check `{check}` is unsure about {argument}",
}
COMPOSITE_CHECK_MESSAGES = {
    YES: "{argument} is {words}",
    NO: "{argument} is not {words}",
    INDETERMINATE: "it is unsure whether {argument} is {words}",
}


class ArgumentCondition:
    """One key of a condition: its argument paths and their checks."""

    reads_lookups = False

    def __init__(
        self, key: str, checks: Checks, neutral_result: Truth, workdir: str | None, location: Location
    ) -> None:
        try:
            self._names = parse_key(key)
        except ValueError as error:
            raise RuleError(location, str(error)) from None
        if checks.uses_declared_schema() and list(self._names) != [ALL_ARGUMENTS]:
            raise RuleError(
                location, '`schema: declared` is about all the arguments together; put it under the key "."'
            )
        self.checks = CheckSet(checks, workdir, location)
        self.is_slow = self.checks.is_slow
        self.neutral_result = neutral_result
        """The result that releases the call. It is used when the key selects no value."""
        self._clause = str(location[0])
        self._optional = checks.optional
        self._empty_result = ClauseResult(self._clause, neutral_result, f"`{key}` has no value", key)
        # Results contain no argument value, so the cache is small.
        self._get_clause_result = functools.cache(self._build_clause_result)

    @functools.cached_property
    def _key_spellings(self) -> set[str] | None:
        """The case-folded argument names that the condition reads, or None if it reads all."""
        if any(not segments or "*" in segments[0] for segments in self._names.values()):
            return None
        return {spelling for segments in self._names.values() for spelling in get_key_spellings(segments)}

    def may_select(self, arguments: dict[str, Any]) -> bool:
        """Returns False if `arguments` lacks every key of the condition, so that no check runs."""
        return self._key_spellings is None or not self._key_spellings.isdisjoint(map(str.casefold, arguments))

    def is_slow_for(self, argument_text: str) -> bool:
        return self.is_slow or any(pattern.search(argument_text) for pattern in self.checks.slow_patterns)

    def evaluate_call(self, evaluation: Evaluation) -> ClauseResult:
        """Evaluates all selected values; mixed results are indeterminate. Reports the first failing value."""
        first: ClauseResult | None = None
        for name, value in self.iter_values(evaluation):
            if isinstance(value, SelectionFailure):
                return ClauseResult(
                    self._clause, INDETERMINATE, f"`{name}` {value.value}", name, self.checks.names, has_value=False
                )
            result, deciding_check = self.checks.evaluate_value(value, evaluation)
            if first and result is first.result:
                continue
            clause_result = self._get_clause_result(name, result, deciding_check)
            if result is INDETERMINATE:
                return clause_result
            if first:
                failing = first if result is self.neutral_result else clause_result
                return ClauseResult(
                    self._clause, INDETERMINATE, f"one value of {failing.text}", failing.argument, failing.check
                )
            first = clause_result
        return first or self._empty_result

    def iter_values(self, evaluation: Evaluation) -> Iterator[tuple[str, Value | SelectionFailure]]:
        # Memoized because many rules select the same arguments.
        selected = evaluation.memo.setdefault("optional values" if self._optional else "values", {})
        for name in self._names:
            evaluation.inputs.arguments[name] = None
            if name not in selected:
                selected[name] = self._select_values(evaluation.call.arguments, self._names[name])
            for value in selected[name]:
                yield name, value

    def _select_values(self, arguments: dict[str, Any], steps: Sequence[str]) -> Sequence[Value | SelectionFailure]:
        values = list(islice(select_values(arguments, steps), MAX_VALUES + 1))
        if len(values) > MAX_VALUES:
            return [SelectionFailure.TOO_LARGE]
        return [value for value in values if not (self._optional and value is SelectionFailure.MISSING)]

    def _build_clause_result(self, name: str, result: Truth, deciding_check: NamedCheck | None) -> ClauseResult:
        """Builds the clause result, citing a simple check by its key and a composite check by its description."""
        checks = [deciding_check] if deciding_check else self.checks.checks
        names = ", ".join(check.name for check in checks)
        description = " and ".join(check.description for check in checks)
        sentence = (
            COMPOSITE_CHECK_MESSAGES[result] if any(check.nested for check in checks) else SIMPLE_CHECK_MESSAGES[result]
        )
        text = sentence.format(
            argument="the argument object" if name == ALL_ARGUMENTS else f"`{name}`", check=names, words=description
        )
        return ClauseResult(self._clause, result, text.replace(" is not not ", " is "), name, names)


class ExpressionCondition:
    def __init__(self, text: str, namespace: Namespace, location: Location) -> None:
        self.expression = build_expression(text, namespace, location, result_types=("bool",))
        self._clause = str(location[0])
        self.is_slow = self.expression.is_slow
        self.reads_lookups = self.expression.reads_lookups
        self._clause_results = {
            True: self._build_clause_result(YES, "is true"),
            False: self._build_clause_result(NO, "is false"),
        }

    def evaluate_call(self, evaluation: Evaluation) -> ClauseResult:
        try:
            value = self.expression.evaluate_call(evaluation)
        except IndeterminateError as error:
            return self._build_clause_result(INDETERMINATE, f"is unsure, because {error}")
        if not isinstance(value, bool):
            return self._build_clause_result(INDETERMINATE, "is neither true nor false")
        return self._clause_results[value]

    def _build_clause_result(self, result: Truth, outcome: str) -> ClauseResult:
        return ClauseResult(
            self._clause, result, f"the expression `{self.expression.text}` {outcome}", check="expression"
        )


def build_expression(
    text: str, namespace: Namespace, location: Location, result_types: tuple[str, ...] = ()
) -> Expression:
    try:
        return Expression(text, namespace, result_types)
    except ValueError as error:
        raise RuleError(location, f"invalid expression: {escape_unprintable(str(error), 300)}") from None


class Condition:
    """A conjunction of argument conditions and expressions."""

    def __init__(
        self,
        location: Location,
        entries: Sequence[str | dict[str, Checks]],
        neutral_result: Truth,
        workdir: str | None,
        namespace: Namespace,
    ) -> None:
        self.parts: list[ArgumentCondition | ExpressionCondition] = []
        for index, entry in enumerate(entries):
            if isinstance(entry, str):
                self.parts.append(ExpressionCondition(entry, namespace, (*location, index)))
            else:
                for key, checks in entry.items():
                    self.parts.append(ArgumentCondition(key, checks, neutral_result, workdir, (*location, index, key)))
        self.parts.sort(key=lambda part: (part.reads_lookups, part.is_slow))

    def __call__(self, evaluation: Evaluation) -> ClauseResult:
        if len(self.parts) == 1:
            return self.parts[0].evaluate_call(evaluation)
        clause_results = []
        for part in self.parts:
            clause_results.append(part.evaluate_call(evaluation))
            if clause_results[-1].result is NO:
                return clause_results[-1]
        # Prefer an indeterminate result, and then one for which a check ran.
        return min(clause_results, key=lambda clause_result: (clause_result.result is YES, clause_result.check is None))
