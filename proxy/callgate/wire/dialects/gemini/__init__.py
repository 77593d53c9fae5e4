"""Gemini's generateContent, also on Vertex."""

from callgate.wire.dialect import Dialect
from callgate.wire.dialects.gemini.deltas import DELTAS
from callgate.wire.dialects.gemini.reader import GeminiReader
from callgate.wire.dialects.gemini.request import GeminiRequest
from callgate.wire.dialects.gemini.retry import GeminiAccumulator, GeminiMerger
from callgate.wire.dialects.gemini.routes import ROUTING
from callgate.wire.dialects.gemini.writer import GeminiWriter

GEMINI = Dialect(
    name="gemini",
    routing=ROUTING,
    request=GeminiRequest,
    reader=GeminiReader,
    writer=GeminiWriter,
    accumulator=GeminiAccumulator,
    merger=GeminiMerger,
    deltas=DELTAS,
)
