"""One test double per API. `callgate.demo` generates the responses."""

from tests.support.apis.anthropic import AnthropicDouble
from tests.support.apis.bedrock import ConverseDouble, InvokeDouble
from tests.support.apis.chat import ChatDouble
from tests.support.apis.gemini import GeminiDouble
from tests.support.apis.interactions import InteractionsDouble
from tests.support.apis.ollama import OllamaDouble
from tests.support.apis.responses import ResponsesDouble

DOUBLES = {
    double.name: double
    for double in (
        ChatDouble,
        ResponsesDouble,
        AnthropicDouble,
        GeminiDouble,
        InteractionsDouble,
        OllamaDouble,
        ConverseDouble,
        InvokeDouble,
    )
}
