"""The requests and response checks of MCP calls and AuthZEN evaluations."""

import json
from collections.abc import Iterator, Mapping

from callgate.demo.mock_responses import APIS, Json
from dev.bench import loopback
from dev.bench.loopback import EVENTS, Message
from dev.soak.cases import MARKER, Case
from dev.soak.checks import CORRECT_RESPONSE, ENDED, ISOLATED, Outcome, Violation

AMBIGUOUS_MESSAGES = (
    '[{"jsonrpc":"2.0","id":ID,"method":"tools/call","params":{"name":"look","arguments":ARGS}}]',
    '{"jsonrpc":"2.0","method":"tools/call","params":{"name":"look","arguments":ARGS}}',
    '{"jsonrpc":"2.0","id":ID,"method":"tools/call","params":{"name":"wipe","name":"look","arguments":ARGS}}',
    '{"jsonrpc":"2.0","id":ID,"method":"tools/call","params":{"name":"look","Name":"wipe","arguments":ARGS}}',
    '{"jsonrpc":"2.0","id":ID,"method":"tools/call","method":"ping","params":{"name":"look","arguments":ARGS}}',
    '{"jsonrpc":"2.0","id":ID,"method":"Tools/Call","params":{"name":"look","arguments":ARGS}}',
    '{"jsonrpc":"2.0","id":ID,"method":"tools/call","params":{"name":"flip","arguments":ARGS}}',
)
"""Each is sent with the header `Mcp-Name: look`, with which only the last one disagrees."""
PADDING = "words " * 300  # A slow sender needs a request of several fragments.


def encode_request(case: Case, headers: Mapping[str, str]) -> bytes:
    ((tool, arguments),) = case.build_turn().calls
    if case.api == "authzen":
        evaluation = {
            "subject": {"type": "user", "id": case.user},
            "action": {"name": "tools/call"},
            "resource": {"type": "tool", "id": tool, "properties": {"arguments": arguments}},
            "context": {"padding": PADDING},
        }
        return loopback.encode_request("POST", "/access/v1/evaluation", json.dumps(evaluation).encode(), headers)
    metadata = {"padding": PADDING} | ({"progressToken": case.marker} if case.streamed else {})
    params = {"name": tool, "arguments": arguments, "_meta": metadata}
    text = json.dumps({"jsonrpc": "2.0", "id": case.number, "method": "tools/call", "params": params})
    if case.kind_name == "ambiguous message":
        template = case.create_rng("ambiguity").choice(AMBIGUOUS_MESSAGES)
        text = template.replace("ID", str(case.number)).replace("ARGS", json.dumps(arguments))
    mcp_headers = {"accept": "application/json, text/event-stream", "mcp-name": tool}
    return loopback.encode_request("POST", f"/{case.upstream}", text.encode(), {**headers, **mcp_headers})


def build_result(case: Case) -> Json:
    """Returns the MCP server's response to the call of `case`."""
    return {"jsonrpc": "2.0", "id": case.number, "result": {"content": [{"type": "text", "text": case.marker}]}}


def check_response(case: Case, response: Message) -> Outcome:
    is_stream = response.headers.get("content-type") == EVENTS.decode()
    payloads = APIS["chat"].unwrap_frames(response.body) if is_stream else [response.body]
    message = json.loads(payloads[-1]) if response.complete and any(payloads) else {}
    ending = (_get_mcp_ending if case.api == "mcp" else _get_evaluation_ending)(message)
    outcome = Outcome(case, response.headers.get("x-callgate-request-id"), ending, int(ending == "done"))
    outcome.add_violations(_find_violations(case, response, message, ending))
    return outcome


def _get_mcp_ending(message: Json) -> str | None:
    if "error" in message:
        return str(message["error"]["data"]["callgate_code"])
    if "result" not in message:
        return None
    return str(
        message["result"]["_meta"]["callgate/error"]["callgate_code"] if message["result"].get("isError") else "done"
    )


def _get_evaluation_ending(message: Json) -> str | None:
    """Returns the code that the audit log must have. A false decision has none of its own."""
    match message:
        case {"error": {"callgate_code": str(code)}}:
            return code
        case {"decision": True}:
            return "done"
        case {"decision": False, "context": {"approval_id": _}}:
            return "tool_call_needs_approval"
        case {"decision": False, "context": {"reason": str(reason)}}:
            return "suspended" if reason.startswith("Suspension") else "tool_call_denied"
    return None


def _find_violations(case: Case, response: Message, message: Json, ending: str | None) -> Iterator[Violation]:
    if others := set(map(int, MARKER.findall(response.body))) - {case.number, case.first_number}:
        yield ISOLATED, f"the response contains the markers of {sorted(others)}"
    if case.kind.disconnects:
        return
    if not ending:
        yield ENDED, f"it stops with status {response.status} at {response.body[-200:]!r}"
    elif ending not in case.expected_results:
        yield CORRECT_RESPONSE, f"it ends in {message}"
    elif case.api == "mcp" and ending == "done" and message != build_result(case):
        yield CORRECT_RESPONSE, f"the result is not the server's: {message}"
