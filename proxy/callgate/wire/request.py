"""The base class of request parsers, which extract the response format, the declared tools and the history."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from callgate.calls import DeclaredTools, HistoryStep, ToolCall, ToolResult
from callgate.strict_json import Json, MalformedInputError, dump_json, parse_json
from callgate.wire.fields import coerce_objects, coerce_string, to_text
from callgate.wire.history import HistoryCalls
from callgate.wire.results import ResultField

ResponseFormat = Literal["whole", "events", "array"]

# OpenRouter runs these itself. Its `bash` and `apply_patch` are omitted, because the client may run them.
OPENROUTER_TOOLS = frozenset(
    f"openrouter:{name}" for name in ("shell", "web_search", "web_fetch", "datetime", "image_generation", "advisor")
)
MAX_NEW_ITEMS = 5000  # This exceeds the number that the audit log accepts per request.


@dataclass(frozen=True, slots=True)
class RequestTarget:
    """The parts of the HTTP request line that a dialect needs."""

    method: str
    path: str
    query: dict[str, str]


class Request(ABC):
    """Stores the body as bytes and parses it on demand, to minimize the memory of an open stream."""

    references: Sequence[str] = ()
    """The ids of the server-side objects that this request continues."""
    may_be_stored = False
    """Whether a later request can reference this request's response by id."""
    route_tool = "web_search"
    """The provider-run tool that a `WEB_SEARCH` route represents."""

    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        self.target = target
        self.data = data
        self.model = coerce_string(body.get("model")) or None
        self.response_format = self.read_response_format(body)
        self.hosted, self._declared_tools = self.read_tools(body)
        self.hosted_names = {tool.name for tool in self.hosted}

    @property
    def tool_count(self) -> int:
        return len(self._declared_tools.schemas)

    def get_declared_tools(self) -> DeclaredTools:
        """Returns the client-run tools that the model may call."""
        return self._declared_tools

    def parse_body(self) -> Json:
        return parse_json(self.data) if self.data else {}

    def replace_body(self, body: Json) -> Self:
        return type(self)(self.target, dump_json(body), body)

    def apply_aliases(self, aliases: dict[str, str]) -> Json:
        """Returns the body with its references replaced by `aliases`, or removed where the alias is empty."""
        return self.parse_body()

    def parse_history(self) -> list[HistoryStep]:
        body = self.parse_body()
        return [*self.read_preamble(body), *self._parse_steps(self.get_items(body), HistoryCalls())]

    def parse_conversation(self) -> list[object]:
        """Returns values that identify the conversation. Those of a request that continues it begin with them."""
        steps = self.parse_history()
        # The ids alone must not be a prefix, since most requests have none.
        return [(self.read_history_ids(self.parse_body()), steps[:1]), *steps[1:]]

    def read_history_ids(self, body: Json) -> list[object]:
        """Returns the ids of the server-side history that precedes the request's own."""
        return [*self.references, body.get("cachedContent"), self.target.path if self.target.method == "GET" else None]

    def parse_new_steps(self, body: Json) -> list[HistoryStep]:
        """Returns the steps after the model's last turn, so each message and result is new in exactly one request."""
        items = self.get_items(body)[-MAX_NEW_ITEMS:]
        turn_end = len(items)
        while turn_end and not self.is_model_item(items[turn_end - 1]):
            turn_end -= 1
        turn_start = turn_end
        while turn_start and self.is_model_item(items[turn_start - 1]):
            turn_start -= 1
        # The model's turn is parsed only to match the new results to their calls.
        calls = HistoryCalls()
        self._parse_steps(items[turn_start:turn_end], calls)
        preamble = () if turn_end else self.read_preamble(body)
        return [*preamble, *self._parse_steps(items[turn_end:], calls)]

    def _parse_steps(self, items: list[Json], calls: HistoryCalls) -> list[HistoryStep]:
        return [step for item in items for step in self.read_item(item, calls)]

    def read_response_format(self, body: Json) -> ResponseFormat:
        if self.target.method == "GET":
            return "events" if self.target.query.get("stream", "").lower() in ("true", "1") else "whole"
        if not isinstance(body.get("stream"), bool | None):
            raise MalformedInputError("`stream` that is not true or false")
        return "events" if body.get("stream") else "whole"

    def read_preamble(self, body: Json) -> Iterable[HistoryStep]:
        """Returns the top-level system prompt and the markers for server-side history."""
        return ()

    def get_items(self, body: Json) -> list[Json]:
        return coerce_objects(body.get("messages"))

    def is_model_item(self, item: Json) -> bool:
        return item.get("role") == "assistant"

    @abstractmethod
    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        """Returns the provider-run tools and the client-run tools that `body` declares."""

    @staticmethod
    @abstractmethod
    def find_tool_results(body: Json) -> Iterator[ResultField]:
        """Yields the tool result fields in `body`, which may belong to any route that carries this API's history."""

    @abstractmethod
    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        """Yields the steps of one history `item`. `calls` contains the preceding calls, by id."""


def format_hosted_name(kind: str) -> str:
    """Returns the policy name of a provider-run tool: `kind` in snake case, without its version date."""
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind).lower()
    return "hosted:" + re.sub(r"_\d{4}_?\d\d_?\d\d$", "", snake)


def build_hosted_call(kind: str, declaration: object) -> ToolCall:
    """Returns a call that represents a provider-run tool, with `declaration` as its arguments."""
    text = dump_json(declaration if isinstance(declaration, dict) else {"value": declaration})
    return ToolCall(format_hosted_name(kind), parse_json(text, exact=False), text=text.decode())


def build_hosted_steps(kind: str, result: object = None) -> tuple[HistoryStep, HistoryStep]:
    """Returns a call and a result that represent a past execution of a provider-run tool."""
    call = ToolCall(format_hosted_name(kind), {})
    return call, ToolResult(call, to_text(result))
