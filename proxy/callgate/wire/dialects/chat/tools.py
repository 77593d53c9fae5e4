"""Parses the tools that a Chat Completions request declares."""

from collections.abc import Iterator
from typing import Any

from callgate.calls import DeclaredTools, ToolCall
from callgate.strict_json import Json
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_objects, get_string
from callgate.wire.request import build_hosted_call
from callgate.wire.schemas import build_declared_tools

# These keys make a server add the tools of a stored agent or prompt.
STORED_TOOLS = ("agent_id", "prompt_id", "preset")


def find_hosted_tools(body: Json) -> Iterator[ToolCall]:
    if body.get("web_search_options") is not None:
        yield build_hosted_call("web_search", body["web_search_options"])
    for tool in get_objects(body, "tools"):
        if get_string(tool, "type") not in ("", "function", "custom"):
            yield build_hosted_call(tool["type"], tool)


def parse_declared_tools(body: Json) -> DeclaredTools:
    # Some servers let a message declare tools during a conversation.
    holders = [body, *(item for item in coerce_objects(body.get("messages")) if "tools" in item)]
    tools = [tool for holder in holders for tool in coerce_objects(holder.get("tools"))]
    legacy = [{"function": function} for function in coerce_objects(body.get("functions"))]
    complete = bool(tools or legacy) and not any(map(body.get, STORED_TOOLS))
    schemas: dict[str, Any] = {}
    descriptions: dict[str, Any] = {}
    for tool in (*tools, *legacy):
        if name := _get_tool_name(tool):
            schemas[name] = coerce_object(tool.get("function")).get("parameters")
            descriptions[name] = coerce_object(tool.get("function") or tool.get("custom")).get("description")
        elif tool.get("type") != "web_search":
            complete = False  # The entry may represent any number of tools, as an MCP server does.

    choice = body.get("tool_choice")
    allowed = {_get_tool_name(tool) for tool in coerce_objects(_get_allowed_tools(choice).get("tools"))}
    forbidden = "none" in (choice, coerce_object(choice).get("type"))
    forbidden |= body.get("function_call") == "none" and not tools
    return build_declared_tools(schemas, allowed, descriptions=descriptions, complete=complete, forbidden=forbidden)


def requires_call(body: Json) -> bool:
    """Returns whether `body` requires the model to call a tool."""
    choice = body.get("tool_choice")
    return bool(
        choice in ("required", "any")
        or _get_tool_name(coerce_object(choice))
        or _get_allowed_tools(choice).get("mode") == "required"
        or coerce_object(body.get("function_call")).get("name")
    )


def relax_tool_choice(body: Json, tool_count: int) -> Json:
    """Returns `body` with the tool choice relaxed to `auto` if it forces a single tool."""
    choice = body.get("tool_choice")
    if coerce_object(body.get("function_call")).get("name"):
        return body | {"function_call": "auto"}
    if _get_tool_name(coerce_object(choice)) or (tool_count == 1 and choice in ("required", "any")):
        return body | {"tool_choice": "auto"}
    if tool_count == 1 and (allowed := _get_allowed_tools(choice)):
        return body | {"tool_choice": coerce_object(choice) | {"allowed_tools": allowed | {"mode": "auto"}}}
    return body


def _get_tool_name(tool: Json) -> str:
    name = coerce_object(tool.get("function")).get("name") or coerce_object(tool.get("custom")).get("name")
    return coerce_string(name)


def _get_allowed_tools(choice: object) -> Json:
    return coerce_object(coerce_object(choice).get("allowed_tools"))
