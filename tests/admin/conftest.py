import pytest

from tests.support.approvals.listener import AdminTestClient
from tests.support.issuer import issuer  # noqa: F401


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def start(tmp_path):
    """`start(**settings)` gives a client of an admin listener."""
    started = []

    def start_listener(**settings):
        started.append(AdminTestClient(tmp_path, **settings))
        return started[-1]

    yield start_listener
    for admin in started:
        await admin.stop_listener()


@pytest.fixture
async def admin(start):
    return start()
