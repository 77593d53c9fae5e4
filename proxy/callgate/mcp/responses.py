"""Parses and redacts a server's JSON-RPC messages, and builds those that Callgate sends in its place.

A tool result is recognized by its shape and not by its request, because it can arrive on a resumed stream, on another
replica, or inside a task.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from callgate.errors import ProxyError
from callgate.mcp.requests import INVALID_REQUEST, ClientMessage, MessageError, MessageId, coerce_id
from callgate.redaction import Redactor, SecretPattern
from callgate.strict_json import Json, MalformedInputError, TooManyValuesError, dump_json, parse_json
from callgate.wire.errors import build_malformed_error

INTERNAL_ERROR = -32603
BINARY_KEYS = ("data", "blob")  # Base64 can match a secret's pattern by chance, and redaction would corrupt it.
PROGRESS_STEP = 1e-6  # Progress must increase, and the server's own values follow Callgate's.

type Field = tuple[Any, str | int]


@dataclass(frozen=True, slots=True)
class ServerOutput:
    """One body, event or line from a server."""

    data: bytes
    """The redacted bytes for the client."""
    messages: list[Json]
    """The JSON-RPC messages in `data`: several for a batch, and none if it is anything else."""
    redacted: Mapping[str, int]
    """The number of redacted secrets by kind."""

    def find_response(self, request_id: MessageId | None) -> Json | None:
        return next((each for each in self.messages if get_response_id(each) == str(request_id)), None)


def get_response_id(message: Json) -> str | None:
    """Returns the id as a string, since some servers change its type. Returns None unless `message` is a response."""
    response_id = None if "method" in message else coerce_id(message.get("id"))
    return None if response_id is None else str(response_id)


def get_object(container: Mapping[str, Any], key: str) -> Json:
    value = container.get(key)
    return value if type(value) is dict else {}


def parse_server_output(data: bytes, redactor: Redactor, patterns: tuple[SecretPattern, ...]) -> ServerOutput:
    """Returns `data` with the secrets in its tool results and errors redacted. Raises ProxyError past a limit."""
    try:
        value = parse_json(data, exact=False)
    except TooManyValuesError as error:
        raise build_malformed_error(error) from None
    except MalformedInputError:
        # Clients accept more than the strict parser does, such as a string that was cut inside a surrogate pair.
        data, kinds = redactor.redact_bytes(data, patterns)
        return ServerOutput(data, _list_messages(_parse_leniently(data)), kinds)
    if redaction := redactor.redact_request(data, value, patterns, _find_result_fields):
        return ServerOutput(redaction.data, _list_messages(redaction.body), redaction.kinds)
    return ServerOutput(data, _list_messages(value), {})


def _parse_leniently(data: bytes) -> Any:
    try:
        value = json.loads(data.decode("utf-8-sig", errors="replace"))
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))  # Drops lone surrogates.
    except ValueError, RecursionError:
        return None


def _list_messages(value: object) -> list[Json]:
    return [each for each in (value if type(value) is list else [value]) if type(each) is dict and "jsonrpc" in each]


def _find_result_fields(value: object) -> Iterator[Field]:
    for message in value if type(value) is list else [value]:
        if type(message) is not dict:
            continue
        result = get_object(message, "result")
        task = get_object(message, "params") if str(message.get("method")).startswith("notifications/tasks") else result
        for container in (message, task):
            error = get_object(container, "error")
            yield from ((error, key) for key in ("message", "data") if key in error)
        for tool_result in (result, get_object(task, "result")):
            yield from ((tool_result, key) for key in ("structuredContent", "toolResult") if key in tool_result)
            if type(content := tool_result.get("content")) is list:
                yield from (field for block in content if type(block) is dict for field in _find_block_fields(block))
        if "statusMessage" in task:
            yield task, "statusMessage"


def _find_block_fields(block: Json) -> Iterator[Field]:
    for key, value in block.items():
        if key == "resource" and type(value) is dict:
            yield from _find_block_fields(value)
        elif key != "type" and key not in BINARY_KEYS:
            yield block, key


def extract_result_text(response: Json) -> str:
    """Returns the text of a call's `response` for the audit log."""
    content = get_object(response, "result").get("content")
    if type(content) is not list:
        return dump_json(response.get("error") or response.get("result")).decode()
    return "\n".join(block["text"] for block in content if type(block) is dict and type(block.get("text")) is str)


def build_error_result(message: ClientMessage, error: ProxyError, request_id: str) -> bytes:
    """Returns `error` as the result of the call in `message`, so that the model reads it."""
    if "task" in message.params:  # The client accepts only a task as this call's result.
        return build_error_response(message.id, error, request_id)
    fields = error.to_error_fields(request_id)
    content = [{"type": "text", "text": fields.pop("message")}]
    result = {"resultType": "complete", "content": content, "isError": True, "_meta": {"callgate/error": fields}}
    return dump_json({"jsonrpc": "2.0", "id": message.id, "result": result})


def build_error_response(message_id: MessageId | None, error: ProxyError, request_id: str) -> bytes:
    default_code = INVALID_REQUEST if error.status < 500 else INTERNAL_ERROR
    code = error.rpc_code if isinstance(error, MessageError) else default_code
    fields = error.to_error_fields(request_id)
    rpc_error = {"code": code, "message": fields.pop("message"), "data": fields}
    return dump_json({"jsonrpc": "2.0", "id": message_id, "error": rpc_error})


def build_progress_notification(token: MessageId, count: int) -> bytes:
    params = {"progressToken": token, "progress": count * PROGRESS_STEP, "message": "Callgate: Waiting for approval."}
    return dump_json({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
