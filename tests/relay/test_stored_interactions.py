"""Stored interactions through Google's SDK: continuation, retrieval, resumption and cancellation."""

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.apis.gemini import create_gemini_client
from tests.support.apis.interactions import assemble_interaction, dump_model
from tests.support.provider import build_raw_json, build_raw_stream
from tests.support.sdks import ERRORS, Agent

API = "interactions"
POLICY = """
version: 1
rules:
  - allow: [read, hosted:google_search]
  - {allow: hosted:agent, if: {agent: helper}}
  - {deny: wipe, on_deny: retry}
  - {deny: mail, on_deny: notice}
"""
READ = ("read", {"n": 1})
WIPE = ("wipe", {"n": "SECRET"})
parametrize_streaming = pytest.mark.parametrize("streamed", [True, False])


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory(POLICY)


@pytest.fixture
def interactions(proxy):
    with create_gemini_client(f"{proxy.url}/mock") as client:
        yield client.interactions


@parametrize_streaming
def test_stored_conversation_continues_after_retry(proxy, provider, streamed):
    provider.set_script(Turn("", [WIPE], "Hm."), Turn("", [READ], id="two"), Turn("Done.", id="three"))
    agent = Agent(f"{proxy.url}/mock", streamed, {"store": True})
    assert (agent.send_prompt(API), agent.executed_calls) == ("Done.", [READ])
    assert [seen.json.get("previous_interaction_id") for seen in provider.requests] == [None, "v1_one", "v1_two"]
    assert b"SECRET" not in provider.requests[1].body  # Fetching the second attempt would show its input.


def test_notice_becomes_error_for_stored_interaction(interactions, provider):
    provider.set_script(Turn("", [("mail", {})]))
    with pytest.raises(ERRORS, match="tool_call_denied"):
        interactions.create(model="m", input="Go")


@parametrize_streaming
def test_fetched_interaction_is_authorized_again(interactions, provider, streamed):
    def fetch_interaction():
        response = interactions.get("v1_one", stream=streamed)
        return assemble_interaction(map(dump_model, response)) if streamed else dump_model(response)

    provider.set_script(Turn("", [READ]), Turn("", [WIPE]))
    assert fetch_interaction()["steps"][0]["arguments"] == READ[1]
    with pytest.raises(ERRORS, match="tool_call_denied"):
        fetch_interaction()
    assert [seen.method for seen in provider.requests] == ["GET", "GET"]


@pytest.mark.parametrize("status", ["in_progress", "cancelled"])
def test_unfinished_interaction_is_returned_without_tool_calls(interactions, provider, status):
    provider.set_script(build_raw_json(mock_responses.build_body(API, Turn("So far.", [READ])) | {"status": status}))
    created = interactions.create(model="m", input="Go", background=True)
    for response in (created, interactions.get(created.id), interactions.cancel(created.id)):
        assert (response.status, [step.type for step in response.steps]) == (status, ["model_output"])


def test_stream_resumption_is_rejected_only_inside_tool_call(interactions, provider):
    frames = mock_responses.build_frames(API, Turn("Some words first.", [READ]))
    call_start = next(index for index, frame in enumerate(frames) if b"function_call" in frame)

    def resume_stream(index):
        provider.set_script(build_raw_stream(API, frames[index:]))
        return [dump_model(event) for event in interactions.get("v1_one", stream=True, last_event_id="e")]

    events = resume_stream(call_start - 2)
    assert (events[0]["delta"]["text"], events[2]["step"]["name"]) == (".", "read")
    assert "last_event_id=e" in provider.requests[0].path
    with pytest.raises(ERRORS, match="resumes inside a call"):
        resume_stream(call_start + 1)


def test_hosted_tools_and_agents_are_authorized_before_request_is_sent(interactions, provider):
    provider.set_script(Turn("Done."))
    assert interactions.create(model="m", input="Go", tools=[{"type": "google_search"}]).output_text == "Done."
    assert interactions.create(agent="helper", input="Go").output_text == "Done."
    with pytest.raises(ERRORS, match="hosted:code_execution was denied"):
        interactions.create(model="m", input="Go", tools=[{"type": "code_execution"}])
    with pytest.raises(ERRORS, match="hosted:agent was denied"):
        interactions.create(agent="other", input="Go")
    assert len(provider.requests) == 2


def test_mock_rejects_missing_results_and_signatures(provider):
    provider.set_script(Turn("", [READ], "Hm."))
    with create_gemini_client(provider.url) as client:
        first = client.interactions.create(model="m", input="Go")
        result = {"type": "function_result", "call_id": first.steps[1].id, "result": "x"}
        with pytest.raises(ERRORS, match="do not match"):
            client.interactions.create(model="m", input="And?", previous_interaction_id=first.id)
        with pytest.raises(ERRORS, match="signature"):
            client.interactions.create(model="m", input=[first.steps[1], result])
