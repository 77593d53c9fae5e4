"""Saving and restoring a workspace, on a real file system and with real git."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from callgate.launch.snapshots import capture, retention, undo
from callgate.launch.snapshots.model import SnapshotError, WorkspaceTooLargeError
from callgate.launch.snapshots.store import SnapshotStore
from callgate.launch.snapshots.workspace import find_workspace
from tests.support.proxy import CALLGATE

GIT_STATE = "git for-each-ref; git stash list; git status --porcelain --branch; git fsck --no-dangling 2>&1"
REPOSITORY = "git init -qb main && echo 1 >a && git add a && git commit -qm first"
KILL_AT_CALL = """
import os, signal, sys
from pathlib import Path
from callgate.launch.snapshots import store, undo
method, remaining = getattr(store.SnapshotStore, sys.argv[1]), iter(range(int(sys.argv[2])))
def call_or_kill(*arguments):
    if next(remaining, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return method(*arguments)
setattr(store.SnapshotStore, sys.argv[1], call_or_kill)
undo.undo_changes(Path.cwd(), None, lambda plan: True)
"""


@pytest.fixture(autouse=True)
def project(file_writer):
    file_writer({"~/.gitconfig": "[user]\nname = Dev\nemail = dev@example.test\n"})


def run_shell(script):
    return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def get_store():
    return SnapshotStore(find_workspace(Path.cwd()).store_directory)


def take_snapshot(kind="call", session_id="run"):
    store = get_store()
    with store.open_database():
        roots = capture.Capture(find_workspace(Path.cwd()), store).save_roots()
        return store.commit_snapshot(kind, session_id, (), roots)


def restore_snapshot(snapshot_id=None):
    return undo.undo_changes(Path.cwd(), snapshot_id, lambda plan: True)


def read_state(root="."):
    """Returns the mode and the content of each path under `root`, except in git directories."""
    return {
        path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in Path(root).rglob("*")
        if ".git" not in path.parts
    }


@pytest.mark.parametrize(
    ("setup", "damage"),
    [
        ("mkdir -p a/b empty; echo 1 >a/b/c; : >zero; head -c 3000000 /dev/urandom >large", "rm -r ./*; mkdir -p x/y"),
        ("echo 1 >a; mkdir d; echo 2 >d/b; chmod 600 a; chmod 4755 d/b; chmod 550 d", "chmod 777 a d d/b; rm d/b"),
        (r"echo 1 >$'new\nline'; echo 2 >$'\xff\xfe'; echo 3 >./-rf; echo 4 >'a\ *é '", "rm ./*"),
        ("echo 1 >f; mkdir d; echo 2 >d/x; ln -s f l", "rm -r f d l; mkdir f l; echo 3 >f/y; echo 4 >d"),
        ("ln -s missing a; ln -s . loop; ln -s ../home outside", "rm a loop outside; ln -s other a"),
        ("echo 1 >a; ln a b", "echo 2 >>a"),
        ("echo old >a; touch -d 2020-01-01 a", "echo new >a; touch -d 2020-01-01 a"),
        (rf"{REPOSITORY}; echo '* text=auto ident' >.gitattributes; printf '$Id: x$\r\n' >b", "git clean -fdxq"),
        (f"{REPOSITORY}; echo .env >.gitignore; echo 2 >.env; echo 3 >a", "git clean -fdxq; git reset -q --hard"),
        (f"mkdir n e; git -C e init -q; cd n; {REPOSITORY}; echo 2 >a", "rm -rf n e"),
        (f"{REPOSITORY}; mkdir -p t/node_modules; echo 1 >t/node_modules/b; git add t", "rm -r t"),
        ("mkdir build env; echo 1 >build/a; echo 2 >env/a; : >pyvenv.cfg", "rm -r ./*"),
        ("mkdir -p myenv/bin; echo 1 | tee myenv/{pyvenv.cfg,CACHEDIR.TAG,app.py}", "rm -r myenv"),
        (f"mkdir -p n/node_modules; cd n; {REPOSITORY}; echo 1 >node_modules/b; git add .", "rm -r n/node_modules"),
        ("mkdir src; echo 1 >src/a", ": >src/CACHEDIR.TAG; rm src/a"),
    ],
)
def test_undo_restores_every_path_and_can_be_undone(setup, damage, monkeypatch):
    monkeypatch.setattr(capture, "TIMESTAMP_RESOLUTION_NS", 0)  # Exercises the reuse of unchanged entries.
    run_shell(f"{setup}; sleep 0.02")
    before = read_state()
    take_snapshot()
    run_shell(damage)
    damaged = read_state()

    result = restore_snapshot()

    assert (read_state(), result.errors) == (before, {})
    assert restore_snapshot(result.backup.id).errors == {}
    assert read_state() == damaged != before


@pytest.mark.parametrize(
    "damage",
    [
        "git stash clear; git branch -qD topic; git reset -q --hard; git reflog expire --expire=now --all; git gc -q --prune=now",  # noqa: E501
        "git commit -qm second; git tag v1; git checkout -qb other",
        "rm -rf .git",
    ],
)
def test_undo_restores_refs_stash_and_index(damage):
    run_shell(f"{REPOSITORY}; git checkout -qb topic; git commit -qm only --allow-empty; git checkout -q main")
    run_shell("echo 2 >a; git stash -q; echo 3 >a; git add a; echo 4 >a")
    before = run_shell(f"{GIT_STATE}; git show :a")
    take_snapshot()
    run_shell(damage)

    restore_snapshot()

    assert run_shell(f"{GIT_STATE}; git show :a") == before


@pytest.mark.parametrize(("own", "other"), [("project", "linked"), ("linked", "project")])
def test_undo_leaves_other_worktree_and_its_branch_unchanged(own, other, tmp_path, monkeypatch):
    run_shell(f"{REPOSITORY}; git worktree add -q ../linked; git branch topic")
    monkeypatch.chdir(tmp_path / own)
    own_state = "git rev-parse HEAD topic; git status --porcelain"
    before = run_shell(own_state)
    run_shell(f"cd ../{other}; git rev-parse HEAD >$(git rev-parse --git-path CHERRY_PICK_HEAD)")
    take_snapshot()
    run_shell("echo 2 >a; git commit -qam own; git branch -qD topic")
    run_shell(f"cd ../{other}; echo 3 >a; git commit -qam other; echo 4 >b; git add b; git pack-refs --all")
    other_state = f"cd ../{other}; git log --oneline; git status"
    expected = run_shell(other_state)

    restore_snapshot()

    assert (run_shell(own_state), run_shell(other_state)) == (before, expected)


@pytest.mark.parametrize("damage", ["rm .git", "rm .git; git init -q", "rm -r ../project/.git/worktrees"])
def test_undo_in_detached_worktree_leaves_main_checkout_unchanged(damage, monkeypatch):
    run_shell(f"{REPOSITORY}; git worktree add -q ../linked")
    monkeypatch.chdir("../linked")
    take_snapshot()
    run_shell(f"{damage}; cd ../project; echo 2 >a; git commit -qam second; echo 3 >b; git add b")
    main_state = "cd ../project; git log --format=%H; git status --porcelain"
    expected = run_shell(main_state)

    restore_snapshot()

    assert (run_shell(main_state), run_shell("git branch --show-current")) == (expected, "linked\n")


def test_undo_in_nested_checkout_ignores_later_run_in_parent(monkeypatch):
    run_shell(f"echo 1 >notes; mkdir app; cd app; {REPOSITORY}")
    for directory in ("app", ".."):
        monkeypatch.chdir(directory)
        take_snapshot()
    run_shell("echo 2 | tee notes app/a")
    monkeypatch.chdir("app")

    restore_snapshot()

    assert (Path("a").read_text(), Path("../notes").read_text()) == ("1\n", "2\n")


def test_saved_file_behind_unsaved_entry_is_reported_as_error():
    run_shell("echo 1 >a")
    take_snapshot()
    run_shell("rm a; mkfifo a")

    assert list(restore_snapshot().errors) == [Path.cwd() / "a"]


def test_snapshot_from_subdirectory_covers_checkout_and_runs_no_git_program(monkeypatch):
    run_shell(f"{REPOSITORY}; mkdir -p web/node_modules; echo '* filter=x' >.gitattributes")
    run_shell("for key in core.fsmonitor filter.x.clean filter.x.smudge; do git config $key 'touch ~/ran'; done")
    before = read_state(Path.cwd())
    git_files = {path: path.stat().st_ctime_ns for path in Path.cwd().glob(".git/**/*")}
    monkeypatch.chdir("web")
    take_snapshot()
    Path("../a").unlink()

    restore_snapshot()

    assert read_state(Path.cwd().parent) == before
    assert {path: path.stat().st_ctime_ns for path in Path.cwd().parent.glob(".git/**/*")} == git_files
    assert not (Path.home() / "ran").exists()


def test_undo_does_not_write_through_links():
    run_shell("mkdir d ../outside; echo 1 | tee d/a b c; echo outside | tee ../outside/{a,b,c}")
    before, outside = read_state(), read_state("../outside")
    take_snapshot()
    run_shell("rm -r d b c; ln -s ../outside d; ln -s ../outside/b b; ln ../outside/c c")

    restore_snapshot()

    assert (read_state(), read_state("../outside")) == (before, outside)


def test_undo_keeps_unsaved_entries_and_reports_missing_ones():
    run_shell("mkdir node_modules; mkfifo pipe")
    take_snapshot()
    run_shell("rm -r node_modules; mkdir -p new/.venv; echo 1 | tee new/.venv/pyvenv.cfg new/a; mkfifo new/pipe")
    plans = []

    result = undo.undo_changes(Path.cwd(), None, lambda plan: plans.append(plan) or True)

    assert result.errors == {}
    assert set(map(str, read_state())) == {"pipe", "new", "new/pipe", "new/.venv", "new/.venv/pyvenv.cfg"}
    assert [change.path.name for change in plans[0].changes if change.is_blocked] == ["node_modules"]


def test_unreadable_file_is_reported_and_never_replaced(monkeypatch):
    run_shell("echo 1 >a")
    take_snapshot()
    run_shell("echo 2 >a")
    open_file = os.open

    def open_unless_denied(name, *arguments, **options):  # File modes do not restrict root.
        if name == "a":
            raise PermissionError
        return open_file(name, *arguments, **options)

    monkeypatch.setattr(os, "open", open_unless_denied)
    store = get_store()
    with store.open_database():
        (current := capture.Capture(find_workspace(Path.cwd()), store)).save_roots()
    restore_snapshot()

    assert (current.uncovered_paths, Path("a").read_text()) == ([str(Path.cwd() / "a")], "2\n")


def test_edit_during_confirmation_cancels_undo():
    run_shell("echo 1 >a")
    take_snapshot()
    run_shell("echo 2 >a")

    with pytest.raises(SnapshotError, match="changed after the preview"):
        undo.undo_changes(Path.cwd(), None, lambda plan: Path("a").write_text("3"))

    assert Path("a").read_text() == "3"


def test_edit_during_restore_is_kept(monkeypatch):
    run_shell("echo 1 >a")
    take_snapshot()
    run_shell("echo 2 >a")
    apply_changes = undo.apply_changes
    monkeypatch.setattr(undo, "apply_changes", lambda *each: Path("a").write_text("edit") and apply_changes(*each))

    assert list(restore_snapshot().errors) == [Path.cwd() / "a"]
    assert Path("a").read_text() == "edit"


@pytest.mark.parametrize(("method", "call_count"), [("write_object", 15), ("write_object", 40), ("read_object", 12)])
def test_kill_during_snapshot_or_restore_loses_no_file(method, call_count):
    script = "for name in a b c d e f g h; do head -c 2500000 /dev/urandom >$name; done"
    run_shell(script)
    before = read_state()
    take_snapshot()
    run_shell(script)
    damaged = read_state()

    killed = subprocess.run([sys.executable, "-c", KILL_AT_CALL, method, str(call_count)], check=False)

    assert killed.returncode == -signal.SIGKILL
    assert all(read_state()[path] in (before[path], damaged[path]) for path in before)
    restore_snapshot()
    assert read_state() == before
    restore_snapshot([each for each in undo.list_snapshots(Path.cwd()) if each.kind == "undo"][-1].id)
    assert read_state() == damaged


@pytest.mark.parametrize("full_directory", ["$PWD", "$HOME"])
def test_undo_on_full_disk_loses_no_file(full_directory):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    snapshot = f"{sys.executable} -c 'from tests.launch.snapshots.test_undo import *; take_snapshot()'"
    script = f"""
        mount -t tmpfs -o size=2m tmpfs {full_directory}; cd "$PWD"
        head -c 300000 /dev/urandom | tee ../before >a; PYTHONPATH={Path(__file__).parents[3]} {snapshot}
        head -c 200000 /dev/urandom | tee ../damaged >a
        exec 3>{full_directory}/filler; rm {full_directory}/filler; cat /dev/zero >&3 || true
        "$@" undo --yes 2>&1 && exit 1
        cmp a ../damaged; [ "$(ls -A)" = a ]
        exec 3>&-; "$@" undo --yes; cmp a ../before
    """

    output = subprocess.check_output(["unshare", "-rm", "bash", "-ec", script, "bash", *CALLGATE], text=True)

    assert "No space left" in output or "disk is full" in output


def test_store_is_private():
    take_snapshot()

    assert [stat.S_IMODE(path.stat().st_mode) for path in (get_store().file, get_store().file.parent)] == [0o600, 0o700]


def test_workspace_with_home_is_refused():
    with pytest.raises(SnapshotError, match="contains the home"):
        find_workspace(Path.home())


def test_repository_around_home_is_not_covered():
    run_shell("git init -q ..")

    workspace = find_workspace(Path.cwd())

    assert (workspace.root, workspace.includes_repository) == (Path.cwd(), False)


def test_oversized_workspace_is_refused(monkeypatch):
    monkeypatch.setattr(capture, "MAX_WORKSPACE_BYTES", 100)
    Path("a").write_bytes(bytes(101))

    with pytest.raises(WorkspaceTooLargeError):
        take_snapshot()


def test_pruning_frees_space_and_keeps_recent_snapshots_whole(monkeypatch):
    run_shell("head -c 2000000 /dev/urandom >large; echo 1 >shared")
    take_snapshot(session_id="old")
    run_shell("rm large")
    monkeypatch.setattr(retention, "MAX_STORE_BYTES", 10**6)
    store = get_store()
    with pytest.raises(SnapshotError, match="last day's snapshots"), store.open_database():
        retention.enforce_size_limit(store, "new")
    later = time.time() + 2 * retention.MIN_AGE_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    recent = take_snapshot(session_id="other")

    with store.open_database():
        retention.enforce_size_limit(store, "new")

    assert [each.id for each in undo.list_snapshots(Path.cwd())] == [recent.id]
    run_shell("rm shared")
    restore_snapshot()
    assert Path("shared").read_text() == "1\n"


@pytest.mark.parametrize(("age_days", "is_kept"), [(13, True), (15, False)])
def test_unused_store_is_deleted(age_days, is_kept):
    take_snapshot()
    os.utime(get_store().file, (0, time.time() - age_days * 86400))

    retention.delete_unused_stores()

    assert get_store().file.exists() == is_kept
