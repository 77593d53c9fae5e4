"""Tests the parsing of declared tools and of their call names."""

import json

import jsonschema_rs
import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.strict_json import TooManyValuesError
from tests.support.wire import harness

SCHEMA = {"type": "object", "properties": {"n": {"type": "number", "maximum": 1.5}}}


def build_chat_tool(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


def build_function_tool(name, **more):
    return {"type": "function", "name": name, **more}


def build_namespace(name, *tools):
    return {"type": "namespace", "name": name, "tools": list(tools)}


def build_configuration_update(**tools):
    return {"type": "configuration_update", "tools": tools}


def build_system_messages(*blocks):
    return [{"role": "system", "content": list(blocks)}]


def build_tool_change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def build_tool_addition(definition):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}


def build_allowed_tools(*tools):
    return {"type": "allowed_tools", "mode": "auto", "tools": list(tools)}


PATCH = {"type": "apply_patch"}
SEARCH = {"type": "web_search"}
ONE_TOOL = {
    "interactions": {"tools": [build_function_tool("a", parameters=SCHEMA)]},
    "chat": {"tools": [build_chat_tool("a", parameters=SCHEMA)]},
    "responses": {"tools": [build_function_tool("a", parameters=SCHEMA)]},
    "anthropic": {"tools": [{"name": "a", "input_schema": SCHEMA}]},
    "gemini": {"tools": [{"functionDeclarations": [{"name": "a", "parametersJsonSchema": SCHEMA}]}]},
}


def parse_declared_tools(api, **fields):
    return harness.build_request(api, **ONE_TOOL[api] | fields).get_declared_tools()


@pytest.mark.parametrize("api", ONE_TOOL)
def test_tool_schema_is_declared_under_call_name(api):
    [(name, _)] = harness.run_stream(api, *mock_responses.build_frames(api, Turn(calls=[("a", {})]))).calls
    tools = parse_declared_tools(api)
    assert (dict(tools.schemas), tools.complete, tools.forbidden) == ({name: SCHEMA}, True, False)


@pytest.mark.parametrize("api", ONE_TOOL)
@pytest.mark.parametrize(("old", "new"), [('"name": "a"', '"name": "a", "description": "b"'), ("1.5", "2.5")])
def test_digest_changes_with_description_or_schema(api, old, new):
    fields = json.loads(json.dumps(ONE_TOOL[api]).replace(old, new))
    assert parse_declared_tools(api).digests["a"] != parse_declared_tools(api, **fields).digests["a"]


@pytest.mark.parametrize("api", ONE_TOOL)
@pytest.mark.parametrize("tools", [None, []])
def test_request_without_tools_has_empty_incomplete_list(api, tools):
    found = parse_declared_tools(api, tools=tools)
    assert (len(found.schemas), found.complete, found.forbidden) == (0, False, False)


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("chat", {"tool_choice": "none"}),
        ("chat", {"tools": None, "functions": [{"name": "a"}], "function_call": "none"}),
        ("responses", {"tool_choice": "none"}),
        ("anthropic", {"tool_choice": {"type": "none"}}),
        ("gemini", {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}),
        ("gemini", {"tool_config": {"function_calling_config": {"mode": "none"}}}),
        ("gemini", {"toolConfig": {"functionCallingConfig": {"mode": 3}}}),
    ],
)
def test_tool_choice_none_forbids_all_calls(api, fields):
    assert parse_declared_tools(api, **fields).forbidden


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("chat", {"agent_id": "stored"}),
        ("responses", {"previous_response_id": "r"}),
        (
            "responses",
            {
                "conversation": "c",
                "tool_choice": build_allowed_tools(build_function_tool("a"), build_function_tool("stored")),
            },
        ),
        ("interactions", {"previous_interaction_id": "i"}),
        ("chat", {"tools": [build_chat_tool("a"), {"type": "mcp"}]}),
        ("responses", {"prompt": {"id": "stored"}}),
        ("responses", {"tools": [build_function_tool("a"), {"type": "tool_search"}]}),
        ("responses", {"tools": [build_function_tool("a", defer_loading=True)]}),
        ("responses", {"tools": [build_function_tool("a"), {"type": "mcp", "server_label": "s"}]}),
        ("responses", {"tools": [build_function_tool("a"), {"type": "x_search"}]}),
        (
            "responses",
            {
                "tools": None,
                "conversation": "c",
                "input": [{"type": "additional_tools", "tools": [build_function_tool("a")]}],
            },
        ),
        ("anthropic", {"tools": [{"name": "a", "defer_loading": True}]}),
        ("anthropic", {"tools": [{"name": "a"}, {"type": "tool_search_tool_bm25_20251119", "name": "search"}]}),
        ("anthropic", {"tools": [{"name": "a"}, {"type": "browser_toolset_20260801"}]}),
        ("anthropic", {"thread": {"type": "continue", "previous_message_id": "m"}}),
        ("gemini", {"cached_content": "stored"}),
        ("gemini", {"tools": [{"functionDeclarations": [{"name": "a"}]}, {"computerUse": {}}]}),
    ],
)
def test_tool_list_is_incomplete_with_server_side_tools(api, fields):
    tools = parse_declared_tools(api, **fields)
    assert "a" in tools.schemas
    assert not tools.complete


