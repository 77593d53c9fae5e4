"""A capture that relies on the workers' scan equals one that checks every entry."""

import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from callgate.launch.host.workers import Worker
from callgate.launch.snapshots import capture, status_scan
from callgate.launch.snapshots.store import SnapshotStore
from callgate.launch.snapshots.workspace import find_workspace

NESTED_CHECKOUT = "mkdir -p ~/repository/objects && touch ~/repository/HEAD && echo gitdir: ~/repository >a/b/n/.git"


@pytest.fixture
def capture_workspace(file_writer, monkeypatch):
    monkeypatch.setattr(status_scan, "MIN_ENTRY_COUNT", 0)
    monkeypatch.setattr(capture, "TIMESTAMP_RESOLUTION_NS", 0)
    file_writer(dict.fromkeys(["a/b/c/file", "a/b/c/other", "a/b/n/file", "a/node_modules/file", "z/file"], "old"))
    subprocess.run(["sh", "-ec", NESTED_CHECKOUT], check=True)
    workspace = find_workspace(Path.cwd())
    store = SnapshotStore(workspace.store_directory)
    scanner = status_scan.StatusScanner(store)

    def capture_workspace(*, is_scanned):
        each = capture.Capture(workspace, store, scanner=scanner if is_scanned else None)
        return each.save_roots(), each.byte_count, each.uncovered_paths

    with store.open_database():
        store.commit_snapshot("call", "run", (), capture_workspace(is_scanned=True)[0])
        time.sleep(0.02)  # A change in the same clock tick would have the same ctime.
        yield capture_workspace


@pytest.mark.parametrize(
    "change",
    [
        "true",
        "touch -r a/b/c/file ~/time && echo -n new >a/b/c/file && touch -r ~/time a/b/c/file",
        "chmod 700 a/b/c/file z",
        "touch a/b/c/new",
        "rm a/b/c/file",
        "rm -r a/b/c",
        "mv a/b/c a/b/renamed",
        "mv a/b/c ~/c && mv z a/b/c && mv ~/c z",
        "rm -r a/b/c && touch a/b/c",
        "ln a/b/c/file ~/link && echo new >~/link",
        "touch a/node_modules/.git",
    ],
)
def test_scanned_capture_equals_full_capture(capture_workspace, change):
    subprocess.run(["sh", "-ec", change], check=True)
    assert capture_workspace(is_scanned=True) == capture_workspace(is_scanned=False)


def test_directory_replaced_by_link_to_itself_is_saved_as_link(capture_workspace):
    subprocess.run(["sh", "-ec", "mv a/b ~/b && ln -s ~/b a/b"], check=True)
    assert capture_workspace(is_scanned=True)[0] == capture_workspace(is_scanned=False)[0]


def test_capture_checks_every_entry_if_worker_fails(capture_workspace, monkeypatch):
    monkeypatch.setattr(status_scan, "Worker", lambda script, _: Worker(script, None))
    Path("a/b/c/file").write_text("new")
    assert capture_workspace(is_scanned=True) == capture_workspace(is_scanned=False)


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGSTOP"])
def test_capture_checks_every_entry_if_worker_is_killed_or_hangs(capture_workspace, monkeypatch, tmp_path, signal_name):
    (script := tmp_path / "worker.py").write_text(f"import signal; signal.raise_signal(signal.{signal_name})")
    monkeypatch.setattr(status_scan, "status_worker", SimpleNamespace(__file__=script))
    monkeypatch.setattr(status_scan, "WORKER_TIMEOUT_SECONDS", 0.2)
    Path("a/b/c/file").write_text("new")
    children = set(psutil.Process().children())
    assert capture_workspace(is_scanned=True) == capture_workspace(is_scanned=False)
    assert set(psutil.Process().children()) <= children


def test_file_within_timestamp_resolution_is_reported_as_changed(file_writer, monkeypatch):
    monkeypatch.setattr(status_scan, "MIN_ENTRY_COUNT", 0)
    monkeypatch.setattr(capture, "TIMESTAMP_RESOLUTION_NS", 3600 * 10**9)
    file_writer({"a/file": "old"})
    workspace = find_workspace(Path.cwd())
    store = SnapshotStore(workspace.store_directory)
    with store.open_database():
        scan = status_scan.StatusScanner(store).scan_roots(capture.Capture(workspace, store).save_roots())
    assert scan.changed_names == {str(Path.cwd()): {"a"}, str(Path.cwd() / "a"): {"file"}}
