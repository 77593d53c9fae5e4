"""Parses the messages, calls and results in a request's history."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Literal

from callgate import strict_json
from callgate.calls import HistoryStep, Message, ServerSideHistory, ToolCall
from callgate.strict_json import Json
from callgate.wire.fields import coerce_objects, coerce_string, to_text

Role = Literal["system", "user", "assistant"]

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text")


class HistoryCalls(dict[str, ToolCall]):
    """The calls parsed from the history so far, by id."""

    def __init__(self) -> None:
        # In an API without call ids, a result matches the oldest unanswered call with the same name.
        self.unanswered: dict[str, deque[ToolCall]] = defaultdict(deque)
        # Arguments are JSON inside a string, so the request's value limit has not counted them.
        self.values_left = strict_json.MAX_VALUES

    def parse_call(self, call_id: object, name: object, arguments: object) -> ToolCall:
        """Parses and adds a call. Arguments that are not a JSON object are stored as `input`."""
        text = to_text(arguments)
        data = text.encode()
        self.values_left -= strict_json.count_values(data)
        if self.values_left < 0:
            raise strict_json.TooManyValuesError
        try:
            values = strict_json.parse_object(data, exact=False)
        except strict_json.MalformedInputError:
            values = {"input": text}
        call_id = coerce_string(call_id)
        self[call_id] = ToolCall(coerce_string(name), values, call_id, text)
        return self[call_id]


def get_role(item: Json) -> Role | None:
    """Returns None for an unknown role, whose text must not be attributed to the user."""
    return _ROLES.get(coerce_string(item.get("role")))


def parse_message(role: Role | None, content: object) -> Iterator[HistoryStep]:
    """Yields the message for `content`, which is a string or a list of typed parts, or a marker if `role` is None."""
    parts = coerce_objects(content)
    texts = [coerce_string(part.get("text")) for part in parts if part.get("type") in _TEXT_PARTS]
    others = tuple(coerce_string(part.get("type")) for part in parts if part.get("type") not in _TEXT_PARTS)
    if role is None:
        yield ServerSideHistory("role")
    elif (text := coerce_string(content) or "\n".join(texts)) or others:
        yield Message(role, text, others)


def get_result_text(content: object) -> str:
    parts = coerce_objects(content)
    if parts and all("type" in part for part in parts):
        return "\n".join(coerce_string(part.get("text")) for part in parts if part["type"] in _TEXT_PARTS)
    return to_text(content)
