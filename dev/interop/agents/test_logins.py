"""Checks that agents keep their login and features behind a custom base URL."""

import base64
import json
import time

import pytest

from dev.interop.agents.agents import AGENTS
from dev.interop.agents.harness import build_model_script, get_received_keys, prepare_run

pytestmark = pytest.mark.timeout(300)


def build_unsigned_token(claims):
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims)]
    return b".".join([*parts, b"dummy"]).decode()


def test_codex_with_chatgpt_login_uses_chatgpt_backend(tmp_path, provider):
    codex = AGENTS["codex"]
    provider.set_script(build_model_script(codex, ["touch allowed"]))
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "dummy-account"}
    token = build_unsigned_token({"exp": int(time.time()) + 86400, "https://api.openai.com/auth": account})
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "dummy-account"}
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": time.strftime("%FT%TZ", time.gmtime())}
    with prepare_run(tmp_path, provider, codex) as run:
        run.write_file(run.home / ".codex/auth.json", json.dumps(login))
        run.environ["CALLGATE_UPSTREAMS__CHATGPT__URL"] = f"{provider.url}/backend-api/codex"
        assert run.run_command(codex.command) == 0, run.stderr

    assert (run.project / "allowed").exists()
    assert {seen.path for seen in provider.requests} == {"/backend-api/codex/responses"}
    assert {seen.headers["chatgpt-account-id"] for seen in provider.requests} == {"dummy-account"}
    assert get_received_keys(provider) == {token}


def test_claude_code_keeps_tool_search_and_1m_context_window(tmp_path, provider):
    claude = AGENTS["claude"]
    provider.set_script(build_model_script(claude, [("ToolSearch", {"query": "select:NotebookEdit"})]))
    with prepare_run(tmp_path, provider, claude) as run:
        assert run.run_command([*claude.command, "--output-format", "json"]) == 0, run.stderr

    assert b'"tool_reference"' in provider.requests[-1].body
    assert {usage["contextWindow"] for usage in json.loads(run.stdout)["modelUsage"].values()} == {1_000_000}
