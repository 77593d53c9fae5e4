"""The `matches` and `contains` checks, which use RE2 for linear-time matching."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from callgate.policy.checks.base import Check, build_string_check, grade_match
from callgate.policy.evaluation.truth import Truth


@functools.lru_cache(maxsize=4096)  # The policies of many agents share the patterns of their presets.
def _compile_pattern(pattern: str, *, loose: bool) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.case_sensitive = not loose
    options.dot_nl = loose
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(f"not a valid RE2 pattern: {cause}") from None


def _compile_patterns(patterns: Sequence[str], *, loose: bool) -> list[Any]:
    """Compiles `patterns` into one regex where possible, since each search releases the GIL."""
    regexes = [_compile_pattern(pattern, loose=loose) for pattern in patterns]
    # An unterminated `\Q` would quote later patterns.
    if len(patterns) > 1 and not any(r"\Q" in pattern for pattern in patterns):
        with contextlib.suppress(ValueError):  # The combined pattern can exceed RE2's size limit.
            return [_compile_pattern("|".join(f"(?:{pattern})" for pattern in patterns), loose=loose)]
    return regexes


def _build_regex_check(patterns: Sequence[str], method: str) -> Check:
    exact = [getattr(regex, method) for regex in _compile_patterns(patterns, loose=False)]
    loose = [getattr(regex, method) for regex in _compile_patterns(patterns, loose=True)]

    def check_string(text: str) -> Truth:
        raw = text.encode()
        return grade_match(any(match(raw) for match in exact), lambda: any(match(raw) for match in loose))

    return build_string_check(check_string)


def build_matches_check(patterns: Sequence[str]) -> Check:
    return _build_regex_check(patterns, "fullmatch")


def build_contains_check(patterns: Sequence[str]) -> Check:
    return _build_regex_check(patterns, "search")
