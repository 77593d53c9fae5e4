import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from pydantic import ValidationError
from structlog.testing import capture_logs

from callgate.approvals.notifiers import webhook
from callgate.config.admin import Webhook
from tests.support.approvals.calls import BOB, INTERPOLATING_POLICY, ModelResponse, request_approval, wait_for_requests
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until_async
from tests.support.valkey_server import find_free_port

pytestmark = pytest.mark.anyio
SECRET = "webhook-secret-under-test"


class Receiver:
    def __init__(self, replica):
        self._replica = replica
        self.statuses = []
        self.headers = {}
        self.posts = asyncio.Queue()

    async def handle_request(self, request):
        await self.posts.put((request.headers, await request.read()))
        status = self.statuses.pop(0) if self.statuses else 200
        if status == "hang":
            await asyncio.Event().wait()
        return web.Response(status=status, headers={"location": "/elsewhere"} | self.headers)

    def start_service(self, keep=None, **settings):
        return self._replica(keep=keep, webhook={"url": self.url, "secret": SECRET} | settings)

    async def receive_message(self):
        return json.loads((await self.posts.get())[1])


@pytest.fixture
async def receiver(monkeypatch, replica):
    monkeypatch.setattr(webhook, "ATTEMPT_DELAYS_SECONDS", (0, 0.001, 0.001, 0.001))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    receiver = Receiver(replica)
    async with RawTestServer(receiver.handle_request, host="127.0.0.1") as server:
        receiver.url = str(server.make_url("/secret-path"))
        yield receiver


async def test_message_is_signed_and_omits_argument_values(receiver):
    request_approval(
        service := receiver.start_service(console_url="https://callgate.example"),
        arguments={"command": "private value"},
    )
    headers, body = await receiver.posts.get()
    page = (REPOSITORY_ROOT / "docs/approvals.md").read_text()
    exec(page.partition("## The webhook")[2].partition("```python\n")[2].partition("```")[0], documented := {})
    assert documented["is_genuine"](headers, body, SECRET.encode())
    assert not documented["is_genuine"](headers, body + b" ", SECRET.encode())
    assert b"private value" not in body
    [request], message = await wait_for_requests(service), json.loads(body)
    assert (message["approval"]["id"], message["approval"]["argument_names"]) == (request.id, ["command"])
    assert message["text"].startswith("`bash` is waiting for approval for `ann`.")
    assert "<https://callgate.example|Open the console>" in message["text"]


async def test_argument_values_are_opt_in_and_slack_markup_is_escaped(receiver):
    request_approval(
        receiver.start_service(arguments=True),
        "`<!channel>\n\u202e",
        arguments := {"link": "<https://a.example|click> &"},
    )
    message = await receiver.receive_message()
    assert message["approval"]["arguments"] == arguments
    assert message["text"].startswith(r"`\x60&lt;!channel&gt;\n\u202e` is waiting")
    assert "&lt;https://a.example|click&gt; &amp;" in message["text"]


@pytest.mark.parametrize(("statuses", "posts"), [([500, 429, 200], 3), ([503] * 9, 4), ([404], 1), ([307], 1)])
async def test_only_transient_errors_are_retried(receiver, statuses, posts):
    receiver.statuses = statuses
    await webhook._deliver_message(Webhook(url=receiver.url, secret=SECRET), {"approval": {"id": "id"}}, lambda: False)
    assert receiver.posts.qsize() == posts


@pytest.mark.parametrize(
    ("retry_after", "is_retried"), [("30", False), ("Fri, 01 Jan 2100 00:00:00 GMT", False), ("soon", True)]
)
async def test_retry_waits_for_valid_retry_after(receiver, retry_after, is_retried):
    receiver.statuses = [429]
    receiver.headers = {"retry-after": retry_after}
    request_approval(receiver.start_service())
    await receiver.receive_message()
    await asyncio.wait([retry := asyncio.create_task(receiver.receive_message())], timeout=20 if is_retried else 0.5)
    assert retry.done() == is_retried
    retry.cancel()


@pytest.mark.parametrize("character", ["&", "`", "\u202e", "😀"])
async def test_escaped_text_is_within_slack_length_limit(receiver, character):
    request_approval(
        receiver.start_service(arguments=True), character * 300, {"content": character * 5000}, user=character * 300
    )
    message = await receiver.receive_message()
    assert len(message["text"]) <= 4000
    assert (message["unfurl_links"], message["unfurl_media"]) == (False, False)


async def test_unresponsive_receiver_does_not_delay_approval(receiver):
    receiver.statuses = ["hang"]
    waiting_call = request_approval(service := receiver.start_service())
    await receiver.receive_message()
    [request] = await wait_for_requests(service)
    await service.submit_response(request.id, BOB, is_approved=True)
    assert (await waiting_call).is_approved


async def test_joined_durable_request_is_posted_once(receiver):
    services = [receiver.start_service(keep="1h") for _ in range(4)]
    waiting_call = [request_approval(service) for service in services]
    message = await receiver.receive_message()
    await wait_until_async(lambda: all(service.monitor.list_awaited_requests() for service in services))
    await services[0].submit_response(message["approval"]["id"], BOB, is_approved=False)
    assert [answer.status for answer in await asyncio.gather(*waiting_call)] == ["denied"] * 4
    assert (await receiver.receive_message())["event"] == "approval_resolved"
    assert receiver.posts.empty()


@pytest.mark.parametrize(("is_approved", "status"), [(True, "approved"), (False, "denied")])
async def test_resolution_on_another_replica_names_session_and_status(receiver, is_approved, status):
    request_approval(receiver.start_service(keep="1h"))
    approval_id = (await receiver.receive_message())["approval"]["id"]
    await receiver.start_service(keep="1h").submit_response(approval_id, BOB, is_approved=is_approved)
    message = await receiver.receive_message()
    expected = {"id": approval_id, "status": status, "session_id": "session", "user": "ann", "approver": "bob"}
    assert message["approval"].items() >= expected.items()
    assert message["text"] == f"Approval request `{approval_id}` for `bash`: {status} by `bob`."


async def test_a_failure_is_logged_without_the_url(receiver):
    with capture_logs() as lines:
        request_approval(receiver.start_service(url=f"http://127.0.0.1:{find_free_port()}/secret-path"))
        await wait_until_async(lambda: len(lines) >= 4)
    assert {line["event"] for line in lines} == {"webhook failed"}
    assert "secret-path" not in str(lines)


@pytest.mark.parametrize("url", ["hooks.example/secret-path", "ftp://a.example/secret-path", "http://a:secret-path"])
def test_invalid_url_is_rejected_without_disclosure(url):
    with pytest.raises(ValidationError, match="expected an http") as raised:
        Webhook(url=url, secret=SECRET)
    assert "secret-path" not in str(raised.value)


async def test_reason_omits_interpolated_values(receiver):
    response = ModelResponse(service := receiver.start_service())
    call = response.request_approvals(("login", {"password": "correct-horse"}), policy=INTERPOLATING_POLICY)
    assert (await receiver.receive_message())["approval"]["reason"] == "Too short: {{ args.password }}"
    assert (await wait_for_requests(service))[0].reason == "Too short: correct-horse"
    call.cancel()
