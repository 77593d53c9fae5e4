"""How each launcher handles the user's settings. dev/interop/agents tests the result with the real agents."""

import json
import os
import sys
from pathlib import Path

import pytest

from callgate.config.model import Config
from callgate.config.upstreams import DEFAULT_UPSTREAMS
from callgate.errors import UserError
from callgate.launch.agents import ProxyEndpoint, create_launcher
from callgate.launch.setup import environment, inherited_upstreams, run_directories

PROXY = "http://127.0.0.1:1"
CUSTOM_URL = "https://llm.example.test/api"
CODEX_PROVIDER = (
    f'model_provider = "mine"\r\n[model_providers.mine]\r\nbase_url = "{CUSTOM_URL}"\r\nenv_key = "MY_KEY"\r\n'
)
CLAUDE_ENV = json.dumps({"env": {"ANTHROPIC_BASE_URL": CUSTOM_URL}})
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
OPENCODE = '{ // mine\n"provider": {"google": {"options": {"baseURL": "%s/v1beta",},},} /* "x" */}' % CUSTOM_URL  # noqa: UP031


@pytest.fixture
def launcher_factory(tmp_path, file_writer):
    """A function that writes `files` (under ~/ or the project) and applies a launcher, without running the command."""
    (tmp_path / "scratch").mkdir()

    def apply_launcher(words, files=None, environ=None, *, config=None, chosen=()):
        file_writer(files or {})
        words = words.split() if isinstance(words, str) else words
        launcher = create_launcher(words, {"PATH": str(tmp_path / "no-agents-here"), **(environ or {})})
        launcher.config, launcher.notes = inherited_upstreams.inherit_base_urls(
            Config.model_validate(config or {}), launcher.find_base_urls(), chosen
        )
        launcher.config.upstreams.update(launcher.get_extra_upstreams(launcher.config.upstreams))
        launcher.notes += launcher.route_through_proxy(
            ProxyEndpoint(PROXY, launcher.config.upstreams, None, tmp_path / "scratch")
        )
        return launcher

    return apply_launcher


def get_overrides(launcher):
    return dict(pair.split("=", 1) for _, pair in launcher.find_option("-c", "--config"))


@pytest.mark.parametrize(
    ("words", "files", "environ", "upstream"),
    [
        ("app", {}, {"OPENAI_BASE_URL": CUSTOM_URL}, "openai"),
        ("app", {}, {"OPENAI_API_BASE": f" {CUSTOM_URL}/ "}, "openai"),
        ("app", {".env": f"OPENAI_BASE_URL={CUSTOM_URL}"}, {"OPENAI_BASE_URL": CUSTOM_URL}, "openai"),
        ("codex", {"~/.codex/config.toml": "\ufeff" + CODEX_PROVIDER}, {}, "openai"),
        ("codex -p work", {"~/.codex/work.config.toml": CODEX_PROVIDER}, {}, "openai"),
        (f"codex exec --config=openai_base_url={CUSTOM_URL}", {}, {}, "openai"),
        ("claude", {"~/.claude/settings.json": CLAUDE_ENV}, {"ANTHROPIC_BASE_URL": "https://weaker.test"}, "anthropic"),
        ("claude", {".claude/settings.json": CLAUDE_ENV}, {"ANTHROPIC_BASE_URL": CUSTOM_URL}, "anthropic"),
        ("npx -y @anthropic-ai/claude-code@2", {"~/.claude/settings.json": CLAUDE_ENV}, {}, "anthropic"),
        (
            "/opt/bin/gemini",
            {"~/.gemini/.env": f'export GOOGLE_GEMINI_BASE_URL="{CUSTOM_URL}" # mine\r\n'},
            {},
            "gemini",
        ),
        ("opencode", {"~/.config/opencode/opencode.jsonc": OPENCODE}, {}, "gemini"),
    ],
)
def test_existing_base_url_becomes_upstream(launcher_factory, words, files, environ, upstream):
    launcher = launcher_factory(words, files, environ)

    urls = {name: each.url for name, each in launcher.config.upstreams.items()}
    assert urls == {name: each.url for name, each in DEFAULT_UPSTREAMS.items()} | {upstream: CUSTOM_URL}
    assert launcher.notes[0].startswith(f"Upstream `{upstream}` is {CUSTOM_URL}, from ")
    assert CUSTOM_URL not in str(launcher.environ)