@pytest.mark.parametrize(
    ("api", "fields", "names"),
    [
        ("chat", {"tools": [{"type": "custom", "custom": {"name": "a"}}], "functions": [{"name": "b"}]}, "a b"),
        ("chat", {"messages": [{"role": "system", "tools": [build_chat_tool("b")]}]}, "a b"),
        (
            "chat",
            {
                "tools": [build_chat_tool("a"), build_chat_tool("b")],
                "tool_choice": {"allowed_tools": {"tools": [build_chat_tool("b")]}},
            },
            "b",
        ),
        (
            "responses",
            {"tools": [build_namespace("crm", build_function_tool("a")), {"type": "web_search_2025_08_26"}]},
            "crm.a",
        ),
        ("responses", {"previous_response_id": "r", "tool_choice": build_allowed_tools(build_function_tool("a"))}, "a"),
        (
            "responses",
            {
                "tools": [build_function_tool("a"), build_function_tool("b"), PATCH],
                "tool_choice": build_allowed_tools(build_function_tool("b"), PATCH),
            },
            "b apply_patch",
        ),
        (
            "responses",
            {
                "tools": [build_function_tool("a"), build_namespace("crm", build_function_tool("b"))],
                "tool_choice": build_allowed_tools(build_namespace("crm")),
            },
            "crm.b",
        ),
        ("responses", {"tools": [build_function_tool("a"), SEARCH], "tool_choice": build_allowed_tools(SEARCH)}, ""),
        ("chat", {"tools": [build_chat_tool("a"), SEARCH], "tool_choice": {"allowed_tools": {"tools": [SEARCH]}}}, ""),
        ("interactions", {"input": [{"type": "system_input", "removed_tools": [build_function_tool("a")]}]}, ""),
        (
            "interactions",
            {
                "input": [
                    {"type": "system_input", key: [build_function_tool("a")]} for key in ("removedTools", "added_tools")
                ]
            },
            "a",
        ),
        (
            "responses",
            {
                "tools": None,
                "input": [
                    {"type": "additional_tools", "tools": [build_namespace("functions", build_function_tool("exec"))]}
                ],
            },
            "exec",
        ),
        (
            "responses",
            {"tools": [{"type": kind} for kind in ("computer_use_preview", "shell", "local_shell", "apply_patch")]},
            "computer shell local_shell apply_patch",
        ),
        (
            "responses",
            {
                "tools": [build_namespace("crm", build_function_tool("a"), build_function_tool("b"))],
                "tool_choice": {"type": "allowed_tools", "tools": [build_function_tool("b")]},
            },
            "crm.b",
        ),
        (
            "responses",
            {
                "input": [
                    build_configuration_update(
                        add=[{"definition": build_function_tool("b")}], remove=[build_function_tool("a")]
                    )
                ]
            },
            "b",
        ),
        (
            "responses",
            {
                "input": [
                    build_configuration_update(replace=[]),
                    build_configuration_update(add=[{"reference": build_function_tool("a")}]),
                ]
            },
            "a",
        ),
        (
            "responses",
            {
                "tools": [build_function_tool("a"), build_namespace("crm", build_function_tool("b"))],
                "input": [build_configuration_update(remove=[build_namespace("crm")])],
            },
            "a",
        ),
        (
            "anthropic",
            {"tools": [{"type": "bash_20250124", "name": "bash"}, {"type": "web_search_20250305", "name": "web"}]},
            "bash",
        ),
        (
            "anthropic",
            {"messages": build_system_messages(build_tool_addition({"name": "b"}), build_tool_change("removal", "a"))},
            "b",
        ),
        (
            "anthropic",
            {"messages": build_system_messages(build_tool_change("removal", "a"), build_tool_change("addition", "a"))},
            "a",
        ),
        (
            "anthropic",
            {
                "messages": build_system_messages(
                    {"type": "compaction", "tool_changes": [build_tool_addition({"name": "b"})]}
                )
            },
            "a b",
        ),
        (
            "gemini",
            {
                "tools": {"function_declarations": [{"name": "a"}, {"name": "b"}]},
                "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowed_function_names": ["b"]}},
            },
            "b",
        ),
    ],
)
def test_tool_additions_and_removals_are_applied(api, fields, names):
    tools = parse_declared_tools(api, **fields)
    assert (set(tools.schemas), tools.complete) == (set(names.split()), True)


