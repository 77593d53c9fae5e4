"""Amazon Bedrock's two APIs, which share a binary stream format and an error format."""

from callgate.wire.dialect import Dialect
from callgate.wire.dialects.anthropic.retry import AnthropicAccumulator, AnthropicMerger
from callgate.wire.dialects.bedrock.converse.deltas import CONVERSE_DELTAS
from callgate.wire.dialects.bedrock.converse.reader import ConverseReader
from callgate.wire.dialects.bedrock.converse.request import ConverseRequest
from callgate.wire.dialects.bedrock.converse.retry import ConverseAccumulator, ConverseMerger
from callgate.wire.dialects.bedrock.converse.writer import ConverseWriter
from callgate.wire.dialects.bedrock.eventstream import BinaryEventFramer
from callgate.wire.dialects.bedrock.invoke import INVOKE_DELTAS, InvokeReader, InvokeRequest, InvokeWriter
from callgate.wire.dialects.bedrock.routes import CONVERSE_ROUTING, INVOKE_ROUTING

CONVERSE = Dialect(
    name="converse",
    routing=CONVERSE_ROUTING,
    request=ConverseRequest,
    reader=ConverseReader,
    writer=ConverseWriter,
    accumulator=ConverseAccumulator,
    merger=ConverseMerger,
    framer=BinaryEventFramer,
    deltas=CONVERSE_DELTAS,
)

INVOKE = Dialect(
    name="invoke",
    routing=INVOKE_ROUTING,
    request=InvokeRequest,
    reader=InvokeReader,
    writer=InvokeWriter,
    accumulator=AnthropicAccumulator,
    merger=AnthropicMerger,
    framer=BinaryEventFramer,
    deltas=INVOKE_DELTAS,
)
