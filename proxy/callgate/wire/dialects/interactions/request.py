"""Parses an Interactions request. Google's JSON accepts each key in snake_case or camelCase."""

from collections.abc import Iterable, Iterator

from callgate.calls import DeclaredTools, HistoryStep, ServerSideHistory, ToolCall, ToolResult
from callgate.strict_json import Json
from callgate.wire.dialects.gemini.parts import to_camel_keys
from callgate.wire.dialects.gemini.tools import to_object_list
from callgate.wire.dialects.interactions import steps, tools
from callgate.wire.fields import coerce_string, omit_keys
from callgate.wire.history import HistoryCalls, Role, get_result_text, parse_message
from callgate.wire.request import Request, RequestTarget, build_hosted_steps
from callgate.wire.results import ResultField, find_result_fields

ROLES: dict[str, Role] = {"user_input": "user", "system_input": "system", "model_output": "assistant"}
STEPS_BY_ROLE = {"user": "user_input", "model": "model_output"}


class InteractionsRequest(Request):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        body = to_camel_keys(body)
        super().__init__(target, data, body)
        self.model = self.model or coerce_string(body.get("agent")) or None
        self.fetches = not target.path.lower().rstrip("/").endswith("/interactions")
        """The request fetches or cancels an interaction that an earlier request created."""
        self.background = self.fetches or bool(body.get("background"))
        self.may_be_stored = body.get("store") is not False
        self.references = [*filter(None, [coerce_string(body.get("previousInteractionId"))])]
        self.provider_run = set(steps.PROVIDER_RUN)
        """The tools whose steps report provider-side execution and require no client action."""
        if any(map(tools.is_client_tool_search, to_object_list(body.get("tools")))):
            self.provider_run.discard("tool_search")

    def apply_aliases(self, aliases: dict[str, str]) -> Json:
        return set_previous_interaction(self.parse_body(), aliases[self.references[0]])

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        items = self.get_items(body)
        offered = tools.find_tools(body, items)
        return list(tools.find_hosted_tools(body, offered)), tools.parse_declared_tools(body, offered, items)

    @staticmethod
    def find_tool_results(body: Json) -> Iterator[ResultField]:
        for item in _parse_input_steps(body):
            if item.get("type") != "function_result" or "result" not in item:
                continue
            for holder, key in find_result_fields(item, "result"):
                is_image = isinstance(holder, dict) and holder.get("type") == "image" and key in ("data", "uri")
                if not is_image:  # An image's bytes are inline in its part, and must not be redacted.
                    yield holder, key

    def read_preamble(self, body: Json) -> Iterable[HistoryStep]:
        body = to_camel_keys(body)
        if self.fetches:
            yield ServerSideHistory("stored interaction")
        if self.references:
            yield ServerSideHistory("previous_interaction_id")
        if body.get("cachedContent"):
            yield ServerSideHistory("cached_content")
        yield from parse_message("system", body.get("systemInstruction"))

    def get_items(self, body: Json) -> list[Json]:
        return list(_parse_input_steps(body))

    def is_model_item(self, item: Json) -> bool:
        kind = coerce_string(item.get("type"))
        return kind in ("model_output", "thought", "function_call") or bool(self._get_provider_tool(item))

    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        kind = coerce_string(item.get("type"))
        if kind in ROLES:
            yield from parse_message(ROLES[kind], item.get("content"))
        elif kind == "function_call":
            yield calls.parse_call(item.get("id"), item.get("name"), item.get("arguments"))
        elif kind == "function_result":
            fields = to_camel_keys(item)
            call_id = coerce_string(fields.get("callId"))
            text = get_result_text(item.get("result"))
            yield ToolResult(calls.get(call_id), text, bool(fields.get("isError")), call_id)
        elif tool := self._get_provider_tool(item):
            if kind.endswith("_result"):
                yield from build_hosted_steps(tool, item.get("result"))
        elif kind != "thought":
            yield ServerSideHistory(kind or "role")

    def _get_provider_tool(self, item: Json) -> str | None:
        return steps.get_provider_tool(coerce_string(item.get("type")), self.provider_run)


def set_previous_interaction(body: Json, interaction_id: str) -> Json:
    return omit_keys(body, "previousInteractionId") | {"previous_interaction_id": interaction_id}


def _parse_input_steps(body: Json) -> Iterator[Json]:
    """Yields the input as steps. The input may also be a string, bare content, or turns with a `role`."""
    given = body.get("input")
    for item in [{"type": "text", "text": given}] if isinstance(given, str) else to_object_list(given):
        kind = coerce_string(item.get("type")) or STEPS_BY_ROLE.get(coerce_string(item.get("role")), "")
        if kind in steps.CONTENT:
            yield {"type": "user_input", "content": [item]}
        elif "type" in item:
            yield item
        elif isinstance(item.get("content"), str):
            yield {"type": kind, "content": [{"type": "text", "text": item["content"]}]}
        else:
            # A turn's `content` also contains calls and results.
            for part in to_object_list(item.get("content")):
                yield {"type": kind, "content": [part]} if coerce_string(part.get("type")) in steps.CONTENT else part
