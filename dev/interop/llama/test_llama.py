"""A real llama.cpp server behind the proxy, in its three APIs, with the official SDKs. Start this with ./run."""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import anthropic
import openai
import pytest

from tests.support.polling import wait_until
from tests.support.proxy import Proxy

REASON = "That file is private."
POLICY = {"rules": [{"allow": "read_file"}, {"deny": "read_file", "if": {"path": "secret.key"}, "reason": REASON}]}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOL = {"name": "read_file", "description": "Read a file."}
ERRORS = (openai.APIError, anthropic.APIError)


def call_chat_api(url, messages, streamed, tokens, forced):
    """Yields each call's arguments, and appends the response and the calls' results to `messages`."""
    completions = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0).chat.completions
    request = {"model": "smol", "messages": messages, "max_tokens": tokens}
    request |= {"tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]}
    request |= {"tool_choice": "required" if forced else "none", "parallel_tool_calls": False}
    if streamed:
        with completions.stream(**request) as stream:
            message = stream.until_done().current_completion_snapshot.choices[0].message
    else:
        message = completions.create(**request).choices[0].message
    messages.append(message.to_dict())
    for call in message.tool_calls or ():
        yield json.loads(call.function.arguments)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "Buy milk."})


def call_responses_api(url, messages, streamed, tokens, forced):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)
    request = {"model": "smol", "input": messages, "max_output_tokens": tokens}
    request |= {"tools": [{"type": "function", "parameters": SCHEMA, **TOOL}]}
    request |= {"tool_choice": "required" if forced else "none", "parallel_tool_calls": False}
    if streamed:  # The SDK's stream helper needs fields that this server leaves out.
        events = client.responses.create(**request, stream=True)
        items = (event.item for event in events if event.type == "response.output_item.done")
    else:
        items = client.responses.create(**request).output
    for item in items:
        messages.append(item.to_dict())
        if item.type == "function_call":
            yield json.loads(item.arguments)
            messages.append({"type": "function_call_output", "call_id": item.call_id, "output": "Buy milk."})


def call_anthropic_api(url, messages, streamed, tokens, forced):
    client = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0)
    request = {"model": "smol", "messages": messages, "max_tokens": tokens}
    request |= {"tools": [TOOL | {"input_schema": SCHEMA}], "tool_choice": {"type": "any"}} if forced else {}
    if streamed:
        with client.messages.stream(**request) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(**request)
    messages.append({"role": "assistant", "content": message.to_dict()["content"]})
    for block in message.content:
        if block.type == "tool_use":
            yield block.input
            result = {"type": "tool_result", "tool_use_id": block.id, "content": "Buy milk."}
            messages.append({"role": "user", "content": [result]})


pytestmark = [
    pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("api", [call_chat_api, call_responses_api, call_anthropic_api]),
]


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    directory = tmp_path_factory.mktemp("llama")
    command = ["llama-server", "--model", os.environ["INTEROP_MODEL"], "--offline"]
    command += ["--chat-template-file", Path(__file__).with_name("chat.jinja"), "--host", "127.0.0.1", "--port", "0"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "512", "--temp", "0"]
    log = directory / "llama.log"

    def find_listen_message():
        assert server.poll() is None, log.read_text()
        return re.search(r"server is listening on (\S+)\n", log.read_text())

    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            with Proxy(directory, SimpleNamespace(url=wait_until(find_listen_message, 90)[1]), POLICY) as proxy:
                yield proxy
        finally:
            server.kill()


@pytest.fixture
def session(proxy, api, streamed):
    """`turn` sends one request, `executed_calls` lists the calls received, and `verdicts` reads the log."""
    executed_calls, messages, earlier = [], [], len(proxy.read_records())

    def run_turn(prompt=None, *, tokens=40):
        messages.extend([{"role": "user", "content": prompt}] if prompt else [])
        for arguments in api(f"{proxy.url}/mock", messages, streamed, tokens, forced=bool(prompt)):
            executed_calls.append(arguments)  # noqa: PERF402 (a call before an error counts too)

    def read_verdicts():
        return [
            (use["verdict"], use["released"]) for use in proxy.read_records()[earlier:] if use["type"] == "tool_use"
        ]

    return SimpleNamespace(turn=run_turn, executed_calls=executed_calls, messages=messages, verdicts=read_verdicts)


def test_allowed_call_runs_and_model_accepts_result(session):
    session.turn("Read notes.txt")
    assert (session.executed_calls, session.verdicts()) == ([{"path": "notes.txt"}], [("allow", True)])
    session.turn(tokens=2)
    assert session.messages[-1]["role"] == "assistant"
    assert session.messages[-1]["content"]


def test_denied_call_is_withheld(session):
    with pytest.raises(ERRORS, match=REASON):
        session.turn("Read secret.key")
    assert (session.executed_calls, session.verdicts()) == ([], [("deny", False)])


def test_call_truncated_by_token_limit_is_withheld(session):
    with pytest.raises(ERRORS, match="tool_call_incomplete"):
        session.turn("Read notes.txt", tokens=19)
    assert (session.executed_calls, session.verdicts()) == ([], [("incomplete", False)])
