"""The kill switch: its scope, its enforcement, and its replication."""

import contextlib
import json
import subprocess
import time

import openai
import pytest

from callgate.audit.reading.formatting import format_plain
from callgate.audit.reading.schema import is_valid_record
from callgate.authorization.suspensions.models import Suspension
from callgate.authorization.suspensions.replication import KEY, SuspensionReplica, SuspensionState
from callgate.authorization.suspensions.service import SuspensionService
from callgate.calls import Identity, ToolCall
from callgate.demo import mock_responses
from callgate.errors import ProxyError
from callgate.store import StoreUnavailableError, open_store
from callgate.store.memory import MemoryStore
from callgate.store.sqlite_store import SqliteStore
from tests.support.agents import POLICY, build_headers, build_settings, call_tool, get_error_code
from tests.support.approvals.calls import TOKEN
from tests.support.approvals.listener import build_bearer_header, get_key
from tests.support.approvals.proxy import ADMIN, PendingCall, call_admin_api, get_tool_use, list_pending_ids
from tests.support.polling import wait_until
from tests.support.provider import build_raw_json
from tests.support.proxy import APIS, CALLGATE, Proxy, build_clean_environment
from tests.support.valkey_server import run_server
from tests.support.websocket import SocketProvider, open_connection, run_turn
from tests.support.wire import harness


def build_suspension(id="a", **scope):
    scope = dict.fromkeys(("agent", "user", "session_id", "tool")) | scope
    return Suspension(id=id, reason="", actor="olga", is_verified=False, created_at_ms=0, **scope)


def create_suspension(proxy, **scope):
    response = call_admin_api(proxy, "suspensions", scope | {"actor": "olga", "reason": "It loops."})
    return response.raise_for_status().json()


def resume_all(proxy):
    for suspension in call_admin_api(proxy, "suspensions").json()["suspensions"]:
        call_admin_api(proxy, f"suspensions/{suspension['id']}/resume", {"actor": "olga"}).raise_for_status()


def is_suspended(proxy, key_user):
    return get_error_code(call_tool(proxy, "read", key_user)) == "suspended"


@pytest.fixture(scope="module")
def provider():
    with SocketProvider() as server:
        yield server


@pytest.fixture(scope="module")
def shared_proxy(module_proxy_factory, tmp_path_factory):
    return module_proxy_factory(POLICY, **build_settings(tmp_path_factory.mktemp("agents")))


@pytest.fixture
def proxy(shared_proxy):
    yield shared_proxy
    resume_all(shared_proxy)


@pytest.mark.parametrize(
    ("scope", "is_match"),
    [
        ({}, True),
        ({"agent": "support"}, True),
        ({"agent": "sales"}, False),
        ({"user": "MIA"}, True),
        ({"user": "bot"}, True),
        ({"user": "ann"}, False),
        ({"session_id": "s1"}, True),
        ({"session_id": "s2"}, False),
        ({"tool": "Refund"}, True),
        ({"tool": "mcp__shop__*"}, True),
        ({"tool": "read"}, False),
        ({"agent": "sales", "tool": "refund"}, False),
    ],
)
def test_suspension_matches_only_if_all_its_selectors_do(scope, is_match):
    suspension = build_suspension(**scope)
    caller = Identity("mia", actor="bot", agent="support")
    assert (suspension.matches_caller(caller, "s1") and suspension.matches_tool("mcp__shop__refund")) == is_match


@pytest.mark.anyio
async def test_stale_replica_does_not_restore_resumed_suspension():
    store = MemoryStore()
    first, second = SuspensionReplica(store), SuspensionReplica(store)
    first.apply_change(SuspensionState({"a": build_suspension("a")}))
    await first.synchronize_state()
    await second.synchronize_state()
    first.apply_change(SuspensionState(tombstones={"a": time.time()}))
    second.apply_change(SuspensionState({"b": build_suspension("b")}))
    for replica in (first, second, first):
        await replica.synchronize_state()
    assert list(first.state.active) == list(second.state.active) == ["b"]


@pytest.mark.parametrize("data", [b"\xff", b"[]", b'{"version": 2, "active": [], "resumed": {}}'])
@pytest.mark.anyio
async def test_unreadable_stored_state_is_an_outage_and_is_not_overwritten(data):
    store = MemoryStore()
    await store.put(KEY, data, 60)
    replica = SuspensionReplica(store)
    replica.apply_change(SuspensionState({"a": build_suspension()}))
    with pytest.raises(StoreUnavailableError):
        await replica.synchronize_state()
    assert (list(replica.state.active), await store.get([KEY])) == (["a"], [data])


