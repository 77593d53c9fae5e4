"""Redaction in a running proxy, with the official SDKs."""

import gzip
import hashlib
import json

import pytest

from callgate.demo.mock_responses import Turn
from tests.support.provider import build_raw_json
from tests.support.proxy import APIS
from tests.support.sdks import Agent

TOKEN = "ghp_" + "a1B2c3" * 6
PROVIDER_KEY = "the-key-that-callgate-holds"
RESULT = f"name=Ann\nGH={TOKEN}\nKEY={PROVIDER_KEY}"
REDACTED_RESULT = "name=Ann\nGH=[callgate-redacted:github-token]\nKEY=[callgate-redacted:known-value]"
POLICY = r"""
version: 1
include: [preset:secrets]
on_deny: retry
redact: [{kind: iban, pattern: 'DE\d{20}'}]
trust: {read: all}
rules:
  - allow: [read, write]
  - {allow: refund, only_if: 'results.exists(r, r.value.iban.startsWith("DE"))'}
"""
READ = ("read", {"path": "notes"})


class LeakyAgent(Agent):
    result = RESULT

    def run_tool(self, name, arguments):
        super().run_tool(name, arguments)
        return self.result


@pytest.fixture(scope="module")
def proxy(module_proxy_factory, provider):
    upstreams = {
        "mock": {"url": provider.url, "pass_through": ["POST /v1/messages/batches", "POST /v1/conversations/*/items"]},
        "other": {"url": provider.url, "api_key": PROVIDER_KEY},
    }
    return module_proxy_factory(POLICY, upstreams=upstreams, audit={"content": "all"})


def assert_redacted(body):
    assert json.dumps(REDACTED_RESULT).encode() in body
    assert TOKEN.encode() not in body


@pytest.mark.parametrize("api", APIS)
def test_results_are_redacted_and_call_with_placeholder_is_denied(proxy, provider, api):
    edit = ("write", {"text": "name=Bo"})
    calls = ([READ], [("write", {"text": REDACTED_RESULT})], [edit], [])
    provider.set_script(*(Turn(f"{n}.", each, "Hm.", id=str(n)) for n, each in enumerate(calls)))
    agent = LeakyAgent(f"{proxy.url}/mock")
    assert (agent.send_prompt(api), agent.executed_calls) == ("3.", [READ, edit])
    for seen in provider.requests[1:]:
        assert_redacted(seen.body)
    assert b"Edit round it" in provider.requests[2].body


def test_policy_evaluates_unredacted_result(proxy, provider):
    provider.set_script(Turn("", [READ]), Turn("", [("refund", {})], id="two"), Turn("Done.", id="three"))
    agent = LeakyAgent(f"{proxy.url}/mock")
    agent.result = json.dumps({"iban": "DE" + "1" * 20})
    agent.send_prompt("chat")
    assert agent.executed_calls == [READ, ("refund", {})]
    assert b"DE111" not in provider.requests[1].body


def build_history(result):
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": result}]


def test_audit_log_records_kinds_and_digest_of_redacted_result(proxy, provider):
    provider.set_script(Turn("Fine."))
    records = {
        record["type"]: record for record in proxy.wait_for_records(proxy.send_request(messages=build_history(RESULT)))
    }
    assert records["redaction"]["kinds"] == {"github-token": 1, "known-value": 1}
    assert records["tool_result"]["output_sha256"] == hashlib.sha256(REDACTED_RESULT.encode()).hexdigest()
    assert TOKEN not in json.dumps(proxy.read_records())


@pytest.mark.parametrize("result", ["Nothing here.", RESULT])
def test_compressed_request_is_unchanged_unless_it_contains_secret(proxy, provider, result):
    provider.set_script(build_raw_json({"choices": []}))
    body = gzip.compress(json.dumps({"messages": build_history(result)}, indent=1).encode())
    proxy.http.post(f"{proxy.url}/mock/v1/chat/completions", content=body, headers={"content-encoding": "gzip"})
    [seen] = provider.requests
    if result == RESULT:
        assert_redacted(seen.body)
        assert "content-encoding" not in seen.headers
    else:
        assert (seen.body, seen.headers["content-encoding"]) == (body, "gzip")


MESSAGES = {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": RESULT}]}]}
ITEMS = [{"type": "function_call_output", "call_id": "1", "output": RESULT}]
CONTENTS = {"contents": [{"parts": [{"functionResponse": {"name": "read", "response": {"output": RESULT}}}]}]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", MESSAGES),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict", MESSAGES),
        ("/v1/responses/input_tokens", {"input": ITEMS}),
        ("/v1/conversations", {"items": ITEMS}),
        ("/v1beta/models/m:countTokens", {"generateContentRequest": CONTENTS}),
        ("/v1/projects/p/locations/l/publishers/google/models/m:computeTokens", CONTENTS),
        ("/v1beta/cachedContents", CONTENTS),
        ("/v1/messages/batches", {"requests": [{"params": MESSAGES}]}),
        ("/v1/conversations/c/items", {"items": ITEMS}),
    ],
)
def test_pass_through_route_with_history_is_redacted(proxy, provider, path, body):
    provider.set_script(build_raw_json({"input_tokens": 1}))
    assert proxy.http.post(f"{proxy.url}/mock{path}", json=body).status_code == 200
    assert_redacted(provider.requests[0].body)
