"""The Slack notifier, with the real slack_sdk against a loopback Slack."""

import asyncio
import json
import sys
from dataclasses import replace

import pytest
from pydantic import ValidationError

from callgate.approvals.models import ApproverResponse
from callgate.approvals.notifiers.slack import blocks, connection, messages
from callgate.approvals.repository import STATE
from callgate.approvals.state_machine import ApprovalState, Status
from callgate.config.identity import compute_key_digest
from callgate.config.slack import Slack
from callgate.errors import UserError
from callgate.store import StoreUnavailableError
from tests.support.approvals.calls import BOB, INTERPOLATING_POLICY, ModelResponse, request_approval, wait_for_requests
from tests.support.approvals.listener import get_key
from tests.support.approvals.proxy import ADMIN, POLICY, script_call
from tests.support.approvals.slack import MockSlack, get_buttons, get_text, iter_nodes, validate_blocks
from tests.support.polling import wait_until_async
from tests.support.provider import Provider
from tests.support.proxy import Proxy

pytestmark = pytest.mark.anyio

MARKUP = "<!channel> <@U123> @here <https://evil.example|docs> *bold* ``` :smile: &lt;"


@pytest.fixture
async def slack(monkeypatch):
    monkeypatch.setattr(messages, "SYNC_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(messages, "CALL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(connection, "CHECK_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(connection, "RECONNECT_DELAY_SECONDS", 0.02)
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 2)
    async with MockSlack() as slack:
        slack.add_user("fay")
        yield slack


@pytest.fixture
def start_replica(slack, replica):
    return lambda **settings: replica(**{"slack": slack.settings, "approvers": {"role": "finance"}} | settings)


async def create_durable_request(start_replica, **settings):
    """Returns a replica with a pending request whose client has left."""
    service = start_replica(**{"keep": "1h", "timeout": "50ms"} | settings)
    assert (await request_approval(service)).status == "pending"
    return service


@pytest.mark.parametrize(("action", "status"), [("approve", "approved"), ("deny", "denied")])
async def test_click_resolves_call_and_updates_message(slack, start_replica, action, status):
    call = request_approval(start_replica())
    message = await slack.wait_for_message("git push")
    await slack.click_button(message, action, "fay")
    result = await call
    assert (result.status, result.approver) == (status, "fay@shop.example")
    updated = await slack.wait_for_message(f"{status.capitalize()} by: fay@shop.example")
    assert "git push" in get_text(updated)
    assert not get_buttons(updated)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"is_in_group": False}, "not one of this call's approvers"),
        ({"profile": {"email": "Ann@shop.example"}}, "own call"),
        ({"profile": {}}, "users:read.email"),
        ({"is_email_confirmed": False}, "confirmed e-mail"),
        ({"team_id": "T0OTHER"}, "active member"),
        ({"team_id": "T0OTHER", "enterprise_user": {"enterprise_id": "E0OTHER"}}, "active member"),
        ({"deleted": True}, "active member"),
        ({"is_bot": True}, "active member"),
    ],
)
async def test_click_by_unauthorized_user_is_refused(slack, start_replica, fields, expected):
    slack.add_user("eve", **fields)
    call = request_approval(start_replica(), user="ann@shop.example")
    message = await slack.wait_for_message()
    await slack.click_button(message, "approve", "eve")
    assert expected in await slack.wait_for_reply()
    await slack.click_button(message, "deny", "fay")
    assert (await call).status == "denied"


@pytest.mark.parametrize("group", ["finance-team", "@finance-team"])
async def test_role_accepts_user_group_handle(slack, start_replica, group):
    call = request_approval(start_replica(slack=slack.settings | {"roles": {"finance": group}}))
    await slack.click_button(await slack.wait_for_message(), "approve", "fay")
    assert (await call).is_approved


async def test_forged_clicks_resolve_nothing(slack, start_replica):
    service = start_replica()
    calls = [request_approval(service), request_approval(service, "restart")]
    first, second = await slack.wait_for_message(), await slack.wait_for_message(index=1)
    for message, action_id, value in [
        (first, "approve", get_buttons(second)["approve"]["value"]),
        (first, "approve", "unknown"),
        (first, "always", get_buttons(first)["approve"]["value"]),
        (first | {"ts": "1.0"}, "approve", get_buttons(first)["approve"]["value"]),
    ]:
        await slack.click_button(message, action_id, "fay", value=value)
        assert "does not belong" in await slack.wait_for_reply()
    await slack.send_payload({"type": "block_actions", "actions": None})
    for message in (first, second):
        await slack.click_button(message, "deny", "fay")
    assert [(await call).status for call in calls] == ["denied", "denied"]


async def test_repeated_clicks_on_two_replicas_approve_once(slack, start_replica):
    services = [await create_durable_request(start_replica), start_replica(keep="1h", timeout="50ms")]
    message = await slack.wait_for_message()
    await wait_until_async(lambda: len(slack.sockets) == 2)
    await asyncio.gather(*(slack.click_button(message, "approve", "fay", socket_index=n % 2) for n in range(6)))
    await slack.wait_for_message("Approved by")
    assert (await request_approval(services[1])).is_approved
    await slack.click_button(message, "deny", "fay")
    assert "already approved by fay@shop.example" in await slack.wait_for_reply()
    assert sum(len(service.read_records("approval")) for service in services) == 1
    assert len(slack.messages) == 1
    assert not (await request_approval(services[0])).is_approved


