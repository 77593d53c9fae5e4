"""Coverage-guided fuzzing of MCP messages: `python -m dev.fuzz.mcp client|server -max_total_time=60`.

A client's message is refused, or else every reader finds exactly the call that the policy sees. A server's message
reaches the client unchanged, or without the secret in its tool result, whatever the chunk boundaries. Neither raises
an exception that the relay does not expect.
"""

import copy
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

import atheris

with atheris.instrument_imports(include=["callgate.mcp", "callgate.strict_json", "callgate.wire.framing"]):
    from callgate.errors import ProxyError
    from callgate.mcp.http.events import ResumableEventFramer, encode_event
    from callgate.mcp.http.headers import check_routing_headers
    from callgate.mcp.requests import parse_client_messages, recover_request_id
    from callgate.mcp.responses import (
        build_error_response,
        build_error_result,
        extract_result_text,
        parse_server_output,
    )
from callgate.redaction import Redactor
from callgate.strict_json import MalformedInputError
from callgate.wire.framing import Frame
from dev.fuzz.mutation import mutate_bytes, mutate_json, pick_option

type Pairs = list[tuple[str, Any]]

SECRET = "secret-value-of-the-fuzzer"
DUPLICATE = "@"  # A key's prefix, which `serialize_message` removes so that an object can repeat a key.
CALL = {"id": 1, "method": "tools/call", "params": {"name": "read", "arguments": {"a": [1.5]}, "_meta": {}}}
CLIENT_SEEDS = [
    CALL,
    {"id": "a", "method": "ping", "params": {"name": "wipe", "arguments": {}}},
    {"id": 2, "result": {}},
    {"method": "notifications/cancelled", "params": {"requestId": 1}},
]
RESULT = {"content": [{"type": "text", "text": SECRET}], "structuredContent": {"a": [SECRET]}}
SERVER_SEEDS = [
    {"id": 1, "result": RESULT},
    {"id": 1, "error": {"code": 1, "message": SECRET}},
    {"method": "notifications/tasks", "params": {"taskId": "a", "result": RESULT}},
]
ENVELOPE_KEYS = ("id", "method", "params", "name", "arguments", "result", "error", "content", "text", "type", "task")
KEYS = [
    *(spell(key) for key in ENVELOPE_KEYS for spell in (str, str.title, f"{DUPLICATE}{{}}".format, "{}\0".format)),
    *("param\u017f", "argument\u017f", "na_me", "progressToken", "structuredContent", "resource", "data"),
]
VALUES = [
    *(None, True, 0, 1, 1.0, 10**30, float("nan"), "", "1", "wipe", "read ", "hosted:a", "\ud800", SECRET, [], {}),
    *("tools/call", "Tools/Call", "tool\u017f/call", "tools/call\0", " tools/call", "tasks/get", CALL, [CALL], RESULT),
]
FRAGMENTS = [b"", b"\n", b"\r", b" ", b"\0", b"\xef\xbb\xbf", b'"', b"\\", b"\\u00", b",", b"/**/", b"e999", b"\xff"]
EVENT_FRAGMENTS = [b"", b"\n", b"\r", b"\r\n", b"\n\n", b"data:", b"id:", b"event:", b":", b"\xef\xbb\xbf"]
REDACTOR = Redactor()
REDACTOR.add_values([SECRET])


def fold_text(text: str) -> str:
    """Returns `text` as a case-insensitive reader in C compares it."""
    return text.partition("\0")[0].casefold()


READERS: list[tuple[Callable[[Pairs], Iterable[tuple[str, Any]]], Callable[[str], str]]] = [
    (order, normalize) for order in (iter, reversed) for normalize in (str, fold_text)
]
"""Each has the order in which it reads an object's pairs, of which the last wins, and how it normalizes a name."""


class JsonObject(list[tuple[str, Any]]):
    """An object with all its pairs, including those with a repeated key."""


