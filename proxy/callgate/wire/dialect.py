"""The components that implement one provider API."""

from dataclasses import dataclass
from typing import Any

from callgate.wire.coalescing.deltas import DeltaSpec
from callgate.wire.framing import Framer, ServerSentEventFramer
from callgate.wire.reader import ResponseReader
from callgate.wire.request import Request
from callgate.wire.retry import ResponseMerger, TurnAccumulator
from callgate.wire.routing import Routing
from callgate.wire.writer import ResponseWriter


@dataclass(frozen=True, slots=True, eq=False)
class Dialect:
    name: str
    routing: Routing
    request: type[Request]
    reader: type[ResponseReader[Any]]
    writer: type[ResponseWriter]
    accumulator: type[TurnAccumulator[Any]] | None = None
    """If None, the model's text is not logged, and a denial under `on_deny: retry` is an error."""
    merger: type[ResponseMerger] | None = None
    """If None, every denial is an error."""
    framer: type[Framer] = ServerSentEventFramer
    deltas: DeltaSpec | None = None
    """If None, every stream event is parsed, which affects only speed."""
