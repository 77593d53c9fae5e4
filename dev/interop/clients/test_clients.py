"""Agent frameworks and JavaScript SDKs, through the proxy to the scripted provider. Start this with ./run."""

import asyncio
import json
import os
import subprocess
import time

import pytest

from callgate.demo.mock_responses import Turn
from dev.interop.clients import frameworks
from tests.support.provider import Provider, RawResponse
from tests.support.proxy import Proxy

APIS = ("chat", "responses", "anthropic", "gemini")
# The exception class for a denial, by client and API: unstreamed, then streamed.
CLIENTS = {
    ("openai-agents", "chat"): ("PermissionDeniedError", "APIError"),
    ("openai-agents", "responses"): ("PermissionDeniedError", "APIError"),
    ("pydantic-ai", "chat"): ("ModelAuthenticationError", "ModelAPIError"),
    ("pydantic-ai", "responses"): ("ModelAuthenticationError", "ModelAPIError"),
    ("pydantic-ai", "anthropic"): ("ModelAuthenticationError", "ModelAuthenticationError"),
    ("pydantic-ai", "gemini"): ("ModelAuthenticationError", "ModelAuthenticationError"),
    ("langchain-openai", "chat"): ("OpenAIPermissionDeniedError", "APIError"),
    ("langchain-openai", "responses"): ("OpenAIPermissionDeniedError", "APIError"),
    ("openai", "chat"): ("PermissionDeniedError", "APIError"),
    ("openai", "responses"): ("PermissionDeniedError", "APIError"),
    ("@anthropic-ai/sdk", "anthropic"): ("PermissionDeniedError", "APIError"),
    ("@google/genai", "gemini"): ("ApiError", "ApiError"),
    **{("ai", api): ("APICallError", "StreamProviderError") for api in APIS},
}
REASON = "That file is private."
ON_DENY = ("error", "notice", "retry")
POLICY = {
    "rules": [
        {"allow": "read_file"},
        *({"deny": "read_file", "if": {"path": f"{mode}.key"}, "on_deny": mode, "reason": REASON} for mode in ON_DENY),
    ]
}
KEEPALIVES = {"chat": ": keep-alive", "responses": "event: keepalive", "anthropic": "event: ping", "gemini": "data:  "}
DONE, AGAIN = Turn("Done.", id="done"), Turn("Again.", id="again")


def build_read_turn(*paths, id="read", text="Let me look.", thought="I need the file."):
    return Turn(text, [("read_file", {"path": path}) for path in paths], thought, id)


def delay_frames(frames):
    """Yields `frames` with delays of several keep-alive intervals before the first event and the last."""
    for chunk in (b"".join(frames[:-1]), frames[-1]):
        time.sleep(0.25)
        yield chunk


@pytest.fixture
def slow_provider(proxy, monkeypatch):
    reply_to = proxy.provider.build_response

    def build_delayed_response(seen):
        response = reply_to(seen)
        return RawResponse(delay_frames(response.body)) if response.status == 200 else response

    monkeypatch.setattr(proxy.provider, "build_response", build_delayed_response)


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with (
        Provider() as provider,
        Proxy(tmp_path_factory.mktemp("proxy"), provider, POLICY, limits={"keepalive": "50ms"}) as proxy,
    ):
        yield proxy


