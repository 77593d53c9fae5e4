from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.wire import harness
from tests.support.wire.differential.api import UNKNOWN, ApiSpec, ObservedCall, get_entries, get_field, parse_arguments
from tests.support.wire.differential.chat_api import create_client

REQUEST = {"model": "m", "input": "Hi"}
TURN = Turn("Hi", [("read", {"n": 1}), ("list", {"n": 2})], fragment_length=99)
REASONING = {"type": "reasoning", "id": "rs", "summary": []}
SEARCH = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "search", "query": "q"}}
OPEN = {"type": "function_call", "id": "fc", "call_id": "c", "namespace": "ui", "name": "open", "arguments": '{"n":3}'}
CUSTOM = {"type": "custom_tool_call", "id": "ct", "call_id": "d", "name": "sql", "input": "select"}
SHELL = {"type": "shell_call", "id": "sh", "call_id": "e", "action": {"commands": ["ls"]}}
OWN_EVENTS = {
    "function_call": ("function_call_arguments.done", {"name": "open", "arguments": '{"n":3}'}),
    "custom_tool_call": ("custom_tool_call_input.done", {"input": "select"}),
    "shell_call": ("shell_call_command.done", {"command": "ls", "command_index": 0}),
    "web_search_call": ("web_search_call.completed", {}),
    "reasoning": ("reasoning_text.done", {"text": "Hm", "content_index": 0}),
}


def build_response(*output, status="completed"):
    return mock_responses.build_body("responses", TURN) | {"output": list(output), "status": status}


def build_stream(*output, repeated=True):
    events = [("created", {"response": build_response(status="in_progress")})]
    for index, item in enumerate(output):
        kind, fields = OWN_EVENTS[item["type"]]
        events += [
            ("output_item.added", {"output_index": index, "item": item}),
            (kind, {"output_index": index, "item_id": item["id"], **fields}),
            ("output_item.done", {"output_index": index, "item": item}),
        ]
    events.append(("completed", {"response": build_response(*output) if repeated else build_response()}))
    return [{"type": f"response.{kind}", **fields} for kind, fields in events]


def parse_call(item, *, whole):
    """Returns the call in `item`. A newly added item has empty arguments."""
    kind = get_field(item, "type")
    if kind == "shell_call":
        return ObservedCall("shell", parse_action(get_field(item, "action")))
    if kind not in ("function_call", "custom_tool_call"):
        return None
    name = ".".join(str(part) for part in (get_field(item, "namespace"), get_field(item, "name")) if part)
    text = get_field(item, "arguments" if kind == "function_call" else "input")
    if not (whole or text):
        return ObservedCall(name)
    return ObservedCall(name, parse_arguments(text) if kind == "function_call" else {"input": text})


def parse_action(action):
    return action.to_dict(warnings=False) if hasattr(action, "to_dict") else parse_arguments(action) or {}


def find_item_calls(items, *, whole=True):
    return [seen for item in items if (seen := parse_call(item, whole=whole))]


def find_event_calls(event):
    kind = get_field(event, "type")
    yield find_item_calls([get_field(event, "item")], whole=kind != "response.output_item.added")
    yield find_item_calls(get_entries(get_field(event, "response"), "output"))
    if kind in ("response.function_call_arguments.delta", "response.function_call_arguments.done"):
        yield [
            ObservedCall(UNKNOWN, parse_arguments(get_field(event, "delta" if kind.endswith("delta") else "arguments")))
        ]
    elif kind == "response.custom_tool_call_input.done":
        yield [ObservedCall(UNKNOWN, {"input": get_field(event, "input")})]
    elif kind == "response.shell_call_command.done":
        yield [ObservedCall("shell", {"commands": [get_field(event, "command")]})]


def read_raw_events(client):
    finished = []
    with client.responses.create(**REQUEST, stream=True) as events:
        for event in events:
            yield from find_event_calls(event)
            # Codex executes a call at this event, so each call may appear only once.
            if get_field(event, "type") == "response.output_item.done":
                finished += find_item_calls([get_field(event, "item")])
                yield finished


def read_accumulated(client):
    with client.responses.stream(**REQUEST) as events:
        for event in events:
            yield from find_event_calls(event)
        yield find_item_calls(events.get_final_response().output)


def read_body(client):
    yield find_item_calls(get_entries(client.responses.create(**REQUEST), "output"))


API = ApiSpec(
    "responses",
    streams=[
        harness.parse_events(b"".join(mock_responses.build_frames("responses", TURN))),
        build_stream(REASONING, OPEN, SEARCH),
        build_stream(SEARCH, CUSTOM, SHELL, repeated=False),
    ],
    bodies=[mock_responses.build_body("responses", TURN), build_response(REASONING, OPEN, SEARCH, CUSTOM, SHELL)],
    connect=create_client,
    stream_readers=[read_raw_events, read_accumulated],
    body_readers=[read_body],
)
