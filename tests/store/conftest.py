import pytest

from callgate.store import open_store
from callgate.store.sqlite_store import SqliteStore
from tests.support.valkey_server import (
    run_cluster,
    server,  # noqa: F401
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with run_cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture
def cluster(shared_cluster):
    for node in shared_cluster:
        node.client.flushall()
    return shared_cluster


@pytest.fixture(params=["memory", "file", "server", "cluster"])
async def store(request, tmp_path):
    if request.param == "file":
        store = SqliteStore(tmp_path / "store.sqlite")
    elif request.param == "cluster":
        store = open_store(request.getfixturevalue("cluster")[0].url)
    else:
        store = open_store("memory" if request.param == "memory" else request.getfixturevalue("server").url)
    yield store
    await store.aclose()
