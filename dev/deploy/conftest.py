import psutil
import pytest


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    """Requires a loopback-only network, because the tests use well-known ports that real servers may occupy."""
    if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
        pytest.exit("Run these tests with their make target, which gives them a network of their own.", 2)