async def test_click_on_other_replica_releases_request_scoped_call(slack, start_replica):
    start_replica()
    await wait_until_async(lambda: slack.sockets)
    call = request_approval(start_replica())
    await slack.click_button(await slack.wait_for_message(), "approve", "fay", socket_index=0)
    assert (await call).is_approved
    assert len(slack.messages) == 1


async def test_click_after_restart_approves_and_updates_original_message(slack, start_replica):
    service = await create_durable_request(start_replica)
    message = await slack.wait_for_message()
    await service.aclose()
    await wait_until_async(lambda: not slack.sockets)
    service = start_replica(keep="1h")
    await slack.click_button(message, "approve", "fay")
    await slack.wait_for_message("Approved by")
    assert (await request_approval(service)).is_approved
    assert len(slack.messages) == 1


async def test_request_without_approvers_has_no_buttons_and_shows_console_outcome(slack, start_replica):
    service = start_replica(approvers=None)
    call = request_approval(service)
    assert not get_buttons(await slack.wait_for_message("only the admin token"))
    [request] = await wait_for_requests(service)
    await service.submit_response(request.id, BOB, is_approved=False, reason=MARKUP)
    assert (await call).status == "denied"
    await slack.wait_for_message(f"Denied by: bob (unverified name)Comment: {MARKUP}")


async def test_cancelled_request_updates_message(slack, start_replica):
    call = request_approval(start_replica())
    await slack.wait_for_message()
    call.cancel()
    assert not get_buttons(await slack.wait_for_message("Cancelled"))


async def test_expired_durable_request_loses_its_buttons(slack, start_replica):
    await create_durable_request(start_replica, keep="2s")
    await slack.wait_for_message()
    assert not get_buttons(await slack.wait_for_message("Outcome"))


async def test_grant_updates_messages_of_requests_that_it_covers(slack, start_replica, tmp_path):
    service = start_replica(approvers=None, remember_in=tmp_path / "remembered.yaml")
    first_call = request_approval(service, "restart")
    await slack.wait_for_message()
    second_call = request_approval(service, "restart", session="other")
    await slack.wait_for_message(index=1)
    request, _ = await wait_for_requests(service, 2)
    await service.submit_response(request.id, BOB, is_approved=True, grant_duration="always")
    assert (await first_call).is_approved
    assert (await second_call).is_approved
    await slack.wait_for_message("Granted", index=1)


async def test_slack_outage_delays_post_and_update(slack, start_replica, store):
    slack.is_down = True
    service = await create_durable_request(start_replica, approvers=None)
    await wait_until_async(lambda: slack.calls.count("chat.postMessage") > 1)
    slack.is_down = False
    await slack.wait_for_message()
    slack.is_down = True
    [request] = await wait_for_requests(service)
    await service.submit_response(request.id, BOB, is_approved=True)
    await wait_until_async(lambda: "chat.update" in slack.calls)
    await service.aclose()
    await store.delete(STATE.build_key(request.id))
    slack.is_down = False
    start_replica()
    await slack.wait_for_message("Approved by: bob")
    assert len(slack.messages) == 1


async def test_rate_limited_calls_are_retried_after_retry_after(slack, start_replica):
    slack.failures.update({"chat.postMessage": [429], "usergroups.list": [429], "chat.update": [429]})
    call = request_approval(start_replica())
    await slack.click_button(await slack.wait_for_message(), "approve", "fay")
    assert (await call).is_approved
    await slack.wait_for_message("Approved by")
    assert slack.early_retry_count == 0


@pytest.mark.parametrize("failing", ["users.info", "usergroups.list", "store"])
async def test_click_during_outage_can_be_repeated(slack, start_replica, store, monkeypatch, failing):
    async def raise_unavailable(*args):
        raise StoreUnavailableError("connection refused")

    service = await create_durable_request(start_replica)
    message = await slack.wait_for_message()
    await wait_until_async(lambda: slack.sockets)
    with monkeypatch.context() as patch:
        if failing == "store":
            patch.setattr(store, "compare_and_set", raise_unavailable)
        slack.failures[failing] = [503]
        await slack.click_button(message, "approve", "fay")
        assert "Click again" in await slack.wait_for_reply()
    assert not service.read_records("approval")
    await slack.click_button(message, "approve", "fay")
    await slack.wait_for_message("Approved by")


@pytest.mark.parametrize("fault", ["close", "refresh", "handshake"])
async def test_lost_connection_is_replaced(slack, start_replica, fault):
    call = request_approval(start_replica())
    message = await slack.wait_for_message()
    [socket] = await wait_until_async(lambda: slack.sockets)
    slack.failures["handshake"] = [503] if fault == "handshake" else []
    await (socket.send_json({"type": "disconnect"}) if fault == "refresh" else socket.close())
    await wait_until_async(lambda: len(slack.sockets) == 1 and socket not in slack.sockets)
    await slack.click_button(message, "approve", "fay")
    assert (await call).is_approved


