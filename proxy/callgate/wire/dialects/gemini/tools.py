"""Parses the tools that a generateContent request declares."""

from collections.abc import Iterator

from callgate.calls import DeclaredTools, ToolCall
from callgate.strict_json import Json
from callgate.wire.dialects.gemini.parts import to_camel_keys
from callgate.wire.dialects.gemini.schema import get_json_schema
from callgate.wire.fields import coerce_object, coerce_objects, coerce_string, get_objects, omit_keys
from callgate.wire.request import build_hosted_call
from callgate.wire.schemas import build_declared_tools

CLIENT_RUN = ("functionDeclarations", "computerUse")
# Google's JSON accepts an enum's number instead of its name.
MODES_BY_NUMBER = {"2": "ANY", "3": "NONE"}


def to_object_list(value: object) -> list[Json]:
    """Returns the objects in `value`. Google's JSON accepts a single object as a one-element list."""
    return coerce_objects(value if isinstance(value, list) else [value])


def find_hosted_tools(body: Json) -> Iterator[ToolCall]:
    for tool in _get_tools(body):
        for kind, declaration in tool.items():
            if kind == "mcpServers":
                yield from (build_hosted_call("mcp", server) for server in to_object_list(declaration))
            elif kind not in CLIENT_RUN:
                yield build_hosted_call(kind, declaration)


def parse_declared_tools(body: Json) -> DeclaredTools:
    tools = _get_tools(body)
    functions = [function for tool in tools for function in to_object_list(tool.get("functionDeclarations"))]
    by_name = {coerce_string(function.get("name")): omit_keys(function, "description") for function in functions}
    lists_any = bool(functions) or any(omit_keys(tool, "functionDeclarations") for tool in tools)
    # Computer use adds functions whose names the request does not list.
    has_unlisted_tools = to_camel_keys(body).get("cachedContent") or any("computerUse" in tool for tool in tools)

    config = _get_calling_config(body)
    allowlist = parse_allowlist(config.get("allowedFunctionNames"))
    complete = lists_any and not has_unlisted_tools
    forbidden = _get_mode(config) == "NONE"
    return build_declared_tools(
        by_name,
        allowlist,
        descriptions={coerce_string(function.get("name")): function.get("description") for function in functions},
        complete=complete,
        forbidden=forbidden,
        convert=get_json_schema,
    )


def parse_allowlist(names: object) -> set[str]:
    return set(map(coerce_string, names)) if isinstance(names, list) else set()


def relax_tool_choice(body: Json, tool_count: int) -> Json:
    """Returns `body` with the calling mode relaxed if it forces a single tool."""
    config = _get_calling_config(body)
    if _get_mode(config) != "ANY" or tool_count != 1:
        return body
    # VALIDATED allows text like AUTO, but also accepts a list of allowed functions.
    mode = "VALIDATED" if config.get("allowedFunctionNames") else "AUTO"
    tool_config = to_camel_keys(to_camel_keys(body)["toolConfig"]) | {"functionCallingConfig": config | {"mode": mode}}
    return omit_keys(body, "tool_config") | {"toolConfig": tool_config}


def _get_tools(body: Json) -> list[Json]:
    given = [body["tools"]] if isinstance(body.get("tools"), dict) else get_objects(body, "tools")
    return [to_camel_keys(tool) for tool in given]


def _get_calling_config(body: Json) -> Json:
    tool_config = to_camel_keys(coerce_object(to_camel_keys(body).get("toolConfig")))
    return to_camel_keys(coerce_object(tool_config.get("functionCallingConfig")))


def _get_mode(config: Json) -> str:
    mode = str(config.get("mode", "")).upper()
    return MODES_BY_NUMBER.get(mode, mode)