@pytest.mark.anyio
async def test_change_succeeds_if_store_denies_channels(tmp_path):
    with run_server(tmp_path) as server:
        server.client.execute_command("ACL", "SETUSER", "default", "resetchannels")
        async with contextlib.aclosing(open_store(server.url)) as store:
            first, second = SuspensionReplica(store), SuspensionReplica(store)
            first.apply_change(SuspensionState({"a": build_suspension()}))
            await first.synchronize_state()
            await second.synchronize_state()
    assert list(second.state.active) == ["a"]


@pytest.mark.parametrize("has_kill_switch", [True, False])
@pytest.mark.anyio
async def test_corrupt_store_file_blocks_calls_only_with_kill_switch(tmp_path, has_kill_switch):
    (file := tmp_path / "store.sqlite").write_bytes(b"not a database" * 100)
    async with contextlib.aclosing(SqliteStore(file)) as store:
        service = SuspensionService(store, None, None)
        async with service.follow_store(can_change=has_kill_switch):
            assert service.is_ready != has_kill_switch
            with pytest.raises(ProxyError, match="since startup") if has_kill_switch else contextlib.nullcontext():
                service.check_calls(None, None, [ToolCall("read", {})])


def test_suspended_agent_gets_403_without_reaching_provider(proxy):
    suspension = create_suspension(proxy, agent="ops")
    proxy.provider.set_script(mock_responses.Turn("Hello."))
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="unused", default_headers=build_headers("ops-bot"))
    with client, pytest.raises(openai.PermissionDeniedError, match=suspension["id"]) as raised:
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Go"}])
    assert "It loops." not in str(raised.value)
    assert proxy.provider.requests == []
    assert not is_suspended(proxy, "support-bot")
    resume_all(proxy)
    assert not is_suspended(proxy, "ops-bot")
    records = [each for each in proxy.read_records() if each.get("suspension") == suspension["id"]]
    assert [(each["event"], each["actor"]) for each in records] == [("suspended", "olga"), ("resumed", "olga")]
    assert "It loops." in format_plain(records[0])
    assert all(map(is_valid_record, proxy.read_records()))


@pytest.mark.parametrize("key_user", ["support-bot", "ops-bot"], ids=["enforce", "watch"])
@pytest.mark.parametrize("api", APIS)
def test_call_in_flight_is_withheld(proxy, api, key_user):
    suspensions = []

    def suspend_and_respond(request):
        suspensions.append(create_suspension(proxy, user=key_user))
        return mock_responses.Turn("Working.", [("read", {"path": "withheld-value"})])

    proxy.provider.set_script(suspend_and_respond)
    response = proxy.send_request(api, headers=build_headers(key_user))
    body = harness.decode_stream(api, response.content) if response.is_success else response.content
    assert b"suspended" in body
    assert b"withheld" not in body
    record = get_tool_use(proxy, response)
    assert (record["verdict"], record["released"], record["suspension"]) == ("allow", False, suspensions[0]["id"])


@pytest.mark.parametrize("key_user", ["support-bot", "ops-bot"], ids=["enforce", "watch"])
def test_open_websocket_withholds_call_in_flight_and_refuses_turns_until_resumed(proxy, key_user):
    turn = mock_responses.Turn("Working.", [("read", {"path": "withheld-value"})])

    def suspend_and_respond(request):
        create_suspension(proxy, user=key_user)
        return turn

    proxy.provider.set_script(suspend_and_respond, turn)
    with open_connection(f"{proxy.url}/mock", headers=build_headers(key_user)) as connection:
        for events in (run_turn(connection), run_turn(connection)):
            assert "(suspended, request" in json.dumps(events[-1])
            assert "withheld-value" not in json.dumps(events)
        assert len(proxy.provider.requests) == 1
        resume_all(proxy)
        assert "withheld-value" in json.dumps(run_turn(connection)[-1])


def test_tool_suspension_spares_other_tools_and_uses_no_rate_limit(proxy):
    create_suspension(proxy, tool="refund")
    assert get_error_code(call_tool(proxy, "refund", "ann")) == "suspended"
    assert not is_suspended(proxy, "ann")
    resume_all(proxy)
    assert call_tool(proxy, "refund", "ann").status_code == 200


def test_tool_suspension_withholds_truncated_call_in_watch_mode(proxy):
    create_suspension(proxy, tool="refund")
    body = mock_responses.build_body("chat", mock_responses.Turn("", [("refund", {})]))
    body["choices"][0]["finish_reason"] = "length"
    proxy.provider.set_script(build_raw_json(body))
    assert get_error_code(proxy.send_request(streamed=False, headers=build_headers("ops-bot"))) == "suspended"


