"""Finds the package indexes and loopback services that a project uses, which a sandbox may be opened to."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from callgate.launch.agents.settings_files import read_dotenv, read_text
from callgate.launch.host import host_paths

LOOPBACK = "127.0.0.1"
ENDPOINT = re.compile(r"(\*\.)?[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?(:[1-9]\d{0,4})?", re.ASCII)
"""A host name or IPv4 address, with an optional subdomain wildcard and port."""
PYTHON_MANIFESTS = ("pyproject.toml", "requirements.txt", "setup.py", "Pipfile")
PYTHON_INDEX_VARIABLES = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
PIP_CONFIG_FILES = (".config/pip/pip.conf", ".pip/pip.conf")
DOTENV_FILES = (".env", ".env.local", ".env.development", ".env.test")
LOOPBACK_ADDRESS = re.compile(
    r"(?:^(\w+)[\w+]*://(?:\S*@)?)?(?<![\w.-])(?:localhost|127\.0\.0\.1)(?::(\d{1,5}))?(?![\w.-])"
)
DEFAULT_PORTS = {"postgres": 5432, "postgresql": 5432, "mysql": 3306, "redis": 6379, "mongodb": 27017, "amqp": 5672}
PORT_VARIABLE = re.compile(r"\w+_PORT|PGPORT")
CONTROL_VARIABLE = re.compile(r"PROXY|DOCKER|SSH|SSE_PORT|DISPLAY|^VSCODE|^(OPENAI|ANTHROPIC|GOOGLE_GEMINI)_", re.I)
"""Variables whose service would give a command the whole network, the host, or a provider without the policy."""
LISTENING_SOCKET = re.compile(r":([0-9A-F]{4}) [0-9A-F]+:0000 0A ")


def find_project_endpoints(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the endpoints of the project in the working directory, each mapped to a description."""
    indexes = dict.fromkeys(_find_package_indexes(environ), "package index")
    found = dict(_find_loopback_services(environ)) | indexes
    return {endpoint: description for endpoint, description in found.items() if ENDPOINT.fullmatch(endpoint)}


def normalize_endpoint(endpoint: str) -> str:
    return re.sub(r"^localhost(?=:|$)", LOOPBACK, endpoint.strip().lower())


def get_host(endpoint: str) -> str:
    return endpoint.partition(":")[0]


def get_loopback_ports(endpoints: Iterable[str]) -> list[int]:
    return [int(match[1]) for each in endpoints if (match := re.fullmatch(r"127\.0\.0\.1:(\d+)", each, re.ASCII))]


def _find_package_indexes(environ: Mapping[str, str]) -> Iterator[str]:
    """Yields the endpoints of the indexes that the npm, pip or uv settings name."""
    home = host_paths.get_home_directory()
    if Path("package.json").is_file():
        settings = read_dotenv(home / ".npmrc") | read_dotenv(Path(".npmrc"))
        if override := environ.get("npm_config_registry") or environ.get("NPM_CONFIG_REGISTRY"):
            settings["registry"] = override
        yield from (_parse_endpoint(url) for name, url in settings.items() if re.fullmatch(r"(@.+:)?registry", name))
    if any(Path(name).is_file() for name in PYTHON_MANIFESTS):
        config = "\n".join(read_text(home / name) for name in PIP_CONFIG_FILES)
        urls = [environ[name] for name in PYTHON_INDEX_VARIABLES if environ.get(name)]
        urls = urls or re.findall(r"(?m)^index[-_]url\s*[=:]\s*(\S+)", config)
        yield from map(_parse_endpoint, urls)


def _parse_endpoint(url: str) -> str:
    """Returns the host and explicit port of `url`, or an empty string if it is malformed."""
    try:
        parts = urlsplit(url.strip())
        host = normalize_endpoint(parts.hostname or "")
        port = parts.port or (host == LOOPBACK and (443 if parts.scheme == "https" else 80))
    except ValueError:
        return ""
    return f"{host}:{port}" if port else host


def _find_loopback_services(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields each listening loopback port that a variable names, with a description."""
    sockets = read_text(Path("/proc/net/tcp")) + read_text(Path("/proc/net/tcp6"))
    listening_ports = {int(port, 16) for port in LISTENING_SOCKET.findall(sockets)}
    for variables in (environ, *(read_dotenv(Path(name)) for name in DOTENV_FILES)):
        for name, value in variables.items():
            if not CONTROL_VARIABLE.search(name) and (port := _parse_loopback_port(name, value)) in listening_ports:
                yield f"{LOOPBACK}:{port}", f"service in {name}"


def _parse_loopback_port(name: str, value: str) -> int | None:
    if PORT_VARIABLE.fullmatch(name) and re.fullmatch(r"[0-9]{1,5}", value):
        return int(value)
    if address := LOOPBACK_ADDRESS.search(value[:2048]):
        return int(address[2]) if address[2] else DEFAULT_PORTS.get(address[1])
    return None
