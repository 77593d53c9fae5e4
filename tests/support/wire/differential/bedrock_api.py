from callgate.demo import mock_responses
from callgate.demo.mock_responses.bedrock import MODEL
from tests.support.apis.bedrock import create_anthropic_bedrock_client, create_boto3_client
from tests.support.wire.differential import anthropic_api
from tests.support.wire.differential.anthropic_api import TURN
from tests.support.wire.differential.api import ApiSpec, ObservedCall, parse_arguments

REQUEST = {"modelId": MODEL, "messages": []}
SEARCH = {"toolUseId": "s", "name": "nova_grounding", "type": "server_tool_use"}


def build_tool_use(name, **fields):
    return {"toolUse": {"toolUseId": f"id_{name}", "name": name, **fields}}


def build_block_events(index, start=None, arguments=None):
    place = {"contentBlockIndex": index}
    delta = {"toolUse": {"input": arguments}} if arguments else {"text": "a"}
    starts = [{"contentBlockStart": place | {"start": start}}] if start else []
    return [*starts, {"contentBlockDelta": place | {"delta": delta}}, {"contentBlockStop": place}]


def build_stream(*blocks):
    events = list(mock_responses.APIS["converse"].build_events(TURN))
    return [events[0], *(event for each in blocks for event in each), *events[-2:]]


def is_search(call):
    """Returns whether `call` is the provider-run search tool."""
    return (call.get("name"), call.get("type")) == (SEARCH["name"], SEARCH["type"])


def build_stream_reader(get_block_key):
    """Returns a reader that assembles calls, which boto3 does not. `get_block_key` maps an event to its block."""

    def read_stream(client):
        open_calls = {}
        closed = []
        for event in client.converse_stream(**REQUEST)["stream"]:
            ((name, payload),) = event.items()
            place = get_block_key(payload)
            call = payload.get("start", {}).get("toolUse")
            if call and is_search(call):
                open_calls.pop(place, None)
            elif call:
                open_calls[place] = [call.get("name"), ""]
                yield [ObservedCall(call.get("name"))]
            elif (piece := payload.get("delta", {}).get("toolUse")) and place in open_calls:
                open_calls[place][1] += piece.get("input", "")
            elif name == "contentBlockStop" and place in open_calls:
                tool, text = open_calls.pop(place)
                closed.append(ObservedCall(tool, parse_arguments(text)))
                yield closed

    return read_stream


def read_body(client):
    content = client.converse(**REQUEST)["output"]["message"]["content"]
    calls = [each["toolUse"] for each in content if "toolUse" in each]
    yield [ObservedCall(call.get("name"), call.get("input")) for call in calls if not is_search(call)]


CONVERSE = ApiSpec(
    "converse",
    streams=[
        build_stream(
            build_block_events(0),
            build_block_events(1, build_tool_use("read"), '{"n":1}'),
            build_block_events(2, build_tool_use("list"), '{"n":2}'),
        ),
        build_stream(
            build_block_events(0, build_tool_use("open"), '{"n":3}'),
            build_block_events(1),
            build_block_events(2, {"toolUse": SEARCH}, '{"query":4}'),
        ),
        build_stream(
            build_block_events(0),
            build_block_events(0, build_tool_use("add"), "{}"),
            build_block_events(3, build_tool_use("move", input={"n": 5}), '{"n":6}'),
        ),
    ],
    bodies=[mock_responses.build_body("converse", TURN)],
    connect=create_boto3_client,
    stream_readers=[
        build_stream_reader(lambda payload: payload.get("contentBlockIndex")),
        build_stream_reader(lambda payload: None),
    ],
    body_readers=[read_body],
    encode=lambda events: b"".join(mock_responses.APIS["converse"].encode_stream(events)),
)

INVOKE = ApiSpec(
    "invoke",
    streams=anthropic_api.API.streams,
    bodies=anthropic_api.API.bodies,
    connect=create_anthropic_bedrock_client,
    stream_readers=anthropic_api.API.stream_readers,
    body_readers=anthropic_api.API.body_readers,
    encode=lambda events: b"".join(mock_responses.APIS["invoke"].encode_stream(events)),
)
