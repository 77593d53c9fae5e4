import os

import pytest

from tests.support.clouds import NO_CLOUD_ACCOUNT


@pytest.fixture(scope="module", autouse=True)
def _no_cloud_account():
    """Removes cloud credentials from the environment, which proxy subprocesses inherit."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        for name, value in NO_CLOUD_ACCOUNT.items():
            patch.setenv(name, value)
        yield
