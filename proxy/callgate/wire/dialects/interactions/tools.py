"""Parses the tools that an Interactions request declares. Each `body` parameter has camelCase keys."""

from collections.abc import Iterator

from callgate.calls import DeclaredTools, ToolCall
from callgate.strict_json import Json
from callgate.wire.dialects.gemini.parts import to_camel_keys
from callgate.wire.dialects.gemini.tools import parse_allowlist, to_object_list
from callgate.wire.fields import coerce_object, coerce_string, omit_keys
from callgate.wire.request import build_hosted_call
from callgate.wire.schemas import build_declared_tools

AGENT_KEYS = {"agent": "agent", "agentConfig": "agent_config", "environment": "environment"}


def find_tools(body: Json, items: list[Json]) -> list[Json]:
    """Returns the tools in `body` and those that the history `items` add."""
    tools = to_object_list(body.get("tools"))
    for item in items:
        if item.get("type") == "system_input":
            tools += to_object_list(to_camel_keys(item).get("addedTools"))
        elif item.get("type") == "tool_search_result":
            tools += to_object_list(item.get("result"))
    return tools


def find_hosted_tools(body: Json, tools: list[Json]) -> Iterator[ToolCall]:
    """Yields the provider-run tools. An agent or a sandbox has unlisted tools, so each is authorized as one tool."""
    setup = {name: body[key] for key, name in AGENT_KEYS.items() if body.get(key) is not None}
    if setup:
        yield build_hosted_call("environment" if list(setup) == ["environment"] else "agent", setup)
    for tool in tools:
        kind = coerce_string(tool.get("type")) or "unknown"
        if kind != "function" and not _has_unlisted_functions(tool):
            yield build_hosted_call("mcp" if kind == "mcp_server" else kind, tool)


def parse_declared_tools(body: Json, tools: list[Json], items: list[Json]) -> DeclaredTools:
    removed = _find_removed_names(items)
    functions = [tool for tool in tools if tool.get("type") == "function" or is_client_tool_search(tool)]
    schemas = {coerce_string(function.get("name")): function.get("parameters") for function in functions}
    choice = _get_tool_choice(body)
    allowed = _get_allowed_tools(choice)
    stored_keys = ("previousInteractionId", "cachedContent", *AGENT_KEYS)
    has_unlisted_tools = any(map(body.get, stored_keys)) or any(map(_has_unlisted_functions, tools))
    return build_declared_tools(
        {name: schema for name, schema in schemas.items() if name not in removed},
        parse_allowlist(allowed.get("tools")),
        descriptions={coerce_string(function.get("name")): function.get("description") for function in functions},
        complete=bool(tools) and not has_unlisted_tools,
        forbidden="none" in (choice, allowed.get("mode")),
    )


def _find_removed_names(items: list[Json]) -> set[str]:
    """Returns the names in `removed_tools` that the same or a later step does not add again."""
    removed: set[str] = set()
    for item in items:
        if item.get("type") == "system_input":
            tools = to_object_list(to_camel_keys(item).get("removedTools"))
            removed.update(coerce_string(tool.get("name")) for tool in tools)
        removed.difference_update(coerce_string(tool.get("name")) for tool in find_tools({}, [item]))
    return removed


def relax_tool_choice(body: Json, tool_count: int) -> Json:
    """Returns the settings that relax the tool choice if it forces a single tool."""
    choice = _get_tool_choice(body)
    allowed = _get_allowed_tools(choice)
    if tool_count != 1 or "any" not in (choice, allowed.get("mode")):
        return {}
    # `validated` allows text like `auto`, but still applies the list of allowed tools.
    relaxed = {"allowed_tools": allowed | {"mode": "validated"}} if allowed else "auto"
    return {"generation_config": omit_keys(body["generationConfig"], "toolChoice") | {"tool_choice": relaxed}}


def is_client_tool_search(tool: Json) -> bool:
    return tool.get("type") == "tool_search" and tool.get("execution") == "client"


def _has_unlisted_functions(tool: Json) -> bool:
    """Returns whether `tool` makes the client run functions that the request does not list."""
    return tool.get("type") == "computer_use" or is_client_tool_search(tool)


def _get_tool_choice(body: Json) -> object:
    return to_camel_keys(coerce_object(body.get("generationConfig"))).get("toolChoice")


def _get_allowed_tools(choice: object) -> Json:
    return coerce_object(to_camel_keys(coerce_object(choice)).get("allowedTools"))
