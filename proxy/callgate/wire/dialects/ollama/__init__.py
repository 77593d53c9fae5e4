"""Ollama's native chat API."""

from callgate.wire.dialect import Dialect
from callgate.wire.dialects.ollama.deltas import DELTAS
from callgate.wire.dialects.ollama.lines import JsonLinesFramer
from callgate.wire.dialects.ollama.reader import OllamaReader
from callgate.wire.dialects.ollama.request import OllamaRequest
from callgate.wire.dialects.ollama.retry import OllamaAccumulator, OllamaMerger
from callgate.wire.dialects.ollama.routes import ROUTING
from callgate.wire.dialects.ollama.writer import OllamaWriter

OLLAMA = Dialect(
    name="ollama",
    routing=ROUTING,
    request=OllamaRequest,
    reader=OllamaReader,
    writer=OllamaWriter,
    accumulator=OllamaAccumulator,
    merger=OllamaMerger,
    framer=JsonLinesFramer,
    deltas=DELTAS,
)
