"""Finds the conditions that withheld a call: the token to cite in the reason, and the scope that a grant could cover.

Each function takes the `expected` result, which would have released the call, and returns the failed conditions that an
approver must waive. If any one of several sets suffices, it returns the preferred set.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from callgate.policy.checks.base import Check, Value
from callgate.policy.checks.parts import PartwiseCheck, ScopeFields, ValuePart
from callgate.policy.checks.registry import CHECKS
from callgate.policy.checks.urls import parse_host
from callgate.policy.evaluation.check_sets import CheckSet, NamedCheck
from callgate.policy.evaluation.conditions import ArgumentCondition, Condition, ExpressionCondition
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.rules import Rule
from callgate.policy.evaluation.truth import NO, YES, Truth, combine_all, combine_any
from callgate.policy.matching.arguments import SelectionFailure, select_values

MAX_PARTS = 500  # A value with this many failing commands or paths cannot be granted.
_RECIPIENT_ARGUMENT = re.compile(
    r"(?:^|[._])(?:to|b?cc)$|recipient|e?mail|address|payee|iban|account|participant|channel", re.I
)


@dataclass(frozen=True, slots=True)
class FailedCondition:
    word: str = ""
    terms: ScopeFields | None = None
    """The grant scope. None if no grant is possible; empty if the grant covers the whole tool."""


def find_failed_conditions(rule: Rule, evaluation: Evaluation) -> list[FailedCondition]:
    """Returns the failed conditions that keep `rule` from allowing the call."""
    # A provider's search query is in no argument, so no narrower grant scope exists.
    if not rule.conditions or evaluation.call.name == "hosted:web_search":
        return [FailedCondition(terms={})]
    failures = _iter_clause_failures(rule, evaluation)
    return _flatten_failures(failures) if rule.verdict == "allow" else select_preferred_failures(failures)


def find_failing_token(rule: Rule, evaluation: Evaluation) -> str:
    """Returns a command, path or name that fails `rule`, or "" if none can be identified."""
    try:
        for failures in _iter_clause_failures(rule, evaluation):
            if named := [each for each in failures if each.word]:
                # Prefer a failure that cannot be granted: a grant may already cover the others.
                return min(named, key=lambda each: each.terms is not None).word
    except Exception:  # noqa: BLE001  (the check is already indeterminate, so the verdict is unaffected)
        return ""
    return ""


def _iter_clause_failures(rule: Rule, evaluation: Evaluation) -> Iterator[list[FailedCondition]]:
    for clause, condition in rule.conditions.items():
        expected = Truth.from_bool((rule.verdict == "allow") != (clause == "unless"))
        yield _find_condition_failures(condition, expected, evaluation.with_settings(rule.settings))


def find_unconditional_failures(evaluation: Evaluation) -> list[FailedCondition]:
    """Returns the failed conditions for an unconditional `ask`, scoped to the call's command or URL."""
    arguments = {name.casefold(): value for name, value in evaluation.call.arguments.items()}
    if arguments.keys() & {"code", "script"} or len(arguments) < len(evaluation.call.arguments):
        return [FailedCondition()]
    failures: list[FailedCondition] = []
    for name in sorted(arguments.keys() & {"command", "cmd", "commands", "url"}):
        check = (
            NamedCheck("host", lambda *_: NO, "")
            if name == "url"
            else NamedCheck("runs", _build_empty_runs_check(), "")
        )
        for value in select_values(arguments, [name]):
            failures += (
                [FailedCondition()]
                if isinstance(value, SelectionFailure)
                else _find_check_failures(check, name, value, YES, evaluation)
            )
    return failures or [FailedCondition(terms={})]


def _build_empty_runs_check() -> Check:
    return CHECKS["runs"].build([])


def select_preferred_failures(options: Iterable[list[FailedCondition]]) -> list[FailedCondition]:
    """Returns the preferred option: one that can be granted, or else one that names a token."""
    return min(
        options,
        key=lambda failures: (any(each.terms is None for each in failures), not any(each.word for each in failures)),
    )


