"""The latency, token usage and cost of a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from callgate.config.audit import Price

MAX_SAFE_INTEGER = 2**53  # The largest integer that every JSON parser represents exactly.


@dataclass(frozen=True, slots=True)
class Stats:
    duration_ms: float
    ttft_ms: float | None = None
    mean_itl_ms: float | None = None
    input_tokens: int | None = None
    """Includes cache reads and cache writes."""
    output_tokens: int | None = None
    cached_tokens: int | None = None
    total_cost_usd: float | None = None
    """The provider-reported cost. If None, it is computed from the configured `prices`."""
    cache_write_tokens: int | None = None


def build_stats_fields(stats: Stats, model: str | None, prices: Mapping[str, Price]) -> dict[str, float]:
    """Returns a record's `stats` field, omitting values that are None or out of range."""
    reported = {
        "duration_ms": stats.duration_ms,
        "ttft_ms": stats.ttft_ms,
        "mean_itl_ms": stats.mean_itl_ms,
        "input_tokens": stats.input_tokens,
        "output_tokens": stats.output_tokens,
        "cached_tokens": stats.cached_tokens,
        "total_cost_usd": stats.total_cost_usd,
        "cache_write_tokens": stats.cache_write_tokens,
    }
    fields = {
        name: round(value, 3) if name.endswith("_ms") else value
        for name, value in reported.items()
        if value is not None and 0 <= value <= MAX_SAFE_INTEGER
    }
    price = _find_price(model, prices) if model and "total_cost_usd" not in fields else None
    if price and (cost_usd := _compute_cost(price, fields)) is not None:
        fields["total_cost_usd"] = cost_usd
    return fields


def _find_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    if model in prices:
        return prices[model]
    matching = [pattern for pattern in prices if fnmatchcase(model, pattern)]
    return prices[max(matching, key=len)] if matching else None


def _compute_cost(price: Price, fields: Mapping[str, float]) -> float | None:
    """Returns the cost in US dollars, or None if a priced token count is unknown."""
    if "input_tokens" not in fields or (price.output and "output_tokens" not in fields):
        return None
    sent = fields["input_tokens"]
    read = min(fields.get("cached_tokens", 0), sent)
    written = min(fields.get("cache_write_tokens", 0), sent - read)
    micro_usd = (
        (sent - read - written) * price.input
        + read * (price.input if price.cached_input is None else price.cached_input)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + fields.get("output_tokens", 0) * price.output
    )
    return round(micro_usd / 1e6, 12)
