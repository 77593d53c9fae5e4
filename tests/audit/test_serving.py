"""The audit log of `callgate serve` under SIGKILL, a full disk and a blocked stdout."""

import contextlib
import fcntl
import json
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from callgate.audit.reading.schema import is_valid_record
from callgate.demo.mock_responses import Turn
from tests.support.audit_logs import read_records, run_audit_command, run_audit_command_json
from tests.support.polling import wait_until
from tests.support.proxy import APIS

POLICY = {"version": 1, "rules": [{"allow": "read_file"}]}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and pipe sizes")


@pytest.fixture(autouse=True)
def scripted_tool_call(provider):
    provider.set_script(Turn("On it.", [("read_file", {"path": "/srv/app/main.py"})]))


def is_released(response):
    return "main.py" in response.text


def is_ready(proxy):
    return proxy.http.get(f"{proxy.url}/readyz").status_code == 200


def send_until_withheld(proxy):
    """Returns the ids of the requests whose call was released, and the first response whose call was withheld."""
    released = []
    while is_released(response := proxy.send_request()):
        released.append(response.headers["x-callgate-request-id"])
        assert len(released) < 200
    return released, response


def read_released_request_ids(*files):
    lines = run_audit_command("tail", "--json", "--tool", "*", *files).stdout.splitlines()
    return [record["request_id"] for record in map(json.loads, lines) if record["released"]]


def test_every_released_call_is_recorded_after_sigkill_under_load(proxy_factory, log_path, key_paths):
    settings = {"to": str(log_path), "rotate": "16KiB", "signing_key": str(key_paths[0])}
    proxy, released = proxy_factory(POLICY, audit=settings), []

    def run_client():
        with contextlib.suppress(httpx.HTTPError):
            while is_released(response := proxy.send_request()):
                released.append(response.headers["x-callgate-request-id"])

    with ThreadPoolExecutor(8) as clients:
        for _ in range(8):
            clients.submit(run_client)
        try:
            wait_until(lambda: len(released) > 100)
        finally:
            proxy.process.kill()
    proxy.process.wait()
    assert run_audit_command("verify", *log_path.parent.glob("audit.jsonl*")).exit_code == 0
    proxy_factory(POLICY, audit=settings).stop_process()
    files = list(log_path.parent.glob("audit.jsonl*"))
    assert set(released) <= set(read_released_request_ids(*files))
    assert len(run_audit_command_json("verify", "--public-key", key_paths[1], *files)["trees"]) == 1


@linux_only
def test_full_disk_withholds_calls_until_space_is_available(proxy_factory, log_path):
    proxy = proxy_factory(POLICY, audit={"to": str(log_path)})
    unlimited = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    assert is_released(first := proxy.send_request())
    wait_until(lambda: b'"done"' in log_path.read_bytes())
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (log_path.stat().st_size + 100, unlimited[1]))
    withheld = proxy.send_request()
    assert (is_released(withheld), "audit_unavailable" in withheld.text) == (False, True)
    assert (is_ready(proxy), proxy.send_request().status_code) == (False, 503)

    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, unlimited)
    wait_until(lambda: is_ready(proxy))
    assert is_released(last := proxy.send_request())
    proxy.stop_process()
    assert run_audit_command_json("verify", log_path)["torn"] == []
    assert read_released_request_ids(log_path) == [each.headers["x-callgate-request-id"] for each in (first, last)]
    assert [record["code"] for record in read_records(log_path, "error")] == ["audit_unavailable"] * 2


@linux_only
def test_blocked_stdout_withholds_calls_and_probes_respond(proxy_factory, log_path):
    proxy = proxy_factory(POLICY, popen={"stdout": subprocess.PIPE})
    with proxy.process.stdout as pipe, ThreadPoolExecutor(1) as reader:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 16384)
        released, withheld = send_until_withheld(proxy)
        assert "audit_unavailable" in withheld.text
        assert proxy.http.get(f"{proxy.url}/healthz").status_code == 200
        wait_until(lambda: not is_ready(proxy))

        log = reader.submit(pipe.read)
        try:
            wait_until(lambda: is_ready(proxy))
        finally:
            proxy.stop_process()
        log_path.write_bytes(log.result())
    assert run_audit_command("verify", log_path).exit_code == 0
    assert read_released_request_ids(log_path) == released


def test_policy_learned_in_watch_mode_is_enforceable(proxy_factory, provider, log_path, tmp_path):
    watching = proxy_factory({"version": 1, "mode": "watch"}, audit={"to": str(log_path), "content": "all"})
    assert all(watching.send_request(api).status_code == 200 for api in APIS)
    watching.stop_process()
    assert all(map(is_valid_record, read_records(log_path)))

    enforcing = proxy_factory(run_audit_command("learn", log_path).stdout)
    replayed = run_audit_command_json("replay", "--policy", enforcing.policy_file, log_path)["calls"]
    assert [(call["was"], call["now"]) for call in replayed] == [("deny", ["allow"])] * len(APIS)
    assert is_released(enforcing.send_request())
    provider.set_script(Turn("", [("read_file", {"path": "/etc/main.py"})]))
    assert "tool_call_denied" in enforcing.send_request().text
