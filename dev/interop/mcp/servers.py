"""The servers that ./run installs."""

import contextlib
import os
import socket
import subprocess
import sys

from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.valkey_server import find_free_port

CACHE = REPOSITORY_ROOT / ".cache/mcp"
PROGRAMS = CACHE / "node_modules/.bin"
REFERENCE_SERVER = CACHE / "venv/sdk/examples/servers/everything-server/mcp_everything_server/server.py"


@contextlib.contextmanager
def run_http_server(*command):
    """Runs `command` with a free port in $PORT and in place of `{port}`, and yields its MCP endpoint."""
    port = find_free_port()

    def is_listening():
        assert process.poll() is None, f"{command} exited with status {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    arguments = [str(port if each == "{port}" else each) for each in command]
    with subprocess.Popen(arguments, env=os.environ | {"PORT": str(port)}) as process:
        try:
            wait_until(is_listening, 60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def run_reference_server():
    return run_http_server(sys.executable, REFERENCE_SERVER, "--port", "{port}", "--log-level", "ERROR")
