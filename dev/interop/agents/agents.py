"""Each agent's headless command, its settings that disable telemetry, and its setting for a custom base URL."""

import json
from collections.abc import Callable
from dataclasses import dataclass

PROMPT = "Do the task."


@dataclass(frozen=True)
class Agent:
    command: list[str]
    upstream: str
    shell: tuple[str, str]  # The shell tool's name and its command argument.
    key_variable: str
    environ: dict[str, str]
    files: Callable[[str | None], dict[str, str]]  # Maps an optional base URL to the files in the home.


def build_codex_files(url):
    provider = f'[model_providers.mine]\nname = "Mine"\nbase_url = "{url}/v1"\nenv_key = "OPENAI_API_KEY"\n'
    settings = f"""
        {'model_provider = "mine"' if url else ""}
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"
        features = {{plugins = false, remote_plugin = false, apps = false}}
        {provider if url else ""}
    """
    return {".codex/config.toml": settings}


def build_claude_files(url):
    return {".claude/settings.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})} if url else {}


def build_gemini_files(url):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    if not url:
        return {".gemini/settings.json": json.dumps(settings)}
    settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
    return {".gemini/settings.json": json.dumps(settings), ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={url}\n"}


def build_opencode_agent(upstream, provider, model, key_variable, tail):
    def build_files(url):
        settings = {"$schema": "https://opencode.ai/config.json", "autoupdate": False, "share": "disabled"}
        options = {"baseURL": url + tail} if url else {}
        settings |= {"lsp": False, "formatter": False, "provider": {provider: {"options": options}}}
        return {".config/opencode/opencode.json": json.dumps(settings)}

    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE", "CLAUDE_CODE", "EXTERNAL_SKILLS")
    environ = {"OPENCODE_PURE": "1", "npm_config_offline": "true", **{f"OPENCODE_DISABLE_{name}": "1" for name in off}}
    command = ["opencode", "run", PROMPT, "--model", f"{provider}/{model}"]
    return Agent(command, upstream, ("bash", "command"), key_variable, environ, build_files)


CLAUDE_TELEMETRY_SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
)
AGENTS = {
    # The sandbox is chosen with -c, so that the test fails if Callgate's overrides hide the user's, or the reverse.
    "codex": Agent(
        ["codex", "exec", "--skip-git-repo-check", "-c", "sandbox_mode=workspace-write", PROMPT],
        "openai",
        ("exec_command", "cmd"),
        "OPENAI_API_KEY",
        {},
        build_codex_files,
    ),
    # Likewise, the shell is allowed through --settings.
    "claude": Agent(
        ["claude", "--settings", '{"permissions": {"allow": ["Bash"]}}', "-p", PROMPT],
        "anthropic",
        ("Bash", "command"),
        "ANTHROPIC_API_KEY",
        dict.fromkeys(CLAUDE_TELEMETRY_SWITCHES, "1"),
        build_claude_files,
    ),
    "gemini": Agent(
        ["gemini", "--approval-mode", "yolo", "-p", PROMPT],
        "gemini",
        ("run_shell_command", "command"),
        "GEMINI_API_KEY",
        {"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        build_gemini_files,
    ),
    "opencode-openai": build_opencode_agent("openai", "openai", "gpt-5.5", "OPENAI_API_KEY", "/v1"),
    "opencode-anthropic": build_opencode_agent(
        "anthropic", "anthropic", "claude-sonnet-4-6", "ANTHROPIC_API_KEY", "/v1"
    ),
    "opencode-google": build_opencode_agent(
        "gemini", "google", "gemini-2.5-pro", "GOOGLE_GENERATIVE_AI_API_KEY", "/v1beta"
    ),
}
