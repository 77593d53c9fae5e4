"""JSON-RPC messages for MCP tests, and a client that sends them as they are."""

import json

from tests.support.provider import RawResponse, build_raw_json

SECRET = "gh" + "p_" + "a1B2" * 9
PLACEHOLDER = "[callgate-redacted:github-token]"
HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


def build_request(method, params=None, message_id=7):
    return {"jsonrpc": "2.0", "id": message_id, "method": method, "params": params or {}}


def build_call(name, arguments=None, message_id=7, **params):
    return build_request("tools/call", {"name": name, "arguments": arguments or {}, **params}, message_id)


def build_cancellation(message_id=7):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message_id}}


def build_response(result, message_id=7):
    return {"jsonrpc": "2.0", "id": message_id, "result": result}


def build_text_result(text="done"):
    return {"content": [{"type": "text", "text": text}]}


def build_json_reply(result=None):
    return build_raw_json(build_response(result or build_text_result()))


def build_stream_reply(*messages, **options):
    return RawResponse([f"event: message\ndata: {json.dumps(each)}\n\n".encode() for each in messages], **options)


def post_message(proxy, message, upstream="shop", **headers):
    """Posts `message`, which is JSON or bytes. In the names of `headers`, `_` stands for `-`."""
    content = message if isinstance(message, bytes) else json.dumps(message).encode()
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return proxy.http.post(f"{proxy.url}/{upstream}", content=content, headers=HEADERS | named)


def parse_messages(response):
    if response.headers["content-type"] != "text/event-stream":
        return [response.json()]
    return [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:") and line[5:].strip()]


def get_result_text(message):
    return message["result"]["content"][0]["text"]
