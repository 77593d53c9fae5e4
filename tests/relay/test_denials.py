"""`on_deny: retry` and `on_deny: notice`."""

import json

import anthropic
import pytest

from callgate.demo.mock_responses import INPUT_TOKENS, OUTPUT_TOKENS, Turn
from tests.support.provider import build_raw_json
from tests.support.proxy import APIS
from tests.support.sdks import ERRORS, Agent
from tests.support.wire import harness

POLICY = """
version: 1
rules:
  - allow: read
  - {deny: wipe, on_deny: retry, reason: Use the bin.}
  - {deny: mail, on_deny: notice, reason: No mail today.}
  - {deny: pay}
"""
READ, WIPE, MAIL, PAY = (("read", {"n": 1}), ("wipe", {"n": "SECRET"}), ("mail", {"n": "SECRET"}), ("pay", {}))
parametrize_apis_and_streaming = pytest.mark.parametrize(
    ("api", "streamed"), [(api, streamed) for api in APIS for streamed in (True, False)]
)


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory(POLICY)


@parametrize_apis_and_streaming
def test_retry_yields_single_response_and_conversation_continues(proxy, provider, api, streamed):
    first = Turn("First.", [READ, WIPE], thought="Hm, wipe.")
    provider.set_script(
        first, Turn("", [WIPE], id="two"), Turn("Then.", [READ], "Ah.", id="three"), Turn("Done.", id="four")
    )
    agent = Agent(f"{proxy.url}/mock", streamed)
    assert agent.send_prompt(api) == "Done."
    assert agent.executed_calls == [READ]
    assert agent.texts[0].replace("\n", "") == "First.Then."
    assert agent.tokens[0] == (INPUT_TOKENS, 3 * OUTPUT_TOKENS)
    retry_body = provider.requests[1].body.decode()
    assert all(text in retry_body for text in ("Use the bin.", "was not run", "First.", "Hm, wipe.", "SECRET"))
    assert api in ("chat", "ollama") or first.signature in retry_body
    assert b"SECRET" not in provider.requests[3].body


@parametrize_apis_and_streaming
def test_each_attempt_is_audited_and_third_denial_returns_error(proxy, provider, api, streamed):
    provider.set_script(*(Turn("Try.", [WIPE], id=name) for name in "abcd"))
    response = proxy.send_request(api, streamed=streamed)
    *uses, last = proxy.wait_for_records(response)
    assert [(use["verdict"], use["released"], use.get("attempt", 0)) for use in uses] == [
        ("deny", False, n) for n in range(3)
    ]
    assert (last["code"], last["stats"]["output_tokens"], len(provider.requests)) == (
        "tool_call_denied",
        3 * OUTPUT_TOKENS,
        3,
    )
    assert last["stats"]["input_tokens"] == 3 * INPUT_TOKENS
    assert "tool_call_denied" in response.text
    assert "SECRET" not in response.text


@pytest.mark.parametrize(
    ("api", "tool"),
    [
        ("chat", {"type": "function", "function": {"name": "write"}}),
        ("responses", {"type": "function", "name": "write"}),
        ("anthropic", {"name": "write"}),
        ("gemini", {"functionDeclarations": [{"name": "write"}]}),
    ],
)
def test_allowed_but_undeclared_tool_is_denied(proxy, provider, api, tool):
    provider.set_script(Turn("", [READ]))
    response = proxy.send_request(api, streamed=False, tools=[tool])
    assert response.status_code == 403
    assert "did not offer" in response.text


def test_retried_responses_stream_has_one_start_event_and_contiguous_sequence_numbers(proxy, provider):
    provider.set_script(Turn("First.", [WIPE], "Hm."), Turn("Then.", [READ], id="two"))
    events = harness.parse_events(proxy.send_request("responses").content)
    assert [event["type"] for event in events if "response" in event] == ["response.created", "response.completed"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done = [event for event in events if event["type"] == "response.output_item.done"]
    assert [event["output_index"] for event in done] == [0, 1, 2, 3]
    assert [event["item"] for event in done] == events[-1]["response"]["output"]


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("state", [{"store": True}, {"conversation": "conv_1"}])
def test_next_turn_can_use_server_side_state_after_retry(proxy, provider, streamed, state):
    provider.set_script(Turn("", [WIPE], "Hm."), Turn("", [READ], id="two"), Turn("Done.", id="three"))
    agent = Agent(f"{proxy.url}/mock", streamed, state)
    assert (agent.send_prompt("responses"), agent.executed_calls) == ("Done.", [READ])


@pytest.mark.parametrize(
    ("api", "multi_choice_options"), [("chat", {"n": 2}), ("gemini", {"generationConfig": {"candidateCount": 2}})]
)
def test_request_with_multiple_choices_is_not_retried(proxy, provider, api, multi_choice_options):
    provider.set_script(Turn("", [WIPE]))
    assert "tool_call_denied" in proxy.send_request(api, **multi_choice_options).text
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("status", "expected_text"), [(400, "tool_call_denied"), (429, "slow down")])
def test_rejected_retry_returns_denial_and_rate_limited_retry_returns_provider_error(
    proxy, provider, status, expected_text
):
    provider.set_script(Turn("First.", [WIPE]), build_raw_json({"error": {"message": "slow down"}}, status))
    assert expected_text in json.dumps(harness.parse_events(proxy.send_request().content)[-1])


