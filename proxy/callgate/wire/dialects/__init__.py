"""One package for each API that Callgate gates."""

from callgate.wire.dialects.anthropic import ANTHROPIC
from callgate.wire.dialects.bedrock import CONVERSE, INVOKE
from callgate.wire.dialects.chat import CHAT
from callgate.wire.dialects.gemini import GEMINI
from callgate.wire.dialects.interactions import INTERACTIONS
from callgate.wire.dialects.ollama import OLLAMA
from callgate.wire.dialects.responses import RESPONSES

DIALECTS = (CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE, INVOKE, OLLAMA, INTERACTIONS)
DEFAULT_DIALECT = CHAT
"""The dialect of a request that matches no other API."""

KEY_HEADERS = tuple(dict.fromkeys(name for dialect in DIALECTS for name in dialect.routing.key_headers))
KEY_PARAMETERS = tuple({dialect.routing.key_parameter for dialect in DIALECTS if dialect.routing.key_parameter})
