from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis.gemini import create_gemini_client
from tests.support.wire import harness
from tests.support.wire.differential.api import ApiSpec, ObservedCall

REQUEST = {"model": "m", "contents": "Hi"}
TURN = Turn("Hi", [("read", {"n": 1}), ("list", {"n": 2})], "Hm")
TEXT = {"text": "Hi"}
SNAKE = {"function_call": {"name": "open", "id": "c", "args": {"n": 3}}}
ADD = {"functionCall": {"name": "add", "args": {"n": 4}}}
PARTIAL_CALL = [
    {"name": "write", "willContinue": True},
    {"partialArgs": [{"jsonPath": "$.a", "stringValue": "x", "willContinue": True}], "willContinue": True},
    {"partialArgs": [{"jsonPath": "$.a", "stringValue": "y"}], "willContinue": True},
    {},
]


def build_event(*parts, index=0, **fields):
    return {"candidates": [{"index": index, "content": {"role": "model", "parts": list(parts)}, **fields}]}


def find_calls(reply):
    parts = [part for each in reply.candidates or () if each.content for part in each.content.parts or ()]
    found = [part.function_call for part in parts if part.function_call]
    return [ObservedCall(call.name, call.partial_args or call.args) for call in found]


def read_raw_events(client):
    seen = []
    for each in client.models.generate_content_stream(**REQUEST):
        seen += find_calls(each)
        yield seen


def read_body(client):
    yield find_calls(client.models.generate_content(**REQUEST))


STOP = build_event(TEXT, finishReason="STOP")
API = ApiSpec(
    "gemini",
    streams=[
        harness.parse_events(b"".join(mock_responses.build_frames("gemini", TURN))),
        [build_event(TEXT), build_event(TEXT), *(build_event({"functionCall": piece}) for piece in PARTIAL_CALL), STOP],
        [
            build_event(TEXT),
            build_event(TEXT),
            build_event(SNAKE),
            build_event(TEXT, ADD, index=1, finishReason="STOP"),
            STOP,
        ],
    ],
    bodies=[mock_responses.build_body("gemini", TURN), build_event(TEXT, SNAKE, ADD, finishReason="STOP")],
    connect=create_gemini_client,
    stream_readers=[read_raw_events],
    body_readers=[read_body],
)
