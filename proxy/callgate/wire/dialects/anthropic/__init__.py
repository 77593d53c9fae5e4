"""Anthropic Messages, also on Vertex and Azure."""

from callgate.wire.dialect import Dialect
from callgate.wire.dialects.anthropic.deltas import DELTAS
from callgate.wire.dialects.anthropic.reader import AnthropicReader
from callgate.wire.dialects.anthropic.request import AnthropicRequest
from callgate.wire.dialects.anthropic.retry import AnthropicAccumulator, AnthropicMerger
from callgate.wire.dialects.anthropic.routes import ROUTING
from callgate.wire.dialects.anthropic.writer import AnthropicWriter

ANTHROPIC = Dialect(
    name="anthropic",
    routing=ROUTING,
    request=AnthropicRequest,
    reader=AnthropicReader,
    writer=AnthropicWriter,
    accumulator=AnthropicAccumulator,
    merger=AnthropicMerger,
    deltas=DELTAS,
)
