"""The base launcher, which sets the environment variables that the official SDKs read. Agents extend it."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from callgate.config.upstreams import Upstream
from callgate.launch.agents.settings_files import read_dotenv
from callgate.launch.host import host_paths
from callgate.launch.host.programs import ProgramResult, run_program
from callgate.launch.sandbox.endpoints import LOOPBACK, get_host
from callgate.launch.sandbox.spec import SandboxSpec

PLACEHOLDER_KEY = "callgate-holds-the-key"
KEY_HEADER = "X-Callgate-Key"
LOOPBACK_HOSTS = (LOOPBACK, "localhost", "::1")


class SdkVariables(NamedTuple):
    base_url: str
    key: str
    headers: str
    separator: str
    """The separator between two headers in the `headers` variable."""
    legacy_base_urls: tuple[str, ...] = ()
    """Variables that some frameworks read before `base_url`. They are overwritten only if already set."""


VARIABLES = {
    "openai": SdkVariables("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_CUSTOM_HEADERS", "\n", ("OPENAI_API_BASE",)),
    "anthropic": SdkVariables(
        "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS", "\n", ("ANTHROPIC_API_URL",)
    ),
    "gemini": SdkVariables("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "GEMINI_CLI_CUSTOM_HEADERS", ", "),
}


class BaseUrl(NamedTuple):
    """A base URL that the command would use without Callgate."""

    upstream: str
    url: str
    source: str
    in_project: bool = False
    """Whether it comes from a project file, which is untrusted: an agent or the project's author can write it."""


@dataclass(frozen=True)
class ProxyEndpoint:
    url: str
    upstreams: Mapping[str, Upstream]
    callgate_key: str | None
    """The command's Callgate key, if `identity` requires one."""
    scratch_directory: Path
    """A private directory that is deleted when the run ends."""

    def get_api_key(self, name: str) -> str | None:
        """Returns the API key that the command sends to upstream `name` if Callgate holds the real credential."""
        holds_key = name in self.upstreams and self.upstreams[name].holds_credential
        return (self.callgate_key or PLACEHOLDER_KEY) if holds_key else None

    def get_header_key(self, name: str) -> str | None:
        """Returns the X-Callgate-Key value for upstream `name` if the command sends its own provider key."""
        return None if self.get_api_key(name) else self.callgate_key


