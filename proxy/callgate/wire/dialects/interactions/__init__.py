"""Gemini's Interactions API, also on Vertex."""

from callgate.wire.dialect import Dialect
from callgate.wire.dialects.interactions.deltas import DELTAS
from callgate.wire.dialects.interactions.reader import InteractionsReader
from callgate.wire.dialects.interactions.request import InteractionsRequest
from callgate.wire.dialects.interactions.retry import InteractionsAccumulator, InteractionsMerger
from callgate.wire.dialects.interactions.routes import ROUTING
from callgate.wire.dialects.interactions.writer import InteractionsWriter

INTERACTIONS = Dialect(
    name="interactions",
    routing=ROUTING,
    request=InteractionsRequest,
    reader=InteractionsReader,
    writer=InteractionsWriter,
    accumulator=InteractionsAccumulator,
    merger=InteractionsMerger,
    deltas=DELTAS,
)
