"""The benchmark's requests and responses: a standard turn, and turns that are large in one dimension."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Json, Turn

APIS = ("chat", "responses", "anthropic", "gemini")
KEY = "sk-bench-dummy"
FIRST_WORD = "Hark "
REQUEST_BYTES = 30_000
TOOLS = ("get_weather", *(f"tool_{number}" for number in range(9)))

# 100 text events, then one call in 26 fragments. The Gemini API sends a call in one event.
TURN = Turn(
    FIRST_WORD + "".join(f"w{number:03} " for number in range(99)),
    [("get_weather", {"city": "Oslo", "note": "x" * 100})],
    fragment_length=5,
)
FORBIDDEN = replace(TURN, calls=[("get_weather", {"city": "Atlantis", "note": "forbidden"})], fragment_length=1000)
TEXT_ONLY = replace(TURN, calls=())
CITIES = "Oslo|Bergen|Tromso"
POLICY = {
    "version": 1,
    "rules": [
        {"allow": "get_weather", "only_if": {"city": {"matches": CITIES}}},
        {"allow": "tool_*", "only_if": {"path": {"inside": "/srv/app"}}},
        {"deny": ["delete_*", "drop_*"]},
    ],
}


@dataclass(frozen=True)
class Workload:
    body: Callable[[str], bytes]
    """Maps an API name to the request body."""
    turn: Turn
    forbidden: Turn
    """A response with a call that the policy denies."""
    policy: Json
    config: Json = field(default_factory=dict)
    """Overrides keys of Callgate's config."""
    files: dict[str, str] = field(default_factory=dict)
    """The other files that `config` names."""


def build_headers(api: str) -> dict[str, str]:
    api_headers = {
        "anthropic": {"x-api-key": KEY, "anthropic-version": "2023-06-01"},
        "gemini": {"x-goog-api-key": KEY},
    }
    return api_headers.get(api, {"authorization": f"Bearer {KEY}"})


def build_body(api: str, size: int = REQUEST_BYTES) -> bytes:
    """Returns a request with ten tools and a conversation of about `size` bytes, in 1.3 KB messages."""
    count = size // 1400 | 1  # An odd count makes the last message a user message.
    roles = [("user", "assistant")[number % 2] for number in range(count)]
    return build_request_body(api, [build_message(api, role, "Plain words of a talk. " * 54) for role in roles], TOOLS)


def build_message(api: str, role: str, text: str) -> Json:
    if api == "gemini":
        return {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}
    return {"role": role, "content": text}


def build_request_body(api: str, history: list[Json], tool_names: Sequence[str]) -> bytes:
    schema = {"type": "object", "properties": {"city": {"type": "string"}, "note": {"type": "string"}}}
    key = "input_schema" if api == "anthropic" else "parameters"
    tools: list[Json] = [{"name": name, "description": "Looks something up. " * 8, key: schema} for name in tool_names]
    common = {"model": api, "stream": True}
    forms = {
        "chat": {**common, "messages": history, "tools": [{"type": "function", "function": tool} for tool in tools]},
        "responses": {**common, "input": history, "tools": [{"type": "function", **tool} for tool in tools]},
        "anthropic": {**common, "messages": history, "tools": tools, "max_tokens": 1024},
        "gemini": {"contents": history, "tools": [{"functionDeclarations": tools}]},
    }
    return json.dumps(forms[api]).encode()


STANDARD_WORKLOAD = Workload(build_body, TURN, FORBIDDEN, POLICY)


def build_long_argument_turn(size: int) -> Turn:
    return Turn(FIRST_WORD, [("get_weather", {"city": "Oslo", "note": "x" * size})], fragment_length=20)


def build_long_event_turn(size: int) -> Turn:
    return replace(TURN, text=FIRST_WORD + "x" * size, fragment_length=2 * size)


def build_fragmented_frames(api: str, turn: Turn) -> list[bytes]:
    """Returns the frames of `turn`, with Gemini's calls fragmented as Vertex's `partialArgs`."""
    if api != "gemini":
        return mock_responses.build_frames(api, turn)
    *text, last = mock_responses.build_frames(api, replace(turn, calls=()))
    calls: list[Json] = []
    for name, arguments in turn.calls:
        calls.append({"name": name, "willContinue": True})
        for key, value in arguments.items():
            fragments = [{"stringValue": fragment, "willContinue": True} for fragment in turn.split_text(value)]
            fragments.append({"stringValue": ""})
            calls += [
                {"partialArgs": [{"jsonPath": f"$.{key}", **fragment}], "willContinue": True} for fragment in fragments
            ]
        calls.append({})
    contents = ({"role": "model", "parts": [{"functionCall": call}]} for call in calls)
    return [
        *text,
        *(mock_responses.encode_server_sent_event({"candidates": [{"content": content}]}) for content in contents),
        last,
    ]
