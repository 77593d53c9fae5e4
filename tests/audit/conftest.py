import pytest

from callgate.audit.integrity.signing import write_key_pair


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def key_paths(tmp_path):
    """Returns the paths of a new private key and its public key."""
    return tmp_path / "signing.key", write_key_pair(tmp_path / "signing.key")
