"""With `real_paths`, a path is checked both lexically and after symlink resolution."""

import pytest

from callgate.calls import ToolCall
from callgate.policy import Context
from callgate.policy.matching import filesystem
from tests.support.policy.coding_agent import build_bash_call, get_outcome, load_preset

ON_DISK = Context(real_paths=filesystem.resolve_real_paths)


@pytest.fixture(scope="module")
def symlink_project_policy(tmp_path_factory):
    home = tmp_path_factory.mktemp("home").resolve()
    project = home / "shop"
    for directory in (project / "src", project / "docs", project / "certs", home / "other/deep"):
        directory.mkdir(parents=True)
    for file in (project / ".env", project / "src/a.py", project / "certs/a.pem", home / "other/a.txt"):
        file.touch()
    (project / "notes.txt").symlink_to(".env")
    (project / "hook").symlink_to(".git/hooks/pre-commit")
    (project / "alias.py").symlink_to("src/a.py")
    (project / "away").symlink_to(home / "other/deep")
    (project / "docs/a.txt").symlink_to(home / "other/a.txt")
    return load_preset(project=str(project), home=str(home), temp=())


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (ToolCall("Read", {"file_path": "alias.py"}), "free"),
        (ToolCall("Write", {"file_path": "src/new/b.py"}), "free"),
        (build_bash_call("cat src/*.py missing/*"), "free"),
        (ToolCall("Read", {"file_path": "notes.txt"}), "always"),
        (ToolCall("Write", {"file_path": "hook"}), "always"),
        (ToolCall("Write", {"file_path": "away/new.py"}), "once"),
        (ToolCall("Read", {"file_path": "away/../a.txt"}), "once"),
        (build_bash_call("cd away && cat ../a.txt"), "once"),
        (build_bash_call("cat docs/*"), "once"),
        (build_bash_call("cat certs/*"), "always"),
    ],
)
def test_symlink_and_glob_targets_are_checked(symlink_project_policy, call, expected):
    assert get_outcome(symlink_project_policy, call) == "free"
    assert get_outcome(symlink_project_policy, call, ON_DISK) == expected


def test_glob_over_entry_limit_requires_approval(symlink_project_policy, monkeypatch):
    monkeypatch.setattr(filesystem, "MAX_ENTRIES", 2)
    assert get_outcome(symlink_project_policy, build_bash_call("cat */*.py"), ON_DISK) == "always"
