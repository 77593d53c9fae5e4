"""Tests that equivalent conversations parse to the same history in every API."""

import json

import pytest

from callgate.calls import Message, ServerSideHistory, ToolCall, ToolResult
from tests.support.wire import harness

ARGUMENTS = {"to": "a"}
TEXT = json.dumps(ARGUMENTS)
CONVERSATION = {
    "chat": {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Go"}]},
            {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "mail", "arguments": TEXT}}]},
            {"role": "tool", "tool_call_id": "1", "content": "sent\nok"},
        ]
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Go"}]},
            {"type": "function_call", "call_id": "1", "name": "mail", "arguments": TEXT},
            {"type": "function_call_output", "call_id": "1", "output": "sent\nok"},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "mail", "input": ARGUMENTS}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "sent\nok"}]},
        ],
    },
    "gemini": {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": [
            {"parts": [{"text": "Go"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "mail", "args": ARGUMENTS}}]},
            {"role": "user", "parts": [{"function_response": {"name": "mail", "response": {"output": "sent\nok"}}}]},
        ],
    },
}


@pytest.mark.parametrize("api", CONVERSATION)
def test_history_separates_messages_calls_and_results(api):
    request = harness.build_request(api, **CONVERSATION[api])
    system, user, call, result = request.parse_history()
    assert (system, user) == (Message("system", "Be brief."), Message("user", "Go"))
    assert (type(call), call.name, call.arguments) == (ToolCall, "mail", ARGUMENTS)
    assert (type(result), result.call, result.text) == (ToolResult, call, "sent\nok")
    assert request.parse_new_steps(request.parse_body()) == [result]


@pytest.mark.parametrize(
    ("api", "expected"), {"chat": None, "responses": None, "gemini": None, "anthropic": False}.items()
)
def test_result_outcome_is_unknown_unless_api_has_error_flag(api, expected):
    assert harness.build_request(api, **CONVERSATION[api]).parse_history()[-1].failed is expected


def test_gemini_results_without_ids_match_calls_in_order():
    calls = [{"functionCall": {"name": name, "args": {"n": n}}} for n, name in enumerate("abaa")]
    results = [{"functionResponse": {"name": name, "response": {}}} for name in "aaba"]
    turn = [{"role": "model", "parts": calls}, {"parts": results}]
    steps = harness.build_request("gemini", contents=turn * 2).parse_history()
    assert [step.call.arguments["n"] for step in steps if isinstance(step, ToolResult)] == [0, 2, 1, 3] * 2


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("responses", {"previous_response_id": "r"}),
        ("responses", {"conversation": {"id": "c"}}),
        ("responses", {"prompt": {"id": "p"}}),
        ("responses", {"input": [{"id": "msg_1"}]}),
        ("responses", {"input": [{"type": "compaction"}]}),
        ("responses", {"line": "GET /responses/r"}),
        ("anthropic", {"messages": [{"role": "assistant", "content": [{"type": "compaction"}]}]}),
        ("gemini", {"cached_content": "c"}),
    ],
)
def test_server_side_history_is_marked(api, fields):
    assert any(isinstance(step, ServerSideHistory) for step in harness.build_request(api, **fields).parse_history())


def build_tool_addition(definition):
    return [{"role": "system", "content": [{"type": "tool_addition", "tool": {"definition": definition}}]}]


@pytest.mark.parametrize(
    ("api", "fields", "names"),
    [
        ("chat", {"web_search_options": {}, "tools": [{"type": "function"}, {"type": "zap"}]}, "web_search zap"),
        (
            "responses",
            {"tools": [{"type": "web_search_2025_08_26"}, {"type": "shell"}, {"type": "computer"}]},
            "web_search",
        ),
        (
            "responses",
            {"tools": [{"type": "tool_search"}, {"type": "tool_search", "execution": "client"}]},
            "tool_search",
        ),
        (
            "responses",
            {"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}]},
            "mcp",
        ),
        (
            "anthropic",
            {"tools": [{"name": "f"}, {"type": "bash_20250124"}, {"type": "web_fetch_20250910"}]},
            "web_fetch",
        ),
        (
            "anthropic",
            {"mcp_servers": [{"name": "s"}], "tools": [{"type": "mcp_toolset", "mcp_server_name": "s"}]},
            "mcp",
        ),
        ("responses", {"multi_agent": {"enabled": True}}, "multi_agent"),
        ("responses", {"multi_agent": {"enabled": False}}, ""),
        ("anthropic", {"messages": build_tool_addition({"type": "web_search_20250305"})}, "web_search"),
        (
            "gemini",
            {"tools": [{"function_declarations": [], "googleSearch": {}}, {"code_execution": {}}]},
            "google_search code_execution",
        ),
        ("gemini", {"tools": {"urlContext": {}, "computerUse": {}}}, "url_context"),
    ],
)
def test_provider_run_tools_are_detected_in_every_declaration(api, fields, names):
    assert [tool.name for tool in harness.build_request(api, **fields).hosted] == [
        f"hosted:{name}" for name in names.split()
    ]