@parametrize_apis_and_streaming
@pytest.mark.parametrize("text", ["First.", ""])
def test_notice_ends_turn_normally_and_next_turn_succeeds(proxy, provider, api, streamed, text):
    provider.set_script(Turn(text, [READ, MAIL, WIPE], "Hm."), Turn("Fine.", id="two"))
    agent = Agent(f"{proxy.url}/mock", streamed)
    response_text = agent.send_prompt(api)
    assert response_text.startswith(text)
    assert all(words in response_text for words in ("mail was denied", "No mail today.", "wipe was denied"))
    assert agent.tokens == [(INPUT_TOKENS, OUTPUT_TOKENS)]
    assert (agent.send_prompt(api), agent.executed_calls) == ("Fine.", [])
    assert b"SECRET" not in provider.requests[1].body


@pytest.mark.parametrize("state", [{"store": True}, {"conversation": "c"}, {"previous_response_id": "r"}])
def test_notice_becomes_error_for_stored_response(proxy, provider, state):
    provider.set_script(Turn("", [MAIL]))
    with pytest.raises(ERRORS, match="tool_call_denied"):
        Agent(f"{proxy.url}/mock", options=state).send_prompt("responses")


def test_strictest_on_deny_action_applies(proxy, provider):
    provider.set_script(Turn("", [WIPE, MAIL, PAY]))
    assert proxy.send_request(streamed=False).status_code == 403
    assert len(provider.requests) == 1


def test_notice_leaves_other_choices_unchanged(proxy, provider):
    call = {"id": "a", "function": {"name": "mail", "arguments": "{}"}}
    text_choice = {"index": 0, "message": {"content": "Hi"}, "finish_reason": "length"}
    provider.set_script(
        build_raw_json(
            {"choices": [text_choice, {"index": 1, "message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
        )
    )
    first, second = proxy.send_request(streamed=False, n=2).json()["choices"]
    assert (first, second["finish_reason"], list(second["message"])) == (text_choice, "stop", ["role", "content"])


@pytest.mark.parametrize("streamed", [True, False])
def test_anthropic_thinking_signatures_stay_valid_across_retries(proxy, provider, streamed):
    calls = ([WIPE], [READ], [READ], [WIPE], [WIPE], [READ], [])
    provider.set_script(*(Turn(f"{n}.", each, "Hm.", id=str(n)) for n, each in enumerate(calls)))
    agent = Agent(f"{proxy.url}/mock", streamed)
    assert (agent.send_prompt("anthropic"), agent.executed_calls) == ("6.", [READ] * 3)


@pytest.mark.parametrize("api", ["anthropic", "gemini", "responses"])
def test_mock_rejects_reasoning_with_modified_context(provider, api):
    provider.set_script(Turn("", [READ], "Hm."), Turn("Done.", id="two"))
    agent = Agent(provider.url, streamed=False)
    agent.send_prompt(api)
    if api == "anthropic":
        agent.history[0]["content"] = "Something else"
    elif api == "gemini":
        agent.history[1]["parts"][-1].thought_signature = None
    else:
        del agent.history[2:]
    with pytest.raises(ERRORS, match=r"signature|following item"):
        agent.send_prompt(api)


def test_anthropic_tool_runner_continues_thread_after_retry(proxy, provider):
    ran = []

    @anthropic.beta_tool
    def read(n: int) -> str:
        """Reads."""
        ran.append(n)
        return "result"

    @anthropic.beta_tool
    def wipe(n: str) -> str:
        """Wipes."""
        raise AssertionError("a denied call was run")

    calls = ([WIPE], [READ], [WIPE], [READ])
    provider.set_script(*(Turn("", each, id=str(n)) for n, each in enumerate(calls)), Turn("Done.", id="end"))
    with anthropic.Anthropic(base_url=f"{proxy.url}/mock", api_key="unused", max_retries=0) as client:
        request = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Go"}]}
        last = client.beta.messages.tool_runner(**request, tools=[read, wipe], stream=True).until_done()
    assert (ran, last.content[0].text) == ([1, 1], "Done.")
    assert [seen.json["thread"]["previous_message_id"] for seen in provider.requests[2:]] == ["msg_1", "msg_2", "msg_3"]


@pytest.mark.parametrize("streamed", [True, False])
def test_stored_reasoning_of_withheld_call_is_removed_from_next_request(proxy, provider, streamed):
    provider.set_script(Turn("", [WIPE], "Hm.", id="lost"), Turn("", [READ], "Ah.", id="kept"), Turn("Done.", id="end"))
    assert Agent(f"{proxy.url}/mock", streamed).send_prompt("responses") == "Done."
    assert [item["id"] for item in provider.requests[2].json["input"] if item.get("type") == "reasoning"] == ["rs_kept"]


def test_retried_gemini_stream_keeps_first_response_id(proxy, provider):
    provider.set_script(Turn("First.", [WIPE]), Turn("Then.", id="two"))
    assert {event["responseId"] for event in harness.parse_events(proxy.send_request("gemini").content)} == {"one"}