@pytest.fixture(scope="module")
def conversation_runner():
    """Runs a job in Python, or in the one Node process that all tests share."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", os.environ["INTEROP_SDKS"]], **pipes) as node, asyncio.Runner() as runner:

        def run_job(**job):
            if job["client"] in frameworks.FRAMEWORKS:
                return runner.run(frameworks.run_conversation(**job))
            print(json.dumps(job), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield run_job
        node.kill()


@pytest.fixture
def chat(proxy, conversation_runner, client, api, streamed):
    """`chat(*script, turns=N)` runs N user turns, which must consume the whole script, and returns the outcome."""

    def run_script(*script, turns=1, **options):
        proxy.provider.set_script(*script)
        url = f"{proxy.url}/mock" + "/v1" * (api in ("chat", "responses"))
        outcome = conversation_runner(
            client=client, url=url, api=api, streamed=streamed, prompts=["Go on."] * turns, **options
        )
        assert [(seen.api, seen.streamed) for seen in proxy.provider.requests] == [(api, streamed)] * len(script), (
            outcome
        )
        return outcome

    return run_script


every_client = pytest.mark.parametrize(("client", "api"), CLIENTS)
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
any_lead_in = pytest.mark.parametrize(
    "lead_in", [{}, {"text": ""}, {"text": "", "thought": ""}], ids=["reasoning+text", "reasoning", "bare"]
)


@every_client
@both_ways
def test_allowed_calls_run_and_results_reach_provider(chat, proxy):
    outcome = chat(build_read_turn("a.txt", "b.txt"), DONE)
    assert (sorted(outcome["ran"]), outcome["error"]) == (["a.txt", "b.txt"], None)
    assert outcome["texts"][0].endswith("Done.")
    assert all(f"contents of {path}" in proxy.provider.requests[1].body.decode() for path in outcome["ran"])


@every_client
@both_ways
def test_denial_raises_error_with_reason_and_runs_no_call(chat, client, api, streamed):
    outcome = chat(build_read_turn("a.txt", "error.key"))
    assert (outcome["ran"], outcome["texts"]) == ([], [])
    assert REASON in outcome["error"]["message"]
    assert outcome["error"]["name"] == CLIENTS[client, api][streamed]


@every_client
@both_ways
@any_lead_in
def test_notice_replaces_call_and_next_turn_succeeds(chat, client, lead_in):
    options = {"thread": False} if client == "@anthropic-ai/sdk" else {}
    outcome = chat(
        build_read_turn("notice.key", id="denied", **lead_in), build_read_turn("a.txt"), DONE, turns=2, **options
    )
    assert (outcome["ran"], outcome["error"]) == (["a.txt"], None)
    assert REASON in outcome["texts"][0]
    assert outcome["texts"][1].endswith("Done.")


@pytest.mark.parametrize(("client", "api"), [("@anthropic-ai/sdk", "anthropic")])
@both_ways
def test_notice_becomes_error_with_tool_runner_thread(chat):
    outcome = chat(build_read_turn("notice.key"))
    assert outcome["ran"] == []
    assert REASON in outcome["error"]["message"]


@every_client
@both_ways
@any_lead_in
def test_retry_runs_only_second_attempt_and_next_turn_succeeds(chat, proxy, lead_in):
    outcome = chat(build_read_turn("retry.key", id="denied", **lead_in), build_read_turn("a.txt"), DONE, AGAIN, turns=2)
    assert (outcome["ran"], outcome["error"]) == (["a.txt"], None)
    assert outcome["texts"][0].endswith("Done.")
    assert outcome["texts"][1] == "Again."
    _, retried, *later = (seen.body.decode() for seen in proxy.provider.requests)
    assert REASON in retried
    assert "contents of a.txt" in later[0]
    assert not any("retry.key" in body for body in later)


@every_client
@both_ways
def test_retry_ending_in_text_allows_next_turn(chat):
    second_attempt = Turn("I may not.", thought="That was refused.", id="second")
    outcome = chat(build_read_turn("retry.key", id="denied"), second_attempt, AGAIN, turns=2)
    assert (outcome["ran"], outcome["error"]) == ([], None)
    assert outcome["texts"][0].endswith("I may not.")
    assert outcome["texts"][1] == "Again."


@every_client
@pytest.mark.parametrize("streamed", [True], ids=["streamed"])
@pytest.mark.usefixtures("slow_provider")
class TestAfterKeepAlives:
    def test_retried_call_runs_after_keep_alives(self, chat):
        outcome = chat(build_read_turn("retry.key", id="denied"), build_read_turn("a.txt"), DONE)
        assert (outcome["ran"], outcome["error"]) == (["a.txt"], None)

    def test_denial_raises_error_after_keep_alives(self, chat):
        outcome = chat(build_read_turn("error.key"))
        assert outcome["ran"] == []
        assert REASON in outcome["error"]["message"]


@pytest.mark.parametrize("api", APIS)
def test_slow_provider_triggers_keep_alives_while_call_is_buffered(proxy, slow_provider, api):
    proxy.provider.set_script(build_read_turn("a.txt"))
    after_text = proxy.send_request(api).text.partition("ook.")[2]
    assert KEEPALIVES[api] in after_text.partition("read_file")[0]
