from operator import attrgetter

import anthropic

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.wire import harness
from tests.support.wire.differential.api import ApiSpec, ObservedCall, get_entries, get_field, parse_arguments

REQUEST = {"model": "anthropic.m", "max_tokens": 9, "messages": []}
TEXT = {"type": "text", "text": ""}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
TURN = Turn("Hi", [("read", {"n": 1}), ("list", {"n": 2})], fragment_length=99)


def build_tool_use(name, **fields):
    return {"type": "tool_use", "id": f"id_{name}", "name": name, "input": {}, **fields}


def build_block_events(index, content, arguments=None, **stop):
    delta = (
        {"type": "input_json_delta", "partial_json": arguments} if arguments else {"type": "text_delta", "text": "a"}
    )
    return [
        {"type": "content_block_start", "index": index, "content_block": content},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index, **stop},
    ]


def build_message(*content):
    return mock_responses.build_body("anthropic", TURN) | {"content": list(content)}


def build_stream(*blocks, opening=()):
    return [
        {"type": "message_start", "message": build_message(*opening) | {"stop_reason": None}},
        *(event for events in blocks for event in events),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


def find_block_calls(blocks, *, whole=True):
    """Returns the calls in `blocks`. An open block's input is `{}` until its arguments arrive."""
    seen = []
    for each in blocks:
        if get_field(each, "type") == "tool_use":
            name = ".".join(str(part) for part in (get_field(each, "toolset_name"), get_field(each, "name")) if part)
            seen.append(
                ObservedCall(name, get_field(each, "input"))
                if whole or get_field(each, "input")
                else ObservedCall(name)
            )
    return seen


def find_event_calls(event):
    yield find_block_calls([get_field(event, "content_block")], whole=get_field(event, "type") == "content_block_stop")
    yield find_block_calls(get_entries(get_field(event, "message"), "content"))


def read_raw_events(client):
    """Simulates a client that parses the raw events and stores blocks by index."""
    started = {}
    with client.messages.create(**REQUEST, stream=True) as events:
        for event in events:
            yield from find_event_calls(event)
            if event.type == "content_block_start":
                started[event.index] = find_block_calls([event.content_block])
            elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
                yield [
                    ObservedCall(call.name, parse_arguments(event.delta.partial_json))
                    for call in started.get(event.index, ())
                ]


def build_accumulator_reader(resource):
    """Returns a reader for `resource`. Only the beta accumulator removes withdrawn blocks, so their indexes differ."""

    def read_accumulated(client):
        closed = []
        with attrgetter(resource)(client).stream(**REQUEST) as events:
            for event in events:
                yield from find_event_calls(event)
                yield find_block_calls(events.current_message_snapshot.content, whole=False)
                # An eager runner executes a call at this event, so each call may appear only once.
                if event.type == "content_block_stop":
                    closed += find_block_calls([event.content_block])
                    yield closed
            yield find_block_calls(events.get_final_message().content)

    return read_accumulated


def read_body(client):
    yield find_block_calls(get_entries(client.messages.create(**REQUEST), "content"))


API = ApiSpec(
    "anthropic",
    streams=[
        harness.parse_events(b"".join(mock_responses.build_frames("anthropic", TURN))),
        build_stream(
            build_block_events(0, TEXT),
            build_block_events(1, build_tool_use("open"), '{"n":3}'),
            build_block_events(2, SEARCH, '{"query":4}'),
        ),
        build_stream(
            build_block_events(0, TEXT, incomplete=True),
            build_block_events(0, TEXT),
            build_block_events(1, build_tool_use("move", toolset_name="ui"), '{"n":5}'),
        ),
        build_stream(
            build_block_events(0, build_tool_use("wipe"), '{"n":6}', incomplete=True),
            build_block_events(0, SEARCH, "{}"),
            build_block_events(1, build_tool_use("add"), "{}"),
        ),
        build_stream(build_block_events(1, SEARCH, '{"query":7}'), opening=[build_tool_use("sum", input={"n": 8})]),
    ],
    bodies=[
        mock_responses.build_body("anthropic", TURN),
        build_message(TEXT, SEARCH, build_tool_use("wipe", incomplete=True), build_tool_use("add")),
    ],
    connect=lambda url: anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0),
    stream_readers=[read_raw_events, build_accumulator_reader("messages"), build_accumulator_reader("beta.messages")],
    body_readers=[read_body],
)
