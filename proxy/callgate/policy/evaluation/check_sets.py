"""Compiles the checks on one value, with their descriptions for reasons."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from callgate.policy.checks.base import Check, Value
from callgate.policy.checks.registry import CHECKS
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES, Truth, combine_any
from callgate.policy.schema.checks import Checks
from callgate.policy.schema.errors import RuleError
from callgate.text import escape_unprintable
from callgate.yamlfile import Location


@dataclass(frozen=True, slots=True)
class NamedCheck:
    name: str
    """The check's key in the policy file."""
    check: Check
    description: str
    """Describes a passing value, such as "inside a listed directory"."""
    nested: tuple[CheckSet, ...] = ()
    has_long_options: bool = False
    """True for an `any_of` whose options are too long to list in a reason."""

    def evaluate_value(self, value: Value, evaluation: Evaluation) -> tuple[Truth, NamedCheck]:
        """Returns the result and the check to cite. With long options, that is an indeterminate one before a failed
        one.
        """
        if not self.has_long_options:
            return self.check(value, evaluation), self
        failures = []
        for option in self.nested:
            result, deciding_check = option.evaluate_value(value, evaluation)
            if deciding_check is None:
                return result, self
            failures.append((result, deciding_check))
        return min(failures, key=lambda miss: miss[0] is NO)


class CheckSet:
    """A conjunction of checks on one value."""

    def __init__(self, checks: Checks, workdir: str | None, location: Location) -> None:
        self._workdir = workdir
        self.is_slow = False
        self.slow_patterns: set[re.Pattern[str]] = set()
        self.checks = [self._build_check(key, setting, (*location, key)) for key, setting in _iter_settings(checks)]
        self.names = ", ".join(check.name for check in self.checks)
        self.description = " and ".join(check.description for check in self.checks)

    def __call__(self, value: Value, evaluation: Evaluation) -> Truth:
        return self.evaluate_value(value, evaluation)[0]

    def evaluate_value(self, value: Value, evaluation: Evaluation) -> tuple[Truth, NamedCheck | None]:
        """Returns the result and, unless it is YES, the check that determined it."""
        indeterminate_check: NamedCheck | None = None
        for named in self.checks:
            try:
                result, deciding_check = named.evaluate_value(value, evaluation)
            except Exception:  # noqa: BLE001  (fail closed: any exception is indeterminate)
                result, deciding_check = INDETERMINATE, named
            if result is NO:
                return result, deciding_check
            if result is INDETERMINATE:
                indeterminate_check = indeterminate_check or deciding_check
        return (INDETERMINATE, indeterminate_check) if indeterminate_check else (YES, None)

    def _build_check(self, key: str, setting: Any, location: Location) -> NamedCheck:
        if key == "any_of":
            return _build_any_of(
                tuple(self._build_nested_set(option, (*location, index)) for index, option in enumerate(setting))
            )
        if key == "not":
            return _build_not(self._build_nested_set(setting, location))
        if key == "surely":
            return _build_surely(self._build_nested_set(setting, location))
        kind = CHECKS[key]
        if setting == []:  # A preset's `extra_*` list may be empty. It then matches no value, even a malformed one.
            return NamedCheck(key, lambda value, evaluation: NO, kind.description)
        self.is_slow |= kind.is_slow
        if kind.slow_pattern:
            self.slow_patterns.add(kind.slow_pattern)
        nested: tuple[CheckSet, ...] = ()
        if isinstance(setting, Checks):
            setting = self._build_nested_set(setting, location)
            nested = (setting,)
        try:
            check = kind.build(setting, self._workdir) if kind.takes_workdir else kind.build(setting)
        except ValueError as error:
            raise RuleError(location, f"`{key}`: {escape_unprintable(str(error), 300)}") from None
        return NamedCheck(key, check, kind.description.format(*(checks.description for checks in nested)), nested)

    def _build_nested_set(self, checks: Checks, location: Location) -> CheckSet:
        if "optional" in checks.model_fields_set:
            raise RuleError(
                (*location, "optional"), "`optional` has no effect here; put it directly under the argument"
            )
        nested = CheckSet(checks, self._workdir, location)
        self.is_slow |= nested.is_slow
        self.slow_patterns |= nested.slow_patterns
        return nested


def _iter_settings(checks: Checks) -> Iterator[tuple[str, Any]]:
    """Yields the configured checks in field order, which puts the expensive history checks last."""
    for name in Checks.model_fields:
        if name in checks.model_fields_set and name != "optional":
            yield name.rstrip("_"), getattr(checks, name)


def _build_any_of(options: tuple[CheckSet, ...]) -> NamedCheck:
    def check_any_option(value: Value, evaluation: Evaluation) -> Truth:
        return combine_any(option(value, evaluation) for option in options)

    if any(len(option.checks) != 1 or option.checks[0].nested for option in options):
        return NamedCheck("any_of", check_any_option, "in one of the listed forms", options, has_long_options=True)
    return NamedCheck(
        "any_of", check_any_option, " or ".join(dict.fromkeys(option.description for option in options)), options
    )


def _build_surely(inner: CheckSet) -> NamedCheck:
    def check_definite_match(value: Value, evaluation: Evaluation) -> Truth:
        return Truth.from_bool(inner(value, evaluation) is YES)

    return NamedCheck("surely", check_definite_match, f"surely {inner.description}", (inner,))


def _build_not(inner: CheckSet) -> NamedCheck:
    # A nested `not` lists exceptions, which are omitted to keep the description readable.
    main = [check.description for check in inner.checks if check.name != "not"]
    if not main:
        words = inner.checks[0].nested[0].description
    else:
        words = "not " + ("both " if len(main) > 1 else "") + " and ".join(main)
    return NamedCheck("not", lambda value, evaluation: ~inner(value, evaluation), words, (inner,))