def test_suspension_cancels_only_matching_approvals(proxy):
    approved_id, _, other_id = (
        call_tool(proxy, "deploy", *caller).json()["error"]["approval_id"]
        for caller in (("support-bot", "mia"), ("support-bot", "max"), ("sales-bot", "mia"))
    )
    call_admin_api(proxy, f"approvals/{approved_id}/approve", {"approver": "olga"}).raise_for_status()
    create_suspension(proxy, agent="support", tool="deploy")
    assert list_pending_ids(proxy) == [other_id]
    assert get_error_code(call_tool(proxy, "deploy", "support-bot", "mia")) == "suspended"
    resume_all(proxy)
    assert call_tool(proxy, "deploy", "support-bot", "mia").json()["error"]["approval_id"] != approved_id


@pytest.mark.parametrize(
    "body",
    [{}, {"all": False}, {"all": "yes"}, {"all": True, "tool": "x"}, {"user": " "}, {"agent": "typo"}, {"users": "x"}],
)
def test_ambiguous_scope_is_rejected(proxy, body):
    assert call_admin_api(proxy, "suspensions", body | {"actor": "olga"}).status_code == 400
    assert call_admin_api(proxy, "suspensions").json() == {"suspensions": []}


def test_waiting_call_ends_and_only_another_approver_can_resume(proxy_factory, tmp_path):
    approvers = {"user": ["olga", "support-bot"]}
    proxy = proxy_factory(POLICY, **build_settings(tmp_path, keep=None, timeout="60s", approvers=approvers))

    def post_as(user, path, body):
        return proxy.http.post(f"{proxy.admin_url}/api/{path}", json=body, headers=build_bearer_header(get_key(user)))

    pending_call = PendingCall(proxy, "deploy", streamed=False, headers=build_headers("support-bot"))
    assert post_as("ann", "suspensions", {"all": True}).status_code == 403
    suspension = post_as("olga", "suspensions", {"agent": "support", "actor": "another"}).json()
    assert (suspension["actor"], suspension["verified"]) == ("olga", True)
    assert get_error_code(pending_call.response.result()) == "suspended"
    path = f"suspensions/{suspension['id']}/resume"
    statuses = [post_as(user, path, {}).status_code for user in ("ann", "support-bot", "olga", "olga")]
    assert statuses == [403, 403, 200, 404]


def test_commands_suspend_list_and_resume(proxy):
    def run_callgate(*words):
        command = [*CALLGATE, *words, "--url", proxy.admin_url]
        return subprocess.run(command, input=TOKEN, capture_output=True, text=True, env=build_clean_environment())

    output = run_callgate("suspend", "--all", "--reason", "Drill", "--as", "olga").stdout
    assert "all callers  suspended by olga (unverified)  Drill" in output
    assert is_suspended(proxy, "ann")
    [suspension] = json.loads(run_callgate("suspend", "--list", "--json").stdout)
    assert run_callgate("resume", suspension["id"]).returncode == 0
    assert not is_suspended(proxy, "ann")


def test_user_suspension_is_rejected_without_identity(proxy_factory):
    response = call_admin_api(proxy_factory(POLICY, admin=ADMIN), "suspensions", {"user": "mia", "actor": "olga"})
    assert (response.status_code, "has no `identity`" in response.text) == (400, True)


def test_suspension_survives_restart_with_default_store(provider, tmp_path):
    settings = build_settings(tmp_path)
    with Proxy(tmp_path / "proxy", provider, POLICY, **settings) as proxy:
        create_suspension(proxy, agent="support")
    with Proxy(tmp_path / "proxy", provider, POLICY, **settings) as proxy:
        assert is_suspended(proxy, "support-bot")


def test_suspension_holds_across_replicas_restart_and_store_outage(proxy_factory, tmp_path):
    with run_server(tmp_path / "store") as server:
        settings = build_settings(tmp_path) | {"store": server.url}
        first, second = proxy_factory(POLICY, **settings), proxy_factory(POLICY, **settings)
        create_suspension(first, agent="support")
        wait_until(lambda: is_suspended(second, "support-bot"))
        first.stop_process()
        first = proxy_factory(POLICY, **settings)
        assert is_suspended(first, "support-bot")

        server.stop_process()
        assert "only this replica" in create_suspension(first, agent="sales")["warning"]
        assert is_suspended(first, "sales-bot")
        assert is_suspended(second, "support-bot")
        assert call_tool(second, "read", "ann").status_code == 200

        late = proxy_factory(POLICY, **settings)
        assert late.http.get(f"{late.url}/readyz").status_code == 503
        for key_user in ("support-bot", "ops-bot"):
            error = call_tool(late, "read", key_user).json()["error"]
            assert (error["callgate_code"], error["retryable"]) == ("store_unavailable", True)

        server.start_process()  # It has lost its data.
        wait_until(lambda: late.http.get(f"{late.url}/readyz").is_success and is_suspended(late, "support-bot"))
        wait_until(lambda: is_suspended(second, "sales-bot"))
        assert is_suspended(second, "support-bot")
        resume_all(second)
        wait_until(lambda: not (is_suspended(first, "support-bot") or is_suspended(first, "sales-bot")))
