"""The base classes that a dialect implements to retry a request after a denial."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from callgate.strict_json import Json
from callgate.wire.buffer import PartialToolCall
from callgate.wire.fields import coerce_string
from callgate.wire.merging import PARAGRAPH_BREAK, merge_usage
from callgate.wire.reader import ResponseReader


class TurnAccumulator[ReaderT: ResponseReader[Any]](ABC):
    """Accumulates the model's turn from its events, so that a retry can send it back with a result per call."""

    def __init__(self, reader: ReaderT) -> None:
        self.reader = reader
        self.size = 0  # The approximate number of bytes retained.

    @abstractmethod
    def add_event(self, event: Json) -> None:
        """Adds `event`, in which each call is a `PartialToolCall`."""

    @abstractmethod
    def get_text(self) -> str:
        """Returns the model's text, excluding reasoning."""

    @abstractmethod
    def build_retry_body(self, body: Json, denials: list[tuple[PartialToolCall, str]]) -> Json | None:
        """Returns the retry request, with an error result per call, or None if the turn cannot be retried."""


class ResponseMerger(ABC):
    """Merges a response whose calls were withheld with the next attempt, so that the client receives one response."""

    def __init__(self) -> None:
        self.orphaned_ids: list[str] = []
        """The ids of items that the provider rejects in a request without the withheld calls."""
        self._usage: Json = {}  # The merged usage of the earlier attempts.
        self._merged_body: Json | None = None  # The merged body of the earlier attempts, if they are not streamed.
        self._needs_paragraph_break = False

    def _insert_paragraph_break(self, holder: Json, key: str) -> None:
        """Prefixes the text `holder[key]` with a paragraph break if it is the first after an earlier attempt's text."""
        if self._needs_paragraph_break and coerce_string(holder.get(key)):
            holder[key] = PARAGRAPH_BREAK + holder[key]
            self._needs_paragraph_break = False

    @staticmethod
    def supports_notice(reader: Any) -> bool:
        """Returns False if the provider would still expect results for these calls in the next turn."""
        return True

    def end_attempt(self, reader: Any, events: list[Json]) -> list[Json]:
        """Records the denied attempt, and returns those of its buffered `events` that the client receives now."""
        self._usage = merge_usage(self._usage, reader.usage)
        self._needs_paragraph_break |= reader.has_text
        if reader.streamed:
            return self._end_stream(reader, events)
        self._merged_body = events[0]
        return []

    @abstractmethod
    def _end_stream(self, reader: Any, events: list[Json]) -> list[Json]:
        """Returns `events` without those that terminate the response."""

    @abstractmethod
    def merge_event(self, event: Json) -> Iterable[Json]:
        """Rewrites an `event` of the next attempt as a continuation of the first."""

    def flush_events(self) -> Iterable[Json]:
        """Returns the events that remain to be sent when the last attempt ends."""
        return ()

    @abstractmethod
    def build_notice(self, reader: Any, text: str) -> list[Json]:
        """Returns the events of a complete response with the content `text`, in the provider's format."""