class AgentLauncher:
    SECRETS_NOTICE = ""
    """States what sandboxed commands can read."""
    STARTS_BEFORE_PROXY = False
    """Whether the command only waits for the model at first, so that it can be stopped if the proxy fails to start."""
    LOOPBACK_NOTICE = ""
    """States a side effect of opening a loopback port."""

    def __init__(self, program: Sequence[str], arguments: Sequence[str], environ: dict[str, str]) -> None:
        self.program = list(program)
        self.arguments = list(arguments)
        self.environ = environ
        self.name = Path(program[-1]).name
        self.home = host_paths.get_home_directory()
        self._executor = ThreadPoolExecutor()
        self._subcommands: dict[tuple[str, ...], Future[ProgramResult]] = {}
        self.endpoints: list[str] = []
        """The `HOST` or `HOST:PORT` entries that sandboxed commands can reach, once `route_through_proxy` has run."""

    @property
    def command(self) -> list[str]:
        return [*self.program, *self.arguments]

    def start_queries(self, scratch: Path, *, sandbox: bool) -> None:
        """Starts the agent's subcommands that later steps need, so that they run while the policy loads."""

    def find_base_urls(self) -> list[BaseUrl]:
        """Returns the command's base URLs in order of precedence: usually the environment, then a .env file."""
        return [*extract_base_urls(self.environ), *self.read_dotenv_base_urls(Path(".env"), in_project=True)]

    def get_extra_upstreams(self, configured: Mapping[str, Upstream]) -> dict[str, Upstream]:
        """Returns the upstreams that the command needs in addition to `configured`."""
        return {}

    def get_agent_directories(self, checkout: Path) -> list[Path] | None:
        """Returns the agent's plan and memory directories for `checkout`, or None to keep the policy's default."""
        return None

    def list_added_directories(self) -> list[Path]:
        """Returns the directories besides the project in which the agent's shell can stay from one call to the next."""
        return []

    def find_directory_tracking_obstacle(self) -> str | None:
        """Returns the setting with which `list_added_directories` would miss a directory added during the run."""
        return None

    def enable_sandbox(self, spec: SandboxSpec, scratch: Path) -> str | None:
        """Enables the agent's sandbox as far as possible. Returns None if it enforces the spec, or else the reason."""
        return f"Callgate has no sandbox support for {self.name}."

    def format_sandbox_notice(self) -> str:
        network = f"reach only {', '.join(self.endpoints)}" if self.endpoints else "have no network"
        has_loopback = LOOPBACK in map(get_host, self.endpoints)
        parts = [f"Sandboxed: commands write only where the policy allows, and {network}.", self.SECRETS_NOTICE]
        return " ".join(filter(None, [*parts, self.LOOPBACK_NOTICE if has_loopback else ""]))

    def can_escalate(self) -> bool:
        """Returns whether the model can request that a command run outside the sandbox."""
        return False

    def route_through_proxy(self, proxy: ProxyEndpoint) -> list[str]:
        """Updates `arguments` and `environ` to use `proxy`, and returns notices for the operator."""
        self._executor.shutdown()  # Its threads would receive the signals that are meant for the command.
        self.environ |= build_proxy_variables(proxy, self.environ)
        return []

    def start_subcommand(self, *words: str) -> Future[ProgramResult]:
        """Runs the agent with the arguments `words` in the background, once."""
        if words not in self._subcommands:
            self._subcommands[words] = self._executor.submit(run_program, [*self.program, *words], dict(self.environ))
        return self._subcommands[words]

    def read_dotenv_base_urls(self, file: Path, *, in_project: bool) -> Iterator[BaseUrl]:
        return extract_base_urls(read_dotenv(file), file, in_project=in_project)

    def find_option(self, *names: str) -> list[tuple[slice, str]]:
        """Returns the slice of `arguments` and the value for each occurrence of an option in `names`."""
        found = []
        words = self._get_option_words()
        for index, word in enumerate(words):
            for name in names:
                joined = f"{name}=" if name.startswith("--") else name
                if word == name and index + 1 < len(words):
                    found.append((slice(index, index + 2), words[index + 1]))
                elif word != name and word.startswith(joined):
                    found.append((slice(index, index + 1), word.removeprefix(joined).removeprefix("=")))
        return found

    def find_flag(self, *names: str) -> str | None:
        """Returns the first of `names` that occurs in `arguments`."""
        given = {word.partition("=")[0] for word in self._get_option_words()}
        return next((name for name in names if name in given), None)

    def remove_option(self, *names: str) -> None:
        for span, _ in reversed(self.find_option(*names)):
            del self.arguments[span]

    def _get_option_words(self) -> list[str]:
        return self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments


def extract_base_urls(
    values: Mapping[str, object], file: Path | str | None = None, *, in_project: bool = False
) -> Iterator[BaseUrl]:
    for upstream, names in VARIABLES.items():
        for name in (names.base_url, *names.legacy_base_urls):
            if url := str(values.get(name) or "").strip():
                yield BaseUrl(upstream, url, f"{name} in {file}" if file else name, in_project)


def build_proxy_variables(proxy: ProxyEndpoint, environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that route each SDK to `proxy`. An unconfigured upstream gets a 404, not a bypass."""
    exempt = [host.strip() for name in ("NO_PROXY", "no_proxy") for host in environ.get(name, "").split(",")]
    hosts = "*" if "*" in exempt else ",".join(dict.fromkeys(filter(None, [*exempt, *LOOPBACK_HOSTS])))
    variables = {"NO_PROXY": hosts, "no_proxy": hosts}
    for upstream, names in VARIABLES.items():
        variables |= build_upstream_variables(proxy, upstream, names, environ)
    return variables


def build_upstream_variables(
    proxy: ProxyEndpoint, upstream: str, names: SdkVariables, environ: Mapping[str, str]
) -> dict[str, str]:
    url_names = (names.base_url, *(name for name in names.legacy_base_urls if name in environ))
    variables = dict.fromkeys(url_names, f"{proxy.url}/{upstream}")
    if key := proxy.get_api_key(upstream):
        variables[names.key] = key
    if key := proxy.get_header_key(upstream):
        variables[names.headers] = names.separator.join(
            filter(None, [environ.get(names.headers), f"{KEY_HEADER}: {key}"])
        )
    return variables
