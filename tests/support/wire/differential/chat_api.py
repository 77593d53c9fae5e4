import openai

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.wire import harness
from tests.support.wire.differential.api import (
    ApiSpec,
    ObservedCall,
    encode_server_sent_event,
    get_entries,
    get_field,
    parse_arguments,
)

REQUEST = {"model": "m", "messages": []}
TURN = Turn("Hi", [("read", {"n": 1}), ("list", {"n": 2})], fragment_length=5)
ROLE = {"role": "assistant", "content": "Hi"}
LEGACY = {"function_call": {"name": "old", "arguments": '{"n":3}'}}
CUSTOM = {"tool_calls": [{"index": 0, "id": "q", "type": "custom", "custom": {"name": "sql", "input": "select"}}]}


def build_call_delta(name, number):
    function = {"name": name, "arguments": f'{{"n":{number}}}'}
    return {"tool_calls": [{"index": 0, "id": f"id_{name}", "type": "function", "function": function}]}


def build_chunk(delta, finish=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def build_completion(*messages):
    choices = [{"index": index, "message": each, "finish_reason": "tool_calls"} for index, each in enumerate(messages)]
    return mock_responses.build_body("chat", TURN) | {"choices": choices}


def find_message_calls(message):
    tool_calls = get_entries(message, "tool_calls")
    functions = [get_field(message, "function_call"), *(get_field(each, "function") for each in tool_calls)]
    customs = [get_field(each, "custom") for each in tool_calls]
    return [
        *(
            ObservedCall(get_field(each, "name"), parse_arguments(get_field(each, "arguments")))
            for each in functions
            if is_filled(each)
        ),
        *(
            ObservedCall(get_field(each, "name"), {"input": get_field(each, "input")})
            for each in customs
            if is_filled(each)
        ),
    ]


def is_filled(inner):
    return any(get_field(inner, key) for key in ("name", "arguments", "input"))


def find_response_calls(reply):
    choices = get_entries(reply, "choices")
    return [
        seen
        for choice in choices
        for key in ("delta", "message")
        for seen in find_message_calls(get_field(choice, key))
    ]


def read_raw_events(client):
    seen = []
    with client.chat.completions.create(**REQUEST, stream=True) as chunks:
        for each in chunks:
            seen += find_response_calls(each)
            yield seen


def read_accumulated(client):
    with client.chat.completions.stream(**REQUEST) as events:
        for event in events:
            if event.type == "chunk":
                yield find_response_calls(event.snapshot)
            elif event.type == "tool_calls.function.arguments.done":
                yield [ObservedCall(event.name, parse_arguments(event.arguments))]
        yield find_response_calls(events.get_final_completion())


def read_body(client):
    yield find_response_calls(client.chat.completions.create(**REQUEST))


def create_client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


API = ApiSpec(
    "chat",
    streams=[
        harness.parse_events(b"".join(mock_responses.build_frames("chat", TURN))),
        [
            build_chunk(ROLE | {"function_call": {"name": "", "arguments": ""}}),
            build_chunk(LEGACY),
            build_chunk({}, "function_call"),
        ],
        [build_chunk(ROLE), build_chunk(CUSTOM), build_chunk({}, "tool_calls")],
        [
            build_chunk(ROLE),
            build_chunk(ROLE | build_call_delta("open", 4), "tool_calls", 1),
            build_chunk(ROLE | build_call_delta("add", 5), "tool_calls", 2),
        ],
    ],
    bodies=[
        mock_responses.build_body("chat", TURN),
        build_completion(ROLE, LEGACY, CUSTOM, build_call_delta("wipe", 6)),
    ],
    connect=create_client,
    stream_readers=[read_raw_events, read_accumulated],
    body_readers=[read_body],
    encode=lambda events: b"".join(map(encode_server_sent_event, events)) + harness.DONE,
)
