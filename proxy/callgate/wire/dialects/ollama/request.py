"""Parses an Ollama chat request. Keys and roles are case-insensitive, as in the server."""

from collections.abc import Iterator

from callgate.calls import DeclaredTools, HistoryStep, Message, ServerSideHistory, ToolCall, ToolResult
from callgate.strict_json import Json
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string
from callgate.wire.history import HistoryCalls, get_result_text, get_role
from callgate.wire.request import Request, RequestTarget, ResponseFormat
from callgate.wire.results import ResultField, find_result_fields
from callgate.wire.schemas import build_declared_tools


def casefold_keys(value: object) -> Json:
    """Returns a copy of the object `value` with case-folded keys."""
    return {key.casefold(): entry for key, entry in coerce_object(value).items()}


class OllamaRequest(Request):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        super().__init__(target, data, casefold_keys(body))
        if target.path.lower().rstrip("/").endswith("/web_fetch"):
            self.route_tool = "web_fetch"

    def read_response_format(self, body: Json) -> ResponseFormat:
        """Defaults to streaming, as Ollama does."""
        return "events" if body.get("stream") is None else super().read_response_format(body)

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        functions = [casefold_keys(casefold_keys(tool).get("function")) for tool in coerce_objects(body.get("tools"))]
        schemas = {coerce_string(function.get("name")): function.get("parameters") for function in functions}
        descriptions = {coerce_string(function.get("name")): function.get("description") for function in functions}
        return [], build_declared_tools(schemas, descriptions=descriptions, complete=bool(functions))

    @staticmethod
    def find_tool_results(body: Json) -> Iterator[ResultField]:
        for item in coerce_objects(casefold_keys(body).get("messages")):
            if _get_role(casefold_keys(item)) == "tool":
                for key in item:
                    if key.casefold() == "content":
                        yield from find_result_fields(item, key)

    def get_items(self, body: Json) -> list[Json]:
        items = map(casefold_keys, coerce_objects(casefold_keys(body).get("messages")))
        return [item | {"role": _get_role(item)} for item in items]

    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        if item["role"] == "tool":
            call_id = coerce_string(item.get("tool_call_id")) or None
            yield ToolResult(_match_result_call(item, calls), get_result_text(item.get("content")), id=call_id)
            return
        role = get_role(item)
        text = coerce_string(item.get("content"))
        attachments = ("image",) if item.get("images") else ()
        if role is None:
            yield ServerSideHistory("role")
        elif text or attachments:
            yield Message(role, text, attachments)
        if role == "user":
            calls.unanswered.clear()
        for call in map(casefold_keys, coerce_objects(item.get("tool_calls"))):
            function = casefold_keys(call.get("function"))
            step = calls.parse_call(call.get("id"), function.get("name"), function.get("arguments"))
            calls.unanswered[step.name].append(step)
            yield step


def _get_role(item: Json) -> str:
    return coerce_string(item.get("role")).lower()


def _match_result_call(result: Json, calls: HistoryCalls) -> ToolCall | None:
    """Returns the call that `result` references by id or by tool name.

    A result with neither matches only if all unanswered calls are to one tool. The policy trusts results by tool, so a
    wrong match could classify a web page as trusted output.
    """
    call_id = coerce_string(result.get("tool_call_id"))
    known = calls.get(call_id) if call_id else None
    name = known.name if known else coerce_string(result.get("tool_name") or result.get("name"))
    if not name and len(calls.unanswered) == 1:
        name = next(iter(calls.unanswered))
    same_name_calls = calls.unanswered.get(name)
    if not same_name_calls:
        return known
    oldest = same_name_calls.popleft()
    if not same_name_calls:
        del calls.unanswered[name]
    return known or oldest
