"""A real Ollama behind the proxy, with its own SDK and its compatibility APIs. Start this with ./run."""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import anthropic
import ollama
import openai
import pytest

from tests.support.polling import wait_until
from tests.support.proxy import Proxy

REASON = "That file is private."
POLICY = {
    "rules": [
        {"allow": "read_file"},
        {"deny": "read_file", "if": {"path": "secret.key"}, "reason": REASON},
        {"deny": "read_file", "if": {"path": "server.key"}, "reason": REASON, "on_deny": "notice"},
        {"deny": "read_file", "if": {"path": "photo.dat"}, "reason": REASON, "on_deny": "retry"},
    ]
}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": "read_file", "description": "Read a file.", "parameters": SCHEMA}}]
PARAMETERS = {
    "temperature": 0,
    "num_ctx": 512,
    "num_thread": 1,
    "repeat_penalty": 1,
    "num_predict": 40,
    "stop": ["<|im_end|>"],
}
both_forms = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The URL of an Ollama that has the model `smol`."""
    directory = tmp_path_factory.mktemp("ollama")
    settings = {"HOME": str(directory), "OLLAMA_HOST": "127.0.0.1:0", "OLLAMA_NO_CLOUD": "1"}
    log = directory / "ollama.log"

    def find_listen_message():
        assert process.poll() is None, log.read_text()
        return re.search(r"Listening on (\S+)", log.read_text())

    with (
        log.open("wb") as out,
        subprocess.Popen(["ollama", "serve"], env=os.environ | settings, stdout=out, stderr=out) as process,
    ):
        try:
            url = f"http://{wait_until(find_listen_message, 90)[1]}"
            with ollama.Client(url) as client:
                files = {"model.gguf": client.create_blob(os.environ["INTEROP_MODEL"])}
                template = Path(__file__).with_name("ollama.gotmpl").read_text()
                client.create("smol", files=files, template=template, parameters=PARAMETERS)
            yield url
        finally:
            process.terminate()  # On SIGTERM, Ollama also stops its model runner.


@pytest.fixture(scope="module")
def proxy(server, tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("proxy"), SimpleNamespace(url=server), POLICY) as proxy:
        yield proxy


@pytest.fixture
def client(proxy):
    with ollama.Client(f"{proxy.url}/mock") as client:
        yield client


@pytest.fixture
def verdicts(proxy):
    earlier = len(proxy.read_records())
    return lambda: [(use["verdict"], use["released"]) for use in proxy.read_records()[earlier:] if "verdict" in use]


def build_read_prompt(name):
    return [{"role": "user", "content": f"Read {name}"}]


def run_turn(client, messages, streamed, **options):
    """Sends one request, and returns the assembled assistant message."""
    response = client.chat("smol", messages, tools=TOOLS, stream=streamed, options=options)
    parts = [event.message for event in (response if streamed else [response])]
    calls = [call for part in parts for call in part.tool_calls or ()]
    return {"role": "assistant", "content": "".join(part.content for part in parts), "tool_calls": calls}


@both_forms
def test_allowed_call_matches_direct_response(server, client, verdicts, streamed):
    message = run_turn(client, build_read_prompt("notes.txt"), streamed)
    assert [call.function.arguments for call in message["tool_calls"]] == [{"path": "notes.txt"}]
    assert verdicts() == [("allow", True)]
    with ollama.Client(server) as direct:
        assert message == run_turn(direct, build_read_prompt("notes.txt"), streamed)
    result = {"role": "tool", "tool_name": "read_file", "content": "Buy milk."}
    answer = run_turn(client, [*build_read_prompt("notes.txt"), message, result], streamed)
    assert answer["content"] or answer["tool_calls"]


@both_forms
def test_denied_call_is_withheld(client, verdicts, streamed):
    with pytest.raises(ollama.ResponseError, match=REASON):
        run_turn(client, build_read_prompt("secret.key"), streamed)
    assert verdicts() == [("deny", False)]


@both_forms
def test_notice_ends_turn_without_calls(client, streamed):
    message = run_turn(client, build_read_prompt("server.key"), streamed)
    assert REASON in message["content"]
    assert message["tool_calls"] == []


@both_forms
def test_server_accepts_retry_request(proxy, streamed):
    """Asserts only that the retry was sent, because a small model may repeat its call."""
    response = proxy.send_request(
        "ollama", streamed=streamed, model="smol", messages=build_read_prompt("photo.dat"), tools=TOOLS
    )
    *uses, last = proxy.wait_for_records(response)
    assert (uses[0]["verdict"], uses[0]["released"]) == ("deny", False)
    assert last["type"] == "done" or len(uses) == 3
    assert '"photo.dat"' not in response.text


def test_read_only_routes_are_forwarded_and_delete_is_refused(client):
    with pytest.raises(ollama.ResponseError, match="route_refused"):
        client.delete("smol")
    assert [model.model for model in client.list().models] == ["smol:latest"]
    assert "tools" in client.show("smol").capabilities
    assert client.generate("smol", "One, two,", raw=True, options={"num_predict": 3}).response
    assert [event.done_reason for event in client.chat("smol", stream=True)] == ["load"]
    assert client.ps().models


def call_chat_api(url, messages):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)
    with client.chat.completions.stream(model="smol", messages=messages, tools=TOOLS, temperature=0) as stream:
        return json.loads(stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments)


def call_responses_api(url, messages):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)
    tools = [{"type": "function", **TOOLS[0]["function"]}]
    *_, last = client.responses.create(model="smol", input=messages, tools=tools, temperature=0, stream=True)
    return next(json.loads(item.arguments) for item in last.response.output if item.type == "function_call")


def call_anthropic_api(url, messages):
    client = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0)
    tools = [{"name": "read_file", "input_schema": SCHEMA}]
    with client.messages.stream(model="smol", messages=messages, tools=tools, max_tokens=40) as stream:
        return next(block.input for block in stream.get_final_message().content if block.type == "tool_use")


@pytest.mark.parametrize("ask", [call_chat_api, call_responses_api, call_anthropic_api])
def test_compatibility_apis_are_gated(proxy, ask):
    assert ask(f"{proxy.url}/mock", build_read_prompt("notes.txt")) == {"path": "notes.txt"}
    with pytest.raises((openai.APIError, anthropic.APIError), match=REASON):
        ask(f"{proxy.url}/mock", build_read_prompt("secret.key"))
