"""`callgate mcp` against a scripted server."""

import contextlib
import json
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
import yaml

from tests.support.approvals.calls import TOKEN
from tests.support.mcp_messages import build_call, build_cancellation, build_request, get_result_text
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE, build_clean_environment

SERVER = r"""
import json, os
print("Listening on stdio.", flush=True)
for line in open(0):  # Like the official SDK, this also ends a line at a carriage return.
    message = json.loads(line)
    name = message["params"].get("name", message["method"])
    if name == "crash":
        if not os.fork():  # A child keeps the pipes open.
            os.read(0, 1)
        os._exit(3)
    if "id" in message and name != "hang":
        text = {"env": " ".join(os.environ), "large": "x" * 600_000}.get(name, name)
        result = {"content": [{"type": "text", "text": text}]}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
POLICY = "{version: 1, rules: [{allow: [read, crash, hang, env, large]}, {ask: refund}]}"


class Gateway:
    """One `callgate mcp` process."""

    def __init__(self, directory, command=(sys.executable, "-c", SERVER), stdin=subprocess.PIPE):
        environment = build_clean_environment(CALLGATE_ADMIN__TOKEN=TOKEN, SHOP_KEY="1")
        arguments = [*CALLGATE, "mcp", "--config", directory / "config.yaml", "--", *command]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(arguments, stdin=stdin, stdout=pipe, stderr=pipe, env=environment)

    def send_messages(self, *messages):
        for message in messages:
            self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    def read_message(self):
        return json.loads(self.process.stdout.readline())

    def wait_for_exit(self):
        """Closes stdin, and returns the remaining messages by id."""
        if self.process.stdin:
            self.process.stdin.close()
        messages = [json.loads(line) for line in self.process.stdout]
        self.stderr = self.process.stderr.read().decode()
        self.process.wait()
        return {message["id"]: message for message in messages}


class Workspace:
    """A config that several gateways share."""

    def __init__(self, directory, stack):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"127.0.0.1:{listener.getsockname()[1]}"
        limits = {"keepalive": "50ms", "drain": "200ms", "request_bytes": 300_000, "event_bytes": 500_000}
        config = {"policy": "policy.yaml", "admin": {"listen": address}, "approvals": {}, "limits": limits}
        (directory / "policy.yaml").write_text(POLICY)
        (directory / "config.yaml").write_text(yaml.safe_dump(config | {"audit": {"to": ["stdout", "audit.jsonl"]}}))
        self.directory, self._stack = directory, stack
        headers = {"authorization": f"Bearer {TOKEN}"}
        self.admin = stack.enter_context(
            httpx.Client(base_url=f"http://{address}/api", headers=headers, trust_env=False)
        )

    def start_gateway(self, *arguments, **options):
        gateway = Gateway(self.directory, *arguments, **options)
        self._stack.enter_context(gateway.process)
        self._stack.callback(gateway.process.terminate)
        return gateway

    def list_pending_ids(self):
        with contextlib.suppress(httpx.TransportError):
            return [request["id"] for request in self.admin.get("approvals").json()["approvals"]]

    def read_records(self, kind):
        lines = [line for file in self.directory.glob("audit-*.jsonl") for line in file.read_text().splitlines()]
        return [record for record in map(json.loads, lines) if record["type"] == kind]


@pytest.fixture
def workspace(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Workspace(tmp_path, stack)


def test_calls_in_flight_at_eof_finish_and_stdout_has_only_the_protocol(workspace):
    calls = [build_call(name, message_id=name) for name in ("wipe", "read", "env", "refund")]
    file = workspace.directory / "input"
    file.write_text("\r\n\r\n".join(map(json.dumps, calls)), encoding="utf-8-sig")
    with file.open() as stdin:
        gateway = workspace.start_gateway(stdin=stdin)
    messages = gateway.wait_for_exit()
    assert messages.keys() == {"wipe", "read", "env"} and messages["wipe"]["result"]["isError"]
    assert "SHOP_KEY" in get_result_text(messages["env"]) and "CALLGATE" not in get_result_text(messages["env"])
    assert gateway.process.returncode == 0 and "Listening on stdio." in gateway.stderr
    released = {record["tool_name"]: record["released"] for record in workspace.read_records("tool_use")}
    assert released == {"wipe": False, "read": True, "env": True, "refund": False}


def test_bad_lines_are_refused_and_later_messages_still_pass(workspace):
    gateway = workspace.start_gateway()
    gateway.send_messages(b"not JSON", b" " * 400_000 + b"{}", build_call("read", Name="wipe", message_id=1))
    assert [gateway.read_message()["id"] for _ in range(3)] == [None, None, 1]
    hidden_call = json.dumps(build_call("wipe")).encode()
    gateway.send_messages(b'{"id":2,"method":"ping","params":{"a":\r%b\r}}' % hidden_call)
    assert get_result_text(gateway.read_message()) == "ping"
    gateway.send_messages(build_call("large", message_id=3))
    assert "limits.event_bytes" in get_result_text(gateway.read_message())
    gateway.send_messages(build_call("hang", message_id=4), build_request("prompts/get", message_id="4"))
    assert "still open" in gateway.read_message()["error"]["message"]
    gateway.send_messages(build_call("read", message_id=5))
    assert get_result_text(gateway.read_message()) == "read"


def test_server_crash_is_an_error_result_and_an_audit_record(workspace):
    gateway = workspace.start_gateway()
    gateway.send_messages(build_call("refund", message_id=1))
    wait_until(workspace.list_pending_ids)
    gateway.send_messages(build_call("crash", message_id=2))
    assert gateway.process.wait() == 3
    texts = {key: get_result_text(message) for key, message in gateway.wait_for_exit().items()}
    assert "status 3. The tool did not run" in texts[1] and "status 3. The tool may or may not" in texts[2]
    assert [record["code"] for record in workspace.read_records("error")] == ["stream_cut"] * 2
    assert "mcp_server_exited" in [record["event"] for record in workspace.read_records("system")]


def test_processes_share_one_console_and_a_waiting_call_blocks_no_other(workspace):
    first = workspace.start_gateway()
    wait_until(lambda: workspace.list_pending_ids() == [])
    second = workspace.start_gateway()
    second.send_messages(build_call("refund", message_id=1), build_call("read", message_id=2))
    assert second.read_message()["id"] == 2
    wait_until(workspace.list_pending_ids)
    second.send_messages(build_cancellation(1))
    wait_until(lambda: workspace.list_pending_ids() == [])

    second.send_messages(build_call("refund", message_id=3))
    first.process.terminate()
    assert first.process.wait() == 128 + signal.SIGTERM
    [approval_id] = wait_until(workspace.list_pending_ids)
    workspace.admin.post(f"approvals/{approval_id}/approve", json={"approver": "olga"}).raise_for_status()
    message = second.read_message()
    assert (message["id"], get_result_text(message)) == (3, "refund")


def test_server_that_ignores_eof_ends_with_the_gateway(workspace):
    gateway = workspace.start_gateway(["sleep", "100"])
    gateway.send_messages(build_call("wipe"))
    gateway.read_message()
    [server] = psutil.Process(gateway.process.pid).children()
    gateway.wait_for_exit()
    assert not server.is_running()


def test_missing_command_is_reported_on_stderr(workspace):
    gateway = workspace.start_gateway(["no-such-server"])
    assert gateway.wait_for_exit() == {} and gateway.process.returncode == 2
    assert "Cannot run no-such-server: No such file or directory." in gateway.stderr
