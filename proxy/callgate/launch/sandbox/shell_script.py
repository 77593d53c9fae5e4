"""Builds the script that an agent's shell sources before each command. It is used on Linux only."""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

NETWORK_NAMESPACE = "/proc/self/ns/net"
BRIDGE = r"""(
  proxy=${HTTP_PROXY#*://} && proxy=${proxy%/} && auth=
  case $proxy in *@*) auth=",proxyauth='${proxy%@*}'" ;; esac
  for port in PORTS; do
    socat "TCP4-LISTEN:$port,bind=127.0.0.1,fork,reuseaddr" \
      "PROXY:127.0.0.1:127.0.0.1:$port,proxyport=${proxy##*:}$auth" &
    until grep -q ":$(printf %04X "$port") 00000000:0000 0A" /proc/net/tcp || ! kill -0 $!; do sleep 0.01; done
  done
) </dev/null >/dev/null 2>&1 || :"""


def get_network_namespace() -> str:
    return os.readlink(NETWORK_NAMESPACE)  # noqa: PTH115 - the target is not a path


def build_bridge_commands(ports: Sequence[int]) -> str:
    """Forwards `ports` of the sandbox's own loopback interface through its HTTP proxy, for clients that use none."""
    return BRIDGE.replace("PORTS", " ".join(map(str, ports))) if ports else ""


def write_script(directory: Path, commands: Iterable[str], user_script: str | None, epilogue: str = "") -> Path:
    """Writes a script that runs `commands` once in each sandbox, and always `epilogue` and `user_script`."""
    in_sandbox = f'[ "$(readlink {NETWORK_NAMESPACE})" != {shlex.quote(get_network_namespace())} ]'
    lines = [f'if [ -z "${{CALLGATE_SANDBOX-}}" ] && {in_sandbox}; then', "export CALLGATE_SANDBOX=1", *commands, "fi"]
    lines.append(epilogue)
    if user_script:
        lines.append("if [ -r {0} ]; then . {0}; fi".format(shlex.quote(user_script)))
    file = directory / "shell-startup.sh"
    file.write_text("\n".join(lines) + "\n", errors="surrogateescape")
    return file