def read_calls(data: bytes, order: Callable[[Pairs], Any], normalize: Callable[[str], str]) -> list[tuple[Any, Any]]:
    """Returns the name and arguments of each call that a server finds in `data`."""

    def read_fields(value: Any) -> dict[str, Any]:
        return {normalize(key): each for key, each in order(value)} if isinstance(value, JsonObject) else {}

    def read_value(value: Any) -> Any:
        """Keeps the keys' letter case: the policy handles that of arguments."""
        if isinstance(value, JsonObject):
            return {key: read_value(each) for key, each in order(value)}
        return list(map(read_value, value)) if isinstance(value, list) else value

    root = json.loads(data, object_pairs_hook=JsonObject)
    messages = map(read_fields, root if type(root) is list else [root])
    calls = [read_fields(each.get("params")) for each in messages if normalize(str(each.get("method"))) == "tools/call"]
    return [(call.get("name"), read_value(call.get("arguments")) or {}) for call in calls]


def serialize_message(seeds: list[Any], source: Any) -> bytes:
    """Returns a mutation of one of `seeds`, or of a batch that has it."""
    batch = [{"jsonrpc": "2.0", **copy.deepcopy(pick_option(source, seeds))}]
    for _ in range(source.ConsumeIntInRange(0, 4)):
        mutate_json(batch, source, KEYS, VALUES)
    text = json.dumps(batch[0] if len(batch) == 1 and source.ConsumeIntInRange(0, 7) else batch)
    body = bytearray(text.replace(f'"{DUPLICATE}', '"').encode())
    for _ in range(max(0, source.ConsumeIntInRange(-2, 2))):
        mutate_bytes(body, source, FRAGMENTS)
    return bytes(body)


def fuzz_client(data: bytes) -> None:
    body = serialize_message(CLIENT_SEEDS, atheris.FuzzedDataProvider(data))
    try:
        messages = parse_client_messages(body, "", 5000)
    except ProxyError as error:
        assert json.loads(build_error_response(recover_request_id(body), error, "id"))["error"]
        return
    authorized = [(message.call.name, message.call.arguments) for message in messages if message.call]
    for reader in READERS:
        assert read_calls(body, *reader) == authorized, body
    for message in messages:
        if message.call:
            assert json.loads(message.call.text) == message.call.arguments, body
            assert json.loads(build_error_result(message, ProxyError("overloaded", "No."), "id"))["id"] == message.id
    try:
        check_routing_headers({"mcp-method": "tools/call", "mcp-name": "read"}, messages)
    except ProxyError:
        return
    assert [name for name, _ in authorized] == ["read"], body


def read_frames(*chunks: bytes) -> list[Frame]:
    """Returns the events in `chunks`, or none if the relay would end the stream with an error."""
    framer = ResumableEventFramer(20_000)
    try:
        frames = [frame for chunk in chunks for frame in framer.feed_bytes(chunk)]
        return [*frames, *filter(None, [framer.end_body()])]
    except ProxyError, MalformedInputError:
        return []


def list_result_texts(data: bytes) -> list[str]:
    """Returns the texts of a tool result or an error that a client reads from `data`."""
    try:
        root = json.loads(data)
    except ValueError:
        return []
    texts = []
    for message in root if isinstance(root, list) else [root]:
        match message:
            case {"result": {"content": list(blocks)}}:
                texts += [str(block.get("text")) for block in blocks if isinstance(block, dict)]
        match message:
            case {"error": {"message": text}} | {"result": {"structuredContent": text}}:
                texts.append(str(text))
    return texts


def fuzz_server(data: bytes) -> None:
    source = atheris.FuzzedDataProvider(data)
    body = serialize_message(SERVER_SEEDS, source)
    stream = bytearray(b"id: 1\ndata: " + body + b"\n\n")
    for _ in range(source.ConsumeIntInRange(0, 2)):
        mutate_bytes(stream, source, EVENT_FRAGMENTS)
    cut = source.ConsumeIntInRange(0, len(stream))
    frames = read_frames(bytes(stream))
    assert frames == read_frames(bytes(stream[:cut]), bytes(stream[cut:])), stream
    for fields, payload in [(b"", body), *frames]:
        output = parse_server_output(payload, REDACTOR, ())
        assert output.redacted or output.data == payload, payload
        if response := output.find_response(1):
            extract_result_text(response).encode()
        forwarded = [output.data, *(each for _, each in read_frames(encode_event(output.data, fields)))]
        assert not any(SECRET in text for each in forwarded for text in list_result_texts(each)), payload


if __name__ == "__main__":
    target = {"client": fuzz_client, "server": fuzz_server}[sys.argv.pop(1)]
    atheris.Setup([*sys.argv, "-len_control=0", "-max_len=96"], target)
    atheris.Fuzz()
