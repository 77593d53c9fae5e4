"""Durable approvals through a proxy process: stored responses, `match_arguments`, binding and the status route."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate.approvals.stored_response import MAX_COMPRESSED_BYTES
from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support import sdks
from tests.support.approvals.proxy import ADMIN, call_admin_api, get_tool_use, list_pending_ids
from tests.support.polling import wait_until
from tests.support.provider import build_raw_json
from tests.support.proxy import APIS, Proxy
from tests.support.websocket import SocketProvider, open_connection, run_turn

POLICY = """
version: 1
rules:
  - {id: refunds, ask: refund}
  - {id: credits, ask: [credit, shell], match_arguments: [order, amount]}
  - {id: notices, ask: upgrade, on_pending: notice}
  - {id: retries, ask: wipe, on_deny: retry}
  - {id: forbidden, deny: drop, on_deny: retry}
"""
SETTINGS = {"admin": ADMIN, "approvals": {"timeout": "100ms", "keep": "1h"}, "identity": {"trust_headers": True}}
ORIGINAL = {"order": "A3", "amount": 350, "reason": "It arrived damaged"}
REWORDED = {"reason": "The item was broken", "amount": 350.0, "order": "A3"}


@pytest.fixture(scope="module")
def provider():
    with SocketProvider() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory(POLICY, **SETTINGS)


class Caller:
    """A user with a unique name and no session."""

    def __init__(self, proxy):
        self.proxy = proxy
        self.user = uuid.uuid4().hex
        self.headers = {"x-callgate-user": self.user}

    def send_turn(self, name, arguments, messages=("Refund A3",), session=None):
        """Sends `messages`. If they reach the provider, it calls the tool `name`."""
        self.proxy.provider.set_script(Turn(calls=[(name, arguments)]))
        return self.send_messages(messages, session)

    def send_messages(self, messages=("Refund A3",), session=None):
        headers = self.headers | ({"x-callgate-session": session} if session else {})
        history = [{"role": "user", "content": text} for text in messages]
        return self.proxy.send_request(streamed=False, headers=headers, messages=history)

    def list_pending_ids(self):
        requests = call_admin_api(self.proxy, "approvals").json()["approvals"]
        return [request["id"] for request in requests if request["user"] == self.user]

    def resolve_request(self, verb="approve"):
        approval_id = self.list_pending_ids()[0]
        call_admin_api(self.proxy, f"approvals/{approval_id}/{verb}", {"approver": "bob"}).raise_for_status()
        return approval_id

    def get_status(self, approval_id):
        response = self.proxy.http.get(f"{self.proxy.url}/callgate/approvals/{approval_id}", headers=self.headers)
        return response.json().get("status", response.status_code)


@pytest.fixture
def caller(proxy):
    return Caller(proxy)


def get_released_arguments(response):
    calls = response.json()["choices"][0]["message"].get("tool_calls", []) if response.is_success else []
    return [json.loads(call["function"]["arguments"]) for call in calls]


def approve_new_request(proxy, earlier_ids):
    [approval_id] = set(list_pending_ids(proxy)) - set(earlier_ids)
    call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "bob"}).raise_for_status()


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("tool", "is_stored"), [("refund", True), ("credit", False)])
def test_sdk_runs_approved_arguments_once_although_model_rewords_call(proxy, api, streamed, tool, is_stored):
    prompt = uuid.uuid4().hex
    earlier_ids = list_pending_ids(proxy)
    proxy.provider.set_script(Turn("Working.", calls=[(tool, ORIGINAL)]))
    agent = sdks.Agent(f"{proxy.url}/mock", streamed)
    with pytest.raises(sdks.ERRORS):
        agent.send_prompt(api, prompt)
    approve_new_request(proxy, earlier_ids)

    if is_stored:
        agent.history.clear()
        proxy.provider.set_script(Turn("Done."))
    else:
        proxy.provider.set_script(Turn(calls=[(tool, REWORDED)], id="two"), Turn("Done."))
    assert agent.send_prompt(api, prompt if is_stored else "Any news?") == "Done."
    assert agent.executed_calls == [(tool, ORIGINAL)]
    assert len(proxy.provider.requests) == (1 if is_stored else 2)


@pytest.mark.parametrize("api", APIS)
def test_streamed_error_has_approval_id(proxy, caller, api):
    proxy.provider.set_script(Turn("Working.", calls=[("refund", ORIGINAL)]))
    response = proxy.send_request(api, headers=caller.headers)
    [approval_id] = caller.list_pending_ids()
    assert f'"approval_id":"{approval_id}"'.encode() in response.content


def test_websocket_turn_on_new_connection_gets_stored_response_once(proxy, caller):
    def send_turn(arguments):
        proxy.provider.set_script(Turn(calls=[("refund", arguments)]))
        with open_connection(f"{proxy.url}/mock", headers=caller.headers) as connection:
            return run_turn(connection)[-1]

    assert [send_turn(ORIGINAL)["error"]["approval_id"]] == caller.list_pending_ids()
    caller.resolve_request()
    assert json.loads(send_turn(REWORDED)["response"]["output"][-1]["arguments"]) == ORIGINAL
    assert not proxy.provider.requests
    assert send_turn(ORIGINAL)["type"] == "error"
    assert len(proxy.provider.requests) == 1


def test_audit_log_names_original_request_and_counts_tokens_once(proxy, caller):
    first = caller.send_turn("refund", ORIGINAL)
    approval_id = caller.resolve_request()
    *_, tool_use, done = proxy.wait_for_records(caller.send_turn("refund", REWORDED))
    first_id = first.headers["x-callgate-request-id"]
    assert (tool_use["released"], tool_use["question"], tool_use["approver"]) == (True, approval_id, "bob")
    assert tool_use["arguments_sha256"] == get_tool_use(proxy, first)["arguments_sha256"]
    assert tool_use["stored_from"] == done["stored_from"] == first_id
    assert "input_tokens" not in done["stats"]
    assert "input_tokens" in proxy.wait_for_records(first)[-1]["stats"]


def test_audit_log_has_approved_arguments_of_reworded_call(proxy, caller):
    first = caller.send_turn("credit", ORIGINAL)
    caller.resolve_request()
    assert caller.send_turn("credit", REWORDED | {"amount": 351}, ["Refund A3", "More"]).status_code == 403
    released = get_tool_use(proxy, caller.send_turn("credit", REWORDED, ["Refund A3", "Any news?"]))
    assert released["released"]
    assert released["arguments_sha256"] == get_tool_use(proxy, first)["arguments_sha256"]
    assert "stored_from" not in released


def test_call_without_any_matched_argument_must_be_equal(caller):
    caller.send_turn("credit", {"id": 1})
    caller.send_turn("credit", {"id": 1.0}, ["Refund A3", "Again"])
    caller.send_turn("credit", {"id": True}, ["Refund A3", "Another"])
    assert len(caller.list_pending_ids()) == 2


def test_built_in_call_whose_arguments_cannot_be_replaced_must_be_equal(proxy, caller):
    def send_action(command):
        item = {"type": "shell_call", "call_id": "c", "status": "completed", "action": {"order": 1, "run": command}}
        proxy.provider.set_script(build_raw_json({"id": "r", "status": "completed", "output": [item]}))
        headers = caller.headers | {"x-callgate-session": "s"}
        return proxy.send_request("responses", streamed=False, headers=headers, input=uuid.uuid4().hex)

    send_action("ls")
    caller.resolve_request()
    assert [send_action(command).status_code for command in ("rm", "ls")] == [403, 200]


@pytest.mark.parametrize(
    ("first_session", "messages", "session", "is_released"),
    [
        (None, ["I am Ann", "Any news?"], None, True),
        (None, ["I am Bob"], None, False),
        (None, ["I am Bob", "I am Ann"], None, False),
        (None, ["I am Ann"], "one", False),
        ("one", ["Summarized history"], "one", True),
        ("one", ["I am Ann"], "two", False),
        ("one", ["I am Ann"], None, False),
    ],
)
def test_approval_applies_only_to_its_conversation(caller, first_session, messages, session, is_released):
    caller.send_turn("refund", {}, ["I am Ann"], first_session)
    caller.resolve_request()
    assert caller.send_turn("refund", {}, messages, session).is_success == is_released


@pytest.mark.parametrize("key", ["previous_response_id", "conversation"])
def test_server_side_histories_are_different_conversations(proxy, caller, key):
    def send_turn(history_id, temperature):
        proxy.provider.set_script(build_raw_json(mock_responses.build_body("responses", Turn(calls=[("refund", {})]))))
        fields = {key: history_id, "temperature": temperature}
        return proxy.send_request("responses", streamed=False, headers=caller.headers, **fields).status_code

    send_turn("ann", 0)
    caller.resolve_request()
    assert [send_turn("bob", 0), send_turn("ann", 1)] == [403, 200]


def test_identical_request_of_another_user_reaches_provider(proxy, caller):
    caller.send_turn("refund", ORIGINAL)
    caller.resolve_request()
    assert Caller(proxy).send_turn("refund", ORIGINAL).status_code == 403
    assert len(proxy.provider.requests) == 1


def test_concurrent_retries_release_one_call(caller):
    caller.send_turn("refund", ORIGINAL)
    caller.resolve_request()
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: caller.send_messages(), range(8)))
    assert [arguments for each in responses for arguments in get_released_arguments(each)] == [ORIGINAL]


def test_status_is_visible_only_to_requester(proxy, caller):
    approval_id = caller.send_turn("refund", ORIGINAL).json()["error"]["approval_id"]
    statuses = [Caller(proxy).get_status(approval_id), caller.get_status("unknown"), caller.get_status(approval_id)]
    caller.resolve_request()
    statuses.append(caller.get_status(approval_id))
    caller.send_messages()
    assert [*statuses, caller.get_status(approval_id)] == [404, 404, "pending", "approved", "consumed"]


def test_denial_reaches_retry_and_ends_stored_response(proxy, caller):
    caller.send_turn("refund", ORIGINAL)
    approval_id = caller.resolve_request("deny")
    assert caller.send_turn("refund", REWORDED).json()["error"]["callgate_code"] == "tool_call_denied"
    assert (caller.get_status(approval_id), proxy.provider.requests) == ("denied", [])
    caller.send_turn("refund", REWORDED)
    assert len(proxy.provider.requests) == 1


def test_denial_holds_when_retried_model_repeats_call(proxy, caller):
    caller.send_turn("wipe", {})
    caller.resolve_request("deny")
    response = caller.send_turn("wipe", {})
    assert response.json()["error"]["callgate_code"] == "tool_call_denied"
    assert (len(proxy.provider.requests), caller.list_pending_ids()) == (2, [])
    tool_uses = [record for record in proxy.wait_for_records(response) if record["type"] == "tool_use"]
    assert ["stored_from" in record for record in tool_uses] == [True, False, False]


def test_response_of_last_attempt_is_stored(proxy, caller):
    proxy.provider.set_script(Turn(calls=[("drop", {})]), Turn(calls=[("refund", ORIGINAL)], id="two"))
    caller.send_messages()
    caller.resolve_request()
    assert get_released_arguments(caller.send_turn("refund", REWORDED)) == [ORIGINAL]


def test_pending_notice_is_text_that_names_request(caller):
    [choice] = caller.send_turn("upgrade", ORIGINAL).json()["choices"]
    assert (choice["finish_reason"], choice["message"].get("tool_calls")) == ("stop", None)
    assert caller.resolve_request() in choice["message"]["content"]
    assert get_released_arguments(caller.send_turn("upgrade", REWORDED)) == [ORIGINAL]


def test_response_above_size_limit_falls_back_to_matching_call(proxy, caller):
    proxy.provider.set_script(Turn(os.urandom(MAX_COMPRESSED_BYTES + 1).hex(), calls=[("refund", ORIGINAL)]))
    caller.send_messages()
    caller.resolve_request()
    assert get_released_arguments(caller.send_turn("refund", ORIGINAL)) == [ORIGINAL]
    assert len(proxy.provider.requests) == 1
    assert "too large to store" in proxy.read_stderr()


@pytest.mark.parametrize(("verdict", "expected"), [("deny", []), ("allow", [ORIGINAL])])
def test_stored_response_is_authorized_under_current_policy(provider, tmp_path, verdict, expected):
    with Proxy(tmp_path, provider, POLICY, **SETTINGS) as proxy:
        caller = Caller(proxy)
        caller.send_turn("refund", ORIGINAL)
        approval_id = caller.resolve_request()
        proxy.process.kill()
    with Proxy(tmp_path, provider, {"rules": [{verdict: "refund"}]}, **SETTINGS) as caller.proxy:
        assert get_released_arguments(caller.send_turn("refund", REWORDED)) == expected
        assert not provider.requests
        assert caller.get_status(approval_id) == ("consumed" if expected else "approved")
        caller.send_turn("refund", REWORDED)
        assert len(provider.requests) == 1


def test_crash_during_wait_for_second_approval_keeps_first(proxy_factory, server):
    settings = SETTINGS | {"store": server.url}
    caller = Caller(proxy_factory(POLICY, **settings | {"approvals": {"timeout": "60s", "keep": "1h"}}))
    caller.proxy.provider.set_script(Turn(calls=[("refund", ORIGINAL), ("credit", ORIGINAL)]))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(caller.send_messages)
        wait_until(lambda: len(caller.list_pending_ids()) == 2)
        approval_id = caller.resolve_request()
        replica = proxy_factory(POLICY, **settings)
        caller.proxy.process.kill()
    caller.proxy = replica
    assert caller.get_status(approval_id) == "approved"
    caller.resolve_request()
    assert get_released_arguments(caller.send_turn("refund", REWORDED)) == [ORIGINAL, ORIGINAL]


def test_store_outage_keeps_approval_and_other_traffic(proxy_factory, server):
    caller = Caller(proxy_factory(POLICY, **SETTINGS, store=server.url))
    caller.send_turn("refund", ORIGINAL)
    approval_id = caller.resolve_request()
    with server.suspend_process():
        assert caller.send_turn("refund", REWORDED).json()["error"]["callgate_code"] == "store_unavailable"
        assert caller.get_status(approval_id) == 503
        caller.proxy.provider.set_script(Turn("Hello."))
        assert caller.send_messages(["Hello"]).is_success
    wait_until(lambda: caller.get_status(approval_id) == "approved")
    assert get_released_arguments(caller.send_turn("refund", REWORDED)) == [ORIGINAL]


@pytest.mark.parametrize(("tool", "second"), [("refund", ORIGINAL), ("credit", REWORDED)])
def test_matching_calls_of_one_response_have_separate_requests(proxy, caller, tool, second):
    proxy.provider.set_script(Turn(calls=[(tool, ORIGINAL), (tool, second)]))
    caller.send_messages()
    assert len(caller.list_pending_ids()) == 2
    caller.resolve_request()
    assert caller.send_messages().status_code == 403
    caller.resolve_request()
    assert get_released_arguments(caller.send_messages()) == [ORIGINAL, second]


@pytest.mark.parametrize("denied_index", [0, 1])
def test_denial_without_waiting_client_cancels_other_request_at_retry(proxy, caller, denied_index):
    proxy.provider.set_script(Turn(calls=[("refund", ORIGINAL), ("credit", ORIGINAL)]))
    caller.send_messages()
    approval_ids = caller.list_pending_ids()
    call_admin_api(proxy, f"approvals/{approval_ids.pop(denied_index)}/deny", {"approver": "bob"}).raise_for_status()
    assert caller.send_messages().json()["error"]["callgate_code"] == "tool_call_denied"
    assert (caller.list_pending_ids(), caller.get_status(approval_ids[0])) == ([], "cancelled")
