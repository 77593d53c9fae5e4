"""A fake agent. It sends one request to each API in its arguments, and prints the responses and its environment."""

import json
import os
import sys
import urllib.error
import urllib.request

MESSAGES = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
if "RESULT" in os.environ:  # Ends the conversation with a tool result, in Chat Completions format.
    CALL = {"id": "earlier", "type": "function", "function": {"name": "Bash", "arguments": "{}"}}
    MESSAGES["messages"].append({"role": "assistant", "tool_calls": [CALL]})
    MESSAGES["messages"].append({"role": "tool", "tool_call_id": "earlier", "content": os.environ["RESULT"]})
APIS = {
    "openai": ("OPENAI_BASE_URL", "/chat/completions", MESSAGES, "authorization", "OPENAI_API_KEY"),
    "anthropic": ("ANTHROPIC_BASE_URL", "/v1/messages", MESSAGES, "x-api-key", "ANTHROPIC_API_KEY"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "/v1beta/models/m:generateContent", {}, "x-goog-api-key", "GEMINI_API_KEY"),
}


def send_request(name):
    base, path, body, header, key = APIS[name]
    headers = {"content-type": "application/json", header: os.environ.get(key, "none")}
    headers |= dict(line.split(": ") for line in os.environ.get(f"{name.upper()}_CUSTOM_HEADERS", "").splitlines())
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(os.environ[base] + path, json.dumps(body).encode(), headers)
        )
    except urllib.error.HTTPError as error:
        response = error
    return [response.status, response.read().decode()]


if __name__ == "__main__":
    print(json.dumps({"replies": [send_request(name) for name in sys.argv[1:]], "environ": dict(os.environ)}))
