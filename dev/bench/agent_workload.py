"""The workload of a coding agent after 100 calls: a 400 KB history, and a response with one shell call."""

import json
from collections.abc import Callable
from dataclasses import replace

from callgate.demo.mock_responses import Json
from dev.bench import workload

EARLIER_CALLS = 100
LINES_PER_RESULT = 55
TASK = "Fix the failing test."
COMMAND = (
    "git status --short && grep -rn 'def price' src tests | head -20 && git diff --stat | tail -5 && ls -la src/shop"
)
SECRET = "ghp_" + "a1B2c3" * 6


def build_body(api: str, *, last_result: str | None = None) -> bytes:
    """Returns a request body in which each earlier call read a source file."""
    results = [_generate_source(number) for number in range(EARLIER_CALLS)]
    results[-1] = last_result or results[-1]
    history = [workload.build_message(api, "user", TASK)]
    for number, result in enumerate(results):
        history += _CALL_AND_RESULT[api](f"call_{number}", {"file_path": f"src/part_{number}.py"}, result)
    return workload.build_request_body(api, history, ("Bash", "Read", *workload.TOOLS))


def _generate_source(number: int) -> str:
    line = '{0:4}\t    total_{1} = price("item-{0}", rate=0.{0}) + fee  # per order\n'
    return "".join(line.format(row, number) for row in range(LINES_PER_RESULT))


def build_chat_exchange(call_id: str, arguments: Json, result: str) -> list[Json]:
    call = {"id": call_id, "type": "function", "function": {"name": "Read", "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]


def _build_responses_exchange(call_id: str, arguments: Json, result: str) -> list[Json]:
    return [
        {"type": "function_call", "call_id": call_id, "name": "Read", "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": call_id, "output": result},
    ]


def _build_anthropic_exchange(call_id: str, arguments: Json, result: str) -> list[Json]:
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "Read", "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
    ]


def _build_gemini_exchange(call_id: str, arguments: Json, result: str) -> list[Json]:
    response = {"id": call_id, "name": "Read", "response": {"output": result}}
    return [
        {"role": "model", "parts": [{"functionCall": {"id": call_id, "name": "Read", "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": response}]},
    ]


_CALL_AND_RESULT: dict[str, Callable[[str, Json, str], list[Json]]] = {
    "chat": build_chat_exchange,
    "responses": _build_responses_exchange,
    "anthropic": _build_anthropic_exchange,
    "gemini": _build_gemini_exchange,
}

AGENT = workload.Workload(
    body=build_body,
    turn=replace(workload.TURN, calls=[("Bash", {"command": COMMAND})]),
    forbidden=replace(workload.FORBIDDEN, calls=[("Bash", {"command": "cat .env"})]),
    policy={"version": 1, "include": ["preset:coding-agent"], "on_deny": "retry"},
)
