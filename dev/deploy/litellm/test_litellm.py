"""Tests both topologies in docs/gateways.md with a real LiteLLM."""

import contextlib
import json
import os

import httpx
import pytest
import yaml

from callgate.demo.mock_responses import Turn
from dev.deploy.programs import extract_code_blocks, run_process
from tests.support.polling import wait_until
from tests.support.provider import Provider, build_raw_json
from tests.support.proxy import Proxy
from tests.support.sdks import ERRORS, Agent

GATEWAY = "http://127.0.0.1:4000"
KEY = "sk-gateway-0123456789"
RETRIES = 2
POLICY = "version: 1\nrules: [{allow: read}, {deny: wipe, on_deny: error}, {deny: erase, on_deny: retry}]"
READ = Turn("Reading.", [("read", {"path": "a.txt"})])
WIPE = Turn("Wiping.", [("wipe", {"disk": "sda"})])
OUTAGE = build_raw_json({"error": {"message": "down", "type": "server_error"}}, 500)
# LiteLLM downloads these tables at startup by default.
TABLES = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")

pytestmark = pytest.mark.timeout(300)
each_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
each_form = pytest.mark.parametrize("streamed", [True, False])


@pytest.fixture(scope="module")
def primary():
    with Provider() as server:
        yield server


@pytest.fixture(scope="module")
def fallback():
    with Provider() as server:
        yield server


@pytest.fixture(scope="module")
def upstream_proxy(tmp_path_factory, primary):
    with Proxy(tmp_path_factory.mktemp("behind"), primary, POLICY) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def front_proxy(tmp_path_factory, primary):
    (config,) = map(yaml.safe_load, extract_code_blocks("gateways.md", "yaml"))
    with Proxy(tmp_path_factory.mktemp("in-front"), primary, POLICY, upstreams=config["upstreams"]) as proxy:
        yield proxy


@pytest.fixture(scope="module", autouse=True)
def _litellm(tmp_path_factory, primary, fallback, upstream_proxy):
    directory = tmp_path_factory.mktemp("litellm")
    bases = {"demo": primary.url, "gated": f"{upstream_proxy.url}/mock", "spare": fallback.url}
    models = [
        {"model_name": name, "litellm_params": {"model": "openai/gpt-4o", "api_base": f"{base}/v1", "api_key": "sk-1"}}
        for name, base in bases.items()
    ]
    config = {
        "model_list": models,
        "router_settings": {
            "num_retries": RETRIES,
            "fallbacks": [{"demo": ["spare"]}, {"gated": ["spare"]}],
            "disable_cooldowns": True,
        },
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    environment = os.environ | {f"LITELLM_LOCAL_{table}": "True" for table in TABLES} | {"LITELLM_MODE": "PRODUCTION"}
    command = [os.environ["LITELLM"], "--config", "config.yaml", "--host", "127.0.0.1", "--port", "4000"]

    def is_ready():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{GATEWAY}/health/readiness").is_success

    with (
        (directory / "log").open("wb") as log,
        run_process(command, cwd=directory, env=environment, stdout=log, stderr=log),
    ):
        wait_until(is_ready, 200)
        yield


def create_agent(proxy, api, streamed):
    options = {"model": "demo", "extra_headers": {"Authorization": f"Bearer {KEY}", "X-Api-Key": KEY}}
    if api == "chat" and streamed:
        options["stream_options"] = {"include_usage": True}
    return Agent(f"{proxy.url}/litellm", streamed, options=options)


@each_api
@each_form
def test_front_proxy_releases_allowed_call(front_proxy, primary, fallback, api, streamed):
    primary.set_script(READ, Turn("Done.", id="two"))
    fallback.set_script(OUTAGE)
    agent = create_agent(front_proxy, api, streamed)
    assert agent.send_prompt(api) == "Done."
    assert agent.executed_calls == list(READ.calls)


@each_api
@each_form
def test_front_proxy_denial_is_not_retried_or_sent_to_fallback(front_proxy, primary, fallback, api, streamed):
    primary.set_script(WIPE)
    fallback.set_script(WIPE)
    agent = create_agent(front_proxy, api, streamed)
    with pytest.raises(ERRORS, match="tool_call_denied"):
        agent.send_prompt(api)
    assert (agent.executed_calls, len(primary.requests), len(fallback.requests)) == ([], 1, 0)


@each_api
@each_form
def test_front_proxy_gates_fallback_call(front_proxy, primary, fallback, api, streamed):
    primary.set_script(OUTAGE)
    fallback.set_script(WIPE)
    agent = create_agent(front_proxy, api, streamed)
    with pytest.raises(ERRORS, match="tool_call_denied"):
        agent.send_prompt(api)
    assert (agent.executed_calls, len(fallback.requests)) == ([], 1)


@each_api
@each_form
def test_front_proxy_retries_denied_call(front_proxy, primary, fallback, api, streamed):
    primary.set_script(Turn(calls=[("erase", {})]), Turn("I cannot.", id="two"))
    fallback.set_script(OUTAGE)
    agent = create_agent(front_proxy, api, streamed)
    assert agent.send_prompt(api) == "I cannot."
    assert agent.executed_calls == []


def test_upstream_proxy_denial_is_retried_and_ungated_fallback_delivers_call(primary, fallback):
    primary.set_script(WIPE)
    fallback.set_script(WIPE)
    body = {"model": "gated", "messages": [{"role": "user", "content": "Go"}]}
    response = httpx.post(
        f"{GATEWAY}/v1/chat/completions", json=body, headers={"authorization": f"Bearer {KEY}"}, timeout=60
    )
    assert response.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "wipe"
    assert len(primary.requests) == 1 + RETRIES
