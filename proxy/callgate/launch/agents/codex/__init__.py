"""The Codex launcher. Codex reads no base URL variable, so `-c` overrides set its provider and model catalog."""

import functools
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from callgate.config.upstreams import DEFAULT_UPSTREAMS, Upstream
from callgate.errors import UserError
from callgate.launch.agents.base import KEY_HEADER, AgentLauncher, BaseUrl, ProxyEndpoint, extract_base_urls
from callgate.launch.agents.codex import rules, sandbox, server
from callgate.launch.agents.codex.settings import SYSTEM_DIRECTORY, get_config_directory, parse_override, to_arguments
from callgate.launch.agents.permission_hook import ForwardedApprovals
from callgate.launch.agents.settings_files import Table, get_table, merge_tables, read_json, read_toml
from callgate.launch.host import host_paths
from callgate.launch.sandbox.probe_cache import run_cached_probe
from callgate.launch.sandbox.spec import SandboxSpec

PROXY_BYPASS_FLAGS = ("--oss", "--cloud", "--remote")
SANDBOX_BYPASS_FLAGS = ("--dangerously-bypass-approvals-and-sandbox", "--yolo", "--approve-for-me", "--worktree")
NON_INTERACTIVE_COMMANDS = ("exec", "e", "review")
LOGIN_STATUS = ("login", "status")
LIST_MODELS = ("debug", "models", "--bundled")
KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
HEADER_VARIABLE = "CODEX_CALLGATE_KEY"
CHATGPT = "chatgpt"
CHATGPT_BACKEND = "https://chatgpt.com/backend-api"
NO_CATALOG = (
    "Codex did not list its models, so it may wrap its commands in the JavaScript tool `exec`, "
    "where a policy cannot read them."
)


