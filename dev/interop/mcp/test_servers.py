"""The official clients and servers over both transports, directly and through Callgate. Start this with ./run."""

import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from dev.interop.mcp.clients import CLIENTS
from dev.interop.mcp.servers import CACHE, PROGRAMS, REFERENCE_SERVER, run_http_server, run_reference_server
from tests.support.approvals.proxy import ADMIN, call_admin_api, list_pending_ids
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE

pytestmark = pytest.mark.timeout(300)

# The first example of the manual asks before any destructive tool.
POLICY = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", (REPOSITORY_ROOT / "docs/mcp.md").read_text())[1])
POLICY["rules"] = [
    {"deny": ["mcp__files__create_directory", "mcp__everything__get-env"], "reason": "Not on this server."},
    *POLICY["rules"],
]
ALLOW_ALL = "{version: 1, rules: [{allow: '*'}]}"
DOCUMENT = "demo://resource/static/document/features.md"
LONG_OPERATION = "trigger-long-running-operation"


@pytest.fixture(scope="module")
def files_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("files").resolve()


@pytest.fixture(scope="module")
def servers(files_directory):
    """Each server's URL and command, by transport."""
    everything = [str(PROGRAMS / "mcp-server-everything")]
    files = [str(PROGRAMS / "mcp-server-filesystem"), str(files_directory)]
    reference = [sys.executable, "-c", f"import runpy; runpy.run_path({str(REFERENCE_SERVER)!r})['mcp'].run()"]
    with (
        run_http_server(*everything, "streamableHttp") as everything_url,
        run_http_server("node", CACHE / "bridge.mjs", *files) as files_url,
        run_reference_server() as reference_url,
    ):
        yield {
            "everything": {"http": everything_url, "stdio": everything},
            "files": {"http": files_url, "stdio": files},
            "reference": {"http": reference_url, "stdio": reference},
        }


def start_proxy(module_proxy_factory, servers, policy, **settings):
    upstreams = {
        name: {"protocol": "mcp", "url": targets["http"], "tool_prefix": f"mcp__{name}__"}
        for name, targets in servers.items()
    }
    return module_proxy_factory(policy, upstreams=upstreams, **settings)


@pytest.fixture(scope="module")
def open_proxy(module_proxy_factory, servers):
    return start_proxy(module_proxy_factory, servers, ALLOW_ALL)


@pytest.fixture(scope="module")
def guarded_proxy(module_proxy_factory, servers):
    return start_proxy(module_proxy_factory, servers, POLICY, admin=ADMIN, approvals={}, limits={"keepalive": "1s"})


@pytest.fixture(params=["http", "stdio"])
def transport(request):
    return request.param


@pytest.fixture(params=CLIENTS)
def connect_client(request, transport, servers):
    """`connect_client(name, proxy)` connects to a server, through the config of `proxy` unless that is None."""

    def connect(name, proxy):
        target = servers[name][transport]
        if proxy and transport == "http":
            target = f"{proxy.url}/{name}"
        elif proxy:
            # The client does not pass on XDG_STATE_HOME, which locates the store.
            environment = ["env", f"XDG_STATE_HOME={os.environ['XDG_STATE_HOME']}"]
            options = ["--config", str(proxy.config_file), "--tool-prefix", f"mcp__{name}__"]
            target = [*environment, *CALLGATE, "mcp", *options, "--", *target]
        return CLIENTS[request.param](target)

    return connect


def get_text(result):
    assert "content" in result, result
    return "".join(block.get("text", "") for block in result["content"])


def wait_for_notification(client, method):
    wait_until(lambda: method in client.list_notifications())


def run_task(client):
    def start_task():
        params = {"name": "simulate-research-query", "arguments": {"topic": "tea", "ambiguous": True}, "task": {}}
        return {"taskId": client.send_request("tools/call", params)["task"]["taskId"]}

    task, cancelled_task = start_task(), start_task()
    assert client.send_request("tasks/cancel", cancelled_task)["status"] == "cancelled"
    report = get_text(client.send_request("tasks/result", task))
    assert "tea (historical)" in report and client.send_request("tasks/get", task)["status"] == "completed"
    statuses = {each["taskId"]: each["status"] for each in client.send_request("tasks/list", {})["tasks"]}
    assert [statuses[each["taskId"]] for each in (task, cancelled_task)] == ["completed", "cancelled"]
    return report


