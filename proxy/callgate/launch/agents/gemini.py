"""The Gemini CLI launcher. Gemini CLI uses the base URL variable only with API key authentication."""

import os
from pathlib import Path

from callgate.errors import UserError
from callgate.launch.agents.base import AgentLauncher, BaseUrl, ProxyEndpoint, extract_base_urls
from callgate.launch.agents.settings_files import get_table, merge_tables, read_json
from callgate.launch.sandbox.spec import SandboxSpec

API_KEY_AUTH_TYPE = "gemini-api-key"
OTHER_AUTH_VARIABLES = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


class GeminiLauncher(AgentLauncher):
    def find_base_urls(self) -> list[BaseUrl]:
        """Returns the base URLs in the environment and in the nearest .env file, the only one that is read."""
        project = Path.cwd()
        directories = (project, *project.parents, self._home)
        files = (directory / name for directory in directories for name in (".gemini/.env", ".env"))
        found = list(extract_base_urls(self.environ))
        if file := next(filter(os.path.isfile, files), None):
            in_file = self.read_dotenv_base_urls(file, in_project=file.is_relative_to(project))
            found += [base for base in in_file if base.upstream == "gemini"]
        return found

    def enable_sandbox(self, spec: SandboxSpec, scratch: Path) -> str | None:
        return "Gemini CLI's sandbox cannot be set by flags, and it cannot hide files outside the project."

    def route_through_proxy(self, proxy: ProxyEndpoint) -> list[str]:
        """Rejects other authentication types. Gemini CLI would persist an override at its next settings write."""
        settings = merge_tables(
            *(read_json(directory / ".gemini/settings.json") for directory in (self._home, Path.cwd()))
        )
        selected = get_table(settings, "security", "auth").get("selectedType")
        if selected != API_KEY_AUTH_TYPE and (selected or "true" in map(self.environ.get, OTHER_AUTH_VARIABLES)):
            raise UserError(
                "With a Google login or Vertex AI, Gemini CLI would bypass the proxy. Choose an API key with its "
                f"/auth command, or set security.auth.selectedType to {API_KEY_AUTH_TYPE} in its settings."
            )
        # It does not start without an authentication type, and it ignores a system settings file that root does not
        # own.
        if not selected:
            self.environ["GEMINI_CLI_AUTH_OVERRIDE"] = API_KEY_AUTH_TYPE
        return super().route_through_proxy(proxy)

    @property
    def _home(self) -> Path:
        return Path(self.environ.get("GEMINI_CLI_HOME") or self.home)
