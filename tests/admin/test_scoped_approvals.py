"""Request-scoped approvals through `callgate serve`, the admin API and `callgate approvals`."""

import fcntl
import itertools
import json
import os
import pty
import re
import subprocess
import termios

import pytest

from callgate.demo import mock_responses
from tests.support.approvals.calls import TOKEN
from tests.support.approvals.proxy import (
    POLICY,
    SETTINGS,
    PendingCall,
    call_admin_api,
    list_pending_ids,
    run_approvals_command,
    script_call,
)
from tests.support.polling import wait_until
from tests.support.proxy import APIS, CALLGATE, build_clean_environment
from tests.support.valkey_server import find_free_port


@pytest.fixture(scope="module")
def proxy(module_proxy_factory):
    return module_proxy_factory(POLICY, **SETTINGS)


def read_until(screen, pattern):
    shown = ""
    while not (match := re.search(pattern, shown)):
        shown += os.read(screen, 1000).decode()
    return match


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", APIS)
def test_approved_call_is_released_and_audited_with_displayed_digest(proxy, api, streamed):
    pending_call = PendingCall(proxy, api=api, streamed=streamed)
    digest = call_admin_api(proxy, f"approvals/{pending_call.id}").json()["arguments_sha256"]
    assert not pending_call.response.done()
    assert call_admin_api(proxy, f"approvals/{pending_call.id}/approve", {"approver": "ann"}).status_code == 200
    assert pending_call.outcome == (True, True, "ann")
    assert digest in [
        record.get("arguments_sha256") for record in proxy.wait_for_records(pending_call.response.result())
    ]


def test_disconnect_cancels_request_after_keepalives(proxy, provider):
    script_call(provider, "bash")
    path, body = mock_responses.build_request("chat", streamed=True)
    with proxy.http.stream("POST", f"{proxy.url}/mock{path}", json=body) as response:
        [approval_id] = wait_until(lambda: list_pending_ids(proxy))
        assert any(line.startswith(":") for line in response.iter_lines())
    wait_until(lambda: not list_pending_ids(proxy))
    late = call_admin_api(proxy, f"approvals/{approval_id}/approve", {"approver": "ann"})
    assert (late.status_code, late.json()["error"]["status"]) == (409, "withdrawn")
    assert [record["released"] for record in proxy.wait_for_records(response) if record["type"] == "tool_use"] == [
        False
    ]


def test_wait_for_approval_writes_no_partial_record(proxy_factory, provider):
    proxy = proxy_factory(POLICY, **SETTINGS | {"limits": {"keepalive": "100ms", "progress": "100ms"}})
    script_call(provider, "bash")
    path, body = mock_responses.build_request("chat", streamed=True)
    with proxy.http.stream("POST", f"{proxy.url}/mock{path}", json=body) as response:
        wait_until(lambda: list_pending_ids(proxy))
        keepalives = (line for line in response.iter_lines() if line.startswith(":"))
        assert len(list(itertools.islice(keepalives, 3))) == 3
    record_types = [record["type"] for record in proxy.wait_for_records(response)]
    assert record_types[record_types.index("question") :] == ["question", "tool_use", "error"]


def test_proxy_listener_serves_no_admin_route(proxy):
    for path in ("/api/approvals", "/metrics", "/console/main.js"):
        assert proxy.http.get(proxy.url + path, headers={"authorization": f"Bearer {TOKEN}"}).status_code == 404


def test_list_command_shows_changed_line_of_long_edit(proxy):
    old = "".join(f"line {n}\n" for n in range(300))
    pending_call = PendingCall(proxy, arguments={"old_string": old, "new_string": old.replace("line 150", "changed")})
    assert (
        "⋮\n  │  line 147\n  │  line 148\n  │  line 149\n  │ -line 150\n"
        in run_approvals_command(proxy.admin_url, "list").stdout
    )
    call_admin_api(proxy, f"approvals/{pending_call.id}/deny", {"approver": "ann"})


def test_cli_escapes_arguments_and_approves_once(proxy):
    pending_call = PendingCall(
        proxy, arguments={"command": "git push \x1b[2J\u202e[red]\n" + "more\n" * 30 + "the end"}
    )
    listing = run_approvals_command(proxy.admin_url, "list").stdout
    assert listing.startswith(f"{pending_call.id}  bash")
    assert "│ git push \\x1b[2J\\u202e[red]\n" in listing
    assert "characters are not shown. Add --full." in listing
    assert "│ the end" in run_approvals_command(proxy.admin_url, "list", "--full").stdout

    assert (
        json.loads(run_approvals_command(proxy.admin_url, "approve", pending_call.id, "--as", "ann", "--json").stdout)[
            "status"
        ]
        == "approved"
    )
    assert pending_call.outcome == (True, True, "ann")
    again = run_approvals_command(proxy.admin_url, "deny", pending_call.id)
    assert (again.returncode, again.stderr) == (1, "The call was already approved by ann.\n")


def test_deny_command_sends_reason_to_model(proxy_factory, provider):
    proxy = proxy_factory(POLICY + "on_deny: retry", **SETTINGS)
    pending_call = PendingCall(proxy)
    provider.set_script(mock_responses.Turn("I will use a branch.", id="two"))
    denied = run_approvals_command(
        proxy.admin_url, "deny", pending_call.id, "--reason", "Push to a branch instead.", "--as", "ann"
    )
    assert denied.stdout == f"Denied {pending_call.id}.\n"
    assert pending_call.outcome == (False, False, "ann")
    assert b"Push to a branch instead." in provider.requests[0].body


def test_cli_failure_exits_2_with_cause(proxy):
    failures = {
        "token is missing or wrong": run_approvals_command(proxy.admin_url, "list", typed="a client's key"),
        "Expected the admin token": run_approvals_command(proxy.admin_url, "list", typed=""),
        "Cannot reach": run_approvals_command(f"127.0.0.1:{find_free_port()}", "list"),
    }
    assert {cause: (run.returncode, cause in run.stderr) for cause, run in failures.items()} == dict.fromkeys(
        failures, (2, True)
    )


def test_generated_token_is_not_echoed_or_written_to_files(proxy_factory):
    screen, terminal = pty.openpty()
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    proxy = proxy_factory(
        POLICY, admin={"listen": f"127.0.0.1:{port}"}, approvals={}, popen=build_controlling_terminal_options(terminal)
    )
    token = read_until(screen, r"#token=(\w+)\s")[1]
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(
        [*CALLGATE, "approvals", "list", "--url", url], env=build_clean_environment(), **streams
    ) as run:
        read_until(screen, "your own key or JWT: ")
        os.write(screen, f"{token}\n".encode())
        assert run.stdout.read() == b"No call is waiting.\n"
    assert token not in read_until(screen, "\n").string
    proxy.stop_process()
    assert not [file for file in proxy.directory.iterdir() if token in file.read_text()]
    os.close(screen)
    os.close(terminal)


def build_controlling_terminal_options(terminal):
    return {"preexec_fn": lambda: fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)}


def test_cli_denies_many_calls_and_reports_those_no_longer_pending(proxy):
    first, second = (PendingCall(proxy) for _ in range(2))
    assert run_approvals_command(proxy.admin_url, "deny", first.id, "--all").returncode == 2
    result = run_approvals_command(proxy.admin_url, "deny", first.id, "unknown", "--as", "bob")
    assert (result.returncode, result.stdout) == (1, "Denied 1 of 2 calls.\n")
    assert run_approvals_command(proxy.admin_url, "deny", "--all", "--as", "bob").returncode == 0
    assert first.outcome == second.outcome == (False, False, "bob")
