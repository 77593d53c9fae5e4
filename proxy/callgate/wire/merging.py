"""Functions that the response mergers share, for usage and for the choices of a non-streamed response."""

import re
from collections.abc import Callable

from callgate.strict_json import Json
from callgate.wire.fields import coerce_object
from callgate.wire.usage import sum_tokens, sum_usage

PARAGRAPH_BREAK = "\n\n"
"""Separates the text of two attempts in APIs that have one text field per response."""

_INPUT_USAGE_KEY = re.compile("input|prompt|cache|context|iterations", re.IGNORECASE)
_INPUT_COUNTS = (
    *("prompt_tokens", "input_tokens", "inputTokens", "total_input_tokens", "prompt_eval_count"),
    *("promptTokenCount", "toolUsePromptTokenCount"),
)
_TOTALS = ("total_tokens", "totalTokenCount", "totalTokens")


def merge_usage(earlier: object, later: object) -> Json:
    """Returns the client's usage: output and cost summed over all attempts, and the input of the last attempt.

    Agents use the input tokens as their context size, and would compact their history if it doubled.
    """
    before = coerce_object(earlier)
    after = coerce_object(later)
    if _get_input_tokens(after) is not None:
        earlier_input = _get_input_tokens(before) or 0
        before = {key: value for key, value in before.items() if not _INPUT_USAGE_KEY.search(key)}
        for key in _TOTALS:
            if total := sum_tokens(before.get(key)):
                before[key] = max(total - earlier_input, 0)
    merged: Json = sum_usage(before, after)
    return merged


def _get_input_tokens(usage: Json) -> int | None:
    return sum_tokens(*map(usage.get, _INPUT_COUNTS))


def merge_choices(earlier: list[Json], later: list[Json], merge: Callable[[Json, Json], Json]) -> list[Json]:
    """Merges each choice in `later` into the one in `earlier` with the same index, if there is one."""
    choices = dict(enumerate(earlier))
    for entry_index, choice in enumerate(later):
        has_index = type(choice.get("index")) is int and len(earlier) > 1
        index = choice["index"] if has_index else entry_index
        choices[index] = merge(choices.get(index, {}), choice)
    return list(choices.values())