class CodexLauncher(AgentLauncher):
    STARTS_BEFORE_PROXY = True
    SECRETS_NOTICE = "They can read secret files, whose known values are redacted from tool results."
    LOOPBACK_NOTICE = "Codex cannot open a single loopback port, so every loopback port is reachable."

    def __init__(self, program: Sequence[str], arguments: Sequence[str], environ: dict[str, str]) -> None:
        super().__init__(program, arguments, environ)
        self._upstream = "openai"
        self._has_profile = False
        self._server_query: Future[tuple[Table, Table]] | None = None

    def start_queries(self, scratch: Path, *, sandbox: bool) -> None:
        self.start_subcommand(*LOGIN_STATUS)
        self.start_subcommand(*LIST_MODELS)
        if sandbox:
            self.start_subcommand("--version")
        self._start_server_query(scratch)

    def find_base_urls(self) -> list[BaseUrl]:
        configured_value = (
            self._provider.get("base_url") if self._provider_id else self._settings.get("openai_base_url")
        )
        from_settings = (
            [BaseUrl("openai", str(configured_value), "the base URL in Codex's settings")] if configured_value else []
        )
        return [*from_settings, *extract_base_urls(self.environ)]

    def get_extra_upstreams(self, configured: Mapping[str, Upstream]) -> dict[str, Upstream]:
        """Adds the ChatGPT backend if Codex has a ChatGPT login, which takes precedence over OPENAI_API_KEY."""
        openai = configured.get("openai")
        has_other_provider = openai and (openai.api_key or openai.url != DEFAULT_UPSTREAMS["openai"].url)
        if self._provider_id or self.environ.get("CODEX_API_KEY") or (has_other_provider and CHATGPT not in configured):
            return {}
        if "using ChatGPT" not in self.start_subcommand(*LOGIN_STATUS).result().errors:
            return {}
        self._upstream = CHATGPT
        backend = str(self._settings.get("chatgpt_base_url", CHATGPT_BACKEND)).rstrip("/")
        return {} if CHATGPT in configured else {CHATGPT: Upstream(url=f"{backend}/codex")}

    def enable_sandbox(self, spec: SandboxSpec, scratch: Path) -> str | None:
        modes = [mode for _, mode in self.find_option("-s", "--sandbox")]
        if flag := self.find_flag(*SANDBOX_BYPASS_FLAGS):
            return f"With {flag}, Codex chooses its own sandbox."
        if "danger-full-access" in modes:
            return "With --sandbox danger-full-access, Codex has no sandbox."
        settings = merge_tables(self._effective_settings, {"sandbox_mode": modes[-1]} if modes else {})
        overrides = sandbox.build_overrides(spec, settings)
        if reason := (
            sandbox.check_profile_conflict(settings)
            or sandbox.check_managed_settings(self._start_server_query(scratch).result()[0])
            or run_cached_probe(
                lambda: sandbox.check_availability(self.program, overrides, scratch, self.environ),
                spec,
                self.start_subcommand("--version").result().output,
                [overrides, settings],
            )
        ):
            return reason
        self.remove_option("-s", "--sandbox")  # The flag would replace the profile, which is at least as strict.
        self._add_overrides(overrides)
        self._has_profile = True
        config_directories = [get_config_directory(self.environ), *self._list_project_directories()]
        for file in rules.list_rules_files(config_directories):
            is_user_file = file.parent.parent == config_directories[0] and not host_paths.is_within(file, spec.writable)
            if not is_user_file and rules.has_allow_rule(file):
                return f"Codex runs the commands that {file} allows outside its sandbox, and an agent can write it."
        for _, name in self.find_option("--add-dir"):
            if not host_paths.is_within(host_paths.resolve_path(name), spec.writable):
                return f"--add-dir names {name}, and the policy's `extra_writable` lacks it."
        return None

    def can_escalate(self) -> bool:
        by_flag = [value for _, value in self.find_option("-a", "--ask-for-approval")]
        policy = by_flag[-1] if by_flag else self._effective_settings.get("approval_policy", "on-request")
        return policy == "on-request" and not self.find_flag(*NON_INTERACTIVE_COMMANDS)

    def route_through_proxy(self, proxy: ProxyEndpoint) -> list[str]:
        self._reject_unsupported_options()
        name = self._provider_id or "callgate"
        provider = {
            f"model_providers.{name}.{key}": value for key, value in self._build_provider_overrides(proxy).items()
        }
        _, hook_overrides = self._start_server_query(proxy.scratch_directory).result()
        overrides = {"model_provider": name, **provider, **hook_overrides}
        if self._has_profile and sandbox.HAS_NETWORK_NAMESPACE:
            overrides |= sandbox.build_endpoint_overrides(self.endpoints, proxy.scratch_directory, self.environ)
        if catalog := self._build_direct_tool_catalog():
            file = proxy.scratch_directory / "codex-models.json"
            file.write_text(json.dumps(catalog))
            overrides["model_catalog_json"] = str(file)
        self._add_overrides(overrides)
        return super().route_through_proxy(proxy) + ([] if catalog else [NO_CATALOG])

    def _add_overrides(self, overrides: Table) -> None:
        """Inserts `overrides` after the user's last `-c`, so that they take precedence."""
        end = max((span.stop for span, _ in self.find_option("-c", "--config")), default=0)
        self.arguments[end:end] = to_arguments(overrides)

    def _reject_unsupported_options(self) -> None:
        if flag := self.find_flag(*PROXY_BYPASS_FLAGS):
            raise UserError(f"With {flag}, Codex would bypass the proxy. Leave it out.")
        if any(Path(directory).resolve() != Path.cwd() for _, directory in self.find_option("-C", "--cd")):
            raise UserError("Codex's --cd is not supported. Start `callgate run` in that directory instead.")
        if self._provider_id and not self._provider.get("base_url"):
            raise UserError("Codex's `model_provider` has no `base_url` in its settings, so it cannot be proxied.")

    def _build_provider_overrides(self, proxy: ProxyEndpoint) -> Table:
        """Returns a custom provider's settings. The built-in one also uses ungated routes, such as search."""
        provider: Table = {"base_url": f"{proxy.url}/{self._upstream}", "supports_websockets": False}
        if not self._provider_id:
            provider["name"] = "Callgate"
        if proxy.get_api_key("openai") and self._upstream == "openai":
            provider["env_key"] = "OPENAI_API_KEY"
        elif not self._provider_id:
            variable = self._get_key_variable()
            provider |= {"env_key": variable} if variable else {"requires_openai_auth": True}
        if key := proxy.get_header_key(self._upstream):
            self.environ[HEADER_VARIABLE] = key
            provider[f"env_http_headers.{KEY_HEADER}"] = HEADER_VARIABLE
        return provider

    def _get_key_variable(self) -> str | None:
        """Returns the API key variable, or None for the stored login, which must not go to a host from a variable."""
        if self._upstream == CHATGPT:
            return None
        has_custom_host = any(base.upstream == "openai" for base in extract_base_urls(self.environ))
        return next(filter(self.environ.get, KEY_VARIABLES), "OPENAI_API_KEY" if has_custom_host else None)

    def _start_server_query(self, scratch: Path) -> Future[tuple[Table, Table]]:
        if not self._server_query:
            # Under other approval policies, Codex also prompts to rerun a failed command outside the sandbox.
            asks_on_request = self._effective_settings.get("approval_policy", "on-request") == "on-request"
            has_hooks = any(pair.startswith("hooks") for _, pair in self.find_option("-c", "--config"))
            approvals = ForwardedApprovals(scratch) if asks_on_request and not has_hooks else None
            self._server_query = self._executor.submit(
                server.query_app_server, self.program, dict(self.environ), approvals
            )
        return self._server_query

    def _build_direct_tool_catalog(self) -> Table | None:
        """Returns the model catalog with `tool_mode: direct`. Otherwise most models wrap calls in an `exec` script."""
        try:
            if configured_value := self._settings.get("model_catalog_json"):
                catalog = read_json(get_config_directory(self.environ) / Path(configured_value).expanduser())
            else:
                catalog = json.loads(self.start_subcommand(*LIST_MODELS).result().output)
            return {**catalog, "models": [{**model, "tool_mode": "direct"} for model in catalog["models"]]}
        except ValueError, LookupError, TypeError:
            return None

    @functools.cached_property
    def _settings(self) -> Table:
        """The user's settings. Project settings are excluded because an agent can write them."""
        profiles = [f"{name}.config.toml" for _, name in self.find_option("-p", "--profile")]
        files = [read_toml(get_config_directory(self.environ) / name) for name in ("config.toml", *profiles[-1:])]
        return merge_tables(*files, self._command_line_overrides)

    @functools.cached_property
    def _command_line_overrides(self) -> Table:
        return merge_tables(*(parse_override(pair) for _, pair in self.find_option("-c", "--config")))

    def _list_project_directories(self) -> list[Path]:
        """Returns the possible `.codex` directories of the project, in ascending precedence."""
        return [each / ".codex" for each in (*reversed(Path.cwd().parents), Path.cwd()) if each != self.home]

    @functools.cached_property
    def _effective_settings(self) -> Table:
        """The merged system, user, project and command-line settings."""
        in_project = [read_toml(directory / "config.toml") for directory in self._list_project_directories()]
        return merge_tables(
            read_toml(SYSTEM_DIRECTORY / "config.toml"), self._settings, *in_project, self._command_line_overrides
        )

    @property
    def _provider_id(self) -> str | None:
        """The id of the user's custom provider, whose key, headers and query parameters are preserved."""
        name = self._settings.get("model_provider", "openai")
        return None if name == "openai" else str(name)

    @property
    def _provider(self) -> Table:
        return get_table(self._settings, "model_providers", self._provider_id or "")
