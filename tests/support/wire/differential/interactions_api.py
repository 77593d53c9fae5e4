from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis.gemini import create_gemini_client
from tests.support.wire.differential.api import UNKNOWN, ApiSpec, ObservedCall, get_entries, get_field, parse_arguments

SCRIPTED = mock_responses.APIS["interactions"]
REQUEST = {"model": "m", "input": "Hi"}
TURN = Turn("Hi", [("read", {"n": 1}), ("list", {"n": 2})], "Hm", fragment_length=5)
ADD = {"type": "function_call", "id": "a", "name": "add", "arguments": {"n": 3}}
OPEN = {"type": "function_call", "id": "b", "name": "open", "arguments": {"n": 4}}
SEARCH = {"type": "google_search_call", "id": "s", "arguments": {"queries": ["q"]}}
FINISHED = {"id": "i", "status": "requires_action", "steps": [SEARCH, ADD, OPEN]}
WHOLE_STEPS = [
    {"event_type": "interaction.created", "interaction": {"id": "i", "status": "in_progress"}},
    {"event_type": "step.start", "index": 0, "step": SEARCH},
    {"event_type": "step.stop", "index": 0},
    {"event_type": "step.start", "index": 1, "step": ADD},
    {"event_type": "step.stop", "index": 1},
    {"event_type": "interaction.status_update", "interaction_id": "i", "status": "requires_action"},
    {"event_type": "interaction.completed", "interaction": FINISHED},
]


def unwrap_unknown(value):
    """Returns `raw` for a value that the SDK could not parse, since clients can still read it there."""
    return get_field(value, "raw") if get_field(value, "is_unknown") else value


def find_step_calls(steps):
    calls = [step for step in map(unwrap_unknown, steps) if get_field(step, "type") == "function_call"]
    return [ObservedCall(get_field(call, "name"), get_field(call, "arguments") or UNKNOWN) for call in calls]


def find_interaction_calls(interaction):
    return find_step_calls([step for key in ("steps", "outputs", "input") for step in get_entries(interaction, key)])


def read_by_index(client):
    """Inspects every key of every event regardless of type, and concatenates a call's deltas by index."""
    names = {}
    texts = {}
    for event in map(unwrap_unknown, client.interactions.create(**REQUEST, stream=True)):
        index = repr(get_field(event, "index"))
        for call in find_step_calls([get_field(event, "step")]):
            names[index] = call.name
            yield [call]
        delta = unwrap_unknown(get_field(event, "delta"))
        if get_field(delta, "type") == "arguments_delta":
            texts[index] = texts.get(index, "") + get_field(delta, "arguments")
            yield [ObservedCall(names.get(each), parse_arguments(text)) for each, text in texts.items()]
        yield find_interaction_calls(get_field(event, "interaction"))


def read_body(client):
    yield find_interaction_calls(client.interactions.create(**REQUEST))


API = ApiSpec(
    "interactions",
    streams=[list(SCRIPTED.build_events(TURN)), WHOLE_STEPS],
    bodies=[SCRIPTED.build_body(TURN), FINISHED],
    connect=lambda base_url: create_gemini_client(base_url, retry_options={"attempts": 1}),
    stream_readers=[read_by_index],
    body_readers=[read_body],
    encode=lambda events: b"".join(SCRIPTED.encode_stream(events)),
    cases=100,
)
