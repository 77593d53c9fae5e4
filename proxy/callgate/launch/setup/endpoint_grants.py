"""Asks once whether to open the sandbox to a project's endpoints, and stores the response for the project."""

import contextlib
import os
import re
import termios
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from callgate.errors import UserError
from callgate.launch.agents import AgentLauncher
from callgate.launch.agents.settings_files import read_text
from callgate.launch.sandbox.endpoints import ENDPOINT, find_project_endpoints, get_loopback_ports, normalize_endpoint
from callgate.text import escape_unprintable
from callgate.yamlfile import read_document

FILE_NAME = "sandbox-hosts.yaml"
HEADER = "# true: sandboxed commands can reach the host. false: they cannot. Delete a line to be asked again.\n"
KEY_LEGEND = "[y] yes, this run   [a] always in this project   [n] never   [Enter] not now: "


def select_endpoints(
    launcher: AgentLauncher, variables: Mapping[str, Any], directory: Path, *, can_prompt: bool
) -> list[str]:
    """Returns the endpoints to open: the agent's own, the policy's `sandbox_hosts`, and the grants in `directory`."""
    in_policy = [normalize_endpoint(str(entry)) for entry in variables.get("sandbox_hosts", ())]
    for endpoint in in_policy:
        if not ENDPOINT.fullmatch(endpoint):
            raise UserError(f"sandbox_hosts: expected HOST or HOST:PORT, got `{escape_unprintable(endpoint)}`")
    configured = [*map(normalize_endpoint, launcher.endpoints), *in_policy]
    grants = EndpointGrants(directory)
    if can_prompt:
        found = find_project_endpoints(launcher.environ)
        grants.request_approval(
            {name: description for name, description in found.items() if name not in configured},
            launcher.LOOPBACK_NOTICE,
        )
    return list(dict.fromkeys([*configured, *grants.approved]))


class EndpointGrants:
    def __init__(self, directory: Path) -> None:
        self._file = directory / FILE_NAME
        self._stored = self._read_file()
        self.approved = [endpoint for endpoint, is_open in self._stored.items() if is_open]

    def request_approval(self, endpoints: Mapping[str, str], loopback_notice: str) -> None:
        """Prompts on the terminal for the `endpoints` that have no stored response."""
        undecided = {name: description for name, description in endpoints.items() if name not in self._stored}
        if not undecided:
            return
        lines = [
            "callgate: Let sandboxed commands reach these hosts? Any command could then send data to them.",
            *(f"  {name}  ({escape_unprintable(description, 60)})" for name, description in undecided.items()),
            *([loopback_notice] if loopback_notice and get_loopback_ports(undecided) else []),
            KEY_LEGEND,
        ]
        response = _read_terminal_line("\n".join(lines)).strip().lower()
        if response in ("y", "yes", "a", "always"):
            self.approved += undecided
        if response in ("a", "always", "n", "no", "never"):
            self._stored |= dict.fromkeys(undecided, response.startswith("a"))
            self._write_file()

    def _read_file(self) -> dict[str, bool]:
        if not re.search(r"(?m)^\s*[^#\s]", read_text(self._file)):  # It is missing, or has only comments.
            return {}
        document = read_document(self._file)
        for endpoint, is_open in document.data.items():
            if not isinstance(is_open, bool) or not ENDPOINT.fullmatch(str(endpoint)):
                raise document.build_error((endpoint,), "expected `HOST: true`, `HOST:PORT: true` or `false`")
        return {str(endpoint): is_open for endpoint, is_open in document.data.items()}

    def _write_file(self) -> None:
        try:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file.write_text(HEADER + yaml.safe_dump(self._stored))
        except OSError as error:
            raise UserError(f"{self._file}: cannot be written: {error.strerror}") from None


def _read_terminal_line(prompt: str) -> str:
    """Returns the line typed after `prompt` is shown, or an empty string if the terminal fails."""
    with contextlib.suppress(OSError, termios.error), open("/dev/tty", "r+b", buffering=0) as terminal:  # noqa: PTH123
        termios.tcflush(terminal, termios.TCIFLUSH)  # Input that was typed ahead for the agent is not a response.
        terminal.write(prompt.encode())
        return os.fsdecode(terminal.readline())
    return ""
