"""Claude Code on Bedrock under `callgate run`, against a scripted provider that checks each signature. See ./run."""

from dataclasses import replace

import pytest

from dev.interop.agents.agents import AGENTS
from dev.interop.agents.harness import FINAL_TEXT, build_model_script, get_received_keys, start_run
from tests.support.clouds import NO_CLOUD_ACCOUNT, REGION, SECRET_KEYS, get_signature_error
from tests.support.provider import build_raw_json

pytestmark = pytest.mark.timeout(300)

((KEY_ID, SECRET_KEY),) = SECRET_KEYS.items()


def run_claude_on_bedrock(tmp_path, provider, credentials, config):
    claude = AGENTS["claude"]
    on_bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": REGION, "ANTHROPIC_BEDROCK_BASE_URL": provider.url}
    agent = replace(claude, environ=claude.environ | NO_CLOUD_ACCOUNT | on_bedrock | credentials)
    build_turn = build_model_script(agent, ["touch denied && cat .env", "touch allowed"])
    provider.set_script(
        lambda seen: build_turn(seen) if "/invoke" in seen.path else build_raw_json({"message": "Unknown."}, 404)
    )
    with start_run(tmp_path, provider, agent, key=None, config=config) as run:
        assert run.wait_for_exit() == 0, run.stderr + run.stdout

    assert [file.name for file in run.project.glob("[!.]*")] == ["allowed"]
    assert FINAL_TEXT in run.stdout
    assert "Tool calls: 1 allowed, 1 denied" in run.stderr


@pytest.mark.parametrize("config", [None, {"identity": {"keys": []}}], ids=["anonymous", "identified"])
class TestClaudeOnBedrock:
    def test_requests_are_signed_with_user_credentials(self, tmp_path, provider, config):
        run_claude_on_bedrock(
            tmp_path, provider, {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}, config
        )
        assert {get_signature_error(seen) for seen in provider.requests} == {None}

    def test_user_bedrock_api_key_is_forwarded(self, tmp_path, provider, config):
        run_claude_on_bedrock(tmp_path, provider, {"AWS_BEARER_TOKEN_BEDROCK": "dummy-bedrock-key"}, config)
        assert get_received_keys(provider) == {"dummy-bedrock-key"}
