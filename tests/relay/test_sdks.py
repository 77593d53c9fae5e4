"""The official SDKs, through real sockets."""

import time

import anthropic
import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis.gemini import create_gemini_client
from tests.support.provider import RawResponse
from tests.support.proxy import APIS
from tests.support.sdks import ERRORS, Agent

POLICY = "version: 1\nrules:\n  - allow: read\n    only_if: {path: {inside: /app}}\n"
ALLOWED_CALL, DENIED_CALL = ("read", {"path": "/app/a"}), ("read", {"path": "/etc/SECRET"})
parametrize_apis_and_streaming = pytest.mark.parametrize(
    ("api", "streamed"), [(api, streamed) for api in APIS for streamed in (True, False)]
)


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory(POLICY, limits={"keepalive": "20ms"})


@parametrize_apis_and_streaming
def test_allowed_tool_executes_and_result_reaches_model(proxy, provider, api, streamed):
    provider.set_script(Turn("Looking.", [ALLOWED_CALL, ALLOWED_CALL], thought="Hm."), Turn("Found it.", id="two"))
    agent = Agent(f"{proxy.url}/mock", streamed)
    assert agent.send_prompt(api) == "Found it."
    assert (agent.executed_calls, agent.texts[0]) == ([ALLOWED_CALL, ALLOWED_CALL], "Looking.")
    assert api in ("chat", "ollama") or Turn().signature.encode() in provider.requests[1].body


@parametrize_apis_and_streaming
def test_one_denied_call_withholds_all_calls_and_sdk_raises(proxy, provider, api, streamed):
    provider.set_script(Turn("Looking.", [ALLOWED_CALL, DENIED_CALL]))
    agent = Agent(f"{proxy.url}/mock", streamed)
    with pytest.raises(ERRORS, match=r"read was denied \(rule policy.yaml:3\).*tool_call_denied") as raised:
        agent.send_prompt(api)
    assert agent.executed_calls == []
    assert "SECRET" not in str(raised.value) + str(proxy.read_records()) + proxy.read_stderr()


@pytest.mark.parametrize("api", APIS)
def test_truncated_stream_raises_in_sdk(proxy, provider, api):
    provider.set_script(RawResponse(mock_responses.build_frames(api, Turn("Looking.", [ALLOWED_CALL]))[:-1]))
    with pytest.raises(ERRORS, match="stream_cut"):
        Agent(f"{proxy.url}/mock").send_prompt(api)


@pytest.mark.parametrize("api", APIS)
def test_sdk_ignores_keepalives_between_any_events(proxy, provider, api):
    def generate_delayed_frames():
        for frame in mock_responses.build_frames(api, Turn("Looking.", [ALLOWED_CALL], fragment_length=99)):
            time.sleep(0.05)
            yield frame

    provider.set_script(RawResponse(generate_delayed_frames()), Turn("Done.", id="two"))
    agent = Agent(f"{proxy.url}/mock")
    agent.send_prompt(api)
    assert (agent.executed_calls, agent.texts) == ([ALLOWED_CALL], ["Looking.", "Done."])


def run_automatic_function_calling(url, executed_paths):
    def read(path: str) -> str:
        executed_paths.append(path)
        return "result"

    with create_gemini_client(url) as client:
        list(client.chats.create(model="m", config={"tools": [read]}).send_message_stream("Go"))


def run_eager_tool_runner(url, executed_paths):
    @anthropic.beta_tool
    def read(path: str) -> str:
        """Reads a file."""
        executed_paths.append(path)
        return "result"

    with anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0) as client:
        request = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Go"}]}
        client.beta.messages.tool_runner(**request, tools=[read], stream=True, run_tools_eagerly=True).until_done()


@pytest.mark.parametrize("runner", [run_automatic_function_calling, run_eager_tool_runner])
def test_eager_tool_runners_execute_only_allowed_calls(proxy, provider, runner):
    executed_paths = []
    provider.set_script(Turn("", [ALLOWED_CALL]), Turn("Done.", id="two"))
    runner(f"{proxy.url}/mock", executed_paths)
    assert (executed_paths, len(provider.requests)) == (["/app/a"], 2)

    provider.set_script(Turn("Next.", [DENIED_CALL, ALLOWED_CALL]))
    with pytest.raises(ERRORS, match="tool_call_denied"):
        runner(f"{proxy.url}/mock", executed_paths)
    assert executed_paths == ["/app/a"]
