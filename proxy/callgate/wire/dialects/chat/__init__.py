"""OpenAI Chat Completions and compatible servers."""

from callgate.wire.dialect import Dialect
from callgate.wire.dialects.chat.deltas import DELTAS
from callgate.wire.dialects.chat.reader import ChatReader
from callgate.wire.dialects.chat.request import ChatRequest
from callgate.wire.dialects.chat.retry import ChatAccumulator, ChatMerger
from callgate.wire.dialects.chat.routes import ROUTING
from callgate.wire.dialects.chat.writer import ChatWriter

CHAT = Dialect(
    name="chat",
    routing=ROUTING,
    request=ChatRequest,
    reader=ChatReader,
    writer=ChatWriter,
    accumulator=ChatAccumulator,
    merger=ChatMerger,
    deltas=DELTAS,
)
