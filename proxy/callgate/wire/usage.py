"""Token counts, for the audit log and for responses with several attempts."""

from dataclasses import dataclass
from typing import Any

from jiter import LosslessFloat

from callgate.strict_json import Json
from callgate.wire.fields import coerce_object

TICKS_PER_USD = 10**10


@dataclass(frozen=True, slots=True)
class Usage:
    """Unknown counts are None, never zero. `input_tokens` includes cache reads and cache writes."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    total_cost_usd: float | None = None
    cache_write_tokens: int | None = None

    def __add__(self, other: Usage) -> Usage:
        return Usage(*(sum_usage(getattr(self, field), getattr(other, field)) for field in self.__slots__))


def sum_tokens(*values: object) -> int | None:
    """Returns the sum of the `values` that are valid token counts, or None if there are none."""
    counts = [value for value in values if type(value) is int and 0 <= value < 2**53]
    return sum(counts) if counts else None


def parse_number(value: object) -> float | None:
    return float(value) if isinstance(value, float | LosslessFloat) else sum_tokens(value)


def parse_openai_usage(usage: Json, input_key: str, output_key: str) -> Usage:
    """Parses Chat Completions or Responses usage, which differ only in `input_key` and `output_key`."""
    input_tokens = sum_tokens(usage.get(input_key))
    output_tokens = sum_tokens(usage.get(output_key))
    total = sum_tokens(usage.get("total_tokens"))
    if total and input_tokens is not None and total > input_tokens + (output_tokens or 0):
        # Some servers bill reasoning as output but include it only in `total_tokens`.
        output_tokens = total - input_tokens
    details = coerce_object(usage.get(f"{input_key}_details"))
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=sum_tokens(details.get("cached_tokens")),
        cache_write_tokens=sum_tokens(details.get("cache_write_tokens", usage.get("cache_creation_input_tokens"))),
        total_cost_usd=get_reported_cost(usage),
    )


def get_reported_cost(usage: Json) -> float | None:
    """Returns the cost in USD that the provider reports."""
    if (ticks := parse_number(usage.get("cost_in_usd_ticks"))) is not None:
        return ticks / TICKS_PER_USD
    cost = usage.get("cost")
    return parse_number(cost.get("total_cost") if isinstance(cost, dict) else cost)


def sum_usage(earlier: Any, later: Any) -> Any:
    """Sums two usage objects of any dialect, field by field."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return {key: sum_usage(earlier.get(key), later.get(key)) for key in earlier | later}
    first, second = parse_number(earlier), parse_number(later)
    if first is not None and second is not None:
        return first + second
    return earlier if later is None else later
