"""Helpers for approval tests against a proxy process."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from callgate.demo.mock_responses import Turn
from tests.support.approvals.calls import TOKEN
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE, build_clean_environment
from tests.support.wire import harness

POLICY = """
version: 1
rules:
  - {id: weather, allow: get_weather}
  - {id: refunds, allow: refund, limit: 5/hour}
  - {id: no-deleting, deny: delete_all, reason: Keep the data.}
  - {id: commands, ask: "bash*", reason: Commands need a look.}
"""
ADMIN = {"listen": "127.0.0.1:0", "token": TOKEN}
SETTINGS = {"admin": ADMIN, "approvals": {"timeout": "60s"}, "limits": {"keepalive": "50ms", "drain": "100ms"}}


def script_call(provider, name, arguments=None):
    provider.set_script(Turn("Working.", calls=[(name, arguments or {})]))


def call_admin_api(proxy, path, body=None):
    url, headers = f"{proxy.admin_url}/api/{path}", {"authorization": f"Bearer {TOKEN}"}
    return proxy.http.request("POST" if body else "GET", url, json=body, headers=headers)


def list_pending_ids(proxy):
    return [request["id"] for request in call_admin_api(proxy, "approvals").json().get("approvals", [])]


def run_approvals_command(url, *words, typed=TOKEN + "\r\n"):
    command = [*CALLGATE, "approvals", *words, "--url", url]
    return subprocess.run(command, input=typed, capture_output=True, text=True, env=build_clean_environment())


def get_tool_use(proxy, response):
    [record] = [each for each in proxy.wait_for_records(response) if each["type"] == "tool_use"]
    return record


class PendingCall:
    """A client request whose call is pending approval."""

    def __init__(self, proxy, name="bash", arguments=None, **request):
        self._proxy, before = proxy, list_pending_ids(proxy)
        self._form = request.get("api") if request.get("streamed", True) else "whole"
        script_call(proxy.provider, name, arguments or {"command": "git push"})
        pool = ThreadPoolExecutor(1)
        self.response = pool.submit(proxy.send_request, **request)
        pool.shutdown(wait=False)
        [self.id] = wait_until(lambda: set(list_pending_ids(proxy)) - set(before))

    @property
    def text(self):
        return harness.decode_stream(self._form, self.response.result().content).decode()

    @property
    def outcome(self):
        """Whether the client received the call, the record's `released` field, and its `approver`."""
        [record] = [each for each in self._proxy.wait_for_records(self.response.result()) if each["type"] == "tool_use"]
        return bool(re.search(r'"name": ?"bash', self.text)), record["released"], record.get("approver")
