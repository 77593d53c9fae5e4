from pathlib import Path

import pytest

from tests.support.launch.harness import RunHarness
from tests.support.launch.terminal import Terminal


@pytest.fixture
def run(tmp_path, provider):
    with RunHarness(tmp_path, provider) as each:
        yield each


@pytest.fixture
def terminal():
    with Terminal() as each:
        yield each


@pytest.fixture
def file_writer(tmp_path, monkeypatch):
    """A function that writes files, in an empty project with an empty home. A path may start with ~/."""
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_STATE_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path / "project")

    def write_files(files):
        for name, text in files.items():
            Path(name).expanduser().parent.mkdir(parents=True, exist_ok=True)
            Path(name).expanduser().write_text(text)

    return write_files
