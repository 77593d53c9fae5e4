"""The Claude Code launcher. Precedence of variables: `env` in `--settings`, in settings files, then the environment."""

import functools
import itertools
import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from callgate.config.upstreams import DEFAULT_UPSTREAMS, Upstream
from callgate.errors import UserError
from callgate.launch.agents.base import (
    AgentLauncher,
    BaseUrl,
    ProxyEndpoint,
    build_proxy_variables,
    build_upstream_variables,
    extract_base_urls,
)
from callgate.launch.agents.claude import bedrock, directory_hooks, git_excludes, sandbox
from callgate.launch.agents.claude.settings import (
    SettingsLayer,
    get_config_directory,
    is_enabled,
    read_managed_layers,
    read_user_layers,
)
from callgate.launch.agents.permission_hook import ForwardedApprovals
from callgate.launch.agents.settings_files import Table, get_list, get_table, merge_tables, parse_json, read_json
from callgate.launch.host import host_paths
from callgate.launch.sandbox.endpoints import get_loopback_ports
from callgate.launch.sandbox.probe_cache import run_cached_probe
from callgate.launch.sandbox.shell_script import build_bridge_commands, write_script
from callgate.launch.sandbox.spec import SandboxSpec

SCRIPT_VARIABLE = "CLAUDE_ENV_FILE"
OTHER_CLOUDS = ("VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
# Without these, it retries a denial unstreamed and then with older models.
NO_FALLBACKS = {"CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1", "CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK": "1"}
# Without this, it aborts a response after ten minutes of keep-alives, while an approval request is pending.
NO_WATCHDOG = {"CLAUDE_ENABLE_STREAM_WATCHDOG": "0"}
# Some versions disable tool search for any custom base URL, since a gateway might not support it.
TOOL_SEARCH = {"ENABLE_TOOL_SEARCH": "true"}


class ClaudeLauncher(AgentLauncher):
    STARTS_BEFORE_PROXY = True
    SECRETS_NOTICE = "Untracked secret files are hidden or have stand-in values."

    def __init__(self, program: Sequence[str], arguments: Sequence[str], environ: dict[str, str]) -> None:
        super().__init__(program, arguments, environ)
        self._sandbox_spec: SandboxSpec | None = None
        self._directory_events: Path | None = None

    def start_queries(self, scratch: Path, *, sandbox: bool) -> None:
        self.start_subcommand("--version")
        self._directory_events = scratch / directory_hooks.FILE_NAME

    def find_base_urls(self) -> list[BaseUrl]:
        in_settings = [
            base
            for source, settings, in_project in reversed(self._layers)
            for base in extract_base_urls(get_table(settings, "env"), source, in_project=in_project)
            if base.upstream == "anthropic"
        ]
        return [*in_settings, *extract_base_urls(self.environ)]

    def get_extra_upstreams(self, configured: Mapping[str, Upstream]) -> dict[str, Upstream]:
        variables = self._get_effective_environ()
        if bedrock.UPSTREAM in configured or not is_enabled(variables, bedrock.ENABLE_VARIABLE):
            return {}
        return {bedrock.UPSTREAM: bedrock.build_upstream(variables, self._layers)}

    def get_agent_directories(self, checkout: Path) -> list[Path]:
        directory = get_config_directory(self.environ)
        return [directory / "plans", directory / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(checkout)) / "memory"]

    def list_added_directories(self) -> list[Path]:
        names = self._get_variadic_values("--add-dir")
        names += directory_hooks.read_directories(self._directory_events) if self._directory_events else ()
        for layer in self._all_layers:
            names += map(str, get_list(layer.settings, "permissions", "additionalDirectories"))
        return [host_paths.resolve_user_path(name) for name in names]

    def find_directory_tracking_obstacle(self) -> str | None:
        environ = self._get_effective_environ()
        if variable := next((name for name in directory_hooks.DISABLING_VARIABLES if is_enabled(environ, name)), None):
            return variable
        version = self.start_subcommand("--version").result().output
        return self.find_flag(*directory_hooks.DISABLING_FLAGS) or directory_hooks.find_obstacle(
            self._all_layers, version
        )

    def enable_sandbox(self, spec: SandboxSpec, scratch: Path) -> str | None:
        rules = re.findall(r"Edit\([^)]*\)", " ".join(self._get_variadic_values("--allowedTools", "--allowed-tools")))
        by_flag = SettingsLayer("--allowedTools", {"permissions": {"allow": rules}})
        layers = [*self._layers, by_flag, *self._managed_layers]
        if reason := sandbox.check_dependencies(self.environ) or self._check_sandbox_status(spec, scratch):
            return reason
        self._sandbox_spec = spec
        self.endpoints += sandbox.list_allowed_domains(
            layer for layer in self._get_sandbox_layers(spec) if not layer.in_project
        )
        if flag := self.find_flag("--managed-settings", "--bg", "--background"):
            return f"With {flag}, Callgate cannot tell which settings Claude Code follows."
        return next(sandbox.find_policy_gaps(spec, layers, self._get_variadic_values("--add-dir")), None)

    def can_escalate(self) -> bool:
        settings = [get_table(layer.settings, "sandbox") for layer in self._all_layers]
        return all(each.get("allowUnsandboxedCommands") is not False for each in settings)

    def route_through_proxy(self, proxy: ProxyEndpoint) -> list[str]:
        environ = self._get_effective_environ()
        for name in (f"CLAUDE_CODE_USE_{cloud}" for cloud in OTHER_CLOUDS):
            if is_enabled(environ, name):
                raise UserError(f"With {name}, Claude Code would bypass the proxy. Unset it, in its settings too.")
        variables = build_proxy_variables(proxy, environ)
        if is_enabled(environ, bedrock.ENABLE_VARIABLE):
            variables |= build_upstream_variables(proxy, bedrock.UPSTREAM, bedrock.VARIABLES, environ)
        hooks = {"PermissionRequest": ForwardedApprovals(proxy.scratch_directory).build_hook_settings()}
        if self._directory_events and not self.find_directory_tracking_obstacle():
            hooks |= directory_hooks.build_hooks(self._directory_events)
        overrides: Table = {"env": variables, "hooks": hooks}
        if self._sandbox_spec:
            # Claude Code ignores a whole settings file that has an invalid host, which would disable the sandbox.
            if self.endpoints and (reason := self._check_sandbox_status(self._sandbox_spec, proxy.scratch_directory)):
                raise UserError(f"Cannot open the sandbox to {', '.join(self.endpoints)}. {reason}")
            overrides |= self._build_sandbox_settings(self._sandbox_spec)
            if sys.platform == "linux":
                commands = [
                    build_bridge_commands(get_loopback_ports(self.endpoints)),
                    git_excludes.build_commands(self._sandbox_spec.unreadable, self.environ),
                ]
                script = write_script(proxy.scratch_directory, commands, environ.get(SCRIPT_VARIABLE))
                variables[SCRIPT_VARIABLE] = str(script)
        file = self._write_settings(proxy.scratch_directory, overrides)
        self.remove_option("--settings")
        self.arguments[:0] = ["--settings", str(file)]
        self.environ = NO_FALLBACKS | NO_WATCHDOG | self.environ
        if "anthropic" in proxy.upstreams and proxy.upstreams["anthropic"].url == DEFAULT_UPSTREAMS["anthropic"].url:
            self.environ = TOOL_SEARCH | self.environ
        return super().route_through_proxy(proxy)

    def _build_sandbox_settings(self, spec: SandboxSpec) -> Table:
        return sandbox.build_settings(spec, self._get_sandbox_layers(spec), self.endpoints)

    def _get_sandbox_layers(self, spec: SandboxSpec) -> list[SettingsLayer]:
        """Returns every layer. One whose file is in a writable directory of `spec` counts as the project's."""
        return [
            layer._replace(in_project=True)
            if isinstance(layer.source, Path) and host_paths.is_within(layer.source, spec.writable)
            else layer
            for layer in self._all_layers
        ]

    def _check_sandbox_status(self, spec: SandboxSpec, scratch: Path) -> str | None:
        settings = self._build_sandbox_settings(spec)
        return run_cached_probe(
            lambda: sandbox.check_status(self.program, self._write_settings(scratch, settings), self.environ),
            spec,
            self.start_subcommand("--version").result().output,
            [settings, self._layers, self._managed_layers, self.environ.get("CLAUDE_CONFIG_DIR")],
        )

    def _get_effective_environ(self) -> dict[str, str]:
        """Returns the environment with the `env` of Claude Code's settings applied."""
        in_settings = merge_tables(*(get_table(layer.settings, "env") for layer in self._layers))
        return self.environ | {name: str(value) for name, value in in_settings.items()}

    def _write_settings(self, scratch: Path, overrides: Table) -> Path:
        """Merges `overrides` into the user's `--settings`, as only one is read, and writes a file: it can hold keys."""
        file = scratch / "claude-settings.json"
        file.write_text(json.dumps(merge_tables(self._layers[-1].settings, overrides, join_lists=True)))
        return file

    def _get_variadic_values(self, *names: str) -> list[str]:
        """Returns the values of a variadic option, which takes every word up to the next option."""
        values = []
        for span, first in self.find_option(*names):
            values += [first, *itertools.takewhile(lambda word: word[:1] != "-", self.arguments[span.stop :])]
        return values

    @functools.cached_property
    def _layers(self) -> list[SettingsLayer]:
        """The settings layers in ascending precedence, with the user's `--settings` last."""
        return [*read_user_layers(self.environ), SettingsLayer("--settings", self._read_settings_option())]

    @functools.cached_property
    def _managed_layers(self) -> list[SettingsLayer]:
        return read_managed_layers(self.environ)

    @property
    def _all_layers(self) -> list[SettingsLayer]:
        return [*self._layers, *self._managed_layers]

    def _read_settings_option(self) -> Table:
        occurrences = self.find_option("--settings")
        if not occurrences:
            return {}
        value = occurrences[-1][1]
        if value.lstrip().startswith("{"):
            return parse_json(value, "--settings")
        if not Path(value).exists():
            raise UserError(f"--settings: there is no file {value}")
        return read_json(Path(value))
