"""Parses a client's JSON-RPC message, and refuses one that a server could read differently."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jiter import from_json

from callgate.calls import ToolCall
from callgate.errors import ProxyError, build_limit_error
from callgate.relay.prompt import build_parse_error
from callgate.strict_json import Json, MalformedInputError, TooManyValuesError, dump_json, parse_json

type MessageId = str | int

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020
URL_ELICITATION_REQUIRED = -32042

CALL_METHOD = "tools/call"
ENVELOPE_KEYS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
PARAMETER_KEYS = ("name", "arguments", "requestState", "inputResponses", "taskId")
RESERVED_PREFIXES = ("hosted:", "unknown:")  # Rules for these names are meant for a model's response.
_VISIBLE_ASCII = re.compile(r"[!-~]+")
_SEPARATORS = str.maketrans("", "", "_-")


def _fold_name(name: str) -> str:
    """Returns `name` as the most lenient decoders compare it: without letter case, underscores and hyphens."""
    return name.lower().translate(_SEPARATORS)


_KEYS_BY_FOLDED_NAME = {_fold_name(key): key for key in PARAMETER_KEYS}


class MessageError(ProxyError):
    """A message that is not forwarded. The client receives a JSON-RPC error with `rpc_code`."""

    def __init__(self, message: str, rpc_code: int = INVALID_REQUEST, *, status: int | None = None) -> None:
        super().__init__("bad_request", message, status=status)
        self.rpc_code = rpc_code


@dataclass(frozen=True, slots=True)
class ClientMessage:
    id: MessageId | None
    """None unless the message is a request."""
    method: str | None
    """None for a response."""
    params: Mapping[str, Any]
    call: ToolCall | None = None
    """The call that the policy sees, if `method` is `tools/call`."""

    @property
    def progress_token(self) -> MessageId | None:
        metadata = self.params.get("_meta")
        return coerce_id(metadata.get("progressToken")) if isinstance(metadata, dict) else None

    @property
    def cancelled_id(self) -> MessageId | None:
        return coerce_id(self.params.get("requestId")) if self.method == "notifications/cancelled" else None


def coerce_id(value: object) -> MessageId | None:
    return value if type(value) is str or type(value) is int else None


def parse_client_messages(data: bytes, tool_prefix: str, max_argument_bytes: int) -> list[ClientMessage]:
    """Returns the message in `data`, or those of a batch. A call is never part of a batch. Raises ProxyError."""
    try:
        value = parse_json(data, exact=False)
    except TooManyValuesError as error:
        raise build_parse_error(error) from None
    except MalformedInputError as error:
        raise MessageError(f"The message holds {error}.", PARSE_ERROR) from None
    if type(value) is list:
        messages = [_parse_envelope(each) for each in value]
        if any(message.method == CALL_METHOD for message in messages):
            raise MessageError("A batch cannot contain `tools/call`. Send each call as its own message.")
        return messages
    message = _parse_envelope(value)
    if message.method != CALL_METHOD:
        return [message]
    if message.id is None:
        raise MessageError("`tools/call` needs an `id` that is a string or an integer.")
    call = _parse_call(message, data, tool_prefix, max_argument_bytes)
    return [ClientMessage(message.id, CALL_METHOD, message.params, call)]


def recover_request_id(data: bytes) -> MessageId | None:
    """Returns the id of the refused request in `data`, if a lenient parser finds one, for the error response."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(data)
        if isinstance(value, dict) and "method" in value and str(value.get("id")).isprintable():
            return coerce_id(value.get("id"))
    return None


def _parse_envelope(value: object) -> ClientMessage:
    if type(value) is not dict or not value.keys() <= ENVELOPE_KEYS:
        raise MessageError(f"Expected a JSON-RPC object with no keys but these: {', '.join(sorted(ENVELOPE_KEYS))}.")
    if "method" not in value:
        return ClientMessage(None, None, {})
    method, params = value["method"], value.get("params")
    if type(method) is not str or not _VISIBLE_ASCII.fullmatch(method):
        raise MessageError("`method` must be a string of visible ASCII characters.")
    if method != CALL_METHOD and _fold_name(method) == CALL_METHOD:
        raise MessageError("`method` is another spelling of `tools/call`.")
    if type(params) is not dict:
        params = {}
    if method == CALL_METHOD or method.startswith("tasks/"):
        _check_parameter_keys(params)
    return ClientMessage(coerce_id(value.get("id")), method, params)


def _check_parameter_keys(params: Json) -> None:
    for key in params:
        if not _VISIBLE_ASCII.fullmatch(key):  # Some decoders fold Unicode letters to ASCII, or stop at a NUL.
            raise MessageError("The keys of `params` must be visible ASCII characters.", INVALID_PARAMS)
        if (expected_key := _KEYS_BY_FOLDED_NAME.get(_fold_name(key), key)) != key:
            raise MessageError(f"`params` has another spelling of `{expected_key}`.", INVALID_PARAMS)


def _parse_call(message: ClientMessage, data: bytes, tool_prefix: str, max_argument_bytes: int) -> ToolCall:
    name, arguments = message.params.get("name"), message.params.get("arguments")
    if type(name) is not str or not name or not name.isprintable() or name != name.strip():
        raise MessageError("`params.name` must be printable text with no space around it.", INVALID_PARAMS)
    if (tool_prefix + name).startswith(RESERVED_PREFIXES):
        raise MessageError("The tool name prefixes `hosted:` and `unknown:` are reserved.", INVALID_PARAMS)
    if arguments is not None and type(arguments) is not dict:
        raise MessageError("`params.arguments` must be an object.", INVALID_PARAMS)
    # The approver and the audit digest get every digit that the server gets.
    text = dump_json(from_json(data, float_mode="lossless-float")["params"]["arguments"]) if arguments else b"{}"
    if len(text) > max_argument_bytes:
        raise build_limit_error("argument_bytes", "A tool call", 413)
    return ToolCall(tool_prefix + name, arguments or {}, str(message.id), text.decode())
