import socket
import sys

import pytest

from tests.conftest import _state_directory, module_proxy_factory, provider  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def _require_isolation():
    if sys.platform == "linux" and socket.if_nameindex() != [(1, "lo")]:
        pytest.exit("Start these tests with `make mcp`: server-everything listens on every network interface.", 1)
