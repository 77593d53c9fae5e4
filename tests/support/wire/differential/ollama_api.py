from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis.ollama import create_ollama_client
from tests.support.wire.differential.api import ApiSpec, ObservedCall

SCRIPTED = mock_responses.APIS["ollama"]
TURN = Turn("Hi", [("read", {"n": 1}), ("list", {"n": 2})], "Hm")
ADD = {"function": {"name": "add", "arguments": {"n": 3}}}
OPEN = {"function": {"name": "open", "arguments": {"n": 4}}}
ALL_AT_ONCE = {"message": {"role": "assistant", "tool_calls": [ADD, OPEN]}, "done": True, "done_reason": "stop"}


def find_calls(reply):
    return [ObservedCall(call.function.name, call.function.arguments) for call in reply.message.tool_calls or ()]


def read_raw_events(client):
    seen = []
    for each in client.chat("m", stream=True):
        seen += find_calls(each)
        yield seen


def read_body(client):
    yield find_calls(client.chat("m"))


API = ApiSpec(
    "ollama",
    streams=[list(SCRIPTED.build_events(TURN)), [{"message": {"role": "assistant", "content": "Hi"}}, ALL_AT_ONCE]],
    bodies=[SCRIPTED.build_body(TURN), ALL_AT_ONCE],
    connect=create_ollama_client,
    stream_readers=[read_raw_events],
    body_readers=[read_body],
    encode=lambda events: b"".join(SCRIPTED.encode_stream(events)),
)