def test_deferred_function_is_also_declared_in_search_namespace():
    assert (
        parse_declared_tools(
            "responses", tools=[build_function_tool("a", parameters=SCHEMA, defer_loading=True)]
        ).schemas["a.a"]
        == SCHEMA
    )


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("responses", {"input": [build_configuration_update(add=[{"definition": {"type": "web_search"}}])]}),
        ("responses", {"input": [build_configuration_update(replace=[{"definition": {"type": "web_search"}}])]}),
        (
            "anthropic",
            {
                "messages": build_system_messages(
                    {"type": "compaction", "tool_changes": [build_tool_addition({"type": "web_search"})]}
                )
            },
        ),
    ],
)
def test_provider_run_tool_added_in_history_is_detected(api, fields):
    assert [tool.name for tool in harness.build_request(api, **fields).hosted] == ["hosted:web_search"]


@pytest.mark.parametrize(
    ("arguments", "valid"),
    [
        ({"type": None, "sizes": [1], "owner": "kim"}, True),
        ({"type": "a"}, True),
        ({"type": "c"}, False),
        ({"sizes": []}, False),
        ({"sizes": [3]}, False),
        ({"owner": 7}, False),
    ],
)
def test_gemini_openapi_schema_is_converted_to_json_schema(arguments, valid):
    properties = {
        "type": {"type": "STRING", "enum": ["a", "b"], "nullable": True},
        "sizes": {"type": "ARRAY", "min_items": "1", "items": {"type": "INTEGER", "enum": ["1", "2"]}},
        "owner": {"ref": "#/defs/name"},
    }
    parameters = {"type": "OBJECT", "properties": properties, "defs": {"name": {"type": "STRING"}}}
    tools = parse_declared_tools("gemini", tools=[{"functionDeclarations": [{"name": "a", "parameters": parameters}]}])
    assert jsonschema_rs.is_valid(tools.schemas["a"], arguments) == valid


def test_history_call_arguments_share_one_value_limit():
    call = {"id": "1", "function": {"name": "a", "arguments": '{"n": [' + "1," * 600_000 + "1]}"}}
    with pytest.raises(TooManyValuesError):
        harness.build_request("chat", messages=[{"role": "assistant", "tool_calls": [call, call]}]).parse_history()


@pytest.mark.parametrize("api", harness.DIALECTS)
def test_function_name_with_unknown_prefix_is_rejected(api):
    turn = Turn("", [("unknown:zap", {})])
    for outcome in (
        harness.run_stream(api, *mock_responses.build_frames(api, turn)),
        harness.run_body(api, mock_responses.build_body(api, turn)),
    ):
        assert outcome.code == "tool_call_incomplete"
        assert "reserved for calls of unknown type" in outcome.message