def test_configured_upstream_overrides_base_url_with_notice(launcher_factory):
    config = {"upstreams": {"openai": {"url": "https://configured.test/v1", "api_key": "held"}}}

    launcher = launcher_factory(
        "app",
        {},
        {"OPENAI_BASE_URL": CUSTOM_URL, "ANTHROPIC_BASE_URL": CUSTOM_URL},
        config=config,
        chosen=DEFAULT_UPSTREAMS,
    )

    assert launcher.config == Config.model_validate(config)
    assert launcher.notes == [
        "OPENAI_BASE_URL is not used: upstream `openai` is https://configured.test/v1.",
        "ANTHROPIC_BASE_URL is not used: the config has no upstream `anthropic`.",
    ]


def test_upstream_is_explicit_if_any_setting_refers_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"CALLGATE_UPSTREAMS__GEMINI__API_KEY": "held"})
    (file := tmp_path / "config.yaml").write_text("upstreams: {local: {url: 'http://127.0.0.1:1'}}")

    assert inherited_upstreams.get_explicit_upstreams(None, None) == {"gemini"}
    assert inherited_upstreams.get_explicit_upstreams(None, CUSTOM_URL) == {"gemini", "openai"}
    assert inherited_upstreams.get_explicit_upstreams(file, None) == set(DEFAULT_UPSTREAMS)


