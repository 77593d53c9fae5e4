"""Builds mock provider responses for one model turn, with one module per API."""

from callgate.demo.mock_responses.anthropic import ScriptedAnthropic
from callgate.demo.mock_responses.base import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Json,
    ScriptedApi,
    Turn,
    encode_server_sent_event,
)
from callgate.demo.mock_responses.bedrock import ScriptedConverse, ScriptedInvoke
from callgate.demo.mock_responses.chat import ScriptedChat
from callgate.demo.mock_responses.gemini import ScriptedGemini
from callgate.demo.mock_responses.interactions import ScriptedInteractions
from callgate.demo.mock_responses.ollama import ScriptedOllama
from callgate.demo.mock_responses.responses import ScriptedResponses

__all__ = [
    "APIS",
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "PATHS",
    "Json",
    "Turn",
    "build_body",
    "build_frames",
    "build_request",
    "encode_server_sent_event",
]

_SCRIPTED = (
    ScriptedChat(),
    ScriptedResponses(),
    ScriptedAnthropic(),
    ScriptedGemini(),
    ScriptedInteractions(),
    ScriptedOllama(),
    ScriptedConverse(),
    ScriptedInvoke(),
)
APIS: dict[str, ScriptedApi] = {api.name: api for api in _SCRIPTED}
PATHS = {api.name: api.path for api in _SCRIPTED}


def build_request(api: str, *, streamed: bool = True, prompt: str = "Hello") -> tuple[str, Json]:
    """Returns the path and body of a first-turn request."""
    return APIS[api].build_request(prompt, streamed=streamed)


def build_body(api: str, turn: Turn) -> Json:
    return APIS[api].build_body(turn)


def build_frames(api: str, turn: Turn) -> list[bytes]:
    return APIS[api].encode_stream(APIS[api].build_events(turn))
