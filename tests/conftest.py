import contextlib
import itertools

import pytest
from hypothesis import settings

from tests.support.provider import Provider
from tests.support.proxy import Proxy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _state_directory(tmp_path_factory):
    """Sets XDG_STATE_HOME, so that no proxy in a test writes to the user's real state directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="module")
def provider():
    """The mock provider. Each test calls `provider.set_script(...)`, which also clears the recorded requests."""
    with Provider() as server:
        yield server


@contextlib.contextmanager
def _create_proxy_factory(directory, provider):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda policy=None, **options: stack.enter_context(
            Proxy(directory / f"proxy-{next(numbers)}", provider, policy, **options)
        )


@pytest.fixture
def proxy_factory(tmp_path, provider):
    """`serve(policy, **config)` starts a Proxy that is stopped at the end of the test."""
    with _create_proxy_factory(tmp_path, provider) as launch:
        yield launch


@pytest.fixture(scope="module")
def module_proxy_factory(tmp_path_factory, provider):
    """Like `serve`, but the proxy is shared by all tests in the module."""
    with _create_proxy_factory(tmp_path_factory.mktemp("module"), provider) as launch:
        yield launch
