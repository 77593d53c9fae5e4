import os
from pathlib import Path

import pytest

from callgate.launch.host import directory_walker
from callgate.launch.host.workers import Worker
from callgate.launch.sandbox.project_files import ProjectFiles


def test_worker_lists_skipped_directory_and_undecodable_name(tmp_path):
    (tmp_path / ".git/hooks").mkdir(parents=True)
    (tmp_path / (name := os.fsdecode(b"\xff"))).touch()
    assert Worker(directory_walker, str(tmp_path)).read_result() == [(str(tmp_path), [".git"], [name])]


@pytest.mark.parametrize("worker_argument", [".", None], ids=["worker succeeds", "worker fails"])
def test_project_is_listed_even_if_worker_fails(file_writer, worker_argument):
    file_writer({".env": ""})
    files = ProjectFiles({}, {}, Worker(directory_walker, worker_argument and str(Path.cwd())))
    assert list(files.walk_tree(Path.cwd())) == [(str(Path.cwd()), [], [".env"])]
