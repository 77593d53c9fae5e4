"""Real coding agents under `callgate run --policy preset:coding-agent`, against a scripted provider. See ./run."""

import re
import subprocess
from pathlib import Path

import pytest

from dev.interop.agents.agents import AGENTS
from dev.interop.agents.harness import (
    FINAL_TEXT,
    PROVIDER_KEY,
    build_model_script,
    get_received_keys,
    prepare_run,
    start_run,
)
from tests.support.launch.harness import TIMEOUT_SECONDS
from tests.support.proxy import Proxy

pytestmark = [pytest.mark.timeout(300), pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)]


def test_agent_runs_allowed_and_approved_calls_and_continues_after_denial(tmp_path, provider, agent):
    steps = [
        "touch allowed",
        "touch denied && cat .env",
        "touch after",
        "echo $DEPLOY_TOKEN; touch approved",
        "echo $DEPLOY_TOKEN; touch refused",
    ]
    provider.set_script(build_model_script(agent, [*steps, "touch last"]))
    with start_run(tmp_path, provider, agent) as run:
        request = run.wait_for_approval_request()
        assert sorted(file.name for file in run.project.glob("[!.]*")) == ["after", "allowed"]
        run.submit_response(request, "approve")
        run.submit_response(run.wait_for_approval_request(), "deny", reason="Leave that file be.")
        assert run.wait_for_exit() == 0, run.stderr

    assert sorted(file.name for file in run.project.glob("[!.]*")) == ["after", "allowed", "approved", "last"]
    assert FINAL_TEXT in run.stdout
    assert "Tool calls: 3 allowed, 1 denied, 1 approved, 1 not approved." in run.stderr
    assert [record for record in run.read_records() if record["type"] == "error"] == []
    request_bodies = b"".join(seen.body for seen in provider.requests)
    assert b"holds credentials" in request_bodies
    assert b"Leave that file be." in request_bodies
    assert get_received_keys(provider) == {PROVIDER_KEY}


def test_base_url_in_agent_settings_becomes_upstream_without_bypass(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, ["touch denied && cat .env", "touch allowed"]))
    with start_run(tmp_path, provider, agent, own_url=True, config={"identity": {"keys": []}}) as run:
        assert run.wait_for_exit() == 0, run.stderr

    assert [file.name for file in run.project.glob("[!.]*")] == ["allowed"]
    assert f"Upstream `{agent.upstream}` is {provider.url}" in run.stderr
    assert get_received_keys(provider) == {PROVIDER_KEY}
    files = agent.files(provider.url)
    assert {name: (run.home / name).read_text() for name in files} == files


def test_agent_needs_no_key_when_upstream_has_api_key(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, ["touch allowed"]))
    config = {"upstreams": {agent.upstream: {"url": provider.url, "api_key": "dummy-held-key"}}}
    with start_run(tmp_path, provider, agent, config=config, key=None) as run:
        assert run.wait_for_exit() == 0, run.stderr

    assert (run.project / "allowed").exists()
    assert get_received_keys(provider) == {"dummy-held-key"}


def test_documented_wrapper_script_routes_agent_through_callgate_serve(tmp_path, provider, agent):
    provider.set_script(build_model_script(agent, ["touch denied && cat .env", "touch allowed"]))
    name, *arguments = agent.command
    scripts = re.findall(r"(?s)```sh\n(.*?)```", Path("docs/coding-agents.md").read_text())
    [script] = [script for script in scripts if f"exec {name} " in script]
    run = prepare_run(tmp_path, provider, agent)
    options = {"upstreams": {agent.upstream: {"url": provider.url}}, "popen": {"cwd": run.project}}

    with Proxy(tmp_path / "proxy", provider, "preset:coding-agent", **options) as proxy:
        command = ["sh", "-c", script.replace("http://127.0.0.1:8484", proxy.url), "sh", *arguments]
        subprocess.run(
            command, cwd=run.project, env=run.environ, stdin=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS, check=True
        )

    assert [file.name for file in run.project.glob("[!.]*")] == ["allowed"]