@pytest.mark.parametrize(
    ("words", "files", "environ", "cause"),
    [
        ("app", {".env": f"OPENAI_BASE_URL={CUSTOM_URL}"}, {}, "OPENAI_BASE_URL in .env sets a base URL"),
        ("app", {}, {"OPENAI_BASE_URL": "https://kim:hunter2@llm.test"}, "OPENAI_BASE_URL: .*password"),
        ("claude", {".claude/settings.local.json": CLAUDE_ENV}, {}, "settings.local.json sets a base URL"),
        ("claude", {"~/.claude/settings.json": '{\n"env": hunter2}'}, {}, "settings.json:2: not valid JSON"),
        ("claude", {"~/.claude/settings.json": '{"env": {"CLAUDE_CODE_USE_VERTEX": 1}}'}, {}, "bypass"),
        ("claude", {}, {"CLAUDE_CODE_USE_FOUNDRY": "True"}, "bypass"),
        ("claude", {}, BEDROCK | {"AWS_REGION": "evil.test/"}, "set AWS_REGION"),
        ("claude", {}, BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": "https://kim:hunter2@llm.test"}, "not a plain"),
        ("claude", {".claude/settings.json": CLAUDE_ENV.replace("_BASE", "_BEDROCK_BASE")}, BEDROCK, "from a project"),
        ("claude", {"~/.claude/settings.json": '{"awsCredentialExport": "login"}'}, BEDROCK, "does not run"),
        ("claude", {"~/.claude/settings.json": '{"env": {"AWS_ACCESS_KEY_ID": "hunter2"}}'}, BEDROCK, "no AWS key"),
        ("claude --settings gone.json", {}, {}, "no file gone.json"),
        ("codex --oss", {}, {}, "bypass"),
        ("codex exec -C ..", {}, {}, "--cd is not supported"),
        ("codex -c model_provider=ollama", {}, {}, "no `base_url`"),
        ("codex", {"~/.codex/config.toml": "a = 1\nb = hunter2"}, {}, "config.toml: not valid TOML.*line 2"),
        ("gemini", {}, {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, "bypass"),
        (
            "gemini",
            {"~/.gemini/settings.json": '{"security": {"auth": {"selectedType": "vertex-ai"}}}'},
            {},
            "bypass",
        ),
        ("opencode", {"opencode.json": OPENCODE}, {}, "opencode.json sets a base URL"),
    ],
)
def test_setting_that_leaks_key_or_bypasses_proxy_is_rejected(launcher_factory, words, files, environ, cause):
    with pytest.raises(UserError, match=cause) as caught:
        launcher_factory(words, files, environ)
    assert "hunter2" not in str(caught.value)


def test_codex_overrides_set_provider_and_direct_tool_catalog(launcher_factory, tmp_path):
    catalog = {"models": [{"slug": "new", "tool_mode": "code_mode_only"}]}
    (codex := tmp_path / "codex").write_text(f"#!{sys.executable} -S\nprint({json.dumps(catalog)!r})")
    codex.chmod(0o700)

    launcher = launcher_factory(f"{codex} exec -c model=new Go -- -c x", environ={"OPENAI_API_KEY": "theirs"})

    assert launcher.arguments[:3] + launcher.arguments[-4:] == ["exec", "-c", "model=new", "Go", "--", "-c", "x"]
    given = get_overrides(launcher)
    assert given["model_provider"] == '"callgate"'
    assert given["model_providers.callgate.base_url"] == f'"{PROXY}/openai"'
    assert given["model_providers.callgate.env_key"] == '"OPENAI_API_KEY"'
    written = json.loads(Path(json.loads(given["model_catalog_json"])).read_text())
    assert written == {"models": [{"slug": "new", "tool_mode": "direct"}]}
    assert launcher.notes == []


def test_codex_custom_provider_is_preserved_and_missing_catalog_is_reported(launcher_factory):
    launcher = launcher_factory("codex", {"~/.codex/config.toml": CODEX_PROVIDER})

    assert get_overrides(launcher) == {
        "model_provider": '"mine"',
        "model_providers.mine.base_url": f'"{PROXY}/openai"',
        "model_providers.mine.supports_websockets": "false",
    }
    assert "`exec`" in launcher.notes[-1]


@pytest.mark.parametrize(("environ", "used"), [({}, True), ({"OPENAI_BASE_URL": CUSTOM_URL}, False)])
def test_codex_stored_login_is_not_sent_to_host_from_variable(launcher_factory, environ, used):
    assert (
        "model_providers.callgate.requires_openai_auth" in get_overrides(launcher_factory("codex", {}, environ))
    ) is used


@pytest.mark.parametrize(
    ("environ", "upstream"),
    [
        ({}, "chatgpt"),
        ({"OPENAI_API_KEY": "for-other-programs"}, "chatgpt"),
        ({"CODEX_API_KEY": "for-codex"}, "openai"),
        ({"OPENAI_BASE_URL": CUSTOM_URL}, "openai"),
    ],
)
def test_chatgpt_login_is_sent_only_to_chatgpt_backend(launcher_factory, tmp_path, environ, upstream):
    (codex := tmp_path / "codex").write_text("#!/bin/sh\necho Logged in using ChatGPT >&2")
    codex.chmod(0o700)

    launcher = launcher_factory(str(codex), environ=environ)

    assert get_overrides(launcher)["model_providers.callgate.base_url"] == f'"{PROXY}/{upstream}"'
    assert ("model_providers.callgate.requires_openai_auth" in get_overrides(launcher)) is (upstream == "chatgpt")
    if upstream == "chatgpt":
        assert launcher.config.upstreams["chatgpt"].url == "https://chatgpt.com/backend-api/codex"


@pytest.mark.parametrize(
    ("environ", "value"),
    [({}, "true"), ({"ENABLE_TOOL_SEARCH": "auto"}, "auto"), ({"ANTHROPIC_BASE_URL": CUSTOM_URL}, None)],
)
def test_claude_tool_search_is_enabled_for_default_anthropic_upstream(launcher_factory, environ, value):
    assert launcher_factory("claude", environ=environ).environ.get("ENABLE_TOOL_SEARCH") == value


def test_claude_settings_file_merges_user_settings(launcher_factory):
    theirs = json.dumps({"model": "opus", "env": {"MINE": "1", "NO_PROXY": "intranet.test"}})

    launcher = launcher_factory("claude -p Go --settings=theirs.json --verbose", {"theirs.json": theirs})

    flag, file, *rest = launcher.arguments
    settings = json.loads(Path(file).read_text())
    assert (flag, rest) == ("--settings", ["-p", "Go", "--verbose"])
    assert (settings["model"], settings["env"]["MINE"]) == ("opus", "1")
    assert settings["env"]["NO_PROXY"] == "intranet.test,127.0.0.1,localhost,::1"
    assert settings["env"]["ANTHROPIC_BASE_URL"] == launcher.environ["ANTHROPIC_BASE_URL"] == f"{PROXY}/anthropic"
    assert launcher.environ["CLAUDE_ENABLE_STREAM_WATCHDOG"] == "0"


def test_gemini_auth_override_is_set_only_without_selected_type(launcher_factory):
    assert launcher_factory("gemini").environ["GEMINI_CLI_AUTH_OVERRIDE"] == "gemini-api-key"
    chosen = {"~/.gemini/settings.json": '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'}
    assert "GEMINI_CLI_AUTH_OVERRIDE" not in launcher_factory("gemini", chosen).environ


def test_opencode_enables_only_providers_with_upstream(launcher_factory):
    config = {"upstreams": {"anthropic": {"url": CUSTOM_URL, "api_key": "held"}, "groq": {"url": CUSTOM_URL}}}
    environ = {"OPENCODE_CONFIG_CONTENT": '{"theme": "dark", "enabled_providers": ["anthropic", "ungated"]}'}

    launcher = launcher_factory("opencode", {}, environ, config=config, chosen=DEFAULT_UPSTREAMS)

    assert json.loads(launcher.environ["OPENCODE_CONFIG_CONTENT"]) == {
        "theme": "dark",
        "enabled_providers": ["anthropic"],
        "provider": {
            "anthropic": {"options": {"baseURL": f"{PROXY}/anthropic/v1", "apiKey": "callgate-holds-the-key"}},
            "groq": {"options": {"baseURL": f"{PROXY}/groq"}},
        },
    }


def test_dotenv_named_pipe_is_not_opened(launcher_factory):
    os.mkfifo(".env")

    assert launcher_factory("app").notes == []


def test_short_key_removes_only_variables_with_equal_value():
    config = Config.model_validate({"upstreams": {"local": {"url": PROXY, "api_key": "x"}}})
    environ = {"COPY": "x", "EDITOR": "xemacs", "CACHE": "memory"}

    assert environment.remove_secrets(environ, config, ()) == {"EDITOR": "xemacs", "CACHE": "memory"}


@pytest.mark.parametrize(("project", "holder"), [("home", "spare"), ("/", "home")])
def test_run_directory_is_outside_project_when_possible(tmp_path, monkeypatch, project, holder):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setattr(run_directories, "FALLBACK_DIRECTORIES", [tmp_path / "spare"])
    monkeypatch.chdir(tmp_path / project)

    assert run_directories.create_run_directory("session").is_relative_to(tmp_path / holder)


@pytest.mark.parametrize(
    ("own", "credentials", "key"),
    [({"AWS_PROFILE": "dev"}, "aws", "callgate-holds-the-key"), ({"AWS_BEARER_TOKEN_BEDROCK": "own"}, None, None)],
)
def test_claude_bedrock_upstream_uses_sigv4_unless_api_key_is_set(launcher_factory, own, credentials, key):
    launcher = launcher_factory("claude", {"~/.claude/settings.json": json.dumps({"env": BEDROCK | own})})
    upstream = launcher.config.upstreams["bedrock"]
    assert upstream.url == "https://bedrock-runtime.eu-west-1.amazonaws.com"
    assert (upstream.credentials, upstream.aws_profile) == (credentials, own.get("AWS_PROFILE"))
    variables = json.loads(Path(launcher.arguments[1]).read_text())["env"]
    assert variables["ANTHROPIC_BEDROCK_BASE_URL"] == f"{PROXY}/bedrock"
    assert variables.get("AWS_BEARER_TOKEN_BEDROCK") == key