async def test_deleted_message_is_not_updated_again(slack, start_replica, store):
    async def is_group_empty():
        return not await store.list_members(messages.POSTED_GROUP)

    call = request_approval(start_replica())
    await slack.wait_for_message()
    slack.messages.clear()
    call.cancel()
    await wait_until_async(lambda: "chat.update" in slack.calls)
    await wait_until_async(is_group_empty)


async def test_untrusted_text_appears_only_in_literal_elements(slack, start_replica):
    call = request_approval(start_replica(), MARKUP, {MARKUP: MARKUP + "\u202e\ud800\n"}, user=MARKUP + "\nRule: x")
    message = await slack.wait_for_message()
    literal = "".join(node["text"] for node in iter_nodes(message["blocks"]) if node.get("type") == "text")
    assert literal.count(MARKUP) == json.dumps(message).count("evil.example") == 4
    assert r"\u202e\ud800\n" in literal
    assert r"\nRule: x" in literal
    assert message["unfurl_links"] is message["unfurl_media"] is False
    call.cancel()


async def test_masked_arguments_are_flagged(slack, start_replica):
    response = ModelResponse(start_replica())
    call = response.request_approvals(("login", {"password": "correct-horse-battery"}), policy=INTERPOLATING_POLICY)
    message = await slack.wait_for_message("Some values are masked")
    assert "correct-horse" not in json.dumps(message)
    call.cancel()


@pytest.mark.parametrize(
    ("name", "text"),
    [("bash", "x " * 500_000), ("bash", "😀" * 600), ("bash", "\u200b" * 1000), ("t" * 500, "")],
    ids=["ascii", "emoji", "invisible", "tool-name"],
)
async def test_truncated_call_can_be_denied_but_not_approved(slack, start_replica, name, text):
    call = request_approval(start_replica(), name, {"command": text + "; rm -rf ~"}, user="😀" * 1000)
    message = await slack.wait_for_message("too long for Slack")
    assert list(get_buttons(message)) == ["deny"]
    await slack.click_button(message, "approve", "fay", value=get_buttons(message)["deny"]["value"])
    assert "does not belong" in await slack.wait_for_reply()
    await slack.click_button(message, "deny", "fay")
    assert (await call).status == "denied"


async def test_long_arguments_below_limit_are_shown_whole(slack, start_replica):
    call = request_approval(start_replica(), "bash", {"command": "x " * 2900 + "end"})
    assert "approve" in get_buttons(await slack.wait_for_message("x " * 2900 + "end"))
    call.cancel()


async def test_message_with_every_field_at_its_limit_is_valid(replica):
    call = request_approval(service := replica(approvers={"role": "finance"}))
    [request] = await wait_for_requests(service)
    call.cancel()
    text = "😀" * 10_000
    request = replace(request, tool_name=text, user=text, rules=[text], reason=text, user_message=text)
    content = blocks.build_content(request, {"text": text})
    state = ApprovalState(Status.CONSUMED, ApproverResponse(False, text, text))
    validate_blocks(content.call_blocks + content.prompt_blocks)
    validate_blocks(content.call_blocks + blocks.build_outcome_blocks(request.id, state))


async def test_swapped_tokens_are_rejected_without_being_quoted(slack):
    with pytest.raises(ValidationError, match="starts with xoxb-") as raised:
        Slack(**slack.settings | {"bot_token": slack.settings["app_token"]})
    assert slack.settings["app_token"] not in str(raised.value)


async def test_missing_extra_is_named(start_replica, monkeypatch):
    monkeypatch.setitem(sys.modules, "callgate.approvals.notifiers.slack", None)
    with pytest.raises(UserError, match="`slack` extra"):
        start_replica()


async def test_proxy_process_releases_call_after_click(slack, tmp_path):
    approvals = {"slack": slack.settings, "approvers": {"role": "finance"}}
    identity = {"keys": [{"sha256": compute_key_digest(get_key("ann")), "user": "ann"}]}
    with Provider() as provider:
        script_call(provider, "bash", {"command": "git push"})
        settings = {"admin": ADMIN, "approvals": approvals, "identity": identity, "store": "memory"}
        proxy = await asyncio.to_thread(Proxy, tmp_path, provider, POLICY, **settings)
        try:
            request = asyncio.to_thread(proxy.send_request, headers={"x-callgate-key": get_key("ann")})
            response = asyncio.create_task(request)
            await slack.click_button(await slack.wait_for_message("Last user message: Hello"), "approve", "fay")
            assert '"bash"' in (await response).text
            await slack.wait_for_message("Approved by")
        finally:
            assert await asyncio.to_thread(proxy.stop_process) == 0
    [record] = [each for each in proxy.read_records() if each["type"] == "tool_use"]
    assert (record["released"], record["approver"]) == (True, "fay@shop.example")
    assert "under-test" not in proxy.read_stderr()
