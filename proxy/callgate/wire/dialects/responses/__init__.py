"""OpenAI Responses."""

from callgate.wire.dialect import Dialect
from callgate.wire.dialects.responses.deltas import DELTAS
from callgate.wire.dialects.responses.reader import ResponsesReader
from callgate.wire.dialects.responses.request import ResponsesRequest
from callgate.wire.dialects.responses.retry import ResponsesAccumulator, ResponsesMerger
from callgate.wire.dialects.responses.routes import ROUTING
from callgate.wire.dialects.responses.writer import ResponsesWriter

RESPONSES = Dialect(
    name="responses",
    routing=ROUTING,
    request=ResponsesRequest,
    reader=ResponsesReader,
    writer=ResponsesWriter,
    accumulator=ResponsesAccumulator,
    merger=ResponsesMerger,
    deltas=DELTAS,
)
