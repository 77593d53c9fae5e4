"""A loopback Slack with the Web API and Socket Mode. It refuses what Slack's documentation says that Slack refuses."""

import itertools
import json
import time
from collections import defaultdict

from aiohttp import web

from tests.support.polling import wait_until_async

BOT_TOKEN, APP_TOKEN = "xoxb-bot-token-under-test", "xapp-app-token-under-test"
CHANNEL, TEAM = "C0APPROVALS", "T0HOME"
MAX_BLOCKS, MAX_TEXT_OBJECT_LENGTH, MAX_BLOCKS_LENGTH = 50, 3000, 13_000


class SlackError(Exception):
    """Its argument is the `error` field of the response."""


def iter_nodes(value):
    """Yields every object in a Block Kit `value`."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_nodes(child)


def get_text(message):
    return "".join(node["text"] for node in iter_nodes(message["blocks"]) if isinstance(node.get("text"), str))


def get_buttons(message):
    return {node["action_id"]: node for node in iter_nodes(message["blocks"]) if node.get("type") == "button"}


def validate_blocks(blocks):
    if len(json.dumps(blocks)) > MAX_BLOCKS_LENGTH:
        raise SlackError("msg_blocks_too_long")
    for node in iter_nodes(blocks):
        is_text_object = node.get("type") in ("mrkdwn", "plain_text")
        is_too_long = is_text_object and len(node["text"]) > MAX_TEXT_OBJECT_LENGTH
        if is_too_long or node.get("text") == "" or node.get("elements") == [] or len(blocks) > MAX_BLOCKS:
            raise SlackError("invalid_blocks")


class MockSlack:
    def __init__(self):
        self.messages, self.ephemeral_messages, self.sockets = [], [], []
        self.users = {}
        self.groups = [{"id": "S0FINANCE", "handle": "finance-team", "users": []}]
        self.failures = defaultdict(list)
        """By method, or `handshake`: the HTTP statuses of its next calls."""
        self.is_down = False
        self.calls = []
        self.early_retry_count = 0
        self._retry_at = {}
        self._tickets, self._acknowledged_ids = set(), set()
        self._numbers = itertools.count(1)

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.route("*", "/api/{method}", self._serve_method), web.get("/link", self._serve_socket)])
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self._address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.settings = {
            "bot_token": BOT_TOKEN,
            "app_token": APP_TOKEN,
            "channel": CHANNEL,
            "roles": {"finance": "S0FINANCE"},
            "api_url": f"http://{self._address}/api/",
        }
        return self

    async def __aexit__(self, *args):
        await self._runner.cleanup()

    def add_user(self, name, *, is_in_group=True, **fields):
        self.users[name] = {"id": name, "team_id": TEAM, "profile": {"email": f"{name}@shop.example"}} | fields
        if is_in_group:
            self.groups[0]["users"].append(name)

    async def wait_for_message(self, text="", index=0):
        """Returns a copy of the message at `index` once it contains `text`."""
        await wait_until_async(lambda: len(self.messages) > index and text in get_text(self.messages[index]))
        return dict(self.messages[index])

    async def wait_for_reply(self):
        await wait_until_async(lambda: self.ephemeral_messages)
        return get_text(self.ephemeral_messages.pop(0))

    async def click_button(self, message, action_id, user, *, socket_index=-1, **action):
        """Sends a click on `message`, whose fields `action` overrides, and waits for its acknowledgement."""
        payload = {
            "type": "block_actions",
            "user": {"id": user},
            "container": {"type": "message", "channel_id": message["channel"], "message_ts": message["ts"]},
            "actions": [get_buttons(message).get(action_id, {"action_id": action_id}) | action],
        }
        await self.send_payload(payload, socket_index)

    async def send_payload(self, payload, socket_index=-1):
        await wait_until_async(lambda: self.sockets)
        envelope_id = f"envelope-{next(self._numbers)}"
        envelope = {"type": "interactive", "envelope_id": envelope_id, "payload": payload}
        await self.sockets[socket_index].send_json(envelope | {"accepts_response_payload": False})
        await wait_until_async(lambda: envelope_id in self._acknowledged_ids)

    async def _serve_socket(self, request):
        if request.query["ticket"] not in self._tickets:
            return web.Response(status=401)
        self._tickets.remove(request.query["ticket"])
        if self.failures["handshake"]:
            return web.Response(status=self.failures["handshake"].pop(0))
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        try:
            async for frame in socket:
                self._acknowledged_ids.add(frame.json()["envelope_id"])
        finally:
            self.sockets.remove(socket)
        return socket

    async def _serve_method(self, request):
        method = request.match_info["method"]
        self.calls.append(method)
        self.early_retry_count += time.monotonic() < self._retry_at.get(method, 0)
        if self.is_down or self.failures[method]:
            status = 503 if self.is_down else self.failures[method].pop(0)
            if status != 429:
                return web.Response(status=status, text="<html>Unavailable</html>", content_type="text/html")
            self._retry_at[method] = time.monotonic() + 1
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "1"})
        body = await request.json() if request.content_type == "application/json" else await request.post()
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        try:
            if request.headers.get("authorization") != f"Bearer {token}":
                raise SlackError("invalid_auth")
            return web.json_response({"ok": True} | self._call_method(method, {**request.query, **body}))
        except SlackError as error:
            return web.json_response({"ok": False, "error": str(error)})

    def _call_method(self, method, arguments):
        if method.startswith("chat."):
            if arguments["channel"] != CHANNEL:
                raise SlackError("channel_not_found")
            validate_blocks(arguments["blocks"])
        match method:
            case "apps.connections.open":
                self._tickets.add(ticket := str(next(self._numbers)))
                return {"url": f"ws://{self._address}/link?ticket={ticket}"}
            case "auth.test":
                return {"team_id": TEAM}
            case "users.info" if arguments["user"] in self.users:
                return {"user": self.users[arguments["user"]]}
            case "users.info":
                raise SlackError("user_not_found")
            case "usergroups.list":
                has_users = arguments.get("include_users") in ("1", "true")
                return {"usergroups": [group | ({} if has_users else {"users": []}) for group in self.groups]}
            case "chat.postMessage":
                self.messages.append(arguments | {"ts": f"1700000000.{next(self._numbers):06}"})
                return {"channel": CHANNEL, "ts": self.messages[-1]["ts"]}
            case "chat.postEphemeral":
                self.ephemeral_messages.append(arguments)
                return {}
            case "chat.update":
                for message in self.messages:
                    if message["ts"] == arguments["ts"]:
                        message.update(arguments)
                        return {}
                raise SlackError("message_not_found")
        raise SlackError("unknown_method")
