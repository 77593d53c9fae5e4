"""The opencode launcher. OPENCODE_CONFIG_CONTENT overrides opencode's config files."""

import json
from pathlib import Path

from callgate.launch.agents.base import KEY_HEADER, AgentLauncher, BaseUrl, ProxyEndpoint
from callgate.launch.agents.settings_files import Table, get_table, merge_tables, parse_json, read_json

CONTENT_VARIABLE = "OPENCODE_CONFIG_CONTENT"
FILES = ("opencode.jsonc", "opencode.json")
PROVIDERS = {
    "openai": ("openai", ""),
    "anthropic": ("anthropic", "/v1"),
    "gemini": ("google", "/v1beta"),
    "ollama": ("ollama", "/v1"),
}
"""Maps each upstream to opencode's provider name and the path suffix that it expects in the base URL."""


class OpencodeLauncher(AgentLauncher):
    def find_base_urls(self) -> list[BaseUrl]:
        found = []
        for source, settings, in_project in self._read_layers():
            for upstream, (name, path_suffix) in PROVIDERS.items():
                if url := get_table(settings, "provider", name, "options").get("baseURL"):
                    description = f"provider.{name}.options.baseURL in {source}"
                    found.append(
                        BaseUrl(upstream, str(url).rstrip("/").removesuffix(path_suffix), description, in_project)
                    )
        return found + super().find_base_urls()

    def route_through_proxy(self, proxy: ProxyEndpoint) -> list[str]:
        """Routes one provider to each upstream, by `PROVIDERS` or by name, and disables the ungated providers."""
        providers = {}
        for upstream in proxy.upstreams:
            name, path_suffix = PROVIDERS.get(upstream, (upstream, ""))
            options: Table = {"baseURL": f"{proxy.url}/{upstream}{path_suffix}"}
            if key := proxy.get_api_key(upstream):
                options["apiKey"] = key
            if key := proxy.get_header_key(upstream):
                options["headers"] = {KEY_HEADER: key}
            providers[name] = {"options": options}
        layers = [settings for _, settings, _ in self._read_layers()]
        user_enabled = merge_tables(*reversed(layers)).get("enabled_providers")
        enabled = [name for name in providers if not isinstance(user_enabled, list) or name in user_enabled]
        self.environ[CONTENT_VARIABLE] = json.dumps(
            merge_tables(layers[0], {"provider": providers, "enabled_providers": enabled})
        )
        return [
            *super().route_through_proxy(proxy),
            f"opencode may use these providers only: {', '.join(enabled) or 'none'}.",
        ]

    def _read_layers(self) -> list[tuple[Path | str, Table, bool]]:
        """Returns (source, settings, in_project) for each config layer, in descending precedence."""
        project = Path.cwd()
        config_directory = Path(self.environ.get("XDG_CONFIG_HOME") or self.home / ".config") / "opencode"
        project_files = [
            directory / subdirectory / name
            for subdirectory in (".opencode", "")
            for directory in (project, *project.parents)
            for name in FILES
        ]
        explicit_files = [Path(name) for name in [self.environ.get("OPENCODE_CONFIG")] if name]
        user_files = [*explicit_files, *(config_directory / name for name in (*FILES, "config.json"))]
        return [
            (CONTENT_VARIABLE, parse_json(self.environ.get(CONTENT_VARIABLE, ""), CONTENT_VARIABLE), False),
            *((file, read_json(file), file.is_relative_to(project)) for file in project_files),
            *((file, read_json(file), False) for file in user_files),
        ]