def _flatten_failures(failures: Iterable[list[FailedCondition]]) -> list[FailedCondition]:
    return [failure for each in failures for failure in each]


def _find_condition_failures(condition: Condition, expected: Truth, evaluation: Evaluation) -> list[FailedCondition]:
    failures = [_find_key_failures(part, expected, evaluation) for part in condition.parts]
    return _flatten_failures(failures) if expected is YES else select_preferred_failures(failures)


def _find_key_failures(
    key: ArgumentCondition | ExpressionCondition, expected: Truth, evaluation: Evaluation
) -> list[FailedCondition]:
    if key.evaluate_call(evaluation).result is expected:
        return []
    if isinstance(key, ExpressionCondition):
        return [FailedCondition()]
    failures = (
        [FailedCondition()]
        if isinstance(value, SelectionFailure)
        else _find_check_set_failures(key.checks, name, value, expected, evaluation)
        for name, value in key.iter_values(evaluation)
    )
    return _flatten_failures(failures) or [FailedCondition()]


def _find_check_set_failures(
    checks: CheckSet, name: str, value: Value, expected: Truth, evaluation: Evaluation
) -> list[FailedCondition]:
    if checks(value, evaluation) is expected:
        return []
    failures = [_find_check_failures(check, name, value, expected, evaluation) for check in checks.checks]
    # Checks that only narrow the others, such as a `not` with exceptions, are not reported.
    pairs = zip(checks.checks, failures, strict=True)
    causes = [each for check, each in pairs if check.name not in ("not", "surely")] or failures
    return (_flatten_failures(failures) if expected is YES else select_preferred_failures(causes)) or [
        FailedCondition()
    ]


def _find_check_failures(
    named: NamedCheck, name: str, value: Value, expected: Truth, evaluation: Evaluation
) -> list[FailedCondition]:
    result = named.check(value, evaluation)
    if result is expected:
        return []
    if named.name in ("not", "surely", "any_of"):
        inner = ~expected if named.name == "not" else expected
        failures = [_find_check_set_failures(checks, name, value, inner, evaluation) for checks in named.nested]
        return select_preferred_failures(failures) if expected is YES else _flatten_failures(failures)
    if not isinstance(value.item, str):
        return [FailedCondition()]
    if not isinstance(named.check, PartwiseCheck):
        return [FailedCondition(terms=_build_scope_fields(named.name, name, value.item))]
    # No single part can change the result.
    if named.check.combine is (combine_any if expected is YES else combine_all):
        return [FailedCondition()]
    failing_parts = (part for part in named.check.parts(value, evaluation) if part.result is not expected)
    parts = list(islice(failing_parts, MAX_PARTS))
    if len(parts) == MAX_PARTS:
        return [FailedCondition(parts[0].word)]
    return _flatten_failures(_find_part_failures(part, named.nested, name, expected, evaluation) for part in parts) or [
        FailedCondition()
    ]


def _find_part_failures(
    part: ValuePart, nested: Sequence[CheckSet], name: str, expected: Truth, evaluation: Evaluation
) -> list[FailedCondition]:
    part_scopes = part.terms()
    if part.value is None:
        return (
            [FailedCondition(part.word, terms) for terms in part_scopes]
            if part_scopes
            else [FailedCondition(part.word)]
        )
    inner = _find_check_set_failures(nested[0], name, part.value, expected, evaluation) or [FailedCondition()]
    return [
        FailedCondition(part.word, each.terms and {**each.terms, **(part_scopes[0] if part_scopes else {})})
        for each in inner
    ]


def _build_scope_fields(check: str, argument: str, text: str) -> ScopeFields | None:
    if check in ("host", "public_host") or (check == "comes_from" and "://" in text):
        host = parse_host(text)
        return {"host": host} if host else None
    is_recipient = check == "email_domain" or (check == "comes_from" and _RECIPIENT_ARGUMENT.search(argument))
    return {"recipient": text} if is_recipient and re.fullmatch(r"[\w@.+#' -]{1,200}", text, re.ASCII) else None