def use_everything_server(client):
    """Returns each result that does not depend on the time or the session."""
    reference = {"type": "ref/prompt", "name": "completable-prompt"}
    results = {
        "version": client.get_version(),
        "tools": client.list_tools(),
        "echo": client.call_tool("echo", {"message": "naïve \u2028 😀\r\n" * 5000}),
        "image": client.call_tool("get-tiny-image", {}),
        "structured": client.call_tool("get-structured-content", {"location": "Chicago"}),
        "links": client.call_tool("get-resource-links", {"count": 2}),
        "invalid": client.call_tool("get-sum", {"a": "one"}),
        "unknown": client.call_tool("no-such-tool", {}),
        "sampling": client.call_tool("trigger-sampling-request", {"prompt": "Hello"}),
        "elicitation": client.call_tool("trigger-elicitation-request", {}),
        "cancelled": client.call_tool(LONG_OPERATION, {"duration": 60, "steps": 60}, True),
        "progress": client.call_tool(LONG_OPERATION, {"duration": 0.9, "steps": 3}),
        "resources": client.send_request("resources/list", {}),
        "templates": client.send_request("resources/templates/list", {}),
        "document": client.send_request("resources/read", {"uri": DOCUMENT}),
        "missing": client.send_request("resources/read", {"uri": "demo://missing"}),
        "prompts": client.send_request("prompts/list", {}),
        "prompt": client.send_request("prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}),
        "completion": client.send_request(
            "completion/complete", {"ref": reference, "argument": {"name": "department", "value": "E"}}
        ),
        "subscription": client.send_request("resources/subscribe", {"uri": DOCUMENT}),
        "task": run_task(client) if client.supports_tasks else None,
    }
    client.call_tool("toggle-subscriber-updates", {})
    wait_for_notification(client, "notifications/resources/updated")
    client.call_tool("toggle-subscriber-updates", {})
    assert {name for name, result in results.items() if type(result) is dict and "error" in result} == {"missing"}
    assert "sampled text" in get_text(results["sampling"]) and "Ann" in get_text(results["elicitation"])
    assert results["cancelled"] == {"progress": [[1, 60, None]]}
    del results["progress"]["progress"][2:]  # A client drops a notification that it reads together with the result.
    assert results["progress"]["progress"] == [[1, 3, None], [2, 3, None]]
    return results


def use_filesystem_server(client, directory):
    for path in directory.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    note, moved_note = str(directory / "nöte.txt"), str(directory / "old/note.txt")
    calls = [
        ("write_file", {"path": note, "content": "one\ntwo\n" + "x" * 200_000}),
        ("edit_file", {"path": note, "edits": [{"oldText": "one", "newText": "three"}]}),
        ("create_directory", {"path": str(directory / "old")}),
        ("move_file", {"source": note, "destination": moved_note}),
        ("read_text_file", {"path": moved_note}),
        ("directory_tree", {"path": str(directory)}),
        ("read_text_file", {"path": note}),
    ]
    tools, results = client.list_tools(), [client.call_tool(*call) for call in calls]
    assert [result.get("isError", False) for result in results] == [False] * 6 + [True]
    assert get_text(results[4]).startswith("three\ntwo\n")
    return tools, results


def use_reference_server(client):
    """Covers protocol 2026-07-28, which the other two servers do not implement."""
    assert client.get_version() == "2026-07-28"
    tools = client.list_tools()
    names = ["elicitation", "sampling", "multi_round"]
    results = [client.call_tool(f"test_input_required_result_{name}", {}) for name in names]
    results.append(client.call_tool("test_x_mcp_header", {"region": "zürich"}))
    texts = [get_text(result) for result in results]
    assert all(word in text for word, text in zip(["Ann", "sampled text", "red", "zürich"], texts, strict=True)), texts
    client.listen_for_tool_changes()
    client.call_tool("test_trigger_tool_change", {})
    wait_for_notification(client, "notifications/tools/list_changed")
    return tools, results


@pytest.mark.parametrize("name", ["everything", "files", "reference"])
def test_allowed_traffic_has_the_same_results_through_callgate(connect_client, open_proxy, files_directory, name):
    def collect_results(proxy):
        with connect_client(name, proxy) as client:
            if name == "files":
                return use_filesystem_server(client, files_directory)
            return use_everything_server(client) if name == "everything" else use_reference_server(client)

    expected = collect_results(None)
    assert collect_results(open_proxy) == expected


def test_denied_call_is_an_error_result_and_the_session_continues(connect_client, guarded_proxy):
    with connect_client("everything", guarded_proxy) as client:
        client.list_tools()
        denied = client.call_tool("get-env", {})
        assert denied["isError"] and "Not on this server." in get_text(denied) and "PATH" not in json.dumps(denied)
        assert get_text(client.call_tool("echo", {"message": "Hi"})) == "Echo: Hi"


def test_destructive_tool_runs_only_after_approval(connect_client, guarded_proxy, files_directory, request):
    note = files_directory / f"{request.node.callspec.id}.txt"
    note.write_text("original")

    def write_note(action):
        future = pool.submit(client.call_tool, "write_file", {"path": str(note), "content": action})
        [approval_id] = wait_until(lambda: list_pending_ids(guarded_proxy))
        assert note.read_text() == "original"
        call_admin_api(guarded_proxy, f"approvals/{approval_id}/{action}", {"approver": "olga"}).raise_for_status()
        return future.result()

    with ThreadPoolExecutor(1) as pool, connect_client("files", guarded_proxy) as client:
        client.list_tools()
        assert get_text(client.call_tool("read_text_file", {"path": str(note)})) == "original"
        denied = client.call_tool("create_directory", {"path": str(files_directory / "denied")})
        assert "Not on this server." in get_text(denied) and not (files_directory / "denied").exists()

        cancelled = client.call_tool("write_file", {"path": str(note), "content": "cancelled"}, True)
        assert [message for *_, message in cancelled["progress"]] == ["Callgate: Waiting for approval."]
        wait_until(lambda: not list_pending_ids(guarded_proxy))
        assert write_note("deny")["isError"]
        assert not write_note("approve").get("isError") and note.read_text() == "approve"
