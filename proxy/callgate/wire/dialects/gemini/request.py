"""Parses a generateContent request."""

import re
from collections.abc import Iterable, Iterator

from callgate.calls import DeclaredTools, HistoryStep, Message, ServerSideHistory, ToolCall, ToolResult
from callgate.strict_json import Json
from callgate.wire.dialects.gemini import tools
from callgate.wire.dialects.gemini.parts import PROVIDER_RUN, find_unknown_kind, to_camel_keys
from callgate.wire.dialects.gemini.tools import to_object_list
from callgate.wire.fields import coerce_object, coerce_string, to_text
from callgate.wire.history import HistoryCalls, Role
from callgate.wire.request import Request, RequestTarget, ResponseFormat, build_hosted_steps
from callgate.wire.results import ResultField

# Clients wrap a tool's text in an object under one of these keys.
TEXT_WRAPPERS = frozenset({"output", "error", "result", "content", "name"})
ROLES: dict[str, Role] = {"": "user", "user": "user", "system": "system"}


class GeminiRequest(Request):
    def __init__(self, target: RequestTarget, data: bytes, body: Json) -> None:
        super().__init__(target, data, body)
        named = re.search(r"/([^/]+):\w+/?$", target.path)
        self.model = named[1] if named else None

    def read_response_format(self, body: Json) -> ResponseFormat:
        if not self.target.path.lower().rstrip("/").endswith(":streamgeneratecontent"):
            return "whole"
        return "events" if "sse" in (self.target.query.get("alt"), self.target.query.get("$alt")) else "array"

    def read_tools(self, body: Json) -> tuple[list[ToolCall], DeclaredTools]:
        return list(tools.find_hosted_tools(body)), tools.parse_declared_tools(body)

    @staticmethod
    def find_tool_results(body: Json) -> Iterator[ResultField]:
        # A countTokens request may wrap a complete request. `to_camel_keys` is not used, because it copies.
        requests = (body, body.get("generateContentRequest"), body.get("generate_content_request"))
        contents = (content for each in requests for content in to_object_list(coerce_object(each).get("contents")))
        for part in (part for content in contents for part in to_object_list(content.get("parts"))):
            for key in ("functionResponse", "function_response"):
                if key in part:
                    yield from _find_response_fields(coerce_object(part[key]))

    def read_preamble(self, body: Json) -> Iterable[HistoryStep]:
        body = to_camel_keys(body)
        if body.get("cachedContent"):
            yield ServerSideHistory("cachedContent")
        yield from self.read_item(coerce_object(body.get("systemInstruction")) | {"role": "system"}, HistoryCalls())

    def get_items(self, body: Json) -> list[Json]:
        return to_object_list(body.get("contents"))

    def is_model_item(self, item: Json) -> bool:
        return coerce_string(item.get("role")).lower() in ("model", "assistant")

    def read_item(self, item: Json, calls: HistoryCalls) -> Iterator[HistoryStep]:
        texts = []
        attachments = []
        for part in map(to_camel_keys, to_object_list(item.get("parts"))):
            if call := coerce_object(part.get("functionCall")):
                step = calls.parse_call(call.get("id"), call.get("name"), call.get("args"))
                calls.unanswered[step.name].append(step)
                yield step
            elif result := coerce_object(part.get("functionResponse")):
                yield _parse_result(result, calls)
            elif kind := next((kind for kind in PROVIDER_RUN if kind in part), None):
                yield from build_hosted_steps(PROVIDER_RUN[kind], part[kind])
            elif kind := find_unknown_kind(part):
                yield ServerSideHistory(kind)
            elif "text" in part:
                texts.append(coerce_string(part["text"]))
            else:
                attachments += [key for key in ("inlineData", "fileData") if key in part]
        role = "assistant" if self.is_model_item(item) else ROLES.get(coerce_string(item.get("role")).lower())
        if texts or attachments:
            yield Message(role, "\n".join(texts), tuple(attachments)) if role else ServerSideHistory("role")


def _find_response_fields(result: Json) -> Iterator[ResultField]:
    response = result.get("response")
    if isinstance(response, dict) and TEXT_WRAPPERS.issuperset(response):
        yield from ((response, key) for key in response)
    elif response is not None:
        yield result, "response"


def _parse_result(result: Json, calls: HistoryCalls) -> ToolResult:
    """Parses a `functionResponse`. Most calls have no id, and are matched by name in order."""
    call_id = coerce_string(result.get("id"))
    same_name_calls = calls.unanswered[coerce_string(result.get("name"))]
    oldest = same_name_calls.popleft() if same_name_calls else None
    call = calls.get(call_id, oldest) if call_id else oldest
    response = result.get("response")
    wrapped = list(coerce_object(response).values())
    text = wrapped[0] if len(wrapped) == 1 and "output" in coerce_object(response) else response
    # The API has no error flag. Google documents the key `error` for a failure, but clients also put one in `output`.
    failed = True if coerce_object(response).get("error") else None
    return ToolResult(call, to_text(text), failed, call_id or None)
