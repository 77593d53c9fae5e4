"""Caches the latest response of each lane between turns, as the provider does."""

from collections.abc import Sequence
from dataclasses import dataclass

from callgate.strict_json import MAX_VALUES, Json, count_values
from callgate.wire.dialects.responses.websocket.request import TurnHistory, TurnRequest


@dataclass(frozen=True, slots=True)
class CachedHistory:
    original: TurnHistory
    """The history for policy evaluation."""
    redacted: TurnHistory
    """The history for the audit log. It is the same object as `original` until a secret is redacted."""

    @property
    def size(self) -> int:
        return self.original.size + (0 if self.redacted is self.original else self.redacted.size)


@dataclass(frozen=True, slots=True)
class CachedResponse:
    client_id: str
    provider_id: str
    """The provider's id of the final attempt. After a retry, the client has the first attempt's id."""
    pending_results: Sequence[Json]
    """The tool results that the provider still expects for calls withheld by a notice."""
    history: CachedHistory | None
    """None if the conversation is too large to cache. The policy then treats it as server-side history."""


def extend_history(original: TurnRequest, redacted: TurnRequest, output: bytes, max_bytes: int) -> CachedHistory | None:
    """Returns the history with `output` appended, or None if it exceeds `max_bytes` or MAX_VALUES."""
    if count_values(output) > MAX_VALUES:
        return None
    turns = original.build_turn_history(output)
    if turns.size > max_bytes or turns.values > MAX_VALUES:
        return None
    return CachedHistory(turns, turns if redacted is original else redacted.build_turn_history(output))


class ResponseCache:
    def __init__(self) -> None:
        self._by_lane: dict[str, CachedResponse] = {}

    def save_response(self, lane: str, response: CachedResponse) -> None:
        self._by_lane[lane] = response

    def find_response(self, client_id: str) -> CachedResponse | None:
        """Returns the cached response with `client_id` from any lane, since a turn may continue another lane."""
        return next((cached for cached in self._by_lane.values() if client_id and cached.client_id == client_id), None)

    @property
    def size(self) -> int:
        return sum(cached.history.size for cached in self._by_lane.values() if cached.history)
