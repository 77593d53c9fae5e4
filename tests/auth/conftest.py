import pytest

from tests.support.issuer import issuer  # noqa: F401


@pytest.fixture
def anyio_backend():
    return "asyncio"
